"""Streams, graphs, threads and devices."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from programs import whole_numbers
from schedules import add_schedule

import lanewise as lw


@pytest.fixture
def torch(gpu):
    return pytest.importorskip("torch")


@pytest.fixture
def add(gpu):
    return lw.build(add_schedule(), gpu)


def after_a_slow_producer(torch, add):
    stream, a = torch.cuda.Stream(), torch.zeros(4096, device="cuda")
    add(a, a)  # loading a kernel may wait for the device, which would hide a wrong stream
    a.fill_(0)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.empty_like(a)
        torch.cuda._sleep(200_000_000)
        a.fill_(1)
        out = add(a, a)
        assert not stream.query(), "the call waited for the stream"
        return out.tolist()


def test_a_side_stream(torch, add):
    assert after_a_slow_producer(torch, add) == [2] * 4096


def test_a_side_stream_in_a_new_thread(torch, add):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(after_a_slow_producer, torch, add).result() == [2] * 4096


def test_a_thread_that_has_never_used_the_gpu(torch, add):
    a, out = torch.ones(100, device="cuda"), torch.zeros(100, device="cuda")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(add, a, a, out).result()
    assert out.tolist() == [2] * 100


def test_a_stream_given_by_keyword(torch, add):
    stream, a, out = torch.cuda.Stream(), torch.zeros(100, device="cuda"), torch.zeros(100, device="cuda")
    add(a, a, out)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(100_000_000)
        a.fill_(1)
    add(a, a, out, stream=stream)
    stream.synchronize()
    assert out.tolist() == [2] * 100


def test_graph_capture_of_a_first_call_with_workspace(torch, gpu):
    kernel, graph, a = plus_total(gpu), torch.cuda.CUDAGraph(), torch.zeros(1000, device="cuda")
    with torch.cuda.graph(graph):
        result = kernel(a + 1)
    for value in (1, 2):
        a.fill_(value)
        graph.replay()
        assert result.tolist() == [1001 * (value + 1)] * 1000


def test_graph_capture_of_scans_scatters_and_time_steps(torch, gpu):
    X, k = lw.placeholder((100_000,), lw.f32, "X"), lw.reduce_axis(100_000, "k")

    def step(t, U):
        running = lw.scan(U.shape, lambda i: U[i] % 2)
        return lw.scatter(U, (lw.cast(running[k], lw.i64) % 100_000,), X[k], [k], combine="sum")

    kernel, graph = lw.build([X, lw.iterate(X, 3, step)], gpu), torch.cuda.CUDAGraph()
    x = torch.zeros(100_000, device="cuda")
    with torch.cuda.graph(graph):
        result = kernel(x)
    for _ in range(2):
        u = x.random_(3)
        graph.replay()
        for _ in range(3):
            u = u.index_add(0, (u % 2).cumsum(0).long() % 100_000, x)
        assert torch.equal(result, u)


def test_a_scan_and_a_scatter_of_over_2_to_the_31_terms(torch, gpu):
    n = 2**31 + 12_345
    if torch.cuda.mem_get_info()[0] < 12 * n:
        pytest.skip("the GPU has too little memory")
    X, k = lw.placeholder((lw.size_var("n"),), lw.u8, "X"), lw.reduce_axis(n, "k")
    ones = torch.ones(n, dtype=torch.uint8, device="cuda")
    sums = lw.build([X, lw.scan(X.shape, lambda i: lw.cast(X[i], lw.i64))], gpu)(ones)
    assert torch.equal(sums[-99_999:], torch.arange(n - 99_998, n + 1, device="cuda"))
    zeros = lw.compute((256,), lambda b: lw.cast(0, lw.i64))
    assert lw.build([X, lw.scatter(zeros, (X[k],), 1, [k], combine="sum")], gpu)(ones)[1] == n


@pytest.fixture
def green(torch, gpu):
    contexts = pytest.importorskip("torch.cuda.green_contexts")
    if gpu != "cuda" or not contexts.SUPPORTED:
        pytest.skip("there are no green contexts")
    torch.zeros(1, device="cuda")
    return lambda: contexts.GreenContext.create(16, 0)


def plus_total(gpu):
    """Two launches, with workspace between them."""
    A, k = lw.placeholder((1000,), lw.f32, "A"), lw.reduce_axis(1000)
    total = lw.compute((1,), lambda i: lw.sum(A[k], k), "total")
    out = lw.compute((1000,), lambda i: A[i] + total[0], "out")
    s = lw.Schedule([A, out])
    s.bind_thread(s.loops(total)[0], lw.block_x)
    s.bind_thread(s.loops(out)[0], lw.block_x)
    return lw.build(s, gpu)


def after_a_slow_fill(torch, kernel, a, out):
    kernel(a.fill_(1), out)  # loading a kernel may wait for the device
    torch.cuda.current_stream().synchronize()
    torch.cuda._sleep(100_000_000)
    kernel(a.fill_(2), out)
    return out.tolist()


def test_green_contexts_one_after_another(torch, gpu, green):
    kernel, a, out = plus_total(gpu), torch.zeros(1000, device="cuda"), torch.zeros(1000, device="cuda")
    for _ in range(3):
        context = green()
        context.set_context()
        try:
            assert after_a_slow_fill(torch, kernel, a, out) == [2002] * 1000
            survivor = lw.Array.from_host(np.ones(8, np.float32), gpu)
        finally:
            context.pop_context()
        torch.cuda.synchronize()
        del context
        assert survivor.numpy().tolist() == [1] * 8
        assert after_a_slow_fill(torch, kernel, a, out) == [2002] * 1000


def test_the_stream_of_a_green_context(torch, gpu, green):
    kernel, a, out = plus_total(gpu), torch.zeros(1000, device="cuda"), torch.zeros(1000, device="cuda")
    context = green()
    torch.cuda.synchronize()
    with torch.cuda.stream(context.Stream()):
        assert after_a_slow_fill(torch, kernel, a, out) == [2002] * 1000


def drop_kernels(kernel, folder, count, *arguments):
    kernel.save(folder / "dropped.lwk")
    for _ in range(count):
        lw.load(folder / "dropped.lwk")(*arguments)
    gc.collect()


def test_work_on_another_stream_leaves_a_capture_whole(torch, gpu, add, tmp_path):
    a, out = torch.ones(1000, device="cuda"), torch.zeros(1000, device="cuda")
    kernel, graph, other = plus_total(gpu), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph):
        result = a * 3
        with torch.cuda.stream(other):
            drop_kernels(add, tmp_path, 260, a, a, out)
            kernel(a, out)
    graph.replay()
    torch.cuda.synchronize()
    assert (result.tolist(), out.tolist()) == ([3] * 1000, [1001] * 1000)


def test_a_graph_outlives_its_kernel(torch, gpu, add, tmp_path):
    a, graph = torch.ones(1000, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = plus_total(gpu)(a)
    drop_kernels(add, tmp_path, 260, a, a)
    graph.replay()
    assert result.tolist() == [1001] * 1000


def test_dead_kernels_finish_before_they_are_unloaded(torch, add, tmp_path):
    a, stream = torch.ones(8, device="cuda"), torch.cuda.Stream()
    add.save(tmp_path / "add.lwk")
    kernels = [lw.load(tmp_path / "add.lwk") for _ in range(256)]
    outputs = [kernel(a, a).zero_() for kernel in kernels]
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(500_000_000)
        for out in outputs:
            kernels.pop()(a, a, out)
    lw.load(tmp_path / "add.lwk")(a, a)
    torch.cuda.synchronize()
    assert torch.stack(outputs).eq(2).all()


def test_a_long_softmax_for_this_driver_and_for_the_oldest(torch, gpu):
    X, k = lw.placeholder((256, 50257), lw.f32, "X"), lw.reduce_axis(50257)
    top = lw.compute((256,), lambda i: lw.reduce_max(X[i, k], k))
    total = lw.compute((256,), lambda i: lw.sum(lw.exp(X[i, k] - top[i]), k))
    Y = lw.compute(X.shape, lambda i, j: lw.exp(X[i, j] - top[i]) / total[i])
    x = torch.randn(256, 50257, device="cuda", generator=torch.Generator("cuda").manual_seed(0))
    for target in (gpu, f"{gpu}:{lw.devices(gpu)[0].architecture}"):
        torch.testing.assert_close(lw.build([X, Y], target)(x), x.softmax(1), rtol=1e-4, atol=0)


def test_a_sum_of_560_arrays(torch, gpu):
    if gpu != "cuda":
        pytest.skip("only CUDA has room for so many parameters")
    inputs = [lw.placeholder((8,), lw.f32, f"x{n}") for n in range(560)]
    total = lw.compute((8,), lambda i: sum(x[i] for x in inputs))
    assert lw.build([*inputs, total], gpu)(*[torch.ones(8, device="cuda")] * 560).tolist() == [560] * 8


def test_a_kernel_for_a_later_gpu_says_so(torch, gpu):
    if gpu != "cuda" or torch.cuda.get_device_capability() >= (12, 1):
        pytest.skip("it needs an NVIDIA GPU before sm_121")
    a = torch.ones(8, device="cuda")
    with pytest.raises(lw.CallError, match="sm_121 runs on no earlier GPU"):
        lw.build(add_schedule(), "cuda:sm_121")(a, a)


def test_host_and_device_arrays_do_not_mix(torch, add):
    a, out = torch.ones(8, device="cuda"), torch.zeros(8, device="cuda")
    with pytest.raises(lw.CallError, match=r"'B'.*host"):
        add(a, a.cpu(), out)
    assert not out.any()


def test_a_device_that_is_not_current(torch, add):
    if torch.cuda.device_count() < 2:
        pytest.skip("there is only one GPU")
    a = torch.ones(8, device="cuda:1")
    out = add(a, a)
    assert (out.device, out.tolist(), torch.cuda.current_device()) == (a.device, [2] * 8, 0)
    with pytest.raises(lw.CallError, match="'B'"):
        add(a, a.to("cuda:0"))


def test_torch_shares_the_memory_of_an_array(torch, gpu):
    array = lw.Array.from_host(np.ones(8, np.float32), gpu)
    torch.from_dlpack(array).mul_(3)
    assert array.numpy().tolist() == [3] * 8


def test_cupy(add):
    cupy = pytest.importorskip("cupy")
    host = whole_numbers(1000)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        a = cupy.asarray(host)
        out = add(a[1:], a[:0:-1])
        assert isinstance(out, cupy.ndarray)
        np.testing.assert_array_equal(out.get(), host[1:] + host[:0:-1])

        twice = cupy.zeros_like(a)
        stream.begin_capture()
        add(a, a, twice)
        graph = stream.end_capture()
        assert not twice.get().any()
        graph.launch(stream)
        np.testing.assert_array_equal(twice.get(), 2 * host)


def test_two_frameworks_must_agree_on_the_stream(torch, add):
    cupy = pytest.importorskip("cupy")
    a, b = torch.ones(8, device="cuda"), cupy.asarray(np.ones(8, np.float32))
    assert add(a, b).tolist() == [2] * 8
    with cupy.cuda.Stream(), pytest.raises(lw.CallError, match="'B' belongs to stream"):
        add(a, b)
