"""The 8-bit floats, against PyTorch's."""

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw

torch = pytest.importorskip("torch")
FORMATS = {lw.f8e4m3: torch.float8_e4m3fn, lw.f8e5m2: torch.float8_e5m2}
each_format = pytest.mark.parametrize("dtype", FORMATS)


def converted(run, values, source, destination):
    X = lw.placeholder(values.shape, source, "X")
    return run([X, lw.compute(X.shape, lambda i: lw.cast(X[i], destination), "Y")], values)


def all_values(dtype):
    return torch.arange(256, dtype=torch.uint8).view(FORMATS[dtype])


def assert_same_bits(result, expected):
    """A NaN may have any."""
    is_nan = expected.float().isnan()
    assert torch.equal(result.float().isnan(), is_nan)
    assert torch.equal(*(x.view(torch.uint8).view(len(x), -1)[~is_nan] for x in (result, expected)))


@each_format
@pytest.mark.parametrize(
    ("wide", "theirs"), [(lw.f32, torch.float32), (lw.bf16, torch.bfloat16), (lw.f16, torch.float16)]
)
def test_all_values_widen(run, dtype, wide, theirs):
    assert_same_bits(converted(run, all_values(dtype), dtype, wide), all_values(dtype).to(theirs))


@each_format
@pytest.mark.parametrize("count", [None, 1001])
def test_values_ties_and_overflow_narrow(run, dtype, count):
    exact = all_values(dtype).float()
    rising = exact[exact.isfinite()].unique()
    past = 2 * rising[-1:] - rising[-2:-1]
    rising = torch.cat([-past, rising, past])
    ties = (rising[1:] + rising[:-1]) / 2
    near = [ties.nextafter(torch.tensor(end)) for end in (-np.inf, np.inf)]
    anything = torch.from_numpy(np.random.default_rng(0).integers(0, 2**32, 4096, np.uint32).view(np.float32))
    values = torch.cat([torch.tensor([np.inf, -np.inf, 3e38, 1e-45]), exact, ties, *near, anything])
    values = values[: count or len(values) // 16 * 16]
    assert_same_bits(converted(run, values, lw.f32, dtype), values.to(FORMATS[dtype]))


def test_numpy_and_saved_kernels():
    X = lw.placeholder((3,), lw.f8e4m3, "X")
    kernel = lw.build([X, lw.compute((3,), lambda i: lw.cast(X[i] * 2, lw.f8e5m2), "Y")], "host")
    y = lw.Kernel.from_bytes(kernel.to_bytes())(np.array([1.5, -448, 0.25], ml_dtypes.float8_e4m3fn))
    assert (y.dtype, y.tolist()) == (ml_dtypes.float8_e5m2, [3, -896, 0.5])
    with pytest.raises(lw.CallError, match=r"f8e4m3.*f8e5m2|f8e5m2.*f8e4m3"):
        kernel(y)


def test_a_literal_that_they_cannot_hold_makes_an_f32():
    x = lw.placeholder((), lw.f8e4m3, "X")[()]
    assert [lw.select(x > 0, x, other).dtype for other in (0, 1.5, 0.3, 1000, -np.inf)] == [lw.f8e4m3] * 2 + [
        lw.f32
    ] * 3


def test_a_long_sum_keeps_its_small_terms(target):
    A, B = (lw.placeholder((16, 8192), lw.f8e4m3, name) for name in "AB")
    a = torch.full((16, 8192), 1 / 16)
    a[:, 0] = 256
    a = a.to(torch.float8_e4m3fn)
    k = lw.reduce_axis(8192, "k")
    total = lw.build([A, B, lw.compute((16, 16), lambda i, j: lw.sum(A[i, k] * B[j, k], k), "C")], target)
    # With 14 bits, none of them would count.
    assert (total(a, a) - 65536).min() > 0.8 * 8191 / 256
