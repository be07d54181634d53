"""Attention and other fused products, as plain computes. Each function gives a kernel's arguments."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import lanewise as lw

Size = int | lw.Expr
"""A number, or a size_var that stands for one."""


@dataclass(frozen=True)
class Attention:
    batch: Size
    heads: Size
    length: Size
    depth: int
    mask: Literal["none", "causal", "window", "documents", "ragged"] = "none"
    """A window and documents are causal too. Documents add an input of ids, and "ragged" one of lengths."""
    score: Literal["none", "soft cap", "alibi"] = "none"
    """ALiBi adds an input of slopes."""
    dtype: lw.DType = lw.bf16
    group: int = 1
    """How many query heads share a head of keys and values."""
    queries: Size | None = None
    """As many as the keys, if None. Decoding has one."""
    page: int = 0
    """If not 0, K and V are [pages, page, heads, depth], and the last input is a table of pages."""
    length_first: bool = False
    """Arrays are [batch, length, heads, depth], rather than [batch, heads, length, depth]."""
    log_sum: bool = False
    """Whether the forward pass has the logarithm of each row's sum as a second output."""
    window: int = 1024
    cap: float = 50.0

    @property
    def scale(self) -> float:
        return float(self.depth**-0.5)

    @property
    def rows(self) -> tuple[Size, Size, Size]:
        return self.batch, self.heads, self.length if self.queries is None else self.queries


