"""Proves that a change to the compiler leaves the generated kernels as they were. It needs no GPU.

    python benchmarks/same_kernels.py record FOLDER     # with the build from before the change
    python benchmarks/same_kernels.py compare FOLDER    # with the build from after it

The kernels are those of the benchmarks: workloads, attention, scans, products and hand schedules. The code
that is compared is the final one: PTX, AMD assembly and OpenCL C. Words after the folder select the kernels
whose file names contain them. `compare` prints the start of each difference, and fails if there is one.
"""

import argparse
import difflib
import itertools
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "workloads"))

import matrix
from attention.rows import main_rows
from cases import CASES
from products.rows import MAIN_ROWS
from scans.rows import ROWS
from schedules import sgemm_schedule

import lanewise as lw

MATRIX_TARGETS = ["cuda:sm_90", "cuda:sm_80", "rocm:gfx942", "rocm:gfx1100"]
OTHER_TARGETS = ["cuda:sm_90", "rocm:gfx900", "opencl:intel"]
SHOWN_LINES = 20


def corpus() -> Iterator[tuple[str, list[str], Callable[[str], lw.Kernel]]]:
    """A name, its targets, and the function that builds it for one of them."""
    for case in CASES:
        yield case.name, OTHER_TARGETS, partial(lw.build, case.program().arguments)
    yield "sgemm by hand", OTHER_TARGETS, partial(lw.build, sgemm_schedule(4096, 4096, 4096))
    for shape in (4096, 4096, 4096), (4093, 4099, 4091), (512, 512, 512), (16, 4096, 4096), (256, 256, 32768):
        yield f"bf16 product {shape}", MATRIX_TARGETS, partial(lw.build, matrix.define(*shape, fused=True))
    in_f32 = matrix.define(4096, 4096, 4096, lw.f32)
    yield "split product", MATRIX_TARGETS, partial(lw.build, in_f32, precision="split")
    yield "tf32 product", MATRIX_TARGETS[:2], partial(lw.build, in_f32, precision="tf32")
    by_hand = matrix.hopper_schedule(matrix.define(4096, 4096, 4096))
    yield "bf16 product by hand", MATRIX_TARGETS[:1], partial(lw.build, by_hand)
    for name, contest in main_rows().items():
        yield f"attention {name}", MATRIX_TARGETS[: 1 if name == "hand schedule" else None], contest.build
    for rows, targets in (ROWS, OTHER_TARGETS), (MAIN_ROWS, MATRIX_TARGETS):
        for name, make in rows.items():
            yield name, targets, make().build


def kernels(words: list[str]) -> Iterator[tuple[str, str]]:
    """A file name and the code, for each kernel and target."""
    for name, targets, build in corpus():
        for target in targets:
            file_name = re.sub(r"\W+", "_", f"{name} {target}") + ".txt"
            if all(word in file_name for word in words):
                yield file_name, build(target).source("opencl" if target.startswith("opencl") else "asm")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("words", nargs="*")
    options = parser.parse_args()
    if options.action == "record":
        options.folder.mkdir(parents=True, exist_ok=True)
    count = changed = 0
    for name, code in kernels(options.words):
        count += 1
        path = options.folder / name
        if options.action == "record":
            path.write_text(code)
        elif (before := path.read_text()) != code:
            changed += 1
            difference = difflib.unified_diff(
                before.splitlines(), code.splitlines(), name, "now", n=0, lineterm=""
            )
            print(*itertools.islice(difference, SHOWN_LINES), sep="\n")
    print(
        f"recorded {count} kernels" if options.action == "record" else f"{changed} of {count} kernels changed"
    )
    return 1 if changed or not count else 0


if __name__ == "__main__":
    sys.exit(main())
