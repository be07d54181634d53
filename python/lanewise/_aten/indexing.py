"""Operators that read or write at places from data."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import lanewise as lw
from lanewise._aten.table import (
    FLOATS,
    Extent,
    Index,
    Inexpressible,
    Site,
    convert,
    is_inside,
    is_one,
    read,
    replaced,
    rule,
)


def _check(site: Site, index: lw.Tensor, extent: Extent, wraps: bool = False) -> None:
    least = -extent if wraps else 0
    site.faults.append(
        site.stage(index.shape, lambda at: (index[at] < least) | (index[at] >= extent), "fault")
    )


def _element(x: lw.Tensor, place: Index) -> lw.Expr:
    if any(isinstance(extent, int) and extent == 0 for extent in x.shape):
        return convert(0, x.dtype)
    return lw.select(
        is_inside(place, x.shape), x[place], convert(math.nan if x.dtype in FLOATS else 0, x.dtype)
    )


def _extent(x: lw.Tensor, dim: int) -> Extent:
    return x.shape[dim] if x.shape else 1


def _fitted(at: Index, x: lw.Tensor) -> list[Extent]:
    """PyTorch lets a tensor of no dimensions pass for a vector, and the reverse."""
    return list(at) if len(at) == len(x.shape) else [0] * len(x.shape)


@rule("embedding")
def embedding(site: Site, weight: lw.Tensor, indices: lw.Tensor) -> lw.Tensor:
    _check(site, indices, weight.shape[0])
    return site.result(lambda at: _element(weight, [indices[at[:-1]], at[-1]]))


@rule("gather")
def gather(site: Site, x: lw.Tensor, dim: int, index: lw.Tensor) -> lw.Tensor:
    _check(site, index, _extent(x, dim))
    return site.result(lambda at: _element(x, replaced(_fitted(at, x), dim, index[at])))


@rule("index_select")
def index_select(site: Site, x: lw.Tensor, dim: int, index: lw.Tensor) -> lw.Tensor:
    _check(site, index, _extent(x, dim))
    return site.result(
        lambda at: _element(
            x,
            replaced(at, dim, index[at[dim : dim + 1 or None] if index.shape and at else _fitted([], index)]),
        )
    )


class Selection:
    """x[indices], by NumPy's rules: index tensors broadcast, and stay in place only if they are adjacent."""

    def __init__(self, site: Site, x: lw.Tensor, indices: Sequence[lw.Tensor | None]) -> None:
        self.x, self.indices = x, {d: index for d, index in enumerate(indices) if index is not None}
        if any(index.dtype in (lw.bool_, lw.u8) for index in self.indices.values()):
            raise Inexpressible("the number of elements that its mask selects depends on data")
        self.rank = max(len(index.shape) for index in self.indices.values())
        joint: list[Extent] = [1] * self.rank
        for d, index in self.indices.items():
            _check(site, index, x.shape[d], wraps=True)
            for n in range(-len(index.shape), 0):
                joint[n] = joint[n] if is_one(index.shape[n]) else index.shape[n]
        self.first = min(self.indices) if max(self.indices) - min(self.indices) < len(self.indices) else 0
        others = [extent for d, extent in enumerate(x.shape) if d not in self.indices]
        self.shape = [*others[: self.first], *joint, *others[self.first :]]

    def place(self, at: Index) -> list[Extent]:
        end = self.first + self.rank
        others = iter([*at[: self.first], *at[end:]])

        def wrapped(d: int) -> lw.Expr:
            i = lw.cast(read(self.indices[d], at[self.first : end]), lw.i64)
            return lw.select(i < 0, i + self.x.shape[d], i)

        return [wrapped(d) if d in self.indices else next(others) for d in range(len(self.x.shape))]


@rule("index.Tensor _unsafe_index.Tensor")
def index(site: Site, x: lw.Tensor, indices: Sequence[lw.Tensor | None]) -> lw.Tensor:
    selection = Selection(site, x, indices)
    return site.result(lambda at: _element(x, selection.place(at)))


def _scatter(
    site: Site,
    x: lw.Tensor,
    points: Index,
    place: Callable[[Index], Index],
    value: Callable[[Index], Any],
    combine: Any,
) -> lw.Tensor:
    axes = [lw.reduce_axis(extent, "point") for extent in points]
    at = place(axes)
    if x.dtype is lw.bool_ and combine == "sum":
        combine = "max"
    return lw.scatter(
        x,
        at,
        convert(value(axes), x.dtype),
        axes or lw.reduce_axis(1),
        site.name,
        combine,
        is_inside(at, x.shape),
    )


@rule("index_put _unsafe_index_put")
def index_put(
    site: Site, x: lw.Tensor, indices: Sequence[lw.Tensor | None], values: lw.Tensor, accumulate: bool
) -> lw.Tensor:
    mask = indices[0]
    if len(indices) == 1 and mask is not None and mask.dtype is lw.bool_ and not values.shape:
        return site.result(
            lambda at: lw.select(
                mask[at[: len(mask.shape)]],
                convert(values[()] + x[at] if accumulate else values[()], x.dtype),
                x[at],
            )
        )
    selection = Selection(site, x, indices)
    return _scatter(
        site,
        x,
        selection.shape,
        selection.place,
        lambda at: read(values, [*[0] * len(values.shape), *at]),
        "sum" if accumulate else "set",
    )


def _along(site: Site, x: lw.Tensor, dim: int, index: lw.Tensor, source: Any, combine: str) -> lw.Tensor:
    def value(at: Index) -> Any:
        return source[_fitted(at, source)] if isinstance(source, lw.Tensor) else source

    _check(site, index, _extent(x, dim))
    if combine == "set" and len(index.shape) == len(x.shape) > 0 and is_one(index.shape[dim]):
        # With one write to each line, every element can look for its own.
        def element(at: list[Extent]) -> lw.Expr:
            own = replaced(at, dim, 0)
            written = lw.select(index[own] == at[dim], convert(value(own), x.dtype), x[at])
            return lw.select(is_inside(own, index.shape), written, x[at])

        return site.result(element)
    return _scatter(site, x, index.shape, lambda at: replaced(_fitted(at, x), dim, index[at]), value, combine)


@rule("scatter.src scatter.value")
def scatter(
    site: Site, x: lw.Tensor, dim: int, index: lw.Tensor, src: lw.Tensor | None = None, value: Any = None
) -> lw.Tensor:
    return _along(site, x, dim, index, value if src is None else src, "set")


@rule("scatter_add scatter_reduce.two")
def scatter_reduce(
    site: Site,
    x: lw.Tensor,
    dim: int,
    index: lw.Tensor,
    src: lw.Tensor,
    reduce: str = "sum",
    include_self: bool = True,
) -> lw.Tensor:
    combine = {"sum": "sum", "amax": "max", "amin": "min"}.get(reduce)
    if combine is None:
        raise Inexpressible(f"no scatter combines by {reduce}")
    base = x if include_self else _along(site, x, dim, index, 0 if combine == "sum" else src, "set")
    return _along(site, base, dim, index, src, combine)
