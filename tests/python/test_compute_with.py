"""compute_with, overlap and clone_in, in schedules written by hand."""

import itertools
import re

import numpy as np
import pytest

import lanewise as lw

ROWS, COLUMNS, WIDTH = 11, 50, 3
LARGEST = np.finfo(np.float32).max
EXTREMES = [-np.inf, -LARGEST, -200, -1, 0, 3, 200, LARGEST, np.inf, np.nan]


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def weighted_mean(rows=ROWS, columns=COLUMNS, seen=lambda i, j: True, weight=lw.exp, is_early=False):
    """softmax(X) V. The weights are divided by their sum inside the product if `is_early`."""
    X, V = lw.placeholder((rows, columns), lw.f32, "X"), lw.placeholder((columns, WIDTH), lw.f32, "V")
    j = lw.reduce_axis(columns, "j")
    M = lw.compute((rows,), lambda i: lw.reduce_max(X[i, j], j, where=seen(i, j)), "M")
    P = lw.compute(X.shape, lambda i, j: weight(X[i, j] - M[i]), "P")
    L = lw.compute((rows,), lambda i: lw.sum(P[i, j], j, where=seen(i, j)), "L")

    def element(i, e):
        if is_early:
            return lw.sum(P[i, j] / L[i] * V[j, e], j, where=seen(i, j))
        return lw.sum(P[i, j] * V[j, e], j, where=seen(i, j)) / L[i]

    return [X, V, lw.compute((rows, WIDTH), element, "O")]


def plain_mean(x, v, seen=True, rate=1, is_early=False):
    seen = np.broadcast_to(seen, x.shape)
    with np.errstate(all="ignore"):
        p = np.exp(rate * (x - np.max(x, 1, where=seen, initial=-np.inf, keepdims=True)))
        total = np.sum(p, 1, where=seen, keepdims=True)
        sums = np.sum((p / total if is_early else p)[:, :, None] * v, 1, where=seen[:, :, None])
        return sums if is_early else sums / total


def in_one_pass(arguments, step, parts=1):
    s = lw.Schedule(arguments)
    M, _, L, Out = s.stages()
    i, e, j = s.loops(Out)
    jo, part, ji = s.split(j, [None, parts, step])
    s.reorder(i, jo, part, e, ji)
    s.compute_with(L, part)
    s.compute_with(M, part)
    if parts > 1:
        s.rfactor(part)
    else:
        block, thread = s.split(i, 32)
        s.bind_thread(block, lw.block_x)
        s.bind_thread(thread, lw.thread_x)
    return s


def refusal(message):
    return pytest.raises(lw.ScheduleError, match=re.escape(message))


@pytest.mark.parametrize("is_early", [False, True], ids=["divided after", "divided before"])
@pytest.mark.parametrize(("step", "parts"), [(1, 1), (3, 1), (1, 2)])
def test_extreme_scores_give_what_the_plain_compute_gives(step, parts, is_early, target):
    x = np.array(list(itertools.product(EXTREMES, repeat=4)), np.float32)
    v = normal(4, WIDTH)
    kernel = lw.build(in_one_pass(weighted_mean(len(x), 4, is_early=is_early), step, parts), target)
    np.testing.assert_allclose(kernel(x, v), plain_mean(x, v, is_early=is_early), atol=1e-6)


@pytest.mark.parametrize("is_early", [False, True], ids=["divided after", "divided before"])
@pytest.mark.parametrize("parts", [1, 3])
def test_masked_terms_are_unread_and_empty_rows_are_as_plain(parts, is_early, target):
    def seen(i, j):
        return (j < 5 * i - 8) & (j % 7 != 3)

    mask = seen(np.arange(ROWS)[:, None], np.arange(COLUMNS))
    x = np.where(mask, normal(ROWS, COLUMNS), np.nan)
    v = np.where(mask.any(0)[:, None], normal(COLUMNS, WIDTH), np.nan)
    kernel = lw.build(in_one_pass(weighted_mean(seen=seen, is_early=is_early), 8, parts), target)
    np.testing.assert_allclose(kernel(x, v), plain_mean(x, v, mask, is_early=is_early), atol=1e-6)


