"""Sums of products in many spellings reach the matrix units untuned, and match PyTorch in f64."""

import random
from functools import partial

import pytest

import lanewise as lw

torch = pytest.importorskip("torch")
programs = pytest.importorskip("products.programs")
conv, plain, quantised, scaled = programs.convolution, programs.plain, programs.quantised, programs.scaled

PRODUCTS = {
    "fp8": partial(scaled, 70, 72, 288, "tensor"),
    "fp8 by rows": partial(scaled, 64, 40, 128, "row", lw.f8e5m2),
    "fp8 by blocks": partial(scaled, 64, 136, 256, "block"),
    "fp8 by nested blocks": partial(scaled, 64, 64, 256, "block", is_nested=True),
    "i8 by nested blocks": partial(scaled, 40, 64, 256, "block", lw.i8, is_nested=True),
    "fp8 transposed": partial(plain, 64, 48, 96, lw.f8e4m3, "tn"),
    "4 bits": partial(quantised, 16, 72, 256),
    "4 bits in small groups, as f32": partial(quantised, 24, 64, 128, group=32, spelling="f32"),
    "4 bits as bf16": partial(quantised, 16, 64, 256, spelling="bf16"),
    "8 bits": partial(quantised, 9, 64, 128, bits=8, group=64),
    "an expert for each row": partial(programs.experts, 3, 100, 64, 32),
    "an expert for each tile": partial(programs.experts, 3, 128, 64, 40, 32),
    "two sums": partial(programs.swiglu, 70, 72, 128),
    "a reshape": partial(programs.merged_heads, 2, 3, 32, 32, 40),
    "NHWC": partial(conv, (4, 32, 6, 6), 40, 3, is_channels_last=True),
    "NCHW": partial(conv, (2, 24, 7, 8), 40, 3),
    "NCHW, one tap": partial(conv, (1, 32, 2, 48), 32, 1),
    "strided NHWC": partial(conv, (2, 16, 9, 9), 24, 3, 2, True),
    "strided NCHW": partial(conv, (2, 16, 9, 10), 24, 3, 2),
    "dilated, in one dimension": partial(conv, (2, 16, 50), 40, 3, dilation=2),
    "three dimensions": partial(conv, (1, 16, 3, 4, 4), 16, 3, is_channels_last=True),
    "few channels": partial(conv, (1, 3, 12, 12), 32, 5, 2),
    "grouped": partial(conv, (2, 32, 5, 5), 48, 3, groups=2, is_channels_last=True),
    "transposed": partial(conv, (2, 16, 4, 4), 16, 4, 2, is_transposed=True),
    "transposed, with uneven phases": partial(conv, (2, 16, 4, 5), 16, 3, 2, True, True),
    "split f32": partial(conv, (2, 16, 4, 8), 16, 3, dtype=lw.f32, precision="split"),
}
ON_SOME_MACHINES = {
    "f64": partial(plain, 40, 50, 37, lw.f64, "nn"),
    "tf32": partial(conv, (2, 16, 5, 8), 16, 3, dtype=lw.f32, precision="tf32"),
    "f32 experts": partial(programs.experts, 3, 100, 32, 32, dtype=lw.f32),
    "f32 transposed": partial(conv, (2, 8, 4, 9), 16, 3, 2, is_transposed=True, dtype=lw.f32),
}
INSTRUCTIONS = {
    "cuda:sm_90": "wgmma",
    "cuda:sm_80": "mma.sync",
    "rocm:gfx950": "v_mfma",
    "rocm:gfx1201": "v_wmma",
}


def check(row, call):
    torch.manual_seed(0)
    inputs = row.inputs()
    result, expected = call(*inputs), row.reference(inputs)
    bound = (
        2**-8
        if result.dtype == torch.bfloat16 or row.precision == "tf32"
        else 64 * torch.finfo(result.dtype).eps
    )
    torch.testing.assert_close(
        result.double(), expected, rtol=bound, atol=bound / 4 * expected.abs().max().item()
    )


def simulated(row, machine):
    return partial(
        lw.simulate, lw.auto_schedule(row.arguments, machine, precision=row.precision), target=machine
    )


@pytest.mark.parametrize("machine", INSTRUCTIONS)
@pytest.mark.parametrize("name", PRODUCTS)
def test_each_takes_matrix_instructions(name, machine):
    row = PRODUCTS[name]()
    assert INSTRUCTIONS[machine] in row.build(machine).source("asm")
    check(row, simulated(row, machine))


@pytest.mark.parametrize("name", PRODUCTS | ON_SOME_MACHINES)
def test_each_on_a_device(name, target):
    row = (PRODUCTS | ON_SOME_MACHINES)[name]()
    check(row, row.build(target))


@pytest.mark.parametrize("machine", ["cuda:sm_90", "cuda:sm_80", "rocm:gfx942"])
@pytest.mark.parametrize("name", ON_SOME_MACHINES)
def test_wide_types(name, machine):
    row = ON_SOME_MACHINES[name]()
    check(row, simulated(row, machine))


