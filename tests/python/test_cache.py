"""The disk cache is keyed on computes, so it must tell apart any two that differ."""

import numpy as np
import pytest

import lanewise as lw

X = np.arange(-4, 8, dtype=np.float32).reshape(3, 4)
FORMULAS = [
    (lambda A, i, j, k: A[i, j] * 0.0, X * 0.0),
    (lambda A, i, j, k: A[i, j] * -0.0, X * -0.0),
    (lambda A, i, j, k: A[i, j] - A[i, 0], X - X[:, :1]),
    (lambda A, i, j, k: A[i, 0] - A[i, j], X[:, :1] - X),
    (lambda A, i, j, k: lw.sum(A[i, k], k, where=k <= j), X.cumsum(1)),
    (lambda A, i, j, k: lw.sum(A[i, k], k, where=k < j), X.cumsum(1) - X),
    (lambda A, i, j, k: lw.reduce_max(A[i, k], k, where=k <= j), np.maximum.accumulate(X, 1)),
    (lambda A, i, j, k: lw.reduce_min(A[i, k], k, where=k <= j), np.minimum.accumulate(X, 1)),
]


@pytest.fixture
def entries(tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE", "on")
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path))
    return lambda: {(path.name, path.stat().st_ino) for path in tmp_path.glob("*/*")}


def define(formula):
    A, k = lw.placeholder((lw.size_var("n"), 4), lw.f32, "A"), lw.reduce_axis(4, "k")
    return [A, lw.compute(A.shape, lambda i, j: formula(A, i, j, k), "B")]


def test_each_formula_class_and_layout_gets_its_own_code_back(entries):
    seen = []
    for _ in range(2):
        for formula, expected in FORMULAS:
            kernel = lw.build(define(formula), "host:sm_90")
            for rows in (slice(3), slice(1), slice(None, None, -1)):
                assert kernel(X[rows]).tobytes() == expected[rows].tobytes()
        seen.append(entries())
    assert len(seen[0]) >= 2 * len(FORMULAS) and seen[1] == seen[0]


def test_a_kernel_from_the_cache_can_be_inspected_and_saved(entries):
    first, second = (lw.build(define(FORMULAS[4][0]), "host:sm_90", sizes={"n": 3}) for _ in range(2))
    assert str(second.report()) == str(first.report())
    assert second.source() == first.source()
    np.testing.assert_array_equal(lw.Kernel.from_bytes(second.to_bytes())(X), X.cumsum(1))