@pytest.mark.parametrize(
    ("weight", "rate"),
    [
        (lambda x: lw.exp(x * 0.25), 0.25),
        (lambda x: lw.exp(x / 3), 1 / 3),
        (lw.exp2, np.log(2)),
        (lw.fast.exp, 1),
    ],
    ids=["times", "over", "exp2", "fast"],
)
def test_the_exponent_may_be_scaled(weight, rate):
    x, v = 9 * normal(ROWS, COLUMNS), normal(COLUMNS, WIDTH)
    s = in_one_pass(weighted_mean(weight=weight), 8)
    np.testing.assert_allclose(lw.simulate(s, x, v), plain_mean(x, v, rate=rate), atol=1e-5)


def test_a_division_waits_outside_f16_only_if_no_weight_then_underflows():
    X, j = lw.placeholder((ROWS, COLUMNS), lw.f32, "X"), lw.reduce_axis(COLUMNS, "j")
    M = lw.compute((ROWS,), lambda i: lw.reduce_max(X[i, j], j), "M")

    def share_loops(seen):
        P = lw.compute(X.shape, lambda i, j: lw.select(seen(i, j), lw.exp(X[i, j] - M[i]), 0), "P")
        L = lw.compute((ROWS,), lambda i: lw.sum(P[i, j], j), "L")
        T = lw.compute((ROWS,), lambda i: lw.sum(lw.cast(P[i, j] / L[i], lw.f16) * X[i, j], j), "T")
        s = lw.Schedule([X, T])
        s.compute_with(L, s.loops(T)[1])
        return [stage.name for stage in s.stages()]

    assert share_loops(lambda i, j: True) == ["M", "P", "T"]
    with refusal("the terms of T need all of L first"):
        share_loops(lambda i, j: j <= i)  # a masked score may be far above the others


def test_reductions_may_differ_in_length():
    X, few, many = lw.placeholder((COLUMNS,), lw.f32, "X"), lw.reduce_axis(9), lw.reduce_axis(COLUMNS)
    short, long = (
        lw.compute((), lambda: lw.sum(X[few], few)),
        lw.compute((), lambda: lw.reduce_max(X[many], many)),
    )
    x = np.arange(COLUMNS, dtype=np.float32)
    for guest, host in (short, long), (long, short):
        s = lw.Schedule([X, short, long])
        s.compute_with(guest, s.split(s.loops(host)[0], 4)[0])
        assert lw.simulate(s, x) == (36, COLUMNS - 1)


def test_one_pass_needs_no_workspace_at_any_size():
    kernel = lw.build(in_one_pass(weighted_mean(lw.size_var("m"), lw.size_var("n")), 8), "host")
    assert (len(kernel.report().launches), kernel.report().workspace_bytes) == (1, 0)
    for columns in 0, 1, 8, 21:
        x, v = normal(ROWS, columns), normal(columns, WIDTH)
        np.testing.assert_allclose(kernel(x, v), plain_mean(x, v), atol=1e-6)


@pytest.mark.parametrize("threads", [1, 32, 96])
def test_a_softmax_takes_its_maximum_and_sum_in_one_pass(threads, target):
    X, j = lw.placeholder((ROWS, 500), lw.f32, "X"), lw.reduce_axis(500, "j")
    M = lw.compute((ROWS,), lambda i: lw.reduce_max(X[i, j], j), "M")
    L = lw.compute((ROWS,), lambda i: lw.sum(lw.exp(X[i, j] - M[i]), j), "L")
    s = lw.Schedule([X, lw.compute(X.shape, lambda i, j: lw.exp(X[i, j] - M[i]) / L[i], "Y")])
    row, terms = s.loops(L)
    step, thread = s.split(terms, threads)
    s.reorder(thread, step)
    s.bind_thread(row, lw.block_x)
    s.bind_thread(thread, lw.thread_x)
    s.compute_with(M, step)
    assert len(s.stages()) == 2
    x = 30 * normal(ROWS, 500)
    x[1, :400], x[2], x[3, 77], x[4, 499] = -np.inf, -np.inf, np.inf, np.nan
    with np.errstate(invalid="ignore"):
        weights = np.exp(x - x.max(1, keepdims=True))
    np.testing.assert_allclose(lw.build(s, target)(x), weights / weights.sum(1, keepdims=True), atol=1e-6)


