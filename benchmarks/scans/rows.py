"""Programs with scans, scatters and time steps, each with its data and its peers in PyTorch."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._higher_order_ops.associative_scan import associative_scan
from workloads.contest import Row, Tensors

import lanewise as lw


def normal(*tensors: lw.Tensor) -> Callable[[], Tensors]:
    return lambda: [torch.randn(tensor.shape) for tensor in tensors]


def zeros(*shape: int) -> lw.Tensor:
    return lw.compute(shape, lambda *at: 0.0, "zeros")


def prefix_sum(*shape: int, axis: int = -1) -> Row:
    X = lw.placeholder(shape, lw.f32, "X")
    return Row([X, lw.scan(shape, lambda *at: X[at], "Y", axis=axis)], normal(X), lambda x: x.cumsum(axis))


def linear(a: Any, b: Any) -> Any:
    return a[0] * b[0], a[1] * b[0] + b[1]


def linear_recurrence(*shape: int) -> Row:
    def by_doubling(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        a, b = a.double(), b.double()
        for step in (1 << n for n in range((shape[-1] - 1).bit_length())):
            a[..., step:], b[..., step:] = linear(
                *((a[..., part], b[..., part]) for part in (slice(-step), slice(step, None)))
            )
        return b

    A, B = lw.placeholder(shape, lw.f32, "A"), lw.placeholder(shape, lw.f32, "B")
    _, H = lw.scan(shape, lambda *at: (A[at], B[at]), ["decay", "H"], lw.reducer(linear, (1, 0)))
    return Row(
        [A, B, H],
        lambda: [torch.rand(shape), torch.randn(shape)],
        lambda a, b: associative_scan(linear, (a, b), len(shape) - 1)[1],
        by_doubling,
        compiles_peer=True,
    )


def selective_scan(batch: int, channels: int, states: int, length: int) -> Row:
    def peer(u: torch.Tensor, a: torch.Tensor, c: torch.Tensor) -> torch.Tensor:
        h, steps = u.new_zeros(batch, channels, states), []
        for t in range(length):
            h = (u[..., t, None] * a).exp() * h + u[..., t, None]
            steps.append((h * c[:, None, :, t]).sum(2))
        return torch.stack(steps, 2)

    U, A = (
        lw.placeholder((batch, channels, length), lw.f32, "U"),
        lw.placeholder((channels, states), lw.f32, "A"),
    )
    C, k = lw.placeholder((batch, states, length), lw.f32, "C"), lw.reduce_axis(states, "k")
    _, H = lw.scan(
        (batch, channels, states, length),
        lambda b, d, n, t: (lw.exp(U[b, d, t] * A[d, n]), U[b, d, t]),
        ["decay", "H"],
        lw.reducer(linear, (1, 0)),
    )
    Y = lw.compute(U.shape, lambda b, d, t: lw.sum(H[b, d, k, t] * C[b, k, t], k), "Y")
    return Row([U, A, C, Y], lambda: [torch.rand(U.shape), -torch.rand(A.shape), torch.randn(C.shape)], peer)


def summed_area(*shape: int) -> Row:
    X = lw.placeholder(shape, lw.f32, "X")
    along = lw.scan(shape, lambda i, j: X[i, j], "along")
    table = lw.scan(shape, lambda i, j: along[i, j], "table", axis=0)
    return Row([X, table], normal(X), lambda x: x.cumsum(1).cumsum(0))


def top_k(k: int, *shape: int) -> Row:
    X = lw.placeholder(shape, lw.f32, "X")
    return Row([X, *lw.ops.top_k(X, k)], normal(X), lambda x: x.topk(k).values)


def sort(*shape: int) -> Row:
    X = lw.placeholder(shape, lw.f32, "X")
    return Row([X, *lw.ops.sort(X)], normal(X), lambda x: x.sort().values)


def keep_positive(n: int) -> Row:
    X, i = lw.placeholder((n,), lw.f32, "X"), lw.reduce_axis(n, "i")
    count = lw.scan((n,), lambda i: X[i] > 0, "count")
    kept = lw.scatter(zeros(n), (lw.clamp(count[i] - 1, 0, n - 1),), X[i], [i], "kept", where=X[i] > 0)
    return Row([X, kept], normal(X), lambda x: x[x > 0], lambda x: torch.cat([x[x > 0], 0 * x[x <= 0]]))


def histogram(n: int, values: int) -> Row:
    X, k = lw.placeholder((n,), lw.u8, "X"), lw.reduce_axis(n, "k")
    counts = lw.scatter(lw.compute((256,), lambda b: 0, "zeros"), (X[k],), 1, [k], "counts", "sum")
    return Row(
        [X, counts],
        lambda: [torch.randint(values, (n,), dtype=torch.uint8)],
        partial(torch.bincount, minlength=256),
    )


def rows_summed(count: int, width: int, height: int, is_zipf: bool) -> Row:
    def inputs() -> Tensors:
        zipf = (torch.rand(count) * math.log(height)).exp().long() - 1
        return [zipf if is_zipf else torch.randint(height, (count,)), torch.randn(count, width)]

    To, X = lw.placeholder((count,), lw.i64, "To"), lw.placeholder((count, width), lw.f32, "X")
    t, e = lw.reduce_axis(count, "t"), lw.reduce_axis(width, "e")
    inside = (To[t] >= 0) & (To[t] < height)
    sums = lw.scatter(zeros(height, width), (To[t], e), X[t, e], [t, e], "sums", "sum", inside)
    return Row([To, X, sums], inputs, lambda to, x: x.new_zeros(height, width).index_add_(0, to, x))


def sparse_product(n: int, terms: int) -> Row:
    def inputs() -> Tensors:
        ends = (torch.rand(n).clamp(min=1 / n) ** -0.75).double().cumsum(0)
        starts = torch.cat([ends.new_zeros(1), ends * (terms / ends[-1])]).round().int()
        return [starts, torch.randint(n, (terms,), dtype=torch.int32), torch.randn(terms), torch.randn(n)]

    Start, Column = lw.placeholder((n + 1,), lw.i32, "Start"), lw.placeholder((terms,), lw.i32, "Column")
    Value, X = lw.placeholder((terms,), lw.f32, "Value"), lw.placeholder((n,), lw.f32, "X")

    def row(i: lw.Expr) -> lw.Expr:
        first, end = (lw.clamp(Start[at], 0, terms) for at in (i, i + 1))
        k = lw.reduce_axis(end - first, "k")
        return lw.sum(Value[first + k] * X[lw.clamp(Column[first + k], 0, n - 1)], k)

    return Row(
        [Start, Column, Value, X, lw.compute((n,), row, "Y")],
        inputs,
        lambda start, column, value, x: torch.sparse_csr_tensor(start, column, value, (n, n)) @ x,
    )


def append(batch: int, heads: int, length: int, depth: int) -> Row:
    def peer(cache: torch.Tensor, new: torch.Tensor, at: torch.Tensor) -> torch.Tensor:
        return cache.index_copy_(2, at, new[:, :, None])

    Cache = lw.placeholder((batch, heads, length, depth), lw.f32, "Cache")
    New, At = lw.placeholder((batch, heads, depth), lw.f32, "New"), lw.placeholder((1,), lw.i64, "At")
    b, h, e = map(lw.reduce_axis, New.shape)
    out = lw.scatter(Cache, (b, h, lw.clamp(At[0], 0, length - 1), e), New[b, h, e], [b, h, e], "out")
    return Row(
        [Cache, New, At, out],
        lambda: [*normal(Cache, New)(), torch.tensor([length // 3])],
        peer,
        in_place={out: Cache},
    )


def jacobi(n: int, steps: int) -> Row:
    def step(t: lw.Expr, u: lw.Tensor) -> lw.Tensor:
        def point(i: lw.Expr, j: lw.Expr) -> lw.Expr:
            mean = 0.2 * (u[i, j] + u[i, j - 1] + u[i, j + 1] + u[i + 1, j] + u[i - 1, j])
            return lw.select((i > 0) & (i < n - 1) & (j > 0) & (j < n - 1), mean, u[i, j])

        return lw.compute((n, n), point, "smoothed")

    def peer(u: torch.Tensor) -> torch.Tensor:
        u = u.clone()
        for _ in range(steps):
            u[1:-1, 1:-1] = 0.2 * (u[1:-1, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] + u[2:, 1:-1] + u[:-2, 1:-1])
        return u

    U = lw.placeholder((n, n), lw.f64, "U")
    return Row([U, lw.iterate(U, steps, step, "last")], lambda: [torch.randn(n, n).double()], peer)


def cholesky(batch: int, n: int) -> Row:
    def inputs() -> Tensors:
        x = torch.randn(batch, n, n)
        return [x @ x.mT + n * torch.eye(n)]

    def column(L: lw.Tensor, b: lw.Expr, i: lw.Expr, j: lw.Expr) -> lw.Expr:
        k = lw.reduce_axis(j, "k")
        pivot = lw.sqrt(A[b, j, j] - lw.sum(L[b, j, k] * L[b, j, k], k))
        return lw.select(i >= j, (A[b, i, j] - lw.sum(L[b, i, k] * L[b, j, k], k)) / pivot, 0)

    A = lw.placeholder((batch, n, n), lw.f32, "A")
    factors = lw.recurrence(A.shape, lw.f32, column, "L", axis=2)
    return Row([A, factors], inputs, lambda a: torch.linalg.cholesky_ex(a).L)


ROWS: dict[str, Callable[[], Row]] = {
    "prefix sum of 2^27": partial(prefix_sum, 1 << 27),
    "prefix sums, 64 x 2^20": partial(prefix_sum, 64, 1 << 20),
    "prefix sums, 4096 x 16384": partial(prefix_sum, 4096, 16384),
    "prefix sums, 300001 x 100": partial(prefix_sum, 300_001, 100),
    "prefix sums down 100000 x 384": partial(prefix_sum, 100_000, 384, axis=0),
    "prefix sum of 100000": partial(prefix_sum, 100_000),
    "h = a * h + b, 8 x 1536 x 8192": partial(linear_recurrence, 8, 1536, 8192),
    "selective scan, 8 x 1536 x 16 x 1024": partial(selective_scan, 8, 1536, 16, 1024),
    "summed-area table, 8192 squared": partial(summed_area, 8192, 8192),
    "top 50 of 256 x 131072": partial(top_k, 50, 256, 131072),
    "top 8 of 65536 x 256": partial(top_k, 8, 65536, 256),
    "sort 2^24": partial(sort, 1 << 24),
    "sort 65536 x 256": partial(sort, 65536, 256),
    "sort 256 x 50000": partial(sort, 256, 50_000),
    "keep the positive of 2^27": partial(keep_positive, 1 << 27),
    "histogram of 2^28 bytes, even": partial(histogram, 1 << 28, 256),
    "histogram of 2^28 bytes, all equal": partial(histogram, 1 << 28, 1),
    "embedding gradient, Zipf": partial(rows_summed, 65536, 1024, 50257, True),
    "graph messages, 2^23 x 64": partial(rows_summed, 1 << 23, 64, 1 << 19, False),
    "CSR times a vector, power law": partial(sparse_product, 1 << 20, 1 << 24),
    "append to a 268 MB cache": partial(append, 16, 8, 4096, 128),
    "50 Jacobi steps, 2800 squared": partial(jacobi, 2800, 50),
    "65536 Cholesky factors of 16": partial(cholesky, 65536, 16),
}
