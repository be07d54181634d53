"""Functions of a value's bits."""

import numpy as np
import pytest

import lanewise as lw


@pytest.mark.parametrize("dtype", ["u8", "i16", "i32", "u64"])
def test_counts_of_bits(run, dtype):
    width = int(dtype[1:])
    x = np.array([0, 1, -1, 6, 1 << (width - 2), 77]).astype(f"{dtype[0]}{width // 8}")
    X = lw.placeholder(x.shape, getattr(lw, dtype), "X")
    counts = lw.compute(X.shape, lambda i: (lw.popcount(X[i]), lw.clz(X[i])), ["ones", "zeros"])
    ones, zeros = run([X, *counts], x)
    bits = [int(value) % (1 << width) for value in x]
    assert ones.tolist() == [value.bit_count() for value in bits]
    assert zeros.tolist() == [width - value.bit_length() for value in bits]


@pytest.mark.parametrize("width", [16, 32, 64])
def test_the_bits_and_classes_of_floats(run, width):
    x = np.array([0, -0.0, 1.5, np.inf, -np.inf, np.nan], f"f{width // 8}")
    X, bits = lw.placeholder(x.shape, getattr(lw, f"f{width}"), "X"), getattr(lw, f"u{width}")
    results = lw.compute(
        X.shape,
        lambda i: (
            lw.bitcast(X[i], bits),
            lw.bitcast(lw.bitcast(X[i], bits) ^ 1, X.dtype),
            lw.isnan(X[i]),
            lw.isinf(X[i]),
        ),
        ["bits", "flipped", "is_nan", "is_inf"],
    )
    got, flipped, is_nan, is_inf = run([X, *results], x)
    np.testing.assert_array_equal(got, x.view(got.dtype))
    np.testing.assert_array_equal(flipped[:3].view(got.dtype), got[:3] ^ 1)
    np.testing.assert_array_equal([is_nan, is_inf], [np.isnan(x), np.isinf(x)])


def test_refusals():
    X = lw.placeholder((4,), lw.f32, "X")
    with pytest.raises(lw.DefinitionError, match="bitcast needs two types of numbers of one size"):
        lw.bitcast(X[0], lw.i64)
    with pytest.raises(lw.DefinitionError, match="popcount needs an integer"):
        lw.popcount(X[0])
