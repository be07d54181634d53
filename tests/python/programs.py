"""Computes and data that several tests share. Run as a script, it checks the SGEMM on the host."""

import numpy as np
from schedules import sgemm_schedule

import lanewise as lw


def scale_and_argmax():
    """Arguments with a scalar, and with an output among the inputs."""
    m, n = lw.size_var("m"), lw.size_var("n")
    X, alpha = lw.placeholder((m, n), lw.f32, "X"), lw.scalar(lw.f32, "alpha")
    k = lw.reduce_axis(n)
    best = lw.compute((m,), lambda i: lw.argmax(X[i, k], k), "best")
    scaled = lw.compute((m, n), lambda i, j: alpha * X[i, j], "scaled")
    return [X, best, alpha, scaled]


def whole_numbers(*shape, seed=0):
    """Sums of their products are exact in any order."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(np.float32)


def check_sgemm(target, m=127, n=65, k=33):
    a, b = whole_numbers(m, k), whole_numbers(k, n, seed=1)
    np.testing.assert_array_equal(lw.build(sgemm_schedule(m, n, k), target)(a, b), a @ b)


if __name__ == "__main__":
    check_sgemm("host")
    for target in ("cuda:sm_90", "rocm:gfx900"):
        assert lw.build(sgemm_schedule(256, 256, 256), target).source("asm")
