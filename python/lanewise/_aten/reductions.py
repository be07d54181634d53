"""Reductions, scans and sorts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import lanewise as lw
from lanewise._aten.table import Extent, Index, Site, convert, count, rule, wide

_Dimensions = Sequence[int] | int | None


class Lines:
    """The elements of a tensor that each result of a reduction combines."""

    def __init__(self, site: Site, x: lw.Tensor, dim: _Dimensions) -> None:
        listed = [dim] if isinstance(dim, int) else dim or range(len(x.shape))
        self.site, self.x = site, x
        self.reduced = sorted({d % len(x.shape) for d in listed}) if x.shape else []
        self.kept = [d for d in range(len(x.shape)) if d not in self.reduced]
        self.shape = [x.shape[d] for d in self.kept]
        self.length = count([x.shape[d] for d in self.reduced])

    def total(self, reduction: Callable[..., Any], term: Callable[[list[Extent]], Any], line: Index) -> Any:
        axes = {d: lw.reduce_axis(self.x.shape[d]) for d in self.reduced}
        place = dict(zip(self.kept, line, strict=True)) | axes
        return reduction(term([place[d] for d in sorted(place)]), list(axes.values()) or lw.reduce_axis(1))

    def reduce(
        self, reduction: Callable[..., Any], term: Callable[[list[Extent]], Any], suffix: str
    ) -> lw.Tensor:
        return self.site.stage(self.shape, lambda line: self.total(reduction, term, line), suffix)

    def line_of(self, at: list[Extent]) -> list[Extent]:
        """From a place in the tensor, or in a result that keeps its dimensions."""
        return [at[d] for d in self.kept] if len(at) == len(self.x.shape) else at

    def result(self, totals: lw.Tensor, number: int = 0, divisor: Any = None) -> lw.Tensor:
        def element(at: list[Extent]) -> lw.Expr:
            total = totals[self.line_of(at)]
            return total if divisor is None else total / divisor

        return self.site.result(element, number)

    def terms(self, dtype: lw.DType) -> Callable[[list[Extent]], lw.Expr]:
        return lambda at: convert(convert(self.x[at], dtype), wide(dtype))


def _plain(operators: str, reduction: Callable[..., Any], has_result_type: bool = True) -> None:
    @rule(operators)
    def apply(site: Site, x: lw.Tensor, dim: _Dimensions = None) -> lw.Tensor:
        lines = Lines(site, x, dim)
        return lines.result(
            lines.reduce(reduction, lines.terms(site.dtype if has_result_type else x.dtype), "total")
        )


def _truth(operators: str, reduction: Callable[..., Any]) -> None:
    @rule(operators)
    def apply(site: Site, x: lw.Tensor, dim: _Dimensions = None) -> lw.Tensor:
        if dim == []:  # here, unlike elsewhere, that means none
            return site.result(lambda at: x[at] != 0)
        lines = Lines(site, x, dim)
        found = lines.reduce(reduction, lambda at: lw.cast(x[at] != 0, lw.u8), "total")
        return site.result(lambda at: found[lines.line_of(at)] != 0)


def _extreme(operators: str, values: Callable[..., Any], positions: Callable[..., Any]) -> None:
    @rule(operators)
    def apply(site: Site, x: lw.Tensor, dim: int) -> list[lw.Tensor]:
        lines = Lines(site, x, dim)
        return [
            lines.result(lines.reduce(reduction, lines.terms(x.dtype), name), number)
            for number, (reduction, name) in enumerate([(values, "value"), (positions, "position")])
        ]


_plain("sum sum.dim_IntList", lw.sum)
_plain("prod prod.dim_int", lw.prod)
_plain("amax max", lw.reduce_max)
_plain("amin min", lw.reduce_min)
_plain("argmax", lw.argmax, has_result_type=False)
_plain("argmin", lw.argmin, has_result_type=False)
_truth("any any.dim any.dims", lw.reduce_max)
_truth("all all.dim all.dims", lw.reduce_min)
_extreme("max.dim", lw.reduce_max, lw.argmax)
_extreme("min.dim", lw.reduce_min, lw.argmin)


@rule("mean mean.dim")
def mean(site: Site, x: lw.Tensor, dim: _Dimensions = None) -> lw.Tensor:
    lines = Lines(site, x, dim)
    return lines.result(
        lines.reduce(lw.sum, lambda at: convert(x[at], wide(site.dtype)), "sum"), divisor=lines.length
    )


def _merge_moments(a: Any, b: Any) -> tuple[Any, Any, Any]:
    """Counts, means and sums of squared deviations, by the formulas of Chan, Golub and LeVeque."""
    total, step = a[0] + b[0], b[1] - a[1]
    share = lw.fast.divide(b[0], lw.maximum(total, 1))
    return total, a[1] + step * share, a[2] + b[2] + step * (step * (a[0] * share))


@rule("var.correction var_mean.correction")
def variance(site: Site, x: lw.Tensor, dim: _Dimensions, correction: float | None) -> list[lw.Tensor]:
    lines = Lines(site, x, dim)
    term = lines.terms(x.dtype)
    # A row that stays in registers can be read twice for nothing, and that takes less arithmetic.
    is_short_row = lines.reduced == [len(x.shape) - 1] and not (
        isinstance(lines.length, int) and lines.length > 2**15
    )
    if is_short_row or x.dtype is lw.f64:
        mean = lines.reduce(lambda own, axes: lw.sum(own, axes) / lines.length, term, "mean")
        squares = lines.reduce(lw.sum, lambda at: (x[at] - mean[lines.line_of(at)]) ** 2, "squares")
    else:
        moments = lw.reducer(_merge_moments, (0, 0, 0), "moments")
        names = [f"{site.name}_{name}" for name in ("count", "mean", "squares")]
        _, mean, squares = lw.compute(
            lines.shape,
            lambda *at: lines.total(lambda own, axes: lw.reduce(moments, (1.0, own, 0.0), axes), term, at),
            names,
        )
    freedom = lw.maximum(lines.length - (1 if correction is None else correction), 0)
    return [lines.result(squares, 0, freedom), *(lines.result(mean, n) for n in range(1, len(site.shapes)))]


def _along_an_axis(
    site: Site, x: lw.Tensor, function: Callable[[lw.Tensor], Sequence[lw.Tensor]]
) -> list[lw.Tensor]:
    """PyTorch lets a tensor of no dimensions pass for a vector."""
    results = function(x if x.shape else lw.ops.reshape(x, [1]))
    return [site.result(lambda at, own=own: own[at if x.shape else 0], n) for n, own in enumerate(results)]  # type: ignore[misc]


def _softmax(operators: str, function: Callable[[lw.Tensor, int], lw.Tensor]) -> None:
    @rule(operators)
    def apply(site: Site, x: lw.Tensor, dim: int) -> list[lw.Tensor]:
        given = (
            x
            if x.dtype is site.dtype
            else site.stage(x.shape, lambda at: convert(x[at], site.dtype), "input")
        )
        return _along_an_axis(site, given, lambda rows: [function(rows, dim)])


def _scan(operators: str, combine: Any) -> None:
    @rule(operators)
    def apply(site: Site, x: lw.Tensor, dim: int) -> list[lw.Tensor]:
        def running(rows: lw.Tensor) -> list[lw.Tensor]:
            return [
                lw.scan(
                    rows.shape, lambda *at: convert(rows[at], site.dtype), f"{site.name}_scan", combine, dim
                )
            ]

        return _along_an_axis(site, x, running)


_softmax("_softmax", lw.ops.softmax)
_softmax("_log_softmax", lw.ops.log_softmax)
_scan("cumsum", "sum")
_scan("cumprod", "prod")


@rule("sort sort.stable")
def sort(site: Site, x: lw.Tensor, dim: int, descending: bool) -> list[lw.Tensor]:
    return _along_an_axis(site, x, lambda rows: lw.ops.sort(rows, dim, descending))


@rule("topk")
def top_k(site: Site, x: lw.Tensor, k: Extent, dim: int, largest: bool) -> list[lw.Tensor]:
    if largest and isinstance(k, int):
        return _along_an_axis(site, x, lambda rows: lw.ops.top_k(rows, k, dim))
    return _along_an_axis(site, x, lambda rows: lw.ops.sort(rows, dim, largest))