def test_a_running_minimum_rescales_too():
    X, j = lw.placeholder((ROWS, COLUMNS), lw.f64, "X"), lw.reduce_axis(COLUMNS, "j")
    least = lw.compute((ROWS,), lambda i: lw.reduce_min(X[i, j], j), "least")
    soft = lw.compute((ROWS,), lambda i: least[i] - lw.log(lw.sum(lw.exp(least[i] - X[i, j]), j)), "soft")
    s = lw.Schedule([X, soft])
    s.compute_with(least, s.loops(soft)[1])
    x = 9 * normal(ROWS, COLUMNS, dtype=np.float64)
    np.testing.assert_allclose(lw.simulate(s, x), -np.logaddexp.reduce(-x, 1), rtol=1e-14)


def test_independent_stages_share_one_launch(target):
    X, j = lw.placeholder((ROWS, COLUMNS), lw.i32, "X"), lw.reduce_axis(COLUMNS, "j")
    total = lw.compute((ROWS,), lambda i: lw.sum(X[i, j], j), "total")
    place = lw.compute((ROWS,), lambda i: lw.argmax(X[i, j], j, where=j <= 4 * i), "place")
    first = lw.compute((ROWS,), lambda i: X[i, 0] + 1, "first")
    s = lw.Schedule([X, total, place, first])
    row, terms = s.loops(total)
    s.bind_thread(row, lw.block_x)
    s.compute_with(place, terms)
    s.compute_with(first, row)
    s.bind_thread(s.split(terms, 16)[1], lw.thread_x)
    kernel, x = lw.build(s, target), (9 * normal(ROWS, COLUMNS)).astype(np.int32)
    assert len(kernel.report().launches) == 1
    places = [row[: 4 * i + 1].argmax() for i, row in enumerate(x)]
    np.testing.assert_array_equal(kernel(x), [x.sum(1), places, x[:, 0] + 1])


@pytest.mark.parametrize(
    "term",
    [
        lambda X, M, i, j: (X[i, j] - M[i]) ** 2,
        lambda X, M, i, j: lw.exp(X[i, j] - M[i]) + 1,
        lambda X, M, i, j: lw.exp(2 * X[i, j] - M[i]),
        lambda X, M, i, j: lw.exp(X[i, COLUMNS - 1 - j] - M[i]),
        lambda X, M, i, j: lw.exp((X[i, j] - M[i]) * j),
        lambda X, M, i, j: lw.tanh(lw.exp(X[i, j] - M[i])),
        lambda X, M, i, j: lw.cast(X[i, j] / M[i], lw.f16),
        lambda X, M, i, j: X[i, j] == M[i],
    ],
    ids=["square", "offset", "other score", "other term", "varying rate", "not linear", "overflow", "count"],
)
def test_a_term_that_cannot_be_repaired_is_refused(term):
    X, j = lw.placeholder((ROWS, COLUMNS), lw.f32, "X"), lw.reduce_axis(COLUMNS, "j")
    M = lw.compute((ROWS,), lambda i: lw.reduce_max(X[i, j], j), "M")
    L = lw.compute((ROWS,), lambda i: lw.sum(term(X, M, i, j), j), "L")
    s = lw.Schedule([X, L])
    before = str(s)
    with refusal("compute_with(M, j): the terms of L need all of M first"):
        s.compute_with(M, s.loops(L)[1])
    assert (str(s), len(s.trace())) == (before, 0)


def test_stages_that_cannot_share_loops_are_refused():
    X = lw.placeholder((ROWS, COLUMNS), lw.f32, "X")
    count = lw.placeholder((ROWS,), lw.i64, "count")
    j, r = lw.reduce_axis(COLUMNS, "j"), lw.reduce_axis(ROWS, "r")
    M = lw.compute((ROWS,), lambda i: lw.reduce_max(X[i, j], j, where=j % 2 == 0), "M")
    computes = {
        "bound them with minimum()": ((ROWS,), lambda i: lw.sum(X[i, 0], lw.reduce_axis(count[i]))),
        "M reduces along 1 axes, and T along 2": ((ROWS,), lambda i: lw.sum(X[r, j] * i, [r, j])),
        "i of M, whose extent is 11, matches no axis of T": ((5,), lambda i: lw.sum(X[i, j], j)),
        "M is a reduction and T is not": ((ROWS,), lambda i: X[i, 0]),
        "use compute_at": ((ROWS,), lambda i: lw.sum(X[i, j], j) * M[ROWS - 1 - i]),
        "over at least the same terms": ((ROWS,), lambda i: lw.sum(lw.exp(X[i, j] - M[i]), j)),
    }
    for message, (shape, element) in computes.items():
        T = lw.compute(shape, element, "T")
        s = lw.Schedule([X, count, M, T])
        with refusal(message):
            s.compute_with(M, s.loops(T)[-1])
    R = lw.recurrence((ROWS,), lw.f32, lambda R, i: lw.select(i > 0, R[i - 1], 0) + X[i, 0], "R")
    s = lw.Schedule([X, M, R])
    with refusal("R is a recurrence, which shares no loops"):
        s.compute_with(R, s.loops(M)[0])


