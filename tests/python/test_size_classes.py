"""Code of its own for each class of run-time sizes, and for pitched and permuted arrays."""

import random
import re

import numpy as np
import pytest

import lanewise as lw

RANDOM = np.random.default_rng(0)


def softmax(rows, n):
    X = lw.placeholder((rows, n), lw.f32, "X")
    return [X, lw.ops.softmax(X)]


def product(m, n, depth, dtype=lw.f32):
    A, B = lw.placeholder((m, depth), dtype, "A"), lw.placeholder((depth, n), dtype, "B")
    return [A, B, lw.ops.matmul(A, B)]


def scan(rows, n):
    X = lw.placeholder((rows, n), lw.f32, "X")
    return [X, lw.scan(X.shape, lambda i, j: X[i, j], "Y")]


def launches(report):
    return [(launch.blocks, launch.threads) for launch in report.launches]


def whole(*shape, dtype=np.float32):
    return RANDOM.integers(-3, 4, shape).astype(dtype)


@pytest.fixture(params=["host:sm_90", "host:gfx942", "cuda", "rocm"])
def machine(request):
    if ":" not in request.param and not lw.devices(request.param):
        pytest.skip(f"no {request.param} device is present")
    return request.param


@pytest.mark.parametrize("rows", [1, 64, 4096])
@pytest.mark.parametrize("define", [softmax, scan, lambda m, n: product(m, 4096, 4096, lw.bf16)])
def test_a_class_has_the_launches_of_its_largest_size(define, rows):
    arguments = define(lw.size_var("rows"), lw.size_var("n"))
    sizes = {"rows": rows} | ({"n": 2048} if len(arguments) == 2 else {})
    varying, fixed = (
        lw.build(arguments, "cuda:sm_90").report(sizes, ptxas=False),
        lw.build(define(rows, 2048), "cuda:sm_90").report(ptxas=False),
    )
    assert launches(varying) == launches(fixed)
    assert varying.bytes == fixed.bytes


def test_every_size_is_right(machine):
    m, n, depth = (lw.size_var(name) for name in ("m", "n", "depth"))
    kernels, draw = (
        [lw.build(own, machine) for own in (softmax(m, n), scan(m, n), product(m, n, depth, lw.f16))],
        random.Random(1),
    )
    for _ in range(7):
        rows, length, terms = (draw.choice([0, 1, 2, 3, 5, 8, 9, 33, 64, 100]) for _ in range(3))
        x, a, b = (
            whole(rows, length),
            whole(rows, terms, dtype=np.float16),
            whole(terms, length, dtype=np.float16),
        )
        np.testing.assert_allclose(kernels[0](x), np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)
        np.testing.assert_array_equal(kernels[1](x), x.cumsum(1))
        np.testing.assert_array_equal(kernels[2](a, b), a @ b)


def test_typical_sizes_steer_the_recipes():
    arguments = product(lw.size_var("m"), 4096, 4096, lw.bf16)
    few, many = (lw.auto_schedule(arguments, "cuda:sm_90", sizes={"m": m}) for m in (16, 8192))
    assert str(few.trace()) != str(many.trace())
    assert lw.build(arguments, "cuda:sm_90", sizes={"m": 16}).report(ptxas=False).sizes == {"m": 16}


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"k": 1}, "has no size named 'k'"),
        ({"m": -1}, "m must be from 0 to 2\\^48, not -1"),
        ([1], "a dict of names"),
    ],
)
def test_bad_sizes(sizes, message):
    with pytest.raises(lw.BuildError, match=message):
        lw.build(softmax(lw.size_var("m"), 8), "host", sizes=sizes)


def test_a_saved_kernel_keeps_the_classes_that_it_has_met(machine):
    kernel, x = (
        lw.build(softmax(lw.size_var("m"), lw.size_var("n")), machine),
        RANDOM.random((3, 700), np.float32),
    )
    general, y = kernel.to_bytes(), kernel(x)
    saved = kernel.to_bytes()
    assert len(saved) > len(general)
    loaded = lw.Kernel.from_bytes(saved)
    assert loaded.to_bytes() == saved
    np.testing.assert_array_equal(loaded(x), y)
    np.testing.assert_allclose(loaded(x[:1, :5].copy()), kernel(x[:1, :5].copy()), rtol=1e-6)


