"""Division by a constant takes multiply-adds, and must still give NumPy's bits."""

import math
import re

import numpy as np
import pytest
from elementwise import COUNT, run, schedule_of

import lanewise as lw

SEEDED = np.exp2(np.random.default_rng(1).uniform(-30, 24, 12)).tolist()
DIVISORS = [
    3,
    255,
    -7,
    6,
    30,
    50,
    -82,
    2**20 - 2,
    2**24 - 1,
    8,
    math.sqrt(128),
    -math.sqrt(80),
    0.1,
    1.5,
    *SEEDED,
]
WITHOUT_FORMULA = [1e7, 1e-20, 2.0**-140, 0.0, math.inf]


def nearest_to_midpoints(divisor, random):
    """Dividends whose quotients are the hardest to round, of many that were drawn."""
    midpoints = 2 * random.integers(2**23, 2**24, 2**18) + 1
    exact = midpoints * float(np.frexp(divisor)[0])
    return exact[np.argsort(abs(exact.astype(np.float32) / exact - 1))[:512]]


def dividends(divisor):
    random, limits = np.random.default_rng(2), np.finfo(np.float32)
    least, hardest = float(limits.smallest_subnormal), nearest_to_midpoints(divisor, random)
    halves = np.floor(np.exp2(random.uniform(-1, 24, 1024))) + 0.5
    sizes = np.concatenate(
        [
            np.repeat([0, least, limits.tiny, limits.max, np.inf, np.nan], 2),
            np.repeat([0.5, 1.5], 2) * least * float(divisor),
            halves * least * float(divisor),  # subnormal ties, or nearly
            hardest * np.exp2(random.integers(-130, 100, 512)),
            hardest * np.exp2(random.integers(-150, -120, 512)) * max(1, 2.0 ** np.frexp(divisor)[1]),
            (1 + np.arange(-8, 8) * 2.0**-24) * float(limits.max) * float(divisor),
            np.exp2(random.uniform(-149, 128, COUNT)),
        ]
    )
    return (sizes[:COUNT] * np.resize([1, -1], COUNT)).astype(np.float32)


@pytest.mark.parametrize("divisor", DIVISORS + WITHOUT_FORMULA)
@np.errstate(all="ignore")
def test_every_kind_of_dividend_is_rounded_correctly(target, divisor):
    if target == "opencl":
        pytest.skip("OpenCL's division need not be correctly rounded")
    x = dividends(np.float32(divisor))
    got, wanted = run(lambda a, _: a / divisor, target, x, x), x / np.float32(divisor)
    is_number = ~np.isnan(wanted)
    np.testing.assert_array_equal(~np.isnan(got), is_number)
    np.testing.assert_array_equal(got[is_number].view(np.uint32), wanted[is_number].view(np.uint32))


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize("divisor", [3, -50, math.sqrt(128), math.sqrt(80), 0.1])
def test_there_is_no_division_and_no_branch(divisor, lanes):
    s = schedule_of(lambda a, _: a / divisor, lanes)
    ptx = lw.build(s, "cuda:sm_90").source("asm")
    assert ptx.count("fma.rn.f32") >= 2 * lanes
    assert not re.search(r"\b(div|rcp|bra|call)\b", ptx)
    assert "v_div_scale" not in lw.build(s, "rocm:gfx942").source("asm")
