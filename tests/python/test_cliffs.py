"""Spellings whose automatic schedules must fill the GPU, and fetch little more than their arrays."""

import pytest

import lanewise as lw

torch = pytest.importorskip("torch")
F = torch.nn.functional

# A function, the shapes of its arguments, and how many times over its launches may fetch their arrays.
PROGRAMS = {
    "centred columns": (lambda x: x - x.mean(0), [(9792, 864)], 2),
    "flattened, then centred": (lambda x: x.flatten(1) - x.flatten(1).mean(0), [(32, 96, 80, 34)], 2),
    "flattened, then transposed": (lambda x: x.flatten(2).mT.contiguous(), [(64, 768, 16, 16)], 1.5),
    "gated, flattened and reduced": (
        lambda x: (x[..., :20] * x[..., 20:]).flatten(1).amax(1),
        [(353, 120, 32, 40)],
        3,
    ),
    "a transposed softmax": (lambda x: x.softmax(-1).mT.contiguous(), [(6720, 312)], 2),
    "a transposed mean": (lambda x: x.mT.mean(0), [(658, 64, 224)], 1.5),
    "a transposed scan": (lambda x: x.cumsum(-1).mT.contiguous(), [(64, 256, 512)], 1.5),
    "a strided transpose": (lambda x: x[:, ::2].mT.contiguous(), [(2048, 4096)], 2),
    "a batched linear layer": (F.linear, [(80, 622, 656), (256, 656)], 4),
    "few filters, transposed": (
        lambda x, w: F.conv_transpose2d(x.half(), w.half(), None, 2, 1),
        [(32, 64, 128, 128), (64, 3, 4, 4)],
        4,
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_at_a_large_size(name):
    function, shapes, most = PROGRAMS[name]
    arguments = lw.from_torch(function, *(torch.empty(shape, device="meta") for shape in shapes))
    report = lw.build(arguments, "cuda:sm_90").report(ptxas=False)
    assert report.fetched_bytes < most * report.bytes
    assert max(report.launches, key=lambda launch: launch.bytes).blocks >= 100
    assert "plainer schedule" not in {finding.kind for finding in report.findings}


@pytest.mark.parametrize(
    "name",
    [
        "flattened, then transposed",
        "a transposed softmax",
        "a transposed mean",
        "a transposed scan",
        "a strided transpose",
    ],
)
def test_transposes_are_right(name):
    function, (shape,), _ = PROGRAMS[name]
    x = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(
        lw.build(lw.from_torch(function, x), "host")(x), function(x), rtol=1e-4, atol=1e-5
    )


def test_distances_inside_an_argmin_are_tiled():
    X, M = lw.placeholder((1 << 20, 64), lw.f32, "X"), lw.placeholder((256, 64), lw.f32, "M")
    k, d = lw.reduce_axis(256), lw.reduce_axis(64)
    nearest = lw.compute((1 << 20,), lambda i: lw.argmin(lw.sum((X[i, d] - M[k, d]) ** 2, d), k))
    report = lw.build([X, M, nearest], "cuda:sm_90").report(ptxas=False)
    assert (report.workspace_bytes, list(report.findings)) == (0, [])


def test_a_search_over_windows_stays_a_loop():
    L, R = (lw.placeholder((1080, 1920), lw.f32, name) for name in "LR")
    d, a, b = (lw.reduce_axis(extent) for extent in (64, 5, 5))
    best = lw.compute(
        (1076, 1853), lambda y, x: lw.argmin(lw.sum(abs(L[y + a, x + b] - R[y + a, x + b + d]), [a, b]), d)
    )
    assert lw.build([L, R, best], "cuda:sm_90").source("asm").count("\n") < 2000


def test_the_report_leaves_out_the_path_for_infinities():
    A, B = (lw.placeholder((2048, 2048), lw.bf16, name) for name in "AB")
    k = lw.reduce_axis(2048)
    C = lw.compute((2048, 2048), lambda i, j: lw.sum(A[i, k] * B[k, j], k, where=k <= i))
    kernel = lw.build([A, B, C], "cuda:sm_90")
    report = kernel.report(ptxas=False)
    assert "may_leak" in kernel.source("ir")
    assert report.matrix_operations > 0.99 * report.operations


FILTERS = {
    "an image": (lambda x, w: F.conv2d(x, w), (1, 1, 300, 333), (1, 1, 15, 15)),
    "padded channels": (lambda x, w: F.conv2d(x, w, padding=6, groups=5), (2, 5, 90, 100), (5, 1, 13, 13)),
    "a signal": (lambda x, w: F.conv1d(x, w), (3, 1, 30001), (1, 1, 101)),
    "a volume": (lambda x, w: F.conv3d(x, w, padding=2), (1, 1, 20, 50, 70), (1, 1, 5, 5, 5)),
    "summed channels": (lambda x, w: F.conv2d(x, w, padding=1), (2, 12, 190, 200), (1, 12, 3, 3)),
}


@pytest.mark.parametrize("name", FILTERS)
def test_large_filters_go_through_shared_memory(name, target):
    function, *shapes = FILTERS[name]
    x, w = (torch.rand(shape, generator=torch.Generator().manual_seed(0)) for shape in shapes)
    schedule = lw.auto_schedule(lw.from_torch(function, x, w), "cuda:sm_90")
    assert "cache_shared(x" in str(schedule.trace())
    result = lw.build(schedule, target)(x.numpy(), w.numpy())
    torch.testing.assert_close(torch.as_tensor(result), function(x, w), rtol=1e-4, atol=1e-4)


def test_a_formula_before_a_convolution_is_stored_once():
    x, w = (
        torch.empty(shape, device="meta", dtype=torch.half) for shape in ((203, 64, 47, 64), (64, 64, 3, 3))
    )
    arguments = lw.from_torch(lambda x, y, w: F.conv2d(x + y, w, padding=1), x, x.clone(), w)
    report = lw.build(arguments, "cuda:sm_90").report(ptxas=False)
    assert sum(access.fetched_bytes for access in report.accesses if access.tensor == "x") < 1.5 * x.nbytes