class Operands:
    """The inputs of both passes, read as [batch, heads, length, depth] however they are stored."""

    def __init__(self, p: Attention) -> None:
        self.p, self.key_rows = p, (p.batch, p.heads // p.group, p.length)
        self.Q = self.input(p.rows, "Q")
        self.extras: dict[str, lw.Tensor] = {}
        if p.mask == "documents":
            self.add_extra((p.batch, p.length), lw.i32, "document")
        if p.mask == "ragged":
            self.add_extra((p.batch,), lw.i32, "lengths")
        if p.score == "alibi":
            self.add_extra((p.heads,), lw.f32, "slope")
        if p.page:
            pages = (p.length + p.page - 1) // p.page
            self.add_extra((p.batch, pages), lw.i32, "table")
            cache = (p.batch * pages, p.page, p.heads // p.group, p.depth)
            self.K, self.V = (lw.placeholder(cache, p.dtype, name) for name in "KV")
        else:
            self.K, self.V = (self.input(self.key_rows, name) for name in "KV")

    def add_extra(self, shape: tuple[Size, ...], dtype: lw.DType, name: str) -> None:
        self.extras[name] = lw.placeholder(shape, dtype, name)

    def stored(self, b: Size, h: Size, i: Size, d: Size) -> tuple[Size, ...]:
        return (b, i, h, d) if self.p.length_first else (b, h, i, d)

    def input(self, rows: tuple[Size, Size, Size], name: str) -> lw.Tensor:
        return lw.placeholder(self.stored(*rows, self.p.depth), self.p.dtype, name)

    def output(self, rows: tuple[Size, Size, Size], element: Callable[..., lw.Expr], name: str) -> lw.Tensor:
        shape, dtype = self.stored(*rows, self.p.depth), self.p.dtype
        if self.p.length_first:
            return lw.compute(shape, lambda b, i, h, e: lw.cast(element(b, h, i, e), dtype), name)
        return lw.compute(shape, lambda b, h, i, e: lw.cast(element(b, h, i, e), dtype), name)

    def cached(self, X: lw.Tensor, b: lw.Expr, h: lw.Expr, j: lw.Expr, d: lw.Expr) -> lw.Expr:
        """The key or value that query head h sees."""
        p = self.p
        if not p.page:
            return X[self.stored(b, h // p.group, j, d)]
        page = lw.clamp(self.extras["table"][b, j // p.page], 0, X.shape[0] - 1)
        return X[page, j % p.page, h // p.group, d]

    def seen(self, b: lw.Expr, i: lw.Expr, j: lw.Expr) -> lw.Expr | bool:
        match self.p.mask:
            case "none":
                return True
            case "causal":
                return j <= i
            case "window":
                return (j <= i) & (i - j < self.p.window)
            case "documents":
                return (j <= i) & (self.extras["document"][b, i] == self.extras["document"][b, j])
            case "ragged":
                return j < self.extras["lengths"][b]

    def scores(self) -> tuple[lw.Tensor, Callable[[lw.Expr], lw.Expr]]:
        """S, and what scales it. A score function needs the scale first; otherwise that waits for exp."""
        p, d = self.p, lw.reduce_axis(self.p.depth, "d")

        def score(b: lw.Expr, h: lw.Expr, i: lw.Expr, j: lw.Expr) -> lw.Expr:
            s = lw.sum(self.Q[self.stored(b, h, i, d)] * self.cached(self.K, b, h, j, d), d)
            match p.score:
                case "none":
                    return s
                case "soft cap":
                    return p.cap * lw.tanh(s * p.scale / p.cap)
                case "alibi":
                    return s * p.scale + self.extras["slope"][h] * (i - j)

        return lw.compute((*p.rows, p.length), score, "S"), lambda s: s * p.scale if p.score == "none" else s


def attention(p: Attention) -> list[lw.Tensor]:
    """Q, K, V, the extra inputs, O, and the log-sum if it is wanted."""
    x, j = Operands(p), lw.reduce_axis(p.length, "j")
    S, scaled = x.scores()
    M = lw.compute(p.rows, lambda b, h, i: lw.reduce_max(S[b, h, i, j], j, where=x.seen(b, i, j)), "M")
    P = lw.compute(S.shape, lambda b, h, i, j: lw.exp(scaled(S[b, h, i, j] - M[b, h, i])), "P")
    L = lw.compute(p.rows, lambda b, h, i: lw.sum(P[b, h, i, j], j, where=x.seen(b, i, j)), "L")

    def weighted(b: lw.Expr, h: lw.Expr, i: lw.Expr, e: lw.Expr) -> lw.Expr:
        term = lw.cast(P[b, h, i, j], p.dtype) * x.cached(x.V, b, h, j, e)
        return lw.sum(term, j, where=x.seen(b, i, j)) / L[b, h, i]

    outputs = [x.output(p.rows, weighted, "O")]
    if p.log_sum:
        outputs.append(lw.compute(p.rows, lambda b, h, i: scaled(M[b, h, i]) + lw.log(L[b, h, i]), "log_sum"))
    return [x.Q, x.K, x.V, *x.extras.values(), *outputs]


def attention_backward(p: Attention) -> list[lw.Tensor]:
    """Q, K, V, the extra inputs, O, dO and the log-sum; then dQ, dK and dV, which are not paged."""
    x, d = Operands(p), lw.reduce_axis(p.depth, "d")
    Out, dO = x.input(p.rows, "O"), x.input(p.rows, "dO")
    log_sum = lw.placeholder(p.rows, lw.f32, "log_sum")
    S, scaled = x.scores()
    P = lw.compute(S.shape, lambda b, h, i, j: lw.exp(scaled(S[b, h, i, j]) - log_sum[b, h, i]), "P")
    dP = lw.compute(
        S.shape, lambda b, h, i, j: lw.sum(dO[x.stored(b, h, i, d)] * x.cached(x.V, b, h, j, d), d), "dP"
    )
    delta = lw.compute(
        p.rows, lambda b, h, i: lw.sum(dO[x.stored(b, h, i, d)] * Out[x.stored(b, h, i, d)], d), "delta"
    )

    def score_gradient(b: lw.Expr, h: lw.Expr, i: lw.Expr, j: lw.Expr) -> lw.Expr:
        gradient = P[b, h, i, j] * (dP[b, h, i, j] - delta[b, h, i])
        return gradient * (1 - (S[b, h, i, j] / p.cap) ** 2) if p.score == "soft cap" else gradient

    dS = lw.compute(S.shape, score_gradient, "dS")

    def over_keys(b: lw.Expr, h: lw.Expr, i: lw.Expr, e: lw.Expr) -> lw.Expr:
        j = lw.reduce_axis(p.length, "j")
        term = lw.cast(dS[b, h, i, j], p.dtype) * x.cached(x.K, b, h, j, e)
        return lw.sum(term, j, where=x.seen(b, i, j))

    def over_queries(W: lw.Tensor, X: lw.Tensor, b: lw.Expr, h: lw.Expr, j: lw.Expr, e: lw.Expr) -> lw.Expr:
        g, i = lw.reduce_axis(p.group, "g"), lw.reduce_axis(p.rows[2], "q")
        head, axes = (h * p.group + g, [g, i]) if p.group > 1 else (h, [i])
        term = lw.cast(W[b, head, i, j], p.dtype) * X[x.stored(b, head, i, e)]
        return lw.sum(term, axes, where=x.seen(b, i, j))

    dQ = x.output(p.rows, lambda *at: over_keys(*at) * p.scale, "dQ")
    dK = x.output(x.key_rows, lambda *at: over_queries(dS, x.Q, *at) * p.scale, "dK")
    dV = x.output(x.key_rows, lambda *at: over_queries(P, dO, *at), "dV")
    return [x.Q, x.K, x.V, *x.extras.values(), Out, dO, log_sum, dQ, dK, dV]


def causal_schedule(batch: Size, heads: Size, length: Size, depth: int) -> lw.Schedule:
    """Causal attention for sm_90, scheduled by hand."""
    Q, K, V, Out = attention(Attention(batch, heads, length, depth, "causal"))
    s = lw.Schedule([Q, K, V, Out])
    S, M, P, L, _ = s.stages()
    b, h, i, e, j = s.loops(Out)
    bi, group, ii = s.split(i, [None, 2, 64])
    jo, ji = s.split(j, 128)
    s.reorder(b, h, bi, group, jo, ii, e, ji)
    tile = s.fuse(b, h, bi)
    s.persistent(tile)
    s.bind_thread(group, lw.warpgroup)
    s.compute_with(L, jo)
    s.compute_at(P, jo, lw.local)
    s.compute_with(M, jo)
    s.compute_at(S, jo, lw.local)
    s.tensorize(s.loops(S)[2])
    s.tensorize(ii)
    s.cache_shared(Q, tile)
    s.cache_shared(K, jo)
    s.cache_shared(V, jo)
    s.pipeline(jo, 2)
    s.overlap(S)
    s.cache_write(Out, tile, lw.shared)
    return s


def products(m: Size, n: Size, depth: Size, name: str) -> tuple[lw.Tensor, lw.Tensor, lw.Tensor]:
    """X, W, and the product of each row of one with each row of the other."""
    X, W = lw.placeholder((m, depth), lw.bf16, "X"), lw.placeholder((n, depth), lw.bf16, "W")
    d = lw.reduce_axis(depth, "d")
    return X, W, lw.compute((m, n), lambda i, j: lw.sum(X[i, d] * W[j, d], d), name)


def nearest_centres(points: Size, centres: Size, depth: Size) -> list[lw.Tensor]:
    """The points, the centres, and the position of each point's nearest centre."""
    X, W, dot = products(points, centres, depth, "dot")
    d, j = lw.reduce_axis(depth, "d"), lw.reduce_axis(centres, "j")
    norm = lw.compute((centres,), lambda j: lw.sum(W[j, d] * W[j, d], d), "norm")
    return [X, W, lw.compute((points,), lambda i: lw.argmin(norm[j] - 2 * dot[i, j], j), "nearest")]


def linear_cross_entropy(tokens: Size, classes: Size, depth: Size) -> list[lw.Tensor]:
    """The activations, the weights, the labels, and each token's loss."""
    X, W, logits = products(tokens, classes, depth, "logits")
    label, j = lw.placeholder((tokens,), lw.i64, "label"), lw.reduce_axis(classes, "j")
    M = lw.compute((tokens,), lambda i: lw.reduce_max(logits[i, j], j), "M")
    L = lw.compute((tokens,), lambda i: lw.sum(lw.exp(logits[i, j] - M[i]), j), "L")
    loss = lw.compute(
        (tokens,), lambda i: M[i] + lw.log(L[i]) - logits[i, lw.clamp(label[i], 0, classes - 1)], "loss"
    )
    return [X, W, label, loss]
