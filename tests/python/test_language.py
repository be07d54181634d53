import math
import operator

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw

X = np.array([-7, -3, -1, 1, 2, 5, 9], np.int32)
Y = np.array([2, 3, 1, 1, 2, 3, 1], np.int32)


def evaluate(fn, *arrays):
    """fn of the arrays' elements, in the simulator."""
    types = {"int32": lw.i32, "float32": lw.f32, "uint64": lw.u64}
    inputs = [lw.placeholder(a.shape, types[a.dtype.name], f"in{n}") for n, a in enumerate(arrays)]
    out = lw.compute(arrays[0].shape, lambda i: fn(*(t[i] for t in inputs)), "out")
    return lw.simulate([*inputs, out], *arrays)


@pytest.mark.parametrize(
    "name", "add sub mul floordiv mod and_ or_ xor lshift rshift lt le gt ge eq ne".split()
)
def test_integer_operators_match_numpy(name):
    apply = getattr(operator, name)
    np.testing.assert_array_equal(evaluate(apply, X, Y), apply(X, Y), strict=True)
    np.testing.assert_array_equal(evaluate(lambda x: apply(x, 2), X), apply(X, 2), strict=True)
    np.testing.assert_array_equal(evaluate(lambda y: apply(2, y), Y), apply(2, Y), strict=True)


@pytest.mark.parametrize("apply", [operator.neg, operator.pos, operator.invert, abs])
def test_unary_operators(apply):
    np.testing.assert_array_equal(evaluate(apply, X), apply(X))


