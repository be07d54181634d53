"""Sums of products as users write them, at any size, each with its data and its peer in PyTorch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional
from workloads.contest import Row, Tensors

import lanewise as lw

TYPES = {
    lw.f8e4m3: torch.float8_e4m3fn,
    lw.f8e5m2: torch.float8_e5m2,
    lw.f16: torch.float16,
    lw.bf16: torch.bfloat16,
    lw.f32: torch.float32,
    lw.f64: torch.float64,
    lw.i8: torch.int8,
    lw.u8: torch.uint8,
}


def drawn(*tensors: lw.Tensor) -> Callable[[], Tensors]:
    def draw(tensor: Any) -> torch.Tensor:
        dtype = TYPES[tensor.dtype]
        if dtype.is_floating_point:
            return torch.randn(tensor.shape).to(dtype)
        return torch.randint(256, tensor.shape).to(dtype)

    return lambda: [draw(tensor) for tensor in tensors]


def stored(value: lw.Expr, like: lw.Tensor) -> lw.Expr:
    return value if like.dtype in (lw.f32, lw.f64) else lw.cast(value, lw.bf16)


def plain(
    m: int, n: int, depth: int, dtype: lw.DType = lw.bf16, layout: str = "nt", precision: Any = "exact"
) -> Row:
    """A "t" in `layout` says that the operand is stored transposed."""
    first, second = (slice(None, None, 1 if letter == "n" else -1) for letter in layout)
    A, B = lw.placeholder((m, depth)[first], dtype, "A"), lw.placeholder((depth, n)[second], dtype, "B")
    k = lw.reduce_axis(depth, "k")
    C = lw.compute((m, n), lambda i, j: stored(lw.sum(A[(i, k)[first]] * B[(k, j)[second]], k), A), "C")

    def peer(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return (a if layout[0] == "n" else a.T) @ (b if layout[1] == "n" else b.T)

    return Row([A, B, C], drawn(A, B), peer, precision=precision)


def scaled(
    m: int, n: int, depth: int, scales: str, dtype: lw.DType = lw.f8e4m3, is_nested: bool = False
) -> Row:
    """`scales` has one for each "tensor", "row" or "block"."""
    rows, columns, run = {"tensor": (m, n, depth), "row": (1, 1, depth), "block": (1, 128, 128)}[scales]
    A, B = lw.placeholder((m, depth), dtype, "A"), lw.placeholder((n, depth), dtype, "B")
    Sa = lw.placeholder((m // rows, depth // run), lw.f32, "Sa")
    Sb = lw.placeholder((-(-n // columns), depth // run), lw.f32, "Sb")

    def element(i: lw.Expr, j: lw.Expr) -> lw.Expr:
        if not is_nested:
            k = lw.reduce_axis(depth, "k")
            return lw.sum((A[i, k] * Sa[i // rows, k // run]) * (B[j, k] * Sb[j // columns, k // run]), k)
        g, k = lw.reduce_axis(depth // run, "g"), lw.reduce_axis(run, "k")
        a, b = (lw.cast(x, lw.i32) if dtype == lw.i8 else x for x in (A[i, g * run + k], B[j, g * run + k]))
        return lw.sum(lw.sum(a * b, k) * Sa[i // rows, g] * Sb[j // columns, g], g)

    def expected(a: torch.Tensor, b: torch.Tensor, sa: torch.Tensor, sb: torch.Tensor) -> torch.Tensor:
        sa, sb = sa.repeat_interleave(rows, 0), sb.repeat_interleave(columns, 0)[:n]
        return (a * sa.repeat_interleave(run, 1)) @ (b * sb.repeat_interleave(run, 1)).T

    def peer(a: torch.Tensor, b: torch.Tensor, sa: torch.Tensor, sb: torch.Tensor) -> Callable[[], Any]:
        return partial(torch._scaled_mm, a, b.T, sa.T.contiguous().T, sb.T, out_dtype=torch.bfloat16)

    C = lw.compute((m, n), lambda i, j: lw.cast(element(i, j), lw.bf16), "C")
    return Row([A, B, Sa, Sb, C], drawn(A, B, Sa, Sb), peer, expected, prepares_peer=True)


def quantised(m: int, n: int, depth: int, bits: int = 4, group: int = 128, spelling: str = "inline") -> Row:
    """The weights are "inline" in the sum, or a compute of their own in "f32" or "bf16"."""
    each = 8 // bits
    X, Q = lw.placeholder((m, depth), lw.bf16, "X"), lw.placeholder((n, depth // each), lw.u8, "Q")
    Scale, k = lw.placeholder((n, depth // group), lw.bf16, "Scale"), lw.reduce_axis(depth, "k")

    def weight(j: lw.Expr, k: lw.Expr) -> lw.Expr:
        code = (lw.cast(Q[j, k // each], lw.i32) >> lw.cast(k % each * bits, lw.i32)) & (2**bits - 1)
        value = (code - 2 ** (bits - 1)) * Scale[j, k // group]
        return lw.cast(value, lw.bf16) if spelling == "bf16" else value

    def unpacked(q: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
        codes = torch.stack([(q.int() >> shift) & (2**bits - 1) for shift in range(0, 8, bits)], 2)
        return (codes.flatten(1) - 2 ** (bits - 1)) * scale.repeat_interleave(group, 1)

    W = lw.compute((n, depth), weight, "W")
    read = weight if spelling == "inline" else lambda j, k: W[j, k]
    Y = lw.compute((m, n), lambda i, j: lw.cast(lw.sum(X[i, k] * read(j, k), k), lw.bf16), "Y")
    return Row(
        [X, Q, Scale, Y],
        drawn(X, Q, Scale),
        lambda x, q, scale: partial(functional.linear, x, unpacked(q, scale)),
        lambda x, q, scale: x @ unpacked(q, scale.bfloat16() if spelling == "bf16" else scale).double().T,
        prepares_peer=True,
    )


def experts(count: int, rows: int, depth: int, n: int, tile: int = 1, dtype: lw.DType = lw.bf16) -> Row:
    """Each row is a gathered token, and each `tile` of rows has an expert."""
    tokens = max(rows // 4, 1)
    X, W = lw.placeholder((tokens, depth), dtype, "X"), lw.placeholder((count, n, depth), dtype, "W")
    Token, Expert = (
        lw.placeholder((rows,), lw.i32, "Token"),
        lw.placeholder((rows // tile,), lw.i32, "Expert"),
    )
    k = lw.reduce_axis(depth, "k")

    def element(i: lw.Expr, j: lw.Expr) -> lw.Expr:
        token, expert = lw.clamp(Token[i], 0, tokens - 1), lw.clamp(Expert[i // tile], 0, count - 1)
        return stored(lw.sum(X[token, k] * W[expert, j, k], k), X)

    def inputs() -> Tensors:
        chosen = torch.randint(count, (rows // tile,)).sort().values
        return [*drawn(X, W)(), torch.randint(tokens, (rows,)).int(), chosen.int()]

    def expected(x: torch.Tensor, w: torch.Tensor, token: torch.Tensor, expert: torch.Tensor) -> torch.Tensor:
        result = x.new_empty(rows, n)
        for e in range(count):
            own = expert.repeat_interleave(tile) == e
            result[own] = x[token[own]] @ w[e].T
        return result

    def peer(
        x: torch.Tensor, w: torch.Tensor, token: torch.Tensor, expert: torch.Tensor
    ) -> Callable[[], Any]:
        ends = (expert.bincount(minlength=count).cumsum(0) * tile).int()
        return lambda: torch._grouped_mm(x[token], w.mT, ends)

    return Row(
        [X, W, Token, Expert, lw.compute((rows, n), element, "Y")], inputs, peer, expected, prepares_peer=True
    )


def swiglu(m: int, n: int, depth: int) -> Row:
    X, k = lw.placeholder((m, depth), lw.bf16, "X"), lw.reduce_axis(depth, "k")
    Gate, Up = lw.placeholder((n, depth), lw.bf16, "Gate"), lw.placeholder((n, depth), lw.bf16, "Up")

    def element(i: lw.Expr, j: lw.Expr) -> lw.Expr:
        gate = lw.sum(X[i, k] * Gate[j, k], k)
        return lw.cast(gate * lw.sigmoid(gate) * lw.sum(X[i, k] * Up[j, k], k), lw.bf16)

    return Row(
        [X, Gate, Up, lw.compute((m, n), element, "Y")],
        drawn(X, Gate, Up),
        lambda x, gate, up: functional.silu(x @ gate.T) * (x @ up.T),
    )


def merged_heads(batch: int, heads: int, length: int, size: int, n: int) -> Row:
    """The product after attention, whose operand is a transposition and a reshape."""
    X = lw.placeholder((batch, heads, length, size), lw.bf16, "X")
    W = lw.placeholder((heads * size, n), lw.bf16, "W")
    shape = (batch * length, heads * size)
    Rows = lw.compute(shape, lambda i, k: X[i // length, k // size, i % length, k % size], "Rows")
    return Row([X, W, lw.ops.matmul(Rows, W)], drawn(X, W), lambda x, w: x.transpose(1, 2).reshape(shape) @ w)


def convolution(
    shape: tuple[int, ...],
    filters: int,
    taps: int,
    stride: int = 1,
    is_channels_last: bool = False,
    is_transposed: bool = False,
    groups: int = 1,
    dilation: int = 1,
    dtype: lw.DType = lw.bf16,
    precision: Any = "exact",
) -> Row:
    """`shape` is that of the input, with its channels second."""
    rank, channels = len(shape), shape[1]
    to_stored = (0, *range(2, rank), 1) if is_channels_last else tuple(range(rank))
    to_plain = tuple(to_stored.index(d) for d in range(rank))
    sides = (channels, filters // groups) if is_transposed else (filters, channels // groups)
    X, W = (
        lw.placeholder([extents[d] for d in to_stored], dtype, name)
        for extents, name in ((shape, "X"), (sides + (taps,) * (rank - 2), "W"))
    )
    window: dict[str, Any] = {
        "stride": stride,
        "padding": (taps - 1) // 2 * dilation,
        "dilation": dilation,
        "groups": groups,
    }

    def arranged(tensor: lw.Tensor, order: tuple[int, ...]) -> lw.Tensor:
        return lw.ops.transpose(tensor, order) if is_channels_last else tensor

    ours = lw.ops.conv_transpose if is_transposed else lw.ops.conv
    theirs = getattr(functional, f"conv{'_transpose' if is_transposed else ''}{rank - 2}d")
    return Row(
        [X, W, arranged(ours(arranged(X, to_plain), arranged(W, to_plain), **window), to_stored)],
        drawn(X, W),
        lambda x, w: theirs(x.permute(to_plain), w.permute(to_plain), **window).permute(to_stored),
        precision=precision,
    )
