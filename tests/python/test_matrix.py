import numpy as np
import pytest

import lanewise as lw


def product(dtype, m=40, n=24, depth=72):
    A, B = lw.placeholder((m, depth), dtype, "A"), lw.placeholder((depth, n), dtype, "B")
    k = lw.reduce_axis(depth, "k")
    return [A, B, lw.compute((m, n), lambda i, j: lw.sum(A[i, k] * B[k, j], k), "C")]


def tensorized(arguments, **options):
    s = lw.Schedule(arguments)
    i, j, k = s.loops(arguments[-1])
    (io, ii), (jo, ji), (ko, ki) = (s.split(loop, 16) for loop in (i, j, k))
    s.reorder(io, jo, ko, ii, ji, ki)
    s.persistent(s.fuse(io, jo))
    s.tensorize(ii, **options)
    return s


def operands(dtype):
    random = np.random.default_rng(0)
    return random.standard_normal((40, 72)).astype(dtype), random.standard_normal((72, 24)).astype(dtype)


def test_tensorize_runs_on_the_host_and_in_the_simulator():
    a, b = operands(np.float16)
    s = tensorized(product(lw.f16))
    exact = a.astype(np.float64) @ b.astype(np.float64)
    np.testing.assert_allclose(lw.build(s, "host")(a, b), exact, atol=1e-5)
    np.testing.assert_allclose(lw.simulate(s, a, b), exact, atol=1e-5)


@pytest.mark.parametrize(("precision", "least", "most"), [("tf32", 1e-4, 1e-3), ("split", 0, 2e-7)])
def test_precision_is_a_keyword_of_tensorize_and_of_build(precision, least, most):
    a, b = operands(np.float32)
    exact = a.astype(np.float64) @ b.astype(np.float64)
    arguments = product(lw.f32)
    by_hand = lw.build(tensorized(arguments, precision=precision), "host")
    automatic = lw.auto_schedule(arguments, "host:sm_90", lw.Knobs({"C.convert": 1}), precision=precision)
    for kernel in (by_hand, lw.build(automatic, "host:sm_90")):
        assert least < np.linalg.norm(kernel(a, b) - exact) / np.linalg.norm(exact) < most
    large = lw.build(product(lw.f32, 2048, 2048, 2048), "cuda:sm_90", precision=precision)
    assert ("tf32" if precision == "tf32" else "bf16") + "(" in large.source("ir")


def test_f32_needs_a_precision_that_exists():
    with pytest.raises(lw.BuildError, match="f32, which no matrix instruction of sm_90 multiplies exactly"):
        lw.build(tensorized(product(lw.f32)), "cuda:sm_90")
    with pytest.raises(lw.ScheduleError, match='"exact", "tf32" or "split"'):
        tensorized(product(lw.f32), precision="fast")
