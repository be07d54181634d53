"""Stages that share a launch though several of them are stored, and reshapes that take none."""

import numpy as np
import pytest

import lanewise as lw

RANDOM = np.random.default_rng(0)


def inputs(shape, names):
    return [lw.placeholder(shape, lw.f32, name) for name in names.split()]


def launches(arguments, **options):
    report = lw.build(arguments, "cuda:sm_90", **options).report(ptxas=False)
    return len(report.launches), report.workspace_bytes


def data(arguments, count):
    return [RANDOM.random(tensor.shape, np.float32) for tensor in arguments[:count]]


def check(results, *expected):
    for got, wanted in zip(results if isinstance(results, tuple) else [results], expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


def adam(n):
    P, G, M, V = given = inputs((n,), "P G M V")
    m = lw.compute((n,), lambda i: 0.9 * M[i] + 0.1 * G[i], "m")
    v = lw.compute((n,), lambda i: 0.99 * V[i] + 0.01 * G[i] * G[i], "v")
    p = lw.compute((n,), lambda i: P[i] - m[i] / (lw.sqrt(v[i]) + 1e-3), "p")
    return [*given, p, m, v], {p: P, m: M, v: V}


def test_adam_in_place_is_one_launch_with_no_copy(run):
    arguments, in_place = adam(1003)
    assert launches(arguments, in_place=in_place) == (1, 0)
    p, g, m, v = data(arguments, 4)
    new_m, new_v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g * g
    new_p = p - new_m / (np.sqrt(new_v) + 1e-3)
    run(lw.Schedule(arguments, in_place), p, g, m, v, p, m, v)
    check((p, m, v), new_p, new_m, new_v)


def test_adam_over_many_tensors_is_one_launch(run):
    steps = [adam(n) for n in (5000, 7, 300, 1, 1024, 33, 2049)]
    ins, outs = (
        [x for arguments, _ in steps for x in arguments[part]] for part in (slice(4), slice(4, None))
    )
    in_place = {new: old for _, pairs in steps for new, old in pairs.items()}
    report = lw.build(ins + outs, "cuda:sm_90", in_place=in_place).report(ptxas=False)
    assert (len(report.launches), report.bytes) == (1, pytest.approx(7 * 4 * 8414, rel=0.05))
    arrays = data(ins, len(ins))
    expected = []
    for p, g, m, v in zip(*[iter(arrays)] * 4, strict=True):
        new_m, new_v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g * g
        expected += [p - new_m / (np.sqrt(new_v) + 1e-3), new_m, new_v]
    written = tuple(x for n, x in enumerate(arrays) if n % 4 != 1)
    run(lw.Schedule(ins + outs, in_place), *arrays, *written)
    check(written, *expected)


def test_launches_that_depend_on_each_other_are_not_joined(run):
    chain = inputs((900,), "X")
    for n in range(6):
        chain.append(lw.compute((890 - 10 * n,), lambda i, last=chain[-1]: last[i] - last[i + 10], "Y"))
    s = lw.Schedule(chain)
    for stage in chain[1:]:
        for loop, axis in zip(s.split(s.loops(stage)[0], 64), (lw.block_x, lw.thread_x), strict=True):
            s.bind_thread(loop, axis)
    assert launches(s) == (6, 0)
    expected = data(chain, 1)
    for _ in range(6):
        expected.append(expected[-1][:-10] - expected[-1][10:])
    check(run(s, expected[0]), *expected[1:])


def test_results_that_overwrite_each_others_inputs(run):
    A, B = inputs((70,), "A B")
    a, b = lw.compute((70,), lambda i: (B[i], A[i] + B[i]), ["a", "b"])
    assert launches([A, B, a, b], in_place={a: A, b: B}) == (1, 0)
    x, y = data([A, B], 2)
    expected = y.copy(), x + y
    run(lw.Schedule([A, B, a, b], {a: A, b: B}), x, y, x, y)
    check((x, y), *expected)


@pytest.mark.parametrize("keeps_dimensions", [False, True])
def test_a_norm_that_also_gives_its_residual_and_statistics(run, keeps_dimensions):
    X, R = inputs((6, 200), "X R")
    k, rows, rest = lw.reduce_axis(200), (6, 1)[: 1 + keeps_dimensions], [0] * keeps_dimensions
    H = lw.compute(X.shape, lambda i, j: X[i, j] + R[i, j], "H")
    mean = lw.compute(rows, lambda i, *_: lw.sum(H[i, k], k) / 200, "mean")
    rstd = lw.compute(
        rows, lambda i, *_: lw.rsqrt(lw.sum((H[i, k] - mean[[i, *rest]]) ** 2, k) / 200), "rstd"
    )
    Y = lw.compute(X.shape, lambda i, j: (H[i, j] - mean[[i, *rest]]) * rstd[[i, *rest]], "Y")
    arguments = [X, R, H, mean, rstd, Y]
    assert launches(arguments) == (1, 0)
    x, r = data(arguments, 2)
    h = x + r
    centre, spread = h.mean(1, keepdims=True), h.std(1, keepdims=True)
    check(run(arguments, x, r), h, centre.reshape(rows), 1 / spread.reshape(rows), (h - centre) / spread)


def test_reductions_of_the_same_terms(run):
    X, Y = inputs((150,), "X Y")
    k = lw.reduce_axis(150)

    def force(P):
        return lw.compute(
            (150,), lambda i: lw.sum((P[k] - P[i]) * lw.rsqrt((X[k] - X[i]) ** 2 + (Y[k] - Y[i]) ** 2 + 1), k)
        )

    arguments = [X, Y, force(X), force(Y)]
    assert launches(arguments) == (1, 0)
    x, y = data(arguments, 2)
    dx, dy = x - x[:, None], y - y[:, None]
    check(run(arguments, x, y), *((d / np.sqrt(dx**2 + dy**2 + 1)).sum(1) for d in (dx, dy)))


def test_column_sums_of_the_same_matrix_are_read_once(run):
    def define(rows):
        G, X = inputs((rows, 24), "G X")
        k = lw.reduce_axis(rows)
        return [
            G,
            X,
            lw.compute((24,), lambda j: lw.sum(G[k, j], k)),
            lw.compute((24,), lambda j: lw.sum(G[k, j] * X[k, j], k)),
        ]

    report = lw.build(define(1 << 20), "cuda:sm_90").report(ptxas=False)
    assert report.bytes < 1.01 * 2 * 24 * 4 * (1 << 20)
    assert report.launches[0].blocks >= 132
    g, x = data(define(300), 2)
    check(run(define(300), g, x), g.sum(0), (g * x).sum(0))


def test_a_group_norm_is_one_launch(run):
    [X] = inputs((3, 12, 30), "X")
    c, k = lw.reduce_axis(4), lw.reduce_axis(30)
    mean = lw.compute((3, 3), lambda n, g: lw.sum(X[n, 4 * g + c, k], [c, k]) / 120, "mean")
    arguments = [X, lw.compute(X.shape, lambda n, c, i: X[n, c, i] - mean[n, c // 4], "Y")]
    assert launches(arguments) == (1, 0)
    groups = (x := data(arguments, 1)[0]).reshape(3, 3, 120)
    expected = (groups - groups.mean(2, keepdims=True)).reshape(x.shape)
    check(run(arguments, x), expected)
    run(arguments, x, strided := np.zeros((3, 12, 60), np.float32)[..., ::2])
    check(strided, expected)


@pytest.mark.parametrize("shape", [(4, 6, 32), (24 * 32,), (2, 2, 6, 1, 32)])
def test_an_epilogue_joins_its_product_through_reshapes(run, shape):
    X, W = lw.placeholder((4, 6, 40), lw.f32, "X"), lw.placeholder((40, 32), lw.f32, "W")
    rows = lw.ops.reshape(lw.ops.matmul(lw.ops.reshape(X, (24, 40)), W), (4, 6, 32))
    arguments = [X, W, lw.ops.reshape(lw.compute(rows.shape, lambda *at: lw.tanh(rows[at])), shape)]
    x, w = data(arguments, 2)
    check(run(arguments, x, w), np.tanh(x @ w).reshape(shape))
    assert launches(arguments) == (1, 0)


def test_attention_on_merged_batches_stores_no_scores():
    Q, K, V = (lw.placeholder((2, 4, 512, 64), lw.bf16, name) for name in "QKV")
    q, k, v = (lw.ops.reshape(x, (8, 512, 64)) for x in (Q, K, V))
    weights = lw.ops.softmax(
        lw.ops.reshape(lw.ops.matmul(q, lw.ops.transpose(k, (0, 2, 1))), (2, 4, 512, 512))
    )
    result = lw.ops.reshape(lw.ops.matmul(lw.ops.reshape(weights, (8, 512, 512)), v), Q.shape)
    assert launches([Q, K, V, result])[1] < 8 * 512 * 512


def test_inline_reduction_and_split_dimension_by_hand(run):
    [X] = inputs((6, 10), "X")
    k = lw.reduce_axis(10, "k")
    low, high = (lw.compute((6,), lambda i, f=f: f(X[i, k], k)) for f in (lw.reduce_min, lw.reduce_max))
    s = lw.Schedule([X, Y := lw.compute((6,), lambda i: high[i] - low[i], "Y")])
    parts = s.split_dimension(s.loops(Y)[0], 3)
    s.inline_reduction(low)
    s.inline_reduction(high)
    assert [loop.name for loop in s.loops(parts)] == ["i0", "i1", "k"]
    again = lw.Schedule([X, Y])
    again.replay(s.trace())
    x = data([X], 1)[0]
    check(run(again, x), np.ptp(x, 1))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda s, S, Y: s.inline_reduction(Y), "Y must be a reduction with one result"),
        (lambda s, S, Y: s.inline_reduction(S), "S is read in 2 places, not in one"),
        (lambda s, S, Y: s.split_dimension(s.loops(Y)[0], 4), "4 does not divide 6, the extent of i"),
        (lambda s, S, Y: s.split_dimension(s.loops(S)[0], 2), "S must be a formula that no step has changed"),
    ],
)
def test_refusals(step, message):
    [X] = inputs((6, 10), "X")
    k = lw.reduce_axis(10, "k")
    S = lw.compute((6,), lambda i: lw.sum(X[i, k], k), "S")
    Y = lw.compute((6,), lambda i: S[i] + S[0], "Y")
    with pytest.raises(lw.ScheduleError, match=message):
        step(lw.Schedule([X, Y]), S, Y)


@pytest.mark.parametrize(("dtype", "per_thread"), [(lw.f32, 16), (lw.bf16, 32)])
def test_a_softmax_takes_each_exponential_once(dtype, per_thread):
    X = lw.placeholder((4096, 4096), dtype, "X")
    assert lw.build([X, lw.ops.softmax(X)], "cuda:sm_90").source("asm").count("ex2.") == per_thread