@pytest.mark.parametrize(
    ("machine", "instruction"),
    [
        ("cuda:sm_80", "m8n8k4.row.col.f64"),
        ("cuda:sm_90", "m16n8k8.row.col.f64"),
        ("rocm:gfx90a", "v_mfma_f64"),
    ],
)
def test_f64_instructions(machine, instruction):
    row = ON_SOME_MACHINES["f64"]()
    assert instruction in row.build(machine).source("asm")
    imitated = lw.build(lw.auto_schedule(row.arguments, machine), "host:" + machine.split(":")[1])
    check(row, imitated)


@pytest.mark.parametrize("seed", range(24))
def test_random_convolutions(seed):
    draw = random.Random(seed)
    rank, groups = draw.randint(1, 3), draw.choice([1, 1, 2])
    sides = [draw.randint(3, [40, 9, 4][rank - 1]) for _ in range(rank)]
    row = conv(
        (draw.randint(1, 3), groups * draw.choice([3, 16, 20]), *sides),
        groups * draw.choice([8, 17]),
        draw.randint(1, 3),
        draw.randint(1, 3 if rank < 3 else 2),
        draw.random() < 0.5,
        draw.random() < 0.4,
        groups,
        draw.choice([1, 1, 2]),
    )
    check(row, simulated(row, draw.choice(list(INSTRUCTIONS))))


@pytest.mark.parametrize(
    "row",
    [
        partial(scaled, 4096, 4096, 4096, "block"),
        partial(programs.swiglu, 4096, 4096, 4096),
        partial(programs.merged_heads, 4, 32, 1024, 128, 4096),
        partial(conv, (64, 256, 28, 28), 256, 3, is_channels_last=True),
        partial(quantised, 128, 28672, 8192),
    ],
)
def test_large_ones_are_one_launch_that_tma_feeds(row):
    report = row().build("cuda:sm_90").report()
    assert (len(report.launches), report.workspace_bytes) == (1, 0)
    assert not {"no TMA", "spill"} & {finding.kind for finding in report.findings}


def test_a_transposed_convolution_skips_the_zeros_of_its_stride():
    report = conv((8, 64, 32, 32), 128, 4, 2, is_transposed=True).build("cuda:sm_90").report()
    assert report.operations < 1.2 * 2 * (8 * 32 * 32) * (64 * 128 * 4 * 4)


@pytest.mark.parametrize("name", PRODUCTS)
def test_each_trace_replays(name):
    scheduled = lw.auto_schedule(PRODUCTS[name]().arguments, "cuda:sm_90")
    replayed = lw.Schedule(PRODUCTS[name]().arguments)
    replayed.replay(scheduled.trace())
    assert str(replayed) == str(scheduled)


def drawn_convolution(draw):
    """Large enough to keep windows of its image."""
    rank, groups = draw.randint(1, 3), draw.choice([1, 1, 2])
    dtype = draw.choice([lw.f32, lw.f32, lw.bf16, lw.f64])
    sides = [draw.randint(*[(70, 150), (9, 20), (4, 7)][rank - 1]) for _ in range(rank)]
    return conv(
        (draw.randint(1, 3), groups * draw.choice([3, 8, 12, 20]), *sides),
        groups * draw.choice([8, 17, 40]),
        draw.randint(3, [7, 5, 3][rank - 1]),
        draw.randint(1, 3 if rank < 3 else 2),
        draw.random() < 0.3,
        draw.random() < 0.5,
        groups,
        draw.choice([1, 1, 1, 2]),
        dtype,
        "tf32" if dtype == lw.f32 else "exact",
    )


@pytest.mark.parametrize("seed", range(16))
def test_random_convolutions_with_windows(seed, target):
    draw = random.Random(seed)
    row, machine = drawn_convolution(draw), draw.choice(["sm_90", "sm_80", "gfx942"])
    if target == "opencl":
        pytest.skip("OpenCL has no matrix instructions")
    vendor = "rocm" if machine == "gfx942" else "cuda"
    schedule = lw.auto_schedule(
        row.arguments, f"{vendor}:{machine}" if target == "host" else target, precision=row.precision
    )
    check(row, lw.build(schedule, f"host:{machine}" if target == "host" else target))


@pytest.mark.parametrize(
    ("shape", "filters", "taps", "stride", "is_transposed"),
    [
        ((64, 8, 128, 128), 64, 3, 1, False),
        ((32, 3, 16, 32, 32), 16, 3, 2, True),
        ((16, 32, 65536), 64, 5, 1, False),
    ],
)
def test_few_channels_fetch_little_more_than_their_arrays(shape, filters, taps, stride, is_transposed):
    row = conv(shape, filters, taps, stride, is_transposed=is_transposed, dtype=lw.f32, precision="tf32")
    report = row.build("cuda:sm_90").report()
    assert report.matrix_operations > 0
    assert report.fetched_bytes < 2 * report.bytes
    assert "spill" not in {finding.kind for finding in report.findings}
