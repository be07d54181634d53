"""The bounds that docs/math.md states for lw.fast, and the instructions behind them."""

import numpy as np
import pytest
from elementwise import COUNT, run, schedule_of

import lanewise as lw
from lanewise import fast

TINY, HUGE = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)
SPECIAL = np.float32([0.0, -0.0, np.inf, -np.inf, np.nan])

# The exact function, where most arguments lie, and the bound in ulp at x.
FUNCTIONS = {
    "exp2": (np.exp2, 130, lambda x: 3),
    "exp": (np.exp, 90, lambda x: 3 + 1.25 * abs(x)),
    "tanh": (np.tanh, 4, lambda x: 2**12),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 90, lambda x: 9 + 1.25 * abs(x)),
}


def unary(name):
    return lambda x, _: getattr(fast, name)(x)


def arguments(seed, reach):
    """Of any sign, half of them up to `reach` and half of any magnitude."""
    random = np.random.default_rng(seed)
    anywhere = random.choice([-1, 1], COUNT // 2) * np.exp2(random.uniform(-126, 126, COUNT // 2))
    return np.concatenate([random.uniform(-reach, reach, COUNT // 2), anywhere]).astype(np.float32)


def assert_within(got, exact, ulp):
    size = np.minimum(abs(exact), HUGE)
    allowed = ulp * np.exp2(np.floor(np.log2(np.maximum(size, TINY))) - 23)
    error = abs(got.astype(np.float64).clip(-HUGE, HUGE) - exact.clip(-HUGE, HUGE))
    is_flushed = (got == 0) & (size < TINY + allowed)
    assert ((error <= allowed) | is_flushed).all(), f"{np.max((error / allowed)[~is_flushed])} of the bound"


def assert_same_values(got, wanted):
    np.testing.assert_array_equal(got, wanted)
    np.testing.assert_array_equal(np.signbit(got[wanted == 0]), np.signbit(wanted[wanted == 0]))


@pytest.mark.parametrize("name", FUNCTIONS)
@np.errstate(all="ignore")
def test_a_function_stays_within_its_bound(target, name):
    exact, reach, bound = FUNCTIONS[name]
    x = arguments(1, reach)
    x[:5] = SPECIAL
    got = run(unary(name), target, x, x)
    assert_same_values(got[:5], exact(SPECIAL))
    x = x[5:].astype(np.float64)
    assert_within(got[5:], exact(x), bound(x.clip(-reach, reach)))


@np.errstate(all="ignore")
def test_a_quotient_stays_within_its_bound(target):
    a, b = arguments(2, 9), arguments(3, 9)
    a[:25], b[:25] = np.repeat(SPECIAL, 5), np.tile(SPECIAL, 5)
    got = run(fast.divide, target, a, b)
    assert_same_values(got[:25], a[:25] / b[:25])
    assert_within(got[25:], a[25:].astype(np.float64) / b[25:], 2.5)
    by_constant = run(lambda x, _: fast.divide(x, 50), target, a, b)
    assert_within(by_constant[25:], a[25:].astype(np.float64) / 50, 2.5)


def test_vectorising_keeps_the_bits(target):
    def everything(x, y):
        return fast.divide(fast.tanh(x) + fast.exp(y), y) + fast.sigmoid(x)

    x, y = arguments(4, 3), arguments(5, 3)
    np.testing.assert_array_equal(run(everything, target, x, y), run(everything, target, x, y, lanes=1))


@pytest.mark.parametrize(
    ("machine", "fn", "wanted", "unwanted"),
    [
        ("cuda:sm_90", unary("exp2"), "ex2.approx.ftz.f32", "mul.rn.f32"),
        ("cuda:sm_90", unary("exp"), "ex2.approx.ftz.f32", "fma."),
        ("cuda:sm_75", unary("tanh"), "tanh.approx.f32", "ex2."),
        ("cuda:sm_70", unary("tanh"), "ex2.approx.ftz.f32", "tanh.approx"),
        ("cuda:sm_90", unary("sigmoid"), "rcp.approx.ftz.f32", "div."),
        ("cuda:sm_90", fast.divide, "rcp.approx.ftz.f32", "div."),
        ("rocm:gfx942", unary("exp2"), "v_exp_f32", "v_ldexp"),
        ("rocm:gfx1100", fast.divide, "v_rcp_f32", "v_div_scale"),
    ],
)
def test_each_lane_takes_one_instruction(machine, fn, wanted, unwanted):
    source = lw.build(schedule_of(fn), machine).source("asm")
    assert source.count(wanted) == 4
    assert unwanted not in source


def test_a_shared_divisor_has_one_reciprocal():
    X = lw.placeholder((64, 4), lw.f32, "X")
    Y = lw.compute(X.shape, lambda i, j: fast.divide(X[i, j], X[i, 0] + 1), "Y")
    s = lw.Schedule([X, Y])
    s.bind_thread(s.loops(Y)[0], lw.thread_x)
    s.vectorize(s.loops(Y)[1])
    source = lw.build(s, "cuda:sm_90").source("asm")
    assert (source.count("rcp."), source.count("div.")) == (1, 0)


def test_an_approximation_is_another_expression_than_the_function():
    x = lw.scalar(lw.f32, "x")
    assert str(fast.divide(fast.exp2(x), fast.tanh(x))) == "fast.divide(fast.exp2(x), fast.tanh(x))"
    assert str(lw.exp2(x) / lw.tanh(x)) == "exp2(x) / tanh(x)"


def test_types_are_those_of_the_ordinary_functions():
    for dtype in (lw.f16, lw.bf16, lw.u8, lw.i32):
        x = lw.scalar(dtype, "x")
        assert {fast.divide(x, x).dtype, *(getattr(fast, name)(x).dtype for name in FUNCTIONS)} == {lw.f32}
    wide, n = lw.scalar(lw.f64, "wide"), lw.size_var("n")
    assert str(fast.divide(fast.exp(wide), 3)) == str(lw.exp(wide) / 3)
    assert str(wide * fast.tanh(n)) == str(wide * lw.tanh(n))
    assert str(fast.exp(1)) == str(lw.exp(1))


def test_an_operand_that_is_no_number_is_refused():
    with pytest.raises(lw.DefinitionError, match=r"fast\.exp: expected an expression"):
        fast.exp("one")
