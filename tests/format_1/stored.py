"""The computes and schedules behind the files in this folder, and NumPy's answer for each.

The files are as commit c3213b4 wrote them, and later releases must open them: never write them again.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import lanewise as lw

FOLDER = Path(__file__).parent
SIZES = {"m": 5, "n": 37}
m, n = lw.size_var("m"), lw.size_var("n")


@dataclass(frozen=True)
class Case:
    """`arguments` makes a kernel's arguments, and `answer` gives its outputs from its inputs."""

    arguments: Callable
    answer: Callable


CASES = {}


def case(answer):
    def register(arguments):
        CASES[arguments.__name__] = Case(arguments, answer)
        return arguments

    return register


def formula(name, dtypes, element, answer, length=n):
    """A case of vectors, whose `element` takes an index and then the vectors."""

    def arguments():
        inputs = [lw.placeholder((length,), dtype, f"X{place}") for place, dtype in enumerate(dtypes)]
        return [*inputs, lw.compute((length,), lambda i: element(i, *inputs), name)]

    CASES[name] = Case(arguments, answer)


def of_rows(name, dtypes, element, answer, shape=(m, n)):
    """A case of matrices, whose `element` takes a reduction's axis and then each one's term along it."""

    def arguments():
        inputs = [lw.placeholder(shape, dtype, f"X{place}") for place, dtype in enumerate(dtypes)]
        k = lw.reduce_axis(shape[1], "k")
        return [*inputs, lw.compute(shape[:1], lambda i: element(k, *(X[i, k] for X in inputs)), name)]

    CASES[name] = Case(arguments, answer)


def index(x):
    return np.arange(len(x))


f16, f32, f64, i8, i16, i32, i64, u8 = lw.f16, lw.f32, lw.f64, lw.i8, lw.i16, lw.i32, lw.i64, lw.u8

