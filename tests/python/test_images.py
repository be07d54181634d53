"""Stencils on interleaved channels, and with repeated borders."""

import numpy as np
import pytest
from programs import whole_numbers

import lanewise as lw


def blur(shape, dtype, down, across):
    """Sums of windows, with the border repeated."""
    X = lw.placeholder(shape, dtype, "X")

    def element(y, x, *c):
        rows = [lw.clamp(y + d, 0, shape[0] - 1) for d in range(-down, down + 1)]
        columns = [lw.clamp(x + d, 0, shape[1] - 1) for d in range(-across, across + 1)]
        return lw.cast(
            sum((n + 1) * X[row, column, *c] for row in rows for n, column in enumerate(columns)), dtype
        )

    return [X, lw.compute(shape, element, "Y")]


@pytest.mark.parametrize("seed", range(12))
def test_any_shape_is_right(run, seed):
    random = np.random.default_rng(seed)
    height, width = int(random.integers(1, 7)), int(random.choice([1, 4, 8, 13, 16, 32, 48]))
    shape = (height, width, *([int(random.integers(2, 5))] if seed % 2 else []))
    dtype, held = (lw.u8, np.uint8) if seed % 4 > 1 else (lw.f32, np.float32)
    down, across = int(random.integers(0, 2)), int(random.integers(1, 6))
    x = np.abs(whole_numbers(*shape, seed=seed))
    padded = np.pad(x, [(down, down), (across, across), (0, 0)][: x.ndim], "edge")
    expected = sum(
        (n + 1) * padded[m : m + height, n : n + width]
        for m in range(2 * down + 1)
        for n in range(2 * across + 1)
    )
    sizes = (height, lw.size_var("width"), *shape[2:]) if seed % 3 == 0 else shape
    np.testing.assert_array_equal(
        run(blur(sizes, dtype, down, across), x.astype(held)), expected.astype(int).astype(held)
    )


def widths(arguments, is_store):
    accesses = lw.build(arguments, "cuda:sm_90").report().accesses
    return {own.width_bytes for own in accesses if own.space == "global" and own.is_store == is_store}


def test_a_thread_takes_whole_vectors_of_pixels():
    arguments = blur((2160, 3840, 3), lw.u8, 0, 1)
    assert widths(arguments, True) == {16} and 16 in widths(arguments, False)


def test_a_clamped_halo_is_read_as_vectors():
    assert widths(blur((2048, 2048), lw.f32, 0, 3), False) == {16}
