"""Automatic schedules of attention and other fused products, against the plain compute in f64."""

import itertools
import re
from dataclasses import replace

import numpy as np
import pytest
from attention.computes import causal_schedule
from conftest import present
from fused_problem import Problem, Sizes
from spellings import SPELLINGS

import lanewise as lw

SMALL = Sizes()
LONG = Sizes(heads=8, queries=16384, keys=16384, depth=64, width=64)
INSTRUCTIONS = {
    "cuda:sm_90": "wgmma",
    "cuda:sm_80": "mma.sync",
    "rocm:gfx942": "v_mfma",
    "rocm:gfx1100": "v_wmma",
    "rocm:gfx1201": "v_wmma",
    "opencl:generic": "",
}
"""These are simulated. Any other runner is a device."""
ON_WAVES = {
    "wide_inputs_narrowed",
    "decoding",
    "pages_of_one_key",
    "quantised_keys_and_values",
    "sequences_end_to_end",
}
"""wgmma needs 64 rows, and keys that lie in a plain window."""
ON_THREADS = {"uncast_weights", "nearest_centres_by_differences"}
"""No matrix instruction computes these exactly in f16."""
SCORED_AGAIN = {
    "maximum_that_ignores_nan",
    "backward_from_nothing_saved",
    "causal_by_a_factor",
    "zero_weights_for_empty_rows",
    "backward",
    "ragged_backward",
    "grouped_backward",
    "cross_entropy",
    "mean_of_a_log_softmax",
    "smoothed_cross_entropy",
    "contrastive_loss",
}
"""These compute some scores in more than one launch."""


def arguments_of(define, sizes):
    problem = Problem(lw, sizes)
    outputs = define(lw, problem)
    return problem.inputs + outputs


def run(schedule, runner, inputs):
    if runner in INSTRUCTIONS:
        outputs = lw.simulate(schedule, *inputs, target=runner)
    else:
        outputs = lw.build(schedule, runner)(*inputs)
    return [np.asarray(output) for output in (outputs if isinstance(outputs, tuple) else [outputs])]


def check(define, runner, sizes=SMALL, spoil=None, tolerance=2e-3, **options):
    """Returns the steps of the schedule."""
    if runner not in INSTRUCTIONS:
        present(runner)
    if sizes.dtype == lw.bf16:
        pytest.importorskip("ml_dtypes")
    problem, expected = Problem.evaluate(define, sizes, spoil)
    schedule = lw.auto_schedule(arguments_of(define, sizes), runner, **options)
    for found, right in zip(run(schedule, runner, problem.inputs), expected, strict=True):
        largest = np.abs(right, where=np.isfinite(right), out=np.zeros(right.shape)).max(initial=0)
        np.testing.assert_allclose(found.astype(np.float64), right, rtol=0, atol=tolerance * largest)
    return str(schedule.trace())


def in_turn(names):
    """Each case on each GPU that is present, and on one of the other runners."""
    others = [*INSTRUCTIONS, "host"]
    return [
        (name, runner) for n, name in enumerate(names) for runner in ("cuda", "rocm", others[n % len(others)])
    ]


@pytest.mark.parametrize(("name", "runner"), in_turn(SPELLINGS))
def test_each_spelling_gives_the_plain_answer(name, runner):
    steps = check(SPELLINGS[name], runner)
    assert "compute_at" in steps or not INSTRUCTIONS.get(runner) or name in ON_THREADS


@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling_keeps_its_scores_in_registers(name):
    s = lw.auto_schedule(arguments_of(SPELLINGS[name], LONG), "cuda:sm_90")
    steps, nests = str(s.trace()), str(s)
    squares = [stage.name for stage in s.stages() if stage.shape.count(LONG.keys) > 1]
    assert [square for square in squares if not re.search(f"{square}_(local|shared):", nests)] == []
    if name not in ON_THREADS:
        assert "tensorize" in steps and ("warpgroup" in steps) == (name not in ON_WAVES)
    assert ("clone_in" in steps) == (name in SCORED_AGAIN)


