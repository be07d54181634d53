"""Integers that lie several to a word become the same floats as NumPy makes of them."""

import random
import re

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw

INTEGERS = {
    lw.u8: np.uint8,
    lw.i8: np.int8,
    lw.u16: np.uint16,
    lw.i16: np.int16,
    lw.u32: np.uint32,
    lw.i32: np.int32,
}
FLOATS = {lw.f32: np.float32, lw.f16: np.float16, lw.bf16: ml_dtypes.bfloat16}


def draw_field(draw, width):
    """A function of a word and of a field's number, for Lanewise or for NumPy."""
    bits = draw.choice([2, 3, 4, 4, 7, 8])
    step = draw.choice([own for own in (bits, 4, 8, 16) if own < width] or [0])
    first = draw.randrange(max(width - step - bits + 1, 1)) * draw.randrange(2)
    mask, flip = (
        draw.choice([2**bits - 1] * 4 + [2**bits - 2, -1]),
        draw.choice([0, 0, 2 ** (bits - 1), 1, 300]),
    )
    offset = draw.choice([0, 2 ** (bits - 1), -3, 128, 129, 5000])
    return lambda word, number: ((word >> (first + number * step) & mask) ^ flip) - offset


@pytest.mark.parametrize("device", ["host", "host:sm_90", "cuda", "rocm"])
@pytest.mark.parametrize("stored", INTEGERS, ids=lambda dtype: dtype.name)
def test_random_fields(device, stored):
    if not lw.devices(device.split(":")[0]):
        pytest.skip(f"no {device} device is present")
    draw, held = random.Random(stored.name), INTEGERS[stored]
    words = np.random.default_rng(0).integers(0, 1 << 32, 512).astype(held)
    for _ in range(25):
        field, result, wide = (
            draw_field(draw, 8 * words.itemsize),
            draw.choice(list(FLOATS)),
            draw.choice([lw.i32, lw.i16]),
        )
        Q = lw.placeholder(words.shape, stored, "Q")

        def weight(k, field=field, result=result, wide=wide, Q=Q):
            return lw.cast(lw.cast(field(lw.cast(Q[k // 2], wide), lw.cast(k % 2, wide)), lw.f32), result)

        s = lw.Schedule([Q, W := lw.compute((1024,), weight, "W")])
        threads, lanes = s.split(s.loops(W)[0], draw.choice([2, 8, 16]))
        s.bind_thread(threads, lw.thread_x)
        draw.choice([s.vectorize, s.unroll])(lanes)
        expected = field(words.astype(INTEGERS[wide]).repeat(2), np.arange(1024, dtype=INTEGERS[wide]) % 2)
        with np.errstate(over="ignore"):
            assert (
                lw.build(s, device)(words).tobytes()
                == expected.astype(np.float32).astype(FLOATS[result]).tobytes()
            ), s.trace()


@pytest.mark.parametrize("rows", [1, 16, 128])
def test_four_bit_weights_need_no_conversion_instruction(rows):
    quantised = pytest.importorskip("products.programs").quantised
    assembly = quantised(rows, 28672, 8192).build("cuda:sm_90").source("asm")
    assert "lop3" in assembly
    assert not re.search(r"cvt\.rn\.f32\.[su]", assembly)
