"""Operators that make tensors from nothing, or only move their elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import lanewise as lw
from lanewise._aten.table import (
    Extent,
    Site,
    clamped,
    convert,
    is_inside,
    is_one,
    read,
    replaced,
    rule,
)


@rule("full full_like new_full", "formula")
def full(site: Site, fill_value: Any) -> lw.Tensor:
    return site.result(lambda at: fill_value)


@rule("scalar_tensor", "formula")
def scalar_tensor(site: Site, s: Any) -> lw.Tensor:
    return site.result(lambda at: s)


@rule("fill.Scalar", "formula")
def fill(site: Site, value: Any) -> lw.Tensor:
    return site.result(lambda at: value)


@rule("empty.memory_format empty_strided empty_permuted new_empty_strided", "formula")
def empty(site: Site) -> lw.Tensor:
    return site.result(lambda at: 0)


@rule("arange.start_step arange.start arange prims::iota", "formula")
def arange(site: Site, start: Any = 0, step: Any = 1) -> lw.Tensor:
    is_whole = not isinstance(start, float) and not isinstance(step, float)
    return site.result(lambda at: start + step * (at[0] if is_whole else lw.cast(at[0], lw.f64)))


@rule("alias detach expand", "view")
def broadcast(site: Site, x: lw.Tensor) -> lw.Tensor:
    return site.result(lambda at: read(x, at))


@rule("prims::broadcast_in_dim", "view")
def broadcast_in_dimensions(site: Site, a: lw.Tensor, broadcast_dimensions: Sequence[int]) -> lw.Tensor:
    return site.result(lambda at: read(a, [at[d] for d in broadcast_dimensions]))


@rule("view _unsafe_view unsqueeze squeeze squeeze.dim squeeze.dims", "view")
def reshape(site: Site, x: lw.Tensor) -> lw.Tensor:
    return lw.ops.reshape(x, site.shape)


@rule("permute", "view")
def permute(site: Site, x: lw.Tensor, dims: Sequence[int]) -> lw.Tensor:
    order = [d % len(dims) for d in dims]
    return site.result(lambda at: x[[at[order.index(d)] for d in range(len(order))]])


def _start(start: Extent | None, extent: Extent) -> Extent:
    """As in Python's slices."""
    if start is None or (isinstance(start, int) and start == 0):
        return 0
    return lw.clamp(lw.select(start < 0, start + extent, start), 0, extent)


@rule("slice.Tensor", "view")
def take_slice(site: Site, x: lw.Tensor, dim: int, start: Extent | None, step: Extent) -> lw.Tensor:
    first = _start(start, x.shape[dim])
    return site.result(lambda at: x[clamped(replaced(at, dim, first + at[dim] * step), x.shape)])


@rule("select.int", "view")
def select(site: Site, x: lw.Tensor, dim: int, index: Extent) -> lw.Tensor:
    d = dim % len(x.shape)
    return site.result(lambda at: x[clamped([*at[:d], _start(index, x.shape[d]), *at[d:]], x.shape)])


@rule("split_with_sizes", "view")
def split(site: Site, x: lw.Tensor, split_sizes: Sequence[Extent], dim: int) -> list[lw.Tensor]:
    def part(number: int) -> lw.Tensor:
        first = sum(split_sizes[:number])
        return site.result(lambda at: x[clamped(replaced(at, dim, first + at[dim]), x.shape)], number)

    return [part(number) for number in range(len(split_sizes))]


@rule("diagonal", "view")
def diagonal(site: Site, x: lw.Tensor, offset: int, dim1: int, dim2: int) -> lw.Tensor:
    def element(at: list[Extent]) -> lw.Expr:
        rank, others = len(x.shape), iter(at)
        along = {dim1 % rank: at[-1] + max(-offset, 0), dim2 % rank: at[-1] + max(offset, 0)}
        return x[[along[d] if d in along else next(others) for d in range(rank)]]

    return site.result(element)