def test_steps_in_the_wrong_order_are_refused():
    s = lw.Schedule(weighted_mean())
    M, _, L, Out = s.stages()
    i, _, j = s.loops(Out)
    with refusal("j is already a loop of O"):
        s.compute_with(Out, j)
    with refusal(
        "L must run between M and O; if it is a reduction along the same axis, give it to compute_with"
    ):
        s.compute_with(M, j)
    with refusal("L reads M, so it cannot run ahead of it; run M in a loop of L"):
        s.compute_with(L, s.loops(M)[1])
    s.compute_at(L, i)
    with refusal("L is attached; use compute_with before compute_at"):
        s.compute_with(L, j)


def test_a_trace_replays_at_other_sizes():
    trace = in_one_pass(weighted_mean(), 8, 3).trace()
    s = lw.Schedule(weighted_mean(5, 70))
    s.replay(lw.Trace.from_json(trace.to_json()))
    assert str(s) == str(in_one_pass(weighted_mean(5, 70), 8, 3))
    names, printed = {}, lw.Schedule(weighted_mean(5, 70))
    exec(str(trace), names)
    names["schedule"](printed)
    assert str(printed) == str(s)


def test_a_clone_can_be_attached_where_the_original_cannot(target):
    X = lw.placeholder((64,), lw.f32, "X")
    P = lw.compute((64,), lambda i: X[i] * 2, "P")
    A, B = lw.compute((63,), lambda i: P[i] + P[i + 1], "A"), lw.compute((64,), lambda i: P[63 - i], "B")
    s = lw.Schedule([X, A, B])
    with refusal("it is also read outside that loop"):
        s.compute_at(P, s.loops(A)[0])
    clone = s.clone_in(P, A)
    s.compute_at(clone, s.loops(A)[0])
    s.compute_at(P, s.loops(B)[0])
    again = lw.Schedule([X, A, B])
    again.replay(s.trace())
    assert (clone.name, str(again)) == ("P_in_A", str(s))
    kernel, x = lw.build(s, target), normal(64)
    assert kernel.report().workspace_bytes == 0
    for found, expected in zip(kernel(x), [2 * x[:-1] + 2 * x[1:], 2 * x[::-1]], strict=True):
        np.testing.assert_array_equal(found, expected)


def test_clone_in_needs_an_unchanged_stage_and_its_reader():
    s = lw.Schedule(weighted_mean())
    M, P, L, Out = s.stages()
    with refusal("O does not read M"):
        s.clone_in(M, Out)
    s.split(s.loops(P)[0], 2)
    with refusal("P must be a stage of its own that no step has changed"):
        s.clone_in(P, L)


def test_overlap_needs_an_attached_product():
    s = lw.Schedule(weighted_mean())
    _, _, L, Out = s.stages()
    with refusal("use compute_at on L first"):
        s.overlap(L)
    s.compute_at(L, s.loops(Out)[0])
    with refusal("use tensorize on L first"):
        s.overlap(L)


def test_a_stage_gives_up_its_own_reductions_one_at_a_time():
    X, j = lw.placeholder((ROWS, COLUMNS), lw.f32, "X"), lw.reduce_axis(COLUMNS, "j")
    T = lw.compute((ROWS,), lambda i: lw.reduce_max(X[i, j], j) - lw.reduce_min(X[i, j], j) + X[i, 0], "T")
    s, x = lw.Schedule([X, T]), normal(ROWS, COLUMNS)
    assert [s.extract_reduction(T, number).name for number in (-1, 0)] == ["T_reduce_max", "T_reduce_min"]
    again = lw.Schedule([X, T])
    again.replay(lw.Trace.from_json(s.trace().to_json()))
    np.testing.assert_array_equal(lw.simulate(again, x), np.ptp(x, 1) + x[:, 0])
    with refusal("T must run a reduction in loops that no step has changed"):
        s.extract_reduction(T, -1)