formula(
    "float_divisions",
    [f32, f16],
    lambda i, X, Y: X[i] // Y[i] + Y[i] % X[i] + X[i] % 2.5 + 3 // X[i],
    lambda x, y: x // y + y % x + x % 2.5 + 3 // x,
    length=8,
)
formula(
    "integer_divisions", [i32], lambda i, X: X[i] // 3 + X[i] % 3 + X[i] / 4, lambda x: x // 3 + x % 3 + x / 4
)
formula("multiply_add", [f32] * 2, lambda i, X, Y: X[i] * 0.7 + Y[i], lambda x, y: x * 0.7 + y)
formula("fused", [f32] * 2, lambda i, X, Y: lw.fma(X[i], 0.7, Y[i]), lambda x, y: x * 0.7 + y)
formula("literal_size_f32", [f32], lambda i, X: X[i] * (0.12 * n), lambda x: x * 0.12 * len(x))
formula("literal_size_f64", [f64], lambda i, X: X[i] * (0.12 * n), lambda x: x * 0.12 * len(x))
formula(
    "literal_sine_f32", [f32], lambda i, X: X[i] * lw.sin(0.1 * i / 7), lambda x: x * np.sin(index(x) / 70)
)
formula(
    "literal_sine_f64", [f64], lambda i, X: X[i] * lw.sin(0.1 * i / 7), lambda x: x * np.sin(index(x) / 70)
)
formula("literal_root", [f16], lambda i, X: X[i] / lw.sqrt(n), lambda x: x / np.sqrt(len(x)))
formula(
    "literal_select",
    [f64],
    lambda i, X: X[i] * lw.select(i < 3, 0.1, 2),
    lambda x: x * np.where(index(x) < 3, 0.1, 2),
)
formula("literal_mask", [f64], lambda i, X: X[i] + lw.select(X[i] > 0, 0.1, 0), lambda x: x + (x > 0) * 0.1)
formula("literal_ramp", [i32], lambda i, X: X[i] + i / n, lambda x: x + index(x) / len(x))
formula("literal_powers", [f32], lambda i, X: X[i] ** 2 + 2.0 ** X[i], lambda x: x**2 + 2**x)
formula("integer_power", [i64], lambda i, X: X[i] ** 3, lambda x: x**3)
formula("integer_to_data", [i64], lambda i, X: lw.pow(X[i], lw.abs(X[i])), lambda x: x ** abs(x))
formula("bits", [u8], lambda i, X: (X[i] << 2 | 1) ^ X[i] >> 1, lambda x: (x * 4 + 1) ^ x // 2)
formula(
    "functions",
    [f32],
    lambda i, X: lw.tanh(X[i]) + lw.log(lw.abs(X[i])) * lw.cos(X[i]) + lw.exp2(X[i]) + lw.clamp(X[i], -1, 2),
    lambda x: np.tanh(x) + np.log(abs(x)) * np.cos(x) + np.exp2(x) + x.clip(-1, 2),
)
formula("gather", [f32, i32], lambda i, X, J: X[lw.clamp(J[i], 0, n - 1)], lambda x, j: x[j.clip(0)])

of_rows("dot", [f32] * 2, lambda k, x, y: lw.sum(x * y, k), lambda x, y: (x * y).sum(1))
of_rows("scaled_dot", [f16] * 2, lambda k, x, y: lw.sum(x * y * 0.125, k), lambda x, y: (x * y).sum(1) / 8)
of_rows(
    "two_products", [f32] * 2, lambda k, x, y: lw.sum(x * y + x * x, k), lambda x, y: (x * y + x * x).sum(1)
)
of_rows("mean_f64", [f64], lambda k, x: lw.sum(x, k) * (1.0 / n), lambda x: x.mean(1))
of_rows("mean_u8", [u8], lambda k, x: lw.sum(x, k) / n, lambda x: x.mean(1))
of_rows("sum_u8", [u8], lambda k, x: lw.sum(x, k), lambda x: x.sum(1))
of_rows("short_sum_i16", [i16], lambda k, x: lw.sum(x, k), lambda x: x.sum(1), shape=(5, 37))
of_rows("count", [f32], lambda k, x: lw.sum(x > 0, k), lambda x: (x > 0).sum(1))
of_rows("count_by_select", [f32], lambda k, x: lw.sum(lw.select(x > 0, 1, 0), k), lambda x: (x > 0).sum(1))
of_rows(
    "dot_i8",
    [i8] * 2,
    lambda k, x, y: lw.sum(lw.cast(x, i32) * lw.cast(y, i32), k),
    lambda x, y: (x * y).sum(1),
)
of_rows("product_i8", [i8], lambda k, x: lw.prod(x, k), lambda x: x.prod(1), shape=(5, 6))
of_rows("argmax", [f32], lambda k, x: lw.argmax(x, k), lambda x: x.argmax(1))
of_rows("argmin_u8", [u8], lambda k, x: lw.argmin(x, k), lambda x: x.argmin(1))
of_rows("spread", [f32], lambda k, x: lw.reduce_max(x, k) - lw.reduce_fmin(x, k), lambda x: np.ptp(x, 1))
of_rows(
    "variance",
    [f32],
    lambda k, x: lw.sum(x * x, k) / n - (lw.sum(x, k) / n) ** 2,
    lambda x: x.var(1),
)


@case(lambda w, x: w.sum() + x.sum())
def unequal_sums():
    W, X = lw.placeholder((7,), f32, "W"), lw.placeholder((3000,), f32, "X")
    j, k = lw.reduce_axis(7, "j"), lw.reduce_axis(3000, "k")
    return [W, X, lw.compute((), lambda: lw.sum(W[j], j) + lw.sum(X[k], k), "total")]


@case(lambda w, x: w.sum(1) + x.max(1))
def unequal_rows():
    W, X = lw.placeholder((m, 7), f32, "W"), lw.placeholder((m, n), f32, "X")
    j, k = lw.reduce_axis(7, "j"), lw.reduce_axis(n, "k")
    return [W, X, lw.compute((m,), lambda i: lw.sum(W[i, j], j) + lw.reduce_max(X[i, k], k), "total")]


@case(lambda q, keys: (q @ keys.T).max(1))
def nested_reductions():
    Q, K = lw.placeholder((m, 8), f32, "Q"), lw.placeholder((n, 8), f32, "K")
    j, d = lw.reduce_axis(n, "j"), lw.reduce_axis(8, "d")
    return [Q, K, lw.compute((m,), lambda i: lw.reduce_max(lw.sum(Q[i, d] * K[j, d], d), j), "best")]


@case(lambda mask, x: (mask.sum(1) > 0) * x.sum(1))
def guarded_sum():
    M, X = lw.placeholder((m, 7), f32, "M"), lw.placeholder((m, n), f32, "X")
    j, k = lw.reduce_axis(7, "j"), lw.reduce_axis(n, "k")
    return [M, X, lw.compute((m,), lambda i: lw.select(lw.sum(M[i, j], j) > 0, lw.sum(X[i, k], k), 0), "Y")]


@case(lambda x: x[:4].min())
def bounded_extent():
    X, k = lw.placeholder((n,), f32, "X"), lw.reduce_axis(lw.minimum(n, 4), "k")
    return [X, lw.compute((), lambda: lw.reduce_min(X[k], k), "least")]


@case(lambda x: np.exp(x * 0.7) / np.exp(x * 0.7).sum(1, keepdims=True))
def softmax():
    X, k = lw.placeholder((m, n), f32, "X"), lw.reduce_axis(n, "k")
    Z = lw.compute((m, n), lambda i, j: X[i, j] * 0.7, "Z")
    E = lw.compute((m, n), lambda i, j: lw.exp(Z[i, j] - lw.reduce_max(Z[i, k], k)), "E")
    return [X, lw.compute((m, n), lambda i, j: E[i, j] / lw.sum(E[i, k], k), "Y")]


@case(lambda x, alpha: ((alpha * x).argmax(1), alpha * x))
def two_outputs():
    X, alpha, k = lw.placeholder((m, n), f32, "X"), lw.scalar(f32, "alpha"), lw.reduce_axis(n, "k")
    Y = lw.compute((m, n), lambda i, j: alpha * X[i, j], "Y")
    return [X, alpha, lw.compute((m,), lambda i: lw.argmax(Y[i, k], k), "best"), Y]


@case(lambda x: x.cumsum(1))
def running_sum():
    X = lw.placeholder((m, n), f32, "X")
    return [X, lw.recurrence((m, n), f32, lambda Y, i, j: X[i, j] + lw.select(j > 0, Y[i, j - 1], 0), "Y")]


@case(lambda x: x.T)
def transpose():
    X = lw.placeholder((m, n), f32, "X")
    return [X, lw.compute((n, m), lambda i, j: X[j, i], "Y")]


@case(lambda x: np.convolve(x * 2, [1, 1, 1], "valid"))
def window():
    X = lw.placeholder((66,), f32, "X")
    P = lw.compute((66,), lambda i: X[i] * 2, "P")
    return [X, lw.compute((64,), lambda i: P[i] + P[i + 1] + P[i + 2], "Q")]


@case(lambda a: 1 - ((a + 1) * 2).sum(1))
def five_stages():
    A, k = lw.placeholder((6, 32), f32, "A"), lw.reduce_axis(32, "k")
    P = lw.compute(A.shape, lambda i, j: A[i, j] + 1, "P")
    Q = lw.compute(A.shape, lambda i, j: P[i, j] * 2, "Q")
    S = lw.compute((6,), lambda i: lw.sum(Q[i, k], k), "S")
    T = lw.compute((6,), lambda i: S[i] - 1, "T")
    return [A, lw.compute((6,), lambda i: -T[i], "U")]


@case(lambda x: x + 2)
def reversed_twice():
    x = lw.placeholder((n,), f32, "x")
    once = lw.compute((n,), lambda i: x[n - 1 - i] + 1, "stage0")
    return [x, lw.compute((n,), lambda i: once[n - 1 - i] + 1, "stage1")]


def matrix_product(dtype, rows, columns, depth):
    A, B = lw.placeholder((rows, depth), dtype, "A"), lw.placeholder((depth, columns), dtype, "B")
    k = lw.reduce_axis(depth, "k")
    return [A, B, lw.compute((rows, columns), lambda i, j: lw.sum(A[i, k] * B[k, j], k), "C")]


CASES["sgemm"] = Case(partial(matrix_product, f32, 24, 40, 48), np.matmul)
CASES["hgemm"] = Case(partial(matrix_product, f16, 128, 64, 64), np.matmul)


def every_stage_step(s):
    A, U, P, Q, S, T = s.tensors()
    s.compute_inline(P)
    part, step, term = s.split(s.loops(S)[1], [2, None, 4])
    row = s.loops(s.rfactor(part))[1]
    s.reorder(row, part)
    s.bind_thread(s.fuse(row, part), lw.block_x)
    s.compute_at(Q, term, lw.local, slide=True)
    s.cache_local(s.cache_shared(A, step, order=(1, 0), layout=lw.padded(1)), term)
    s.pipeline(step, 3)
    s.unroll(step)
    s.reverse_compute_inline(T)
    outer, inner = s.split(s.loops(S)[0], 2)
    s.reverse_compute_at(U, outer)
    s.vectorize(inner)
    s.cache_write(U, outer, lw.shared)


def sliding_backwards(s):
    X, Q, P = s.tensors()
    block, step, thread = s.split(s.loops(Q)[0], [2, None, 8])
    s.bind_thread(block, lw.block_z)
    s.reverse(step)
    s.bind_thread(thread, lw.thread_z)
    s.compute_at(P, step, lw.shared)
    s.cache_shared(X, block, layout=lw.plain)


def sliding_caches(s):
    X, Q, P = s.tensors()
    s.compute_inline(P)
    outer, inner = s.split(s.loops(Q)[0], 8)
    s.cache_local(s.cache_shared(X, outer, slide=True), inner, slide=True)


def across_threads(s):
    """Takes the last loop for the first reduction's, as scripts do."""
    *rows, k = s.loops(s.stages()[-1])
    for row in rows:
        s.bind_thread(row, lw.block_y)
    s.bind_thread(s.split(k, 4)[1], lw.lane)


def launch_each(s):
    for stage in s.stages():
        block, thread = s.split(s.loops(stage)[0], 32)
        s.bind_thread(block, lw.block_x)
        s.bind_thread(thread, lw.thread_x)


def cached(s):
    s.cache_local(s.tensors()[0], s.split(s.loops(s.stages()[-1])[0], 4)[0])


def on_waves(s, precision="exact"):
    A, _, C = s.tensors()
    i, j, k = s.loops(C)
    warp, ii = s.split(i, 16)
    block, jj = s.split(j, 8)
    ko, ki = s.split(k, 16)
    s.reorder(block, warp, ko, ii, jj, ki)
    s.bind_thread(block, lw.block_x)
    s.bind_thread(warp, lw.warp)
    s.tensorize(ii, precision)
    s.cache_shared(A, ko, layout=lw.swizzled(8))


def on_warpgroups(s):
    A, B, C = s.tensors()
    i, j, k = s.loops(C)
    bi, group, ii = s.split(i, [None, 1, 64])
    bj, jj = s.split(j, 32)
    ko, ki = s.split(k, 32)
    s.reorder(bi, bj, group, ko, ii, jj, ki)
    tile = s.fuse(bi, bj)
    s.persistent(tile, cluster=2)
    s.bind_thread(group, lw.warpgroup)
    s.tensorize(ii)
    s.cache_shared(A, ko)
    s.cache_shared(B, ko)
    s.pipeline(ko, 2)
    s.cache_write(C, tile, lw.shared)


def through_workspace(s):
    """Two launches, the first with shuffles and barriers, and a variant for packed arrays."""
    *_, best, Y = s.tensors()
    i, j = s.loops(Y)
    s.bind_thread(i, lw.block_x)
    s.bind_thread(s.split(j, 8)[1], lw.thread_x)
    i, k = s.loops(best)
    part, _, thread = s.split(k, [2, None, 64])
    s.rfactor(part)
    s.bind_thread(part, lw.block_x)
    s.bind_thread(thread, lw.thread_x)
    s.bind_thread(i, lw.block_x)


SCHEDULES = {
    script.__name__: script
    for script in (
        every_stage_step,
        sliding_backwards,
        sliding_caches,
        across_threads,
        cached,
        on_waves,
        on_warpgroups,
        through_workspace,
    )
}


def inputs_of(kernel):
    """Small whole numbers other than 0, so that most answers are exact."""
    random = np.random.default_rng(1)

    def draw(argument):
        values = random.choice(
            [-4, -3, -2, -1, 1, 2, 3, 4], [SIZES.get(size, size) for size in argument.shape]
        )
        name = argument.dtype.name
        dtype = np.dtype(f"{name[0]}{int(name[1:]) // 8}")
        return (np.abs(values) if dtype.kind == "u" else values).astype(dtype)[()]

    return [draw(argument) for argument in kernel.arguments if argument.role != "output"]


def check(name, kernel):
    inputs = inputs_of(kernel)
    outputs = kernel(*inputs)
    answers = CASES[name].answer(*(x.astype(float if x.dtype.kind == "f" else int) for x in inputs))
    if not isinstance(outputs, tuple):
        outputs, answers = [outputs], [answers]
    for output, answer in zip(outputs, answers, strict=True):
        np.testing.assert_allclose(output, answer, rtol=1e-5, atol=1e-5)
