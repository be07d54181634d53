"""Levels 1 and 2 of KernelBench (github.com/ScalingIntelligence/KernelBench), through torch.compile.

    python benchmarks/kernelbench.py FOLDER     # the one that holds level1/ and level2/

It runs the Python files in that folder.
"""

import runpy
from functools import partial
from pathlib import Path
from typing import Any

from whole_programs.problem import Problem, parser_for, rank


def load(path: Path) -> tuple[Any, list[Any]]:
    names = runpy.run_path(str(path))
    return names["Model"](*names["get_init_inputs"]()), list(names["get_inputs"]())


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    paths = sorted(options.folder.glob("level[12]/*.py"))
    if not paths:
        parser.error(f"{options.folder} has no level1/ or level2/ with problems in it")
    rank((Problem(f"{path.parent.name}/{path.stem}", partial(load, path)) for path in paths), options)
