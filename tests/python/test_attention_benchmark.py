"""The attention benchmark's computes agree with its references, at sizes that the CPU can run."""

from dataclasses import replace

import pytest

import lanewise as lw

torch = pytest.importorskip("torch")

from attention import run  # noqa: E402
from attention.computes import Attention  # noqa: E402
from attention.contests import Backward, CrossEntropy, Forward, NearestCentres  # noqa: E402

FULL = Attention(2, 4, 21, 8, window=5, cap=2.0)
CAUSAL = replace(FULL, mask="causal")
CONTESTS = {
    "f32": Forward(replace(FULL, dtype=lw.f32)),
    "run-time length": Forward(replace(CAUSAL, log_sum=True, dtype=lw.f16), run_time=True),
    "window": Forward(replace(FULL, mask="window", score="soft cap", length_first=True, log_sum=True)),
    "documents": Forward(replace(FULL, mask="documents", score="alibi", group=2), document=6),
    "paged decoding": Forward(replace(FULL, mask="ragged", queries=1, group=2, page=4)),
    "backward": Backward(CAUSAL),
    "grouped backward": Backward(replace(CAUSAL, score="soft cap", group=2, length_first=True)),
    "nearest centres": NearestCentres(19, 11, 8),
    "cross-entropy": CrossEntropy(19, 11, 8),
}


@pytest.mark.parametrize("name", CONTESTS)
def test_a_row_matches_f64(name):
    cells = run.cells_of(CONTESTS[name], CONTESTS[name].build("host"), "cpu", with_compiler=False)
    assert float(cells["RMS error"]) < 5e-3
    assert cells["same bits"] == "yes"


def test_a_wrong_row_is_reported_and_the_next_one_runs():
    wrong = Forward(replace(FULL, mask="window"))
    wrong.build = Forward(CAUSAL).build
    chosen = {("main", "wrong"): wrong, ("main", "right"): NearestCentres(19, 11, 8)}
    *_, failed, passed = run.run(chosen, "host", with_compiler=False)
    assert "FAILED: AssertionError('Lanewise is wrong: its relative error is" in failed
    assert passed.startswith("| right") and " yes |" in passed
