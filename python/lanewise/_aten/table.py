"""The table from ATen operators to computes, and what its rules share."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, TypeVar

import torch

import lanewise as lw

Extent: TypeAlias = int | lw.Expr
Index: TypeAlias = Sequence[Extent]
Operand: TypeAlias = lw.Tensor | lw.Expr | float
# A view only renumbers elements, and a formula reads its operands at its own place alone.
Kind: TypeAlias = Literal["view", "formula", "product", "other"]
_Function = TypeVar("_Function", bound=Callable[..., Any])

FLOATS = (lw.f8e4m3, lw.f8e5m2, lw.f16, lw.bf16, lw.f32, lw.f64)


class Inexpressible(Exception):
    """Says why an operator, with these arguments, has no compute."""


@dataclass
class Site:
    """One use of an operator. `shapes` and `dtypes` are those of its results."""

    name: str
    shapes: list[list[Extent]]
    dtypes: list[lw.DType]
    faults: list[lw.Tensor] = field(default_factory=list)  # true where PyTorch would raise an error

    @property
    def shape(self) -> list[Extent]:
        return self.shapes[0]

    @property
    def dtype(self) -> lw.DType:
        return self.dtypes[0]

    def result(self, element: Callable[[list[Extent]], Any], number: int = 0) -> lw.Tensor:
        name = f"{self.name}_{number}" if number else self.name
        return lw.compute(
            self.shapes[number], lambda *at: convert(element(list(at)), self.dtypes[number]), name
        )

    def stage(self, shape: Index, element: Callable[[list[Extent]], Any], suffix: str) -> lw.Tensor:
        return lw.compute(shape, lambda *at: element(list(at)), f"{self.name}_{suffix}")


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Any]
    kind: Kind
    # Its arguments, by their names in the schema, where `x` is the first. None for all, in order.
    names: tuple[str, ...] | None


RULES: dict[Any, Rule] = {}


def rule(operators: str, kind: Kind = "other") -> Callable[[_Function], _Function]:
    """`operators` has names such as "sum.dim_IntList", "relu" for the default overload, and "prims::rev"."""

    def register(function: _Function) -> _Function:
        parameters = list(inspect.signature(function).parameters.values())[1:]
        takes_all = any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters)
        for operator in operators.split():
            namespace, _, rest = operator.rpartition("::")
            name, _, overload = rest.partition(".")
            packet = getattr(getattr(torch.ops, namespace or "aten"), name, None)
            if found := getattr(packet, overload or "default", None):  # releases differ in what they have
                RULES[found] = Rule(function, kind, None if takes_all else tuple(p.name for p in parameters))
        return function

    return register


def wide(dtype: lw.DType) -> lw.DType:
    """The type that PyTorch computes `dtype` in."""
    return lw.f32 if dtype in FLOATS and dtype is not lw.f64 else dtype


def convert(value: Any, dtype: lw.DType) -> lw.Expr:
    if isinstance(value, lw.Expr) and value.dtype in FLOATS and dtype in (lw.i8, lw.i16, lw.u8, lw.u16):
        value = lw.cast(value, lw.i64)  # PyTorch wraps where a cast would saturate
    elif type(value) is int and dtype not in FLOATS and value < 2**63:
        value = lw.cast(value, lw.i64)
    return lw.cast(value, dtype)


def is_one(extent: Extent) -> bool:
    return isinstance(extent, int) and extent == 1


def read(x: Operand, at: Index) -> Any:
    """The element that broadcasts to `at`."""
    if not isinstance(x, lw.Tensor):
        return x
    own = at[len(at) - len(x.shape) :]
    return x[[0 if is_one(extent) else i for i, extent in zip(own, x.shape, strict=True)]]


def replaced(items: Index, position: int, item: Extent) -> list[Extent]:
    """A tensor with no dimensions still has the axis 0, in PyTorch."""
    return [item if d == position % len(items) else own for d, own in enumerate(items)]


def count(shape: Index) -> Any:
    total: Any = 1
    for extent in shape:
        total = total * extent
    return total


def is_inside(at: Index, shape: Index) -> Any:
    inside: Any = True
    for i, extent in zip(at, shape, strict=True):
        inside = inside & (i >= 0) & (i < extent)
    return inside


def clamped(at: Index, shape: Index) -> list[Extent]:
    """For an index that PyTorch has checked, and that no proof could."""
    return [lw.clamp(i, 0, lw.maximum(extent - 1, 0)) for i, extent in zip(at, shape, strict=True)]


def each(numbers: Sequence[int] | int, dimensions: int) -> list[int]:
    listed = [numbers] if isinstance(numbers, int) else list(numbers)
    if not all(isinstance(number, int) for number in listed):
        raise Inexpressible("its window depends on a run-time size")
    return listed * dimensions if len(listed) == 1 else listed