@pytest.mark.parametrize(
    ("name", "machine"),
    [("causal_by_where", machine) for machine in INSTRUCTIONS]
    + list(itertools.product(["backward", "cross_entropy"], ["cuda:sm_90", "opencl:generic"])),
)
def test_no_workspace_grows_with_the_product_of_the_lengths(name, machine):
    kernel = lw.build(arguments_of(SPELLINGS[name], LONG), machine)
    assert kernel.report(ptxas=False).workspace_bytes < LONG.queries * LONG.keys
    assert machine == "opencl:generic" or INSTRUCTIONS[machine] in kernel.source("asm")


SIZES = {
    "run-time lengths": replace(SMALL, run_time=True),
    "bf16": replace(SMALL, dtype=lw.bf16, depth=64, width=64),
    "heads of 80 and 48": replace(SMALL, depth=80, width=48),
    "heads of 256": replace(SMALL, heads=1, depth=256, width=256),
    "odd everything": Sizes(3, 33, 17, 20, 37),
    "one query, split keys": replace(SMALL, queries=1, keys=1500),
    "f32": replace(SMALL, dtype=lw.f32),
}


@pytest.mark.parametrize(
    ("name", "runner"), in_turn(SIZES) + [(name, "cuda:sm_90") for name in list(SIZES)[1:]]
)
def test_sizes_and_types(name, runner):
    tolerance = {lw.f16: 2e-3, lw.bf16: 1e-2, lw.f32: 1e-5}[SIZES[name].dtype]
    assert "compute_with" in check(
        SPELLINGS["causal_from_the_last_key"], runner, SIZES[name], tolerance=tolerance
    )


@pytest.mark.parametrize("name", ["causal_by_where", "documents", "decoding", "one_compute"])
@pytest.mark.parametrize("runner", ["cuda", "rocm"])
def test_many_tiles_on_a_device(name, runner):
    check(SPELLINGS[name], runner, Sizes(heads=2, queries=700, keys=900, depth=64, width=64))


@pytest.mark.parametrize("runner", ["cuda:sm_90", "rocm:gfx942", "cuda", "rocm"])
def test_f32_by_splitting_is_as_accurate_as_f32(runner):
    sizes = replace(SMALL, heads=1, dtype=lw.f32)
    assert "tensorize" in check(
        SPELLINGS["causal_by_where"], runner, sizes, tolerance=1e-6, precision="split"
    )


@pytest.mark.parametrize("runner", ["cuda:sm_90", "cuda:sm_80", "cuda"])
def test_uncast_weights_of_bf16_values_keep_their_precision_on_matrix_units(runner):
    sizes = replace(SMALL, heads=1, dtype=lw.bf16)
    steps = check(SPELLINGS["uncast_weights"], runner, sizes, tolerance=1e-5)
    assert "compute_with" in steps and steps.count("tensorize") == 2


@pytest.mark.parametrize("runner", ["cuda:sm_90", "cuda"])
def test_the_schedule_by_hand(runner):
    if runner == "cuda" and lw.devices("cuda") and lw.devices("cuda")[0].architecture != "sm_90":
        pytest.skip("the schedule is for sm_90")
    pytest.importorskip("ml_dtypes")
    problem, (expected,) = Problem.evaluate(SPELLINGS["causal_by_where"], Sizes(1, 300, 300, 64, 64, lw.bf16))
    inputs = [array[None] for array in problem.inputs]
    (found,) = run(
        causal_schedule(1, 1, 300, 64), runner if runner in INSTRUCTIONS else present(runner), inputs
    )
    np.testing.assert_allclose(found[0].astype(np.float64), expected, atol=0.02)


def setting(*changes):
    def spoil(array):
        for place, value in changes:
            array[place] = value

    return spoil


def some_rows_see_nothing(lw, p):
    return p.attend(p.scores(), seen=lambda h, i, j: j < 2 * i - 40)


