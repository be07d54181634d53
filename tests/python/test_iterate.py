"""Time steps, against loops in NumPy."""

import numpy as np
import pytest

import lanewise as lw

RANDOM = np.random.default_rng(0)


def smoothed(t, U):
    n = U.shape[0]
    return lw.compute(
        U.shape, lambda i: (U[(i + 1) % n] + U[(i - 1) % n] + lw.cast(t, lw.i32)) % 1000, "smoothed"
    )


def smoothed_in_numpy(u, steps):
    for t in range(steps):
        u = (np.roll(u, 1) + np.roll(u, -1) + t) % 1000
    return u


@pytest.mark.parametrize("steps", [0, 1, 2, 7])
def test_any_number_of_steps(run, steps):
    U, u = lw.placeholder((300,), lw.i32, "U"), RANDOM.integers(0, 99, 300, np.int32)
    np.testing.assert_array_equal(
        run([U, lw.iterate(U, steps, smoothed, "u")], u), smoothed_in_numpy(u, steps)
    )


@pytest.mark.parametrize("dtype", [lw.i32, lw.i64, lw.u8])
def test_steps_from_a_scalar_in_a_saved_kernel_and_in_place(target, dtype):
    U, steps = lw.placeholder((lw.size_var("n"),), lw.i32, "U"), lw.scalar(dtype, "steps")
    result = lw.iterate(U, steps, smoothed, "u")
    kernel = lw.Kernel.from_bytes(lw.build([U, steps, result], target, in_place={result: U}).to_bytes())
    for count in (0, 5, 200) + ((-3,) if dtype != lw.u8 else ()):
        u = RANDOM.integers(0, 99, 50 + count, np.int32)
        expected = smoothed_in_numpy(u.copy(), count)
        kernel(u, count, u)
        np.testing.assert_array_equal(u, expected)


def test_storage_does_not_grow_with_the_steps():
    U = lw.placeholder((1000,), lw.i32, "U")
    assert lw.build([U, lw.iterate(U, 10**9, smoothed)], "host").report().workspace_bytes == 8000


def test_states_that_swap_stay_or_are_replaced(run):
    inputs = [lw.placeholder((6,), lw.i32, name) for name in "ABCDE"]

    def step(t, a, b, c, d, e):
        total = lw.compute((6,), lambda i: a[i] + b[i] + c[i] + d[i] + e[i], "total")
        return b, total, c, inputs[0], total

    state = arrays = list(RANDOM.integers(0, 9, (5, 6), np.int32))
    for _ in range(4):
        state = [state[1], sum(state), state[2], arrays[0], sum(state)]
    np.testing.assert_array_equal(run([*inputs, *lw.iterate(inputs, 4, step, list("abcde"))], *arrays), state)


def test_nested_steps_with_work_before_and_after(run):
    U, k = lw.placeholder((40,), lw.i32, "U"), lw.reduce_axis(40, "k")
    start = lw.compute(U.shape, lambda i: 2 * U[i], "start")
    made = {}

    def outer(t, u):
        made["once"] = lw.compute((), lambda: lw.sum(U[k], k), "once")
        inner = lw.iterate(
            start, 3, lambda s, v: lw.compute(v.shape, lambda i: (v[39 - i] + u[i] + U[t * 3 + s]) % 97)
        )
        return lw.compute(u.shape, lambda i: (inner[i] + lw.sum(u[k], k) + made["once"][()]) % 89, "next")

    last = lw.iterate(start, 4, outer, "last")
    Y = lw.compute(U.shape, lambda i: last[i] + start[i] + lw.sum(last[k], k) + made["once"][()], "Y")
    x = RANDOM.integers(0, 99, 40, np.int32)
    u = 2 * x
    for t in range(4):
        v = 2 * x
        for s in range(3):
            v = (v[::-1] + u + x[t * 3 + s]) % 97
        u = (v + u.sum() + x.sum()) % 89
    np.testing.assert_array_equal(run([U, Y], x), u + 2 * x + u.sum() + x.sum())


