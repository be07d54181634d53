"""The forward pass of whole models in bf16, through the torch.compile back end."""

from functools import partial
from typing import Any

import torch
from whole_programs.models import FULL
from whole_programs.problem import Problem, parser_for, rank


def in_bf16(name: str) -> tuple[Any, list[Any]]:
    model, example = FULL[name]()
    return model.eval().bfloat16(), [example.to(torch.bfloat16) if example.is_floating_point() else example]


if __name__ == "__main__":
    rank((Problem(name, partial(in_bf16, name)) for name in FULL), parser_for(__doc__).parse_args())
