"""Triangular products, however they are written, and the masks that skip no tiles."""

import itertools
import re

import numpy as np
import pytest
from conftest import present

import lanewise as lw

N = 136
ROW, COLUMN, TERM = np.ogrid[:N, :N, :N]


def masked(where):
    def element(A, B, i, j):
        k = lw.reduce_axis(A.shape[0], "k")
        return lw.sum(A[i, k] * B[k, j], k, where=where(i, j, k))

    return element, where(ROW, COLUMN, TERM)


def by_select(A, B, i, j):
    k = lw.reduce_axis(A.shape[0], "k")
    return lw.sum(lw.select(k < i, 0, A[i, k] * B[k, j]), k)


def by_extent(A, B, i, j):
    k = lw.reduce_axis(i + 1, "k")
    return lw.sum(A[i, k] * B[k, j], k)


def from_the_diagonal(A, B, i, j):
    k = lw.reduce_axis(A.shape[0] - i, "k")
    return lw.sum(A[i, i + k] * B[i + k, j], k)


TRIANGLES = {
    "lower": masked(lambda i, j, k: k <= i),
    "upper": masked(lambda i, j, k: k >= i),
    "by columns": masked(lambda i, j, k: k >= j),
    "both factors": masked(lambda i, j, k: (k >= i) & (k <= j)),
    "by select": (by_select, TERM >= ROW),
    "by extent": (by_extent, TERM <= ROW),
    "from the diagonal": (from_the_diagonal, TERM >= ROW),
}
"""An element of the product, and which of its terms count."""


def product(element, n, dtype):
    A, B = (lw.placeholder((n, n), dtype, name) for name in "AB")
    return [A, B, lw.compute((n, n), lambda i, j: element(A, B, i, j), "C")]


def spoiled_case(counts, dtype):
    """Whole numbers, so that sums are exact, with NaN and infinities that only some elements may see."""
    a, b = np.random.default_rng(0).integers(-3, 4, (2, N, N)).astype(np.float32)
    a[100, 90], a[70, 75], b[100, 7], b[20, 130] = np.inf, np.nan, np.nan, -np.inf
    with np.errstate(invalid="ignore"):
        expected = np.where(counts, a[:, None] * b.T, 0).sum(axis=-1)
    stored = pytest.importorskip("ml_dtypes").bfloat16 if dtype == lw.bf16 else np.float32
    return a.astype(stored), b.astype(stored), expected


@pytest.mark.parametrize(
    ("name", "runner", "dtype"),
    [
        *itertools.product(TRIANGLES, ["cuda:sm_90", "cuda:sm_80", "cuda"], [lw.bf16]),
        *itertools.product(TRIANGLES, ["cuda"], [lw.f32]),
        *itertools.product(["both factors", "from the diagonal"], ["cuda:sm_80"], [lw.f32]),
    ],
    ids=str,
)
def test_masked_terms_do_not_reach_the_result(name, runner, dtype):
    element, counts = TRIANGLES[name]
    arguments = product(element, N, dtype)
    a, b, expected = spoiled_case(counts, dtype)
    if runner == "cuda":
        found = lw.build(arguments, present(runner))(a, b)
    else:
        found = lw.simulate(lw.auto_schedule(arguments, runner), a, b, target=runner)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("name", TRIANGLES)
@pytest.mark.parametrize(
    ("machine", "dtype", "unit"),
    [("cuda:sm_90", lw.bf16, "warpgroup"), ("cuda:sm_80", lw.bf16, "wave"), ("cuda:sm_80", lw.f32, None)],
    ids=str,
)
def test_masked_tiles_are_skipped_and_bf16_reaches_matrix_units(name, machine, dtype, unit):
    nest = str(lw.auto_schedule(product(TRIANGLES[name][0], 4096, dtype), machine))
    if unit and name == "both factors":
        unit = "wave"  # wgmma needs one operand that is not masked
    assert set(re.findall(r"tensorized_(\w+)", nest)) == ({unit} if unit else set())
    (steps,) = (line for line in nest.splitlines() if "pipelined" in line and "range(" in line)
    assert "masked before" in steps or not re.search(r"range\(\d+\)", steps)


