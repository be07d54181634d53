"""The table of ATen operators, on PyTorch's own samples. LANEWISE_OPINFO_SAMPLES=N takes N of each."""

import os
import random

import pytest

torch = pytest.importorskip("torch")
op_db = pytest.importorskip("torch.testing._internal.common_methods_invocations").op_db
check_sample = pytest.importorskip("opinfo").check_sample

NAMES = """
    abs acos acosh add addmm all amax amin any arange argmax argmin asin asinh atan atan2 atanh baddbmm
    bitwise_and bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor bmm cat ceil clamp
    clone constant_pad_nd copysign cos cosh cumprod cumsum diagonal diagonal_scatter div.floor_rounding
    div.no_rounding_mode div.trunc_rounding eq erf erfc exp exp2 expand expm1 fill flip floor floor_divide
    fmax fmin fmod full_like gather ge gt hypot index_add index_select isinf isnan le log log10 log1p log2
    log_softmax logical_and logical_not logical_or logical_xor logsumexp lt masked_fill matmul
    max.reduction_no_dim max.reduction_with_dim maximum mean min.reduction_no_dim min.reduction_with_dim
    minimum mm mul native_layer_norm ne neg permute pow prod reciprocal remainder repeat reshape roll round
    rsqrt scatter_add scatter_reduce.amax scatter_reduce.amin scatter_reduce.sum select select_scatter
    sigmoid sign signbit sin sinh slice slice_scatter softmax split_with_sizes sqrt squeeze sub sum tan tanh
    tril trunc unfold unsqueeze var var_mean where
"""
FUNCTIONAL = """
    adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool2d adaptive_max_pool3d avg_pool2d avg_pool3d
    batch_norm conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d cross_entropy gelu
    group_norm hardtanh interpolate.bilinear interpolate.nearest linear max_pool1d max_pool2d max_pool3d
    pad.reflect relu rms_norm silu softplus
"""
TYPES = [
    torch.float32,
    torch.float64,
    torch.bfloat16,
    torch.float16,
    torch.int64,
    torch.int32,
    torch.int8,
    torch.uint8,
    torch.bool,
]
OPERATORS = {op.full_name: op for op in op_db}
WANTED = NAMES.split() + [f"nn.functional.{name}" for name in FUNCTIONAL.split()]


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no cuda device is present")
    with torch.backends.cudnn.flags(allow_tf32=False):
        yield request.param


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", WANTED)
def test_samples_match_eager_with_their_gradients(name, device):
    op, draw = OPERATORS[name], random.Random(name)
    types = TYPES[:4] if "bilinear" in name else TYPES  # PyTorch's decomposition rounds bytes unlike eager
    for _ in range(int(os.environ.get("LANEWISE_OPINFO_SAMPLES", "2"))):
        dtype = draw.choice([own for own in types if own in op.supported_dtypes(device)])
        has_gradient = dtype in TYPES[:2] and op.supports_autograd
        sample = draw.choice(list(op.sample_inputs(device, dtype, requires_grad=has_gradient)))
        is_strided = draw.random() < 0.3 and isinstance(sample.input, torch.Tensor)
        assert check_sample(op, sample.noncontiguous() if is_strided else sample) == [], (
            dtype,
            sample.summary(),
        )


@pytest.mark.parametrize(
    "name", ["sort", "topk", "nn.functional.scaled_dot_product_attention", "nn.functional.embedding"]
)
def test_samples_with_no_ties_and_no_randomness(name, device):
    op = OPERATORS[name]
    samples = [
        sample
        for sample in op.sample_inputs(device, torch.float32, requires_grad=True)
        if not any(
            sample.kwargs.get(key) for key in ("dropout_p", "max_norm", "sparse", "scale_grad_by_freq")
        )
    ]
    assert samples
    for sample in random.Random(name).sample(samples, min(len(samples), 4)):
        assert check_sample(op, sample) == [], sample.summary()