def test_division_and_powers():
    x = X.astype(np.float32)
    np.testing.assert_array_equal(evaluate(lambda x: x / 2, X), x / 2, strict=True)
    np.testing.assert_array_equal(evaluate(lambda x: x // 2, x), x // 2)
    np.testing.assert_allclose(evaluate(lambda x: x**2, x), x**2, rtol=1e-6)
    np.testing.assert_allclose(evaluate(lambda x: 2**x, x), 2**x, rtol=1e-6)


@pytest.mark.parametrize("name", "abs floor ceil round sqrt rsqrt exp exp2 log log2 sin cos tanh erf".split())
def test_each_function_is_the_one_it_is_named_for(name):
    x = np.array([0.25, 0.5, 1.5, 2.75], np.float32)
    reference = {"rsqrt": lambda x: x**-0.5, "erf": np.vectorize(math.erf)}.get(name) or getattr(np, name)
    np.testing.assert_allclose(evaluate(getattr(lw, name), x), reference(x), rtol=1e-5)


@pytest.mark.parametrize("name", ["maximum", "minimum", "fmax", "fmin"])
def test_extremes_and_nan(name):
    a, b = np.array([1, np.nan, 3], np.float32), np.array([2, 0, -1], np.float32)
    np.testing.assert_array_equal(evaluate(getattr(lw, name), a, b), getattr(np, name)(a, b))


def test_functions_of_three_operands():
    np.testing.assert_array_equal(evaluate(lambda x: lw.clamp(x, -2, 4), X), X.clip(-2, 4))
    np.testing.assert_array_equal(
        evaluate(lambda x: lw.select((x > -2) & ~(x > 4), x, 0), X), [0, 0, -1, 1, 2, 0, 0]
    )
    np.testing.assert_array_equal(evaluate(lambda x: lw.fma(lw.cast(x, lw.f32), 2, 3), X), X * 2 + 3)


@pytest.mark.parametrize(
    "two", [np.float64(2), np.float16(2), np.int64(2), np.uint8(2), ml_dtypes.bfloat16(2)]
)
def test_numpy_scalars_are_literals(two):
    x = X.astype(np.float32)
    np.testing.assert_array_equal(evaluate(lambda x: two * x - two, x), 2 * x - 2, strict=True)


def test_literals_use_all_64_bits():
    assert evaluate(lambda x: x ^ (2**64 - 1), np.array([1], np.uint64))[0] == 2**64 - 2


@pytest.mark.parametrize(
    ("reduction", "reference"),
    [
        (lw.sum, np.sum),
        (lw.prod, np.prod),
        (lw.reduce_max, np.max),
        (lw.reduce_min, np.min),
        (lw.reduce_fmax, np.nanmax),
        (lw.reduce_fmin, np.nanmin),
        (lw.argmax, np.argmax),
        (lw.argmin, np.argmin),
    ],
)
def test_reductions(reduction, reference):
    a = np.array([[[1, 3], [3, -2]], [[2, np.nan], [-1, 4]]], np.float32)
    A, r, c = lw.placeholder(a.shape), lw.reduce_axis(2, "r"), lw.reduce_axis(2, "c")
    out = lw.compute(2, lambda i: reduction(A[i, r, c], [r, c]))
    np.testing.assert_array_equal(lw.simulate([A, out], a), reference(a.reshape(2, 4), axis=1))


def test_recurrence_in_both_directions():
    A = lw.placeholder(7, lw.i32, "A")
    up = lw.recurrence(7, lw.i32, lambda self, t: A[t] + lw.select(t > 0, self[t - 1], 0), "up")
    down = lw.recurrence(7, lw.i32, lambda self, t: A[t] + lw.select(t < 6, self[t + 1], 0), reverse=True)
    np.testing.assert_array_equal(lw.simulate([A, up, down], X), [X.cumsum(), X[::-1].cumsum()[::-1]])
    assert [loop.name for loop in lw.Schedule([A, up]).loops(up)] == ["t"]


def test_a_tensor_of_rank_zero():
    A = lw.placeholder((), lw.f32, "A")
    assert lw.simulate([A, lw.compute((), lambda: A[()] + 1)], np.array(2, np.float32)) == 3


@pytest.mark.parametrize(
    ("fn", "names"),
    [
        (lambda row, column: 1.0, ["row", "column"]),
        (lambda row, column, captured=3: 1.0, ["row", "column"]),
        (lambda *index: 1.0, ["i", "j"]),
    ],
)
def test_loops_take_the_names_of_the_parameters(fn, names):
    C = lw.compute((2, 3), fn)
    assert [loop.name for loop in lw.Schedule([C]).loops(C)] == names


def test_a_tensor_describes_itself():
    A = lw.placeholder((np.int64(4), lw.size_var("n")), lw.bf16, "A")
    assert (A.name, A.dtype, A.shape[0], str(A.shape[1]), repr(A)) == ("A", lw.bf16, 4, "n", "A: bf16[4, n]")
    assert (A[0, 0] + 1).dtype is lw.f32


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda A, y: lw.select(0 <= y < 3, A[y], 0), r"\(0 <= y\) & \(y < H\)"),
        (lambda A, y: A[y] if y else 0, r"`y` has no truth value.*select\(condition, a, b\)"),
        (lambda A, y: max(A[y], 0), r"maximum\(\)"),
        (lambda A, y: math.exp(A[y]), "no value until the kernel runs"),
        (lambda A, y: A[y] + "1", r"\+: expected an expression or a number.*the str '1'"),
        (lambda A, y: A[y] + 2**64, "at most 64 bits"),
        (lambda A, y: A[y] * A, r"the tensor 'A'; read one element"),
        (lambda A, y: 2 * A, r"the tensor 'A' as a whole; read one element"),
        (lambda A, y: A(y), r"square brackets, as in A\[i\]"),
        (lambda A, y: A[y] * np.ones(4), "declare a placeholder"),
        (lambda A, y: A[:], "indexing A: .*one index for each dimension"),
        (lambda A, y: sum(A), "cannot be iterated over"),
        (lambda A, y: lw.sum(A[y], y), "sum: expected an axis made by reduce_axis, but got the expression y"),
        (lambda A, y: lw.cast(A[y], "f16"), "cast: expected a type such as lanewise.f32"),
        (lambda A, y: None, "the result of the function for 'C'.*got None"),
        (lambda A, y: A[y + 1], "A"),
    ],
)
def test_mistakes_in_a_compute(fn, message):
    A = lw.placeholder((4,), lw.f32, "A")
    with pytest.raises(lw.DefinitionError, match=message):
        lw.compute((4,), lambda y: fn(A, y), "C")


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: lw.compute((2, 3), lambda i: 0, "C"), r"'C' has rank 2, but its function takes \(i\)"),
        (lambda: lw.recurrence((2,), lw.f32, lambda i: 0, "R"), "the tensor itself and then one index"),
        (lambda: lw.compute((2,), 3, "C"), "expected a function of the indices"),
        (lambda: lw.compute((2,), lw.placeholder(2), "C"), "'C': expected a function of the indices"),
        (lambda: lw.tune(lw.placeholder(2), "host"), "tune: expected a Schedule, or a list"),
        (lambda: lw.placeholder((2,), np.float32), "such as lanewise.f32, but got the class numpy.float32"),
        (lambda: lw.placeholder((2,), lw.f32, 7), "a string for the name, but got the int 7"),
        (lambda: lw.Schedule([lw.size_var("n")]), "sizes are read from the arrays"),
        (lambda: lw.Schedule(lw.placeholder(2)), "a list of the kernel's arguments"),
    ],
)
def test_mistakes_in_a_definition(define, message):
    with pytest.raises(lw.DefinitionError, match=message):
        define()


def test_a_name_from_another_library_leads_to_ours():
    with pytest.raises(AttributeError, match="no attribute 'where'; use select"):
        _ = lw.where
    with pytest.raises(AttributeError, match=r"no attribute 'nothing'$"):
        _ = lw.nothing


def test_the_users_own_exception_passes_through():
    with pytest.raises(ZeroDivisionError):
        lw.compute((2,), lambda i: 1 // 0)