def test_rebase_keeps_the_answer_and_drops_the_start_from_the_reads():
    arguments = product(from_the_diagonal, N, lw.f32)
    s = lw.Schedule(arguments)
    s.rebase(s.loops(arguments[2])[2])
    assert "A[i, k], B[k, j]" in str(s) and "rebase" in str(s.trace())
    a, b, expected = spoiled_case(TERM >= ROW, lw.f32)
    np.testing.assert_array_equal(lw.build(s, "host")(a, b), expected)


@pytest.mark.parametrize(
    "term",
    [
        lambda A, B, i, j, k: A[i, k] * B[k, j],
        lambda A, B, i, j, k: A[i, i + k] * B[k, j],
        lambda A, B, i, j, k: A[i, i + k] * B[j + k, j],
        lambda A, B, i, j, k: A[i, i + 2 * k] * B[i + 2 * k, j],
    ],
    ids=["no start", "one start", "two starts", "strided"],
)
def test_rebase_refuses_reads_with_no_common_start(term):
    A, B = (lw.placeholder((32, 32), lw.f32, name) for name in "AB")
    k = lw.reduce_axis(8, "k")
    C = lw.compute((8, 8), lambda i, j: lw.sum(term(A, B, i, j, k), k), "C")
    s = lw.Schedule([A, B, C])
    before = str(s)
    with pytest.raises(lw.ScheduleError, match="every index with k must add the same start to it"):
        s.rebase(s.loops(C)[2])
    assert str(s) == before


@pytest.mark.parametrize(
    "pick", [lambda s, i, k: i, lambda s, i, k: s.split(k, 4)[1]], ids=["spatial", "split"]
)
def test_rebase_refuses_any_other_loop(pick):
    arguments = product(from_the_diagonal, 16, lw.f32)
    s = lw.Schedule(arguments)
    i, _, k = s.loops(arguments[2])
    loop = pick(s, i, k)
    with pytest.raises(lw.ScheduleError, match="must be the last axis of a plain reduction, as it was"):
        s.rebase(loop)


def findings_of_masked_tiles(score, seen):
    n = 256
    Q, K, V = (lw.placeholder((n, 64), lw.bf16, name) for name in "QKV")
    d, k = lw.reduce_axis(64, "d"), lw.reduce_axis(n, "k")
    S = lw.compute((n, n), lambda i, j: score(lw.sum(Q[i, d] * K[j, d], d), i, j), "S")
    M = lw.compute((n,), lambda i: lw.reduce_max(S[i, k], k, where=seen(i, k)), "M")
    P = lw.compute((n, n), lambda i, j: lw.exp(S[i, j] - M[i]), "P")
    L = lw.compute((n,), lambda i: lw.sum(P[i, k], k, where=seen(i, k)), "L")
    Out = lw.compute(
        (n, 64), lambda i, e: lw.sum(lw.cast(P[i, k], lw.bf16) * V[k, e], k, where=seen(i, k)) / L[i], "O"
    )
    findings = lw.build([Q, K, V, Out], "cuda:sm_90").report(ptxas=False).findings
    return [finding for finding in findings if finding.kind == "masked tiles"]


def test_a_mask_in_the_scores_is_a_finding_that_gives_the_where():
    (finding,) = findings_of_masked_tiles(lambda s, i, j: lw.select(j <= i, s, -np.inf), lambda i, j: True)
    assert "also computes the tiles that are wholly masked" in finding.problem
    assert "where=k < i + 1" in finding.advice
    assert findings_of_masked_tiles(lambda s, i, j: s, lambda i, j: j <= i) == []