AT = np.s_
EXTREMES = {
    "NaN past the length": (
        SPELLINGS["ragged"],
        dict.fromkeys("KV", setting((AT[0, 37:], np.nan), (AT[1, -11:], np.inf))),
    ),
    "NaN past the length, backward": (
        SPELLINGS["ragged_backward"],
        dict.fromkeys(["Q", "K", "V", "dO", "log_sum"], setting((AT[0, 37:], np.nan))),
    ),
    "NaN in the future": (
        SPELLINGS["causal_by_where"],
        {"K": setting((AT[0, 50, 3], np.nan)), "V": setting((AT[:, 70:], np.nan), (AT[1, 21, 5], np.nan))},
    ),
    "NaN in another document": (
        SPELLINGS["documents"],
        {"V": setting((AT[:, 44], np.nan), (AT[0, 140], np.inf))},
    ),
    "NaN under minus infinity": (
        SPELLINGS["causal_by_minus_infinity"],
        {"V": setting((AT[0, -1, 2], np.nan))},
    ),
    "empty rows": (some_rows_see_nothing, {}),
    "an empty sequence": (SPELLINGS["ragged"], {"length": setting((0, 0))}),
    "extreme scores": (
        SPELLINGS["bias_as_an_input"],
        {
            "bias": setting(
                (AT[0, 0], -np.inf),
                (AT[0, 1, :140], -np.inf),
                (AT[0, 2, 140], np.inf),
                (AT[0, 3, 7], np.nan),
                (AT[0, 4, 149], 65504),
                (AT[0, 5, 1:], -65504),
                (AT[0, 6], np.arange(150) * 8),
            )
        },
    ),
}


@pytest.mark.parametrize("runner", ["cuda:sm_90", "rocm:gfx942", "opencl:generic", "cuda", "rocm"])
@pytest.mark.parametrize("name", EXTREMES)
def test_nan_and_infinities_land_where_the_plain_compute_puts_them(name, runner):
    define, spoil = EXTREMES[name]
    check(define, runner, spoil=spoil)


@pytest.mark.parametrize("runner", ["cuda:sm_80", "opencl", "cuda", "rocm"])
def test_split_keys_skip_their_empty_parts(runner):
    spoil = {"length": setting((0, 200)), "V": setting((AT[:, 200:], np.nan))}
    assert "rfactor" in check(SPELLINGS["decoding"], runner, replace(SMALL, keys=4000), spoil)


def test_results_repeat_bit_for_bit(target):
    problem, _ = Problem.evaluate(SPELLINGS["window"], SMALL)
    kernel = lw.build(arguments_of(SPELLINGS["window"], SMALL), target)
    assert len({np.asarray(kernel(*problem.inputs)).tobytes() for _ in range(3)}) == 1


def test_weights_that_are_an_output_are_stored():
    def define(lw, p):
        _, P, L = p.softmax(p.scores())
        A = lw.compute(p.square, lambda h, i, j: P[h, i, j] / L[h, i], "A")
        return [p.product(lambda *at: A[at]), A]

    assert "compute_with" not in check(define, "cuda:sm_90")


def least_distances(lw, p):
    Q, K = p.queries(), p.keys()
    far = lw.compute(p.square, lambda h, i, j: lw.sum((Q[h, i, p.d] - K[h, j, p.d]) ** 2, p.d), "far")
    return [lw.compute(p.rows, lambda h, i: lw.argmin(far[h, i, p.j], p.j), "nearest")]


@pytest.mark.parametrize("define", [SPELLINGS["backward"], SPELLINGS["entropy"], least_distances])
@pytest.mark.parametrize("runner", ["opencl:generic", "cuda", "rocm"])
def test_ordinary_arithmetic_fuses_scores_that_may_be_too_many_to_store(define, runner):
    sizes = Sizes(8, 37, 45, 16, 16, lw.f32, run_time=True)
    assert "scope=lw.shared" in check(define, runner, sizes, tolerance=1e-5)
