"""scaled_dot_product_attention, whichever of PyTorch's kernels it was traced as, and its gradient."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import lanewise as lw
from lanewise._aten.table import Extent, Inexpressible, Site, convert, read, rule, wide

KERNELS = [
    f"_scaled_dot_product_{name}"
    for name in ("flash_attention", "flash_attention_for_cpu", "efficient_attention", "cudnn_attention")
]


class Scores:
    """Of [batch, heads, length, depth] queries and keys, where the keys may have fewer heads."""

    def __init__(
        self,
        site: Site,
        query: lw.Tensor,
        key: lw.Tensor,
        bias: lw.Tensor | None,
        dropout_p: float,
        is_causal: bool,
        scale: float | None,
    ) -> None:
        if dropout_p != 0:
            raise Inexpressible("its dropout draws from PyTorch's generator")
        self.site, self.bias, self.is_causal = site, bias, is_causal
        self.shape, self.dtype = [*query.shape[:3], key.shape[2]], wide(query.dtype)
        self.group = query.shape[1] // key.shape[1] if isinstance(key.shape[1], int) else 1
        self.scale: Any = lw.rsqrt(query.shape[3]) if scale is None else scale
        self.products = self.pair(query, key, "scores")

    def pair(self, rows: lw.Tensor, keys: lw.Tensor, name: str) -> lw.Tensor:
        d = lw.reduce_axis(rows.shape[3], "d")
        return self.site.stage(
            self.shape, lambda at: lw.sum(rows[[*at[:3], d]] * self.of_key(keys, at, at[3], d), d), name
        )

    def of_key(self, x: lw.Tensor, at: Sequence[Extent], j: Extent, d: Extent) -> lw.Expr:
        return x[at[0], at[1] // self.group, j, d]

    def __getitem__(self, at: Sequence[Extent]) -> lw.Expr:
        scaled: lw.Expr = self.products[at] * self.scale
        return scaled if self.bias is None else scaled + read(self.bias, at)

    def sees(self, i: Extent, j: Extent) -> Any:
        return j <= i if self.is_causal else True


@rule(" ".join(KERNELS))
def forward(
    site: Site,
    query: lw.Tensor,
    key: lw.Tensor,
    value: lw.Tensor,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    attn_mask: lw.Tensor | None = None,
    attn_bias: lw.Tensor | None = None,
) -> list[lw.Tensor]:
    scores = Scores(
        site, query, key, attn_bias if attn_mask is None else attn_mask, dropout_p, is_causal, scale
    )
    rows, j = scores.shape[:3], lw.reduce_axis(key.shape[2], "j")
    top = site.stage(rows, lambda at: lw.reduce_max(scores[[*at, j]], j, where=scores.sees(at[2], j)), "top")
    weights = site.stage(scores.shape, lambda at: lw.exp(scores[at] - top[at[:3]]), "weights")
    total = site.stage(rows, lambda at: lw.sum(weights[[*at, j]], j, where=scores.sees(at[2], j)), "total")

    def unless_masked(row: Sequence[Extent], x: lw.Expr) -> lw.Expr:
        """PyTorch gives zeros for a row whose bias is all -inf."""
        return x if scores.bias is None else lw.select(top[row] == -math.inf, 0, x)

    def element(at: list[Extent]) -> lw.Expr:
        term = convert(weights[[*at[:3], j]], value.dtype) * scores.of_key(value, at, j, at[3])
        return unless_masked(at[:3], lw.sum(term, j, where=scores.sees(at[2], j)) / total[at[:3]])

    log_sum = site.stage(rows, lambda at: unless_masked(at, top[at] + lw.log(total[at])), "log_sum")
    # Some kernels pad its rows, or give it a fourth dimension.
    padded = site.result(lambda at: lw.select(at[2] < rows[2], log_sum[at[:3]], math.inf), 1)
    return [site.result(element), padded]


@rule(" ".join(f"{name}_backward" for name in KERNELS), "product")
def backward(
    site: Site,
    query: lw.Tensor,
    key: lw.Tensor,
    value: lw.Tensor,
    out: lw.Tensor,
    logsumexp: lw.Tensor,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    grad_out: lw.Tensor | None = None,
    grad_out_: lw.Tensor | None = None,
    attn_mask: lw.Tensor | None = None,
    attn_bias: lw.Tensor | None = None,
    grad_input_mask: Sequence[bool] = (),
) -> list[lw.Tensor]:
    upstream = grad_out_ if grad_out is None else grad_out
    if upstream is None or any(grad_input_mask[3:]):
        raise Inexpressible("its bias needs a gradient")
    scores = Scores(
        site, query, key, attn_bias if attn_mask is None else attn_mask, dropout_p, is_causal, scale
    )
    e = lw.reduce_axis(value.shape[3], "e")
    drift = site.stage(scores.shape[:3], lambda at: lw.sum(upstream[[*at, e]] * out[[*at, e]], e), "drift")
    first = [0] * (len(logsumexp.shape) - 3)
    weights = site.stage(
        scores.shape, lambda at: lw.exp(scores[at] - logsumexp[[*at[:3], *first]]), "weights"
    )
    of_weights = scores.pair(upstream, value, "of_weights")
    of_scores = site.stage(
        scores.shape, lambda at: weights[at] * (of_weights[at] - drift[at[:3]]), "of_scores"
    )
    i, j, member = (
        lw.reduce_axis(*axis)
        for axis in ((query.shape[2], "i"), (key.shape[2], "j"), (scores.group, "member"))
    )

    def of_query(at: list[Extent]) -> Any:
        term = convert(of_scores[[*at[:3], j]], key.dtype) * scores.of_key(key, at, j, at[3])
        return lw.sum(term, j, where=scores.sees(at[2], j)) * scores.scale

    def over_queries(pairs: lw.Tensor, x: lw.Tensor, at: list[Extent]) -> lw.Expr:
        is_grouped = not isinstance(scores.group, int) or scores.group > 1
        head = at[1] * scores.group + (member if is_grouped else 0)
        term = convert(pairs[at[0], head, i, at[2]], x.dtype) * x[at[0], head, i, at[3]]
        return lw.sum(term, [member, i] if is_grouped else [i], where=scores.sees(i, at[2]))

    return [
        site.result(of_query),
        site.result(lambda at: over_queries(of_scores, query, at) * scores.scale, 1),
        site.result(lambda at: over_queries(weights, upstream, at), 2),
    ]
