"""Streams, graphs, threads and devices."""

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
    A, k = lw.placeholder((1000,), lw.f32, "A"), lw.reduce_axis(1000)
    total = lw.compute((1,), lambda i: lw.sum(A[k], k), "total")
    out = lw.compute((1000,), lambda i: A[i] + total[0], "out")
    s = lw.Schedule([A, out])
    s.bind_thread(s.loops(total)[0], lw.block_x)
    s.bind_thread(s.loops(out)[0], lw.block_x)
    kernel, graph, a = lw.build(s, gpu), torch.cuda.CUDAGraph(), torch.zeros(1000, device="cuda")
    with torch.cuda.graph(graph):
        result = kernel(a + 1)
    for value in (1, 2):
        a.fill_(value)
        graph.replay()
        assert result.tolist() == [1001 * (value + 1)] * 1000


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
