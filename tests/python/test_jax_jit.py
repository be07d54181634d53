"""Kernels inside programs that JAX compiles."""

import numpy as np
import pytest
from programs import scale_and_argmax, whole_numbers

import lanewise as lw

jax = pytest.importorskip("jax")
TARGET = "host" if jax.default_backend() == "cpu" else lw.best_target()


def axpy(dtype=lw.f32, scalar=lw.f32, **options):
    n = lw.size_var("n")
    X, Y, a = lw.placeholder((n,), dtype, "X"), lw.placeholder((n,), dtype, "Y"), lw.scalar(scalar, "a")
    Z = lw.compute((n,), lambda i: lw.cast(a * X[i] + Y[i], dtype), "Z")
    return lw.build([a, X, Z, Y], TARGET, in_place={Z: Y} if options.get("in_place") else None)


@pytest.mark.parametrize("length", [0, 1, 300])
@pytest.mark.parametrize(("dtype", "name"), [(lw.f32, "float32"), (lw.bf16, "bfloat16"), (lw.i32, "int32")])
def test_a_kernel_runs_between_other_operations(dtype, name, length):
    kernel, x = axpy(dtype, lw.i32), (jax.numpy.arange(length) % 9).astype(name)
    function = jax.jit(lambda x: kernel(3, x + 1, x) - 2)
    assert "lanewise_kernel" in function.lower(x).as_text()
    np.testing.assert_array_equal(function(x), 4 * x + 1, strict=True)


def test_scalars_may_be_traced_or_constant():
    kernel, x = axpy(), jax.numpy.arange(5.0)
    traced = jax.jit(lambda a, x: kernel(a, x, x))
    for a in (2.0, -7.0, 3):
        np.testing.assert_array_equal(traced(a, x), (a + 1) * x)
    np.testing.assert_array_equal(jax.jit(lambda a: kernel(a, x, x))(2.0), 3 * x)
    zero = -jax.numpy.zeros(1)
    signs = jax.jit(lambda x: [kernel(a, x, zero) for a in (0.0, -0.0)])(jax.numpy.ones(1))
    assert [bool(np.signbit(own[0])) for own in signs] == [False, True]


def test_several_outputs_and_64_bits():
    kernel, x = lw.build(scale_and_argmax(), TARGET), whole_numbers(5, 7)
    with pytest.raises(lw.CallError, match=r"'best' is int64.*jax_enable_x64"):
        jax.jit(kernel)(x, 2.0)
    with jax.enable_x64(True):
        best, scaled = jax.jit(kernel)(x, 2.0)
    np.testing.assert_array_equal(np.asarray(best), x.argmax(1), strict=True)
    np.testing.assert_array_equal(scaled, 2 * x)


def test_in_place_leaves_an_input_that_is_still_needed():
    kernel, x = axpy(in_place=True), jax.numpy.arange(5.0)
    total, kept = jax.jit(lambda x, y: (kernel(2.0, x, y), y))(x, x + 1)
    np.testing.assert_array_equal(total, 3 * x + 1)
    np.testing.assert_array_equal(kept, x + 1)


def test_loops_batches_and_custom_gradients():
    kernel, x = axpy(), jax.numpy.arange(6.0).reshape(2, 3)
    np.testing.assert_array_equal(jax.vmap(lambda row: kernel(2.0, row, row))(x), 3 * x)
    np.testing.assert_array_equal(jax.lax.fori_loop(0, 4, lambda _, y: kernel(1.0, y, y), x[1]), 16 * x[1])
    triple = jax.custom_vjp(lambda x: kernel(2.0, x, x))
    triple.defvjp(lambda x: (triple(x), None), lambda _, gradient: (triple(gradient),))
    np.testing.assert_array_equal(jax.jit(jax.grad(lambda x: triple(x).sum()))(x[0]), [3, 3, 3])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda kernel, x: kernel(2.0, x, x, x), r"pass only the inputs \(a, X, Y\), but got 4"),
        (lambda kernel, x: kernel(2.0, x, x[1:]), r"'Y': expected shape"),
        (lambda kernel, x: kernel(2.0, x, x.astype("int32")), r"'Y': expected float32.*got int32\[5\]"),
        (lambda kernel, x: kernel(x, x, x), r"'a': expected float32\[\], got float32\[5\]"),
        (lambda kernel, x: kernel(2.0, x, [1.0]), r"'Y': expected a JAX array"),
    ],
)
def test_a_wrong_call_is_refused_while_tracing(call, message):
    kernel = axpy()
    with pytest.raises(lw.CallError, match=message):
        jax.jit(lambda x: call(kernel, x))(jax.numpy.arange(5.0))


def test_a_refusal_at_run_time_is_an_error_of_jax():
    kernel = axpy(lw.i32, lw.i8)
    with pytest.raises(jax.errors.JaxRuntimeError, match="argument 'a'"):
        jax.jit(lambda x: kernel(300, x, x))(jax.numpy.arange(5)).block_until_ready()