def stored_as(x, draw):
    """The same elements, permuted in memory, and with gaps after the rows or without."""
    order, gap = draw.sample(range(x.ndim), x.ndim), draw.choice([0, 0, 1, 8, 16])
    shape = [x.shape[d] for d in order]
    room = np.full((*shape[:-1], shape[-1] + gap + (-shape[-1] % 8 if gap > 1 else 0)), np.nan, x.dtype)
    view = room[..., : shape[-1]].transpose(np.argsort(order))
    view[...] = x
    return view


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("is_scheduled", [False, True])
def test_any_layout_is_right(seed, is_scheduled):
    draw = random.Random(seed)
    a, b, c = (draw.choice([1, 6, 16, 40]) for _ in range(3))
    X, W = (
        lw.placeholder((lw.size_var("a") if seed % 2 else a, b, c), lw.f16, "X"),
        lw.placeholder((c, 32), lw.f16, "W"),
    )
    arguments = [
        X,
        W,
        lw.ops.matmul(X, W),
        lw.compute(X.shape, lambda *at: lw.cast(X[at] * 2, lw.f16), "twice"),
    ]
    kernel = lw.build(lw.auto_schedule(arguments, "host:sm_90") if is_scheduled else arguments, "host:sm_90")
    x, w = whole(a, b, c, dtype=np.float16), whole(c, 32, dtype=np.float16)
    for _ in range(3):
        outputs = [stored_as(np.zeros_like(own), draw) for own in (x @ w, x)]
        kernel(stored_as(x, draw), stored_as(w, draw), *outputs)
        np.testing.assert_array_equal(outputs[0], x @ w)
        np.testing.assert_array_equal(outputs[1], 2 * x)


@pytest.mark.parametrize("view", [lambda x: x[:, :64], lambda x: x[:, :64].copy().T])
def test_pitched_and_permuted_arrays_keep_their_vectors(view, monkeypatch, capfd):
    X = lw.placeholder((64, 64), lw.f32, "X")
    kernel, x = (
        lw.build([X, lw.compute(X.shape, lambda i, j: X[i, j] + 1, "Y")], "host:sm_90"),
        view(whole(64, 80)),
    )
    monkeypatch.setenv("LANEWISE_PRINT_PASSES", "combine_accesses")
    np.testing.assert_array_equal(kernel(x), x + 1)
    accesses = re.findall(r"\b[XY]\[.*?\]", capfd.readouterr().err)
    assert [access.endswith(":+ 4]") for access in accesses] == [True, True]


@pytest.mark.parametrize(("columns", "by_tma"), [(248, True), (250, False)])
def test_tma_stores_only_rows_that_end_on_16_bytes(columns, by_tma, monkeypatch, capfd):
    A, B = lw.placeholder((256, 64), lw.f16, "A"), lw.placeholder((columns, 64), lw.f16, "B")
    k = lw.reduce_axis(64, "k")
    C = lw.compute((256, columns), lambda i, j: lw.cast(lw.sum(A[i, k] * B[j, k], k), lw.f16), "C")
    kernel = lw.build([A, B, C], "host:sm_90")
    a, b, wider = (
        whole(256, 64, dtype=np.float16),
        whole(columns, 64, dtype=np.float16),
        np.ones((256, 256), np.float16),
    )
    monkeypatch.setenv("LANEWISE_PRINT_PASSES", "use_tma")
    kernel(a, b, wider[:, :columns])
    assert bool(re.search(r"tma_box\(C.*\) = ", capfd.readouterr().err)) == by_tma
    np.testing.assert_array_equal(wider, np.hstack([a @ b.T, np.ones((256, 256 - columns))]))
