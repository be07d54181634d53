"""Pooling over the last two or three dimensions, and its gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import lanewise as lw
from lanewise._aten.table import (
    Extent,
    Index,
    Site,
    count,
    each,
    is_inside,
    rule,
)


@dataclass
class Sliding:
    """The windows along one dimension."""

    inputs: Extent
    outputs: Extent
    size: int
    stride: int
    padding: int
    dilation: int = 1

    def member(self, window: Extent) -> tuple[lw.ReduceAxis, Extent, Any]:
        """An axis, the input that it reaches, and whether that counts."""
        tap = lw.reduce_axis(self.size, "tap")
        return tap, self.position(window, tap), True

    def position(self, window: Extent, tap: Extent) -> Extent:
        return window * self.stride + tap * self.dilation - self.padding

    def covering(self, i: Extent) -> tuple[lw.ReduceAxis, Extent, Any]:
        """The same for the windows that hold an input."""
        back = lw.reduce_axis((self.size - 1) * self.dilation // self.stride + 1, "back")
        offset = (i + self.padding) % self.stride + back * self.stride
        return (
            back,
            (i + self.padding) // self.stride - back,
            (offset % self.dilation == 0) & (offset < self.size * self.dilation),
        )

    def length(self, window: Extent, counts_padding: bool) -> Extent:
        first, margin = self.position(window, 0), self.padding if counts_padding else 0
        return lw.minimum(first + self.size, self.inputs + margin) - lw.maximum(first, -margin)


@dataclass
class Adaptive:
    """Windows that cover `inputs` in `outputs` near-equal parts."""

    inputs: Extent
    outputs: Extent

    def member(self, window: Extent) -> tuple[lw.ReduceAxis, Extent, Any]:
        tap = lw.reduce_axis((self.inputs + 2 * self.outputs - 2) // self.outputs, "tap")
        return tap, self.position(window, tap), tap < self.length(window, False)

    def position(self, window: Extent, tap: Extent) -> Extent:
        return window * self.inputs // self.outputs + tap

    def covering(self, i: Extent) -> tuple[lw.ReduceAxis, Extent, Any]:
        return Adaptive(self.outputs, self.inputs).member(i)

    def length(self, window: Extent, counts_padding: bool) -> Extent:
        return ((window + 1) * self.inputs + self.outputs - 1) // self.outputs - self.position(window, 0)


class Pool:
    def __init__(
        self,
        rank: int,
        inputs: Index,
        outputs: Index,
        size: Sequence[int] | None,
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int] = (1,),
    ) -> None:
        self.rank, self.inputs, self.outputs = rank, inputs, outputs
        sides = zip(inputs[-rank:], outputs[-rank:], strict=True)
        self.windows: list[Sliding | Adaptive] = []
        for d, (n, m) in enumerate(sides):
            if size is not None:
                self.windows.append(
                    Sliding(
                        n, m, *(each(given, rank)[d] for given in (size, stride or size, padding, dilation))
                    )
                )
            elif isinstance(n, int) and isinstance(m, int) and m > 0 and n % m == 0:
                self.windows.append(Sliding(n, m, n // m, n // m, 0))
            else:
                self.windows.append(Adaptive(n, m))

    def reduce(
        self,
        reduction: Callable[..., lw.Expr],
        term: Callable[[Index], Any],
        at: Index,
        backward: bool = False,
    ) -> lw.Expr:
        """Over the inputs in the window `at`; or backward, over the windows that hold the input `at`."""
        parts = [
            (own.covering if backward else own.member)(i)
            for own, i in zip(self.windows, at[-self.rank :], strict=True)
        ]
        place = [*at[: -self.rank], *(index for _, index, _ in parts)]
        counts = is_inside(place, self.outputs if backward else self.inputs)
        for _, _, condition in parts:
            counts = counts & condition
        return reduction(term(place), [axis for axis, _, _ in parts], where=counts)

    def area(self, at: Index, counts_padding: bool) -> Any:
        return count(
            [own.length(i, counts_padding) for own, i in zip(self.windows, at[-self.rank :], strict=True)]
        )

    def number(self, place: Index) -> Any:
        """Within one plane, as PyTorch's indices are."""
        return sum(place[d] * count(self.inputs[d:][1:]) for d in range(-self.rank, 0))

    def tapped(self, at: Index, tap: Any) -> list[Extent]:
        """From a tap's row-major number."""
        place = list(at)
        for d in range(-1, -self.rank - 1, -1):
            own = self.windows[d]
            size = own.size if isinstance(own, Sliding) else (own.inputs + 2 * own.outputs - 2) // own.outputs
            place[d], tap = own.position(at[d], tap % size), tap // size
        return place


def _register(rank: int) -> None:
    @rule(f"max_pool{rank}d_with_indices adaptive_max_pool{rank}d")
    def maximum(
        site: Site,
        x: lw.Tensor,
        kernel_size: Sequence[int] | None = None,
        stride: Sequence[int] = (),
        padding: Sequence[int] = (),
        dilation: Sequence[int] = (),
    ) -> list[lw.Tensor]:
        pool = Pool(rank, x.shape, site.shape, kernel_size, stride, padding, dilation)
        return [
            site.result(lambda at: pool.reduce(lw.reduce_max, x.__getitem__, at)),
            site.result(
                lambda at: pool.number(pool.tapped(at, pool.reduce(lw.argmax, x.__getitem__, at))), 1
            ),
        ]

    @rule(f"max_pool{rank}d_with_indices_backward adaptive_max_pool{rank}d_backward")
    def maximum_backward(
        site: Site,
        grad_output: lw.Tensor,
        indices: lw.Tensor,
        kernel_size: Sequence[int] | None = None,
        stride: Sequence[int] = (),
        padding: Sequence[int] = (),
        dilation: Sequence[int] = (),
    ) -> lw.Tensor:
        pool = Pool(rank, site.shape, grad_output.shape, kernel_size, stride, padding, dilation)
        return site.result(
            lambda at: pool.reduce(
                lw.sum,
                lambda window: lw.select(indices[window] == pool.number(at), grad_output[window], 0),
                at,
                backward=True,
            )
        )

    @rule(f"avg_pool{rank}d _adaptive_avg_pool{rank}d")
    def average(
        site: Site,
        x: lw.Tensor,
        kernel_size: Sequence[int] | None = None,
        stride: Sequence[int] = (),
        padding: Sequence[int] = (),
        count_include_pad: bool = False,
        divisor_override: int | None = None,
    ) -> lw.Tensor:
        pool = Pool(rank, x.shape, site.shape, kernel_size, stride, padding)
        return site.result(
            lambda at: (
                pool.reduce(lw.sum, x.__getitem__, at)
                / (divisor_override or pool.area(at, count_include_pad))
            )
        )

    @rule(f"avg_pool{rank}d_backward _adaptive_avg_pool{rank}d_backward")
    def average_backward(
        site: Site,
        grad_output: lw.Tensor,
        kernel_size: Sequence[int] | None = None,
        stride: Sequence[int] = (),
        padding: Sequence[int] = (),
        count_include_pad: bool = False,
        divisor_override: int | None = None,
    ) -> lw.Tensor:
        pool = Pool(rank, site.shape, grad_output.shape, kernel_size, stride, padding)

        def share(window: Index) -> Any:
            return grad_output[window] / (divisor_override or pool.area(window, count_include_pad))

        return site.result(lambda at: pool.reduce(lw.sum, share, at, backward=True))


_register(2)
_register(3)
