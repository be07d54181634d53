"""lw.ops, against PyTorch and NumPy."""

import numpy as np
import pytest

import lanewise as lw

torch = pytest.importorskip("torch")
F = torch.nn.functional
RANDOM = np.random.default_rng(0)


def check(target, operator, reference, *shapes):
    inputs = [lw.placeholder(shape, lw.f32, f"x{n}") for n, shape in enumerate(shapes)]
    arrays = [RANDOM.standard_normal(shape, np.float32) for shape in shapes]
    expected = np.asarray(reference(*(torch.from_numpy(x).double() for x in arrays)))
    got = lw.build([*inputs, operator(*inputs)], target)(*arrays)
    assert got.shape == expected.shape
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("shapes", [((5, 7), (7, 3)), ((2, 1, 5, 7), (3, 7, 4)), ((4, 0), (0, 3))])
def test_matmul(target, shapes):
    check(target, lw.ops.matmul, torch.matmul, *shapes)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_convolutions(target, seed, transposed):
    random, rank = np.random.default_rng(seed), seed % 3 + 1
    stride, dilation, size = random.integers(1, 4, (3, rank)).tolist()
    groups, channels, filters = random.integers(1, 4, 3).tolist()
    options = dict(
        stride=stride, padding=random.integers(0, 3, rank).tolist(), dilation=dilation, groups=groups
    )
    if transposed:
        options["output_padding"] = [int(random.integers(step)) for step in stride]
    name = "conv_transpose" if transposed else "conv"
    check(
        target,
        lambda x, w: getattr(lw.ops, name)(x, w, **options),
        lambda x, w: getattr(F, f"{name}{rank}d")(x, w, **options),
        (2, groups * channels, *random.integers(7, 10, rank).tolist()),
        (groups * channels, filters, *size) if transposed else (groups * filters, channels, *size),
    )


@pytest.mark.parametrize(("stride", "dilation"), [(2, 2), ((4, 3), (2, 1)), ((2, 6), (4, 4))])
def test_a_transposed_convolution_with_gaps(target, stride, dilation):
    options = {"stride": stride, "dilation": dilation, "padding": (1, 2), "output_padding": 1}
    check(
        target,
        lambda x, w: lw.ops.conv_transpose(x, w, **options),
        lambda x, w: F.conv_transpose2d(x, w, **options),
        (2, 3, 4, 5),
        (3, 2, 3, 2),
    )


CASES = {
    "max_pool": (lambda x: lw.ops.max_pool(x, 3, 2, 1, 2), lambda x: F.max_pool2d(x, 3, 2, 1, 2)),
    "avg_pool": (
        lambda x: lw.ops.avg_pool(x, (2, 3), padding=1),
        lambda x: F.avg_pool2d(x, (2, 3), padding=1),
    ),
    "softmax": (lambda x: lw.ops.softmax(x, 1), lambda x: x.softmax(1)),
    "log_softmax": (lw.ops.log_softmax, lambda x: x.log_softmax(-1)),
    "layer_norm": (lw.ops.layer_norm, lambda x: F.layer_norm(x, (9,))),
    "rms_norm": (lw.ops.rms_norm, lambda x: F.rms_norm(x, (9,), eps=1e-6)),
    "reshape": (lambda x: lw.ops.reshape(x, (4, -1, 3)), lambda x: x.reshape(4, -1, 3)),
    "transpose": (lambda x: lw.ops.transpose(x, (2, 0, -1, 1)), lambda x: x.permute(2, 0, 3, 1)),
    "concatenate": (lambda x: lw.ops.concatenate([x, x, x], 2), lambda x: torch.cat([x, x, x], 2)),
}


@pytest.mark.parametrize("name", CASES)
def test_operators_of_one_tensor(target, name):
    check(target, *CASES[name], (2, 3, 8, 9))


def test_a_norm_takes_a_weight_and_a_bias(target):
    check(target, lw.ops.layer_norm, lambda x, w, b: F.layer_norm(x, (33,), w, b), (5, 33), (33,), (33,))


@pytest.mark.parametrize("causal", [False, True])
def test_attention_with_grouped_heads(target, causal):
    check(
        target,
        lambda *qkv: lw.ops.attention(*qkv, causal),
        lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=causal, enable_gqa=True),
        *[(2, 4, 20, 16), (2, 2, 37, 16), (2, 2, 37, 8)],
    )


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
def test_padding_wider_than_the_tensor(target, mode):
    widths = [(2, 1), (0, 3), (11, 9)]
    check(target, lambda x: lw.ops.pad(x, widths, mode), lambda x: np.pad(x, widths, mode), (1, 3, 4))


def test_random_numbers_are_those_of_philox(target):
    seed = lw.scalar(lw.i64, "seed")
    draw = lw.build(
        [seed, lw.ops.random_uniform((50_000,), seed), lw.ops.random_normal((50_000,), seed, 1)], target
    )
    uniform, normal = draw(0)
    published = np.array([0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8])  # Random123's answer for zeros
    np.testing.assert_array_equal(uniform[:4], (published >> 8) / 2**24)
    np.testing.assert_allclose([uniform.mean(), normal.mean(), normal.std()], [0.5, 0, 1], atol=0.02)
    assert abs(np.corrcoef(uniform, draw(1 << 40)[0])[0, 1]) < 0.02
