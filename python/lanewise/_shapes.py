"""A kernel's output shapes from its input shapes, where the sizes may be PyTorch's symbols."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from lanewise._native import Kernel

if TYPE_CHECKING:
    from lanewise._native import _Formula

# Formula::Op in targets/runtime/formula.h gives the numbers. Taking a comparison's truth makes PyTorch guard
# on it, which costs a compilation for each outcome and not for each size.
_CONSTANT, _INPUT, _SELECT = 0, 1, 14
_BINARY: dict[int, Callable[[Any, Any], Any]] = {
    2: operator.add,
    3: operator.mul,
    4: lambda a, b: a // b if b != 0 else 0,
    5: lambda a, b: a % b if b != 0 else 0,
    6: lambda a, b: sys.modules["torch"].sym_min(a, b),
    7: lambda a, b: sys.modules["torch"].sym_max(a, b),
    8: lambda a, b: 1 if a < b else 0,
    9: lambda a, b: 1 if a <= b else 0,
    10: lambda a, b: 1 if a == b else 0,
    11: operator.and_,
    12: operator.or_,
    13: lambda a, b: (a | b) - (a & b),
}


def _evaluate(formula: _Formula, sizes: Sequence[Any]) -> Any:
    values: list[Any] = []
    for op, a, b, c in formula:
        if op in (_CONSTANT, _INPUT):
            values.append(a if op == _CONSTANT else sizes[a])
        elif op == _SELECT:
            values.append(values[b] if values[a] != 0 else values[c])
        else:
            values.append(_BINARY[op](values[a], values[b]))
    return values[-1]


def output_shapes(kernel: Kernel, shapes: Mapping[int, Sequence[Any]]) -> list[Sequence[Any]]:
    """`shapes` has each input array's, by its position among the arguments."""
    origins, extents = kernel._shape_formulas()
    fits = all(len(shape) == len(extents[n]) for n, shape in shapes.items())
    fits = fits and all(position in shapes for position, *_ in origins)
    if not fits or all(isinstance(size, int) for shape in shapes.values() for size in shape):
        # This also says what is wrong with them.
        return list(kernel.output_shapes(*([int(size) for size in shape] for shape in shapes.values())))
    sizes: list[Any] = []
    for position, dimension, scale, rest in origins:
        sizes.append((shapes[position][dimension] - _evaluate(rest, sizes)) // scale)
    return [
        [_evaluate(extent, sizes) for extent in shape]
        for shape, argument in zip(extents, kernel.arguments, strict=True)
        if argument.role == "output"
    ]