def test_a_stage_of_a_step_takes_a_schedule(run):
    U, u = lw.placeholder((300,), lw.i32, "U"), RANDOM.integers(0, 99, 300, np.int32)
    s = lw.Schedule([U, lw.iterate(U, 3, smoothed, "u")])
    state, step, result = s.stages()
    block, thread = s.split(s.loops(step)[0], 64)
    s.bind_thread(block, lw.block_x)
    s.bind_thread(thread, lw.thread_x)
    s.cache_shared(state, block)
    np.testing.assert_array_equal(run(s, u), smoothed_in_numpy(u, 3))
    for refused, message in [
        (lambda: s.compute_inline(state), "carries the state of an iterate"),
        (lambda: s.reverse_compute_inline(result), "the steps of an iterate start or end between"),
        (lambda: s.compute_with(result, block), "the steps of an iterate start or end between"),
    ]:
        with pytest.raises(lw.ScheduleError, match=message):
            refused()


@pytest.mark.parametrize("count", [2, 5])
def test_unrolled_steps_need_not_divide_the_steps(run, count):
    U, steps, u = (
        lw.placeholder((40,), lw.i32, "U"),
        lw.scalar(lw.i32, "steps"),
        RANDOM.integers(0, 99, 40, np.int32),
    )
    result = lw.iterate(U, steps, smoothed, "u")
    s = lw.Schedule([U, steps, result])
    s.unroll_steps(result, count)
    for taken in -1, 0, 1, 7, 10:
        np.testing.assert_array_equal(run(s, u, taken), smoothed_in_numpy(u, taken))
    with pytest.raises(lw.ScheduleError, match="U is not the result of an iterate"):
        s.unroll_steps(U, 2)
    with pytest.raises(lw.ScheduleError, match="a trip takes 1 to 16 steps, not 0"):
        s.unroll_steps(result, 0)


def test_one_launch_takes_several_steps_of_a_stencil(run):
    U, u = lw.placeholder((40, 70), lw.i32, "U"), RANDOM.integers(0, 99, (40, 70), np.int32)

    def step(t, V):
        def point(i, j):
            return lw.select(
                (i > 0) & (j < 69), (V[i - 1, j] + V[i, j + 1] + lw.cast(t, lw.i32)) % 99, V[i, j]
            )

        return lw.compute(V.shape, point)

    arguments = [U, lw.iterate(U, 8, step)]
    got = run(arguments, u)
    for t in range(8):
        u[1:, :-1] = (u[:-1, :-1] + u[1:, 1:] + t) % 99
    np.testing.assert_array_equal(got, u)
    s = lw.auto_schedule(arguments, "cuda:sm_90")
    assert "unroll_steps" in str(s.trace()) and len(lw.build(s, "cuda:sm_90").report().launches) == 3


def test_refusals():
    U, leaked = lw.placeholder((8,), lw.i32, "U"), []
    for steps, step, message in [
        (-1, smoothed, "u takes -1 steps"),
        (U[0], smoothed, "integer arithmetic on sizes and scalars"),
        (2.5, smoothed, "the number of steps of u must be an integer"),
        (2, lambda t, u: (u, u), r"\[u\] names 1 tensor, but there are 2 from its step"),
        (
            2,
            lambda t, u: lw.compute((8,), lambda i: u[i] / 2, "half"),
            r"u is i32\[8\], but its step returns half, which is f32\[8\]",
        ),
        (2, lambda t, u: u[0], "expected a tensor"),
        (
            9,
            lambda t, u: lw.compute((8,), lambda i: u[t], "Y"),
            r"Y reads u_state\[t\], where t must stay below 8",
        ),
    ]:
        with pytest.raises(lw.DefinitionError, match=message):
            lw.iterate(U, steps, step, "u")
    lw.iterate(U, 2, lambda t, u: leaked.append(smoothed(t, u)) or leaked[0])
    with pytest.raises(lw.DefinitionError, match="smoothed changes from step to step"):
        lw.build([U, leaked[0]], "host")
    with pytest.raises(lw.DefinitionError, match="reads steps, which is missing from the kernel's arguments"):
        lw.build([U, lw.iterate(U, lw.scalar(lw.i32, "steps"), smoothed)], "host")