@rule("unfold", "view")
def unfold(site: Site, x: lw.Tensor, dimension: int, step: int) -> lw.Tensor:
    if not x.shape:
        return site.result(lambda at: x[()])
    d = dimension % len(x.shape)
    return site.result(lambda at: x[replaced(at[:-1], d, at[d] * step + at[-1])])


@rule("flip prims::rev")
def flip(site: Site, *operands: Any) -> lw.Tensor:
    x, flipped = operands[0], {d % max(len(site.shape), 1) for d in operands[1]}
    return site.result(lambda at: x[[x.shape[d] - 1 - i if d in flipped else i for d, i in enumerate(at)]])


@rule("repeat")
def repeat(site: Site, x: lw.Tensor, repeats: Sequence[Extent]) -> lw.Tensor:
    def element(at: list[Extent]) -> lw.Expr:
        own = range(len(at) - len(x.shape), len(at))
        return x[
            [at[d] if is_one(repeats[d]) else at[d] % extent for d, extent in zip(own, x.shape, strict=True)]
        ]

    return site.result(element)


@rule("cat")
def concatenate(site: Site, tensors: Sequence[lw.Tensor], dim: int) -> lw.Tensor:
    def converted(x: lw.Tensor) -> lw.Tensor:
        return (
            x if x.dtype is site.dtype else site.stage(x.shape, lambda at: convert(x[at], site.dtype), "part")
        )

    # PyTorch passes over a tensor of shape [0], whatever the rank of the others.
    return lw.ops.concatenate([converted(x) for x in tensors if len(x.shape) == len(site.shape)], dim)


@rule("constant_pad_nd")
def pad(site: Site, x: lw.Tensor, pad: Sequence[Extent], value: Any) -> lw.Tensor:
    before = [*[0] * (len(x.shape) - len(pad) // 2), *reversed(pad[::2])]

    def element(at: list[Extent]) -> lw.Expr:
        own = [i - shift for i, shift in zip(at, before, strict=True)]
        return lw.select(is_inside(own, x.shape), x[own], convert(value, x.dtype))

    return site.result(element)


def _pad_with(mode: Any, operators: str) -> None:
    @rule(operators)
    def apply(site: Site, x: lw.Tensor, padding: Sequence[int]) -> lw.Tensor:
        widths = list(zip(padding[::2], padding[1::2], strict=True))[::-1]
        return lw.ops.pad(x, [(0, 0)] * (len(x.shape) - len(widths)) + widths, mode)


_pad_with("reflect", "reflection_pad1d reflection_pad2d reflection_pad3d")
_pad_with("edge", "replication_pad1d replication_pad2d replication_pad3d")


@rule("slice_scatter")
def slice_scatter(
    site: Site, x: lw.Tensor, src: lw.Tensor, dim: int, start: Extent | None, step: Extent
) -> lw.Tensor:
    def element(at: list[Extent]) -> lw.Expr:
        offset = at[dim] - _start(start, x.shape[dim])
        own = replaced(at, dim, offset // step)
        return lw.select((offset % step == 0) & is_inside(own, src.shape), convert(src[own], x.dtype), x[at])

    return site.result(element)


@rule("select_scatter")
def select_scatter(site: Site, x: lw.Tensor, src: lw.Tensor, dim: int, index: Extent) -> lw.Tensor:
    d = dim % len(x.shape)
    return site.result(
        lambda at: lw.select(
            at[d] == _start(index, x.shape[d]), convert(src[at[:d] + at[d + 1 :]], x.dtype), x[at]
        )
    )


@rule("diagonal_scatter")
def diagonal_scatter(
    site: Site, x: lw.Tensor, src: lw.Tensor, offset: int, dim1: int, dim2: int
) -> lw.Tensor:
    def element(at: list[Extent]) -> lw.Expr:
        others = [i for d, i in enumerate(at) if d not in (dim1 % len(at), dim2 % len(at))]
        own = [*others, at[dim1] - max(-offset, 0)]
        return lw.select(
            (at[dim2] - at[dim1] == offset) & is_inside(own, src.shape), convert(src[own], x.dtype), x[at]
        )

    return site.result(element)
