import ctypes
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from programs import scale_and_argmax, whole_numbers
from schedules import add_schedule, sgemm_schedule

import lanewise as lw
from lanewise._streams import stream_handle

TYPES = {
    lw.f16: np.float16,
    lw.bf16: ml_dtypes.bfloat16,
    lw.f32: np.float32,
    lw.f64: np.float64,
    lw.i8: np.int8,
    lw.i16: np.int16,
    lw.i32: np.int32,
    lw.i64: np.int64,
    lw.u8: np.uint8,
    lw.u16: np.uint16,
    lw.u32: np.uint32,
    lw.u64: np.uint64,
}


@pytest.mark.parametrize("dtype", TYPES)
def test_every_type(dtype):
    a = np.arange(9).astype(TYPES[dtype])
    np.testing.assert_array_equal(lw.build(add_schedule(dtype), "host")(a, a), a + a, strict=True)


def test_scalars_and_several_outputs(target):
    kernel, x = lw.build(scale_and_argmax(), target), whole_numbers(5, 7)
    for alpha in (2.5, 3, np.float32(0.5)):
        best, scaled = kernel(x, alpha)
        np.testing.assert_array_equal(best, x.argmax(1), strict=True)
        np.testing.assert_array_equal(scaled, x * alpha, strict=True)
    assert [(a.name, a.role, a.shape) for a in kernel.arguments] == [
        ("X", "input", ("m", "n")),
        ("best", "output", ("m",)),
        ("alpha", "scalar", ()),
        ("scaled", "output", ("m", "n")),
    ]
    assert kernel.output_shapes((5, 7)) == [(5,), (5, 7)]


def test_a_kernel_with_no_input_arrays_gives_numpy():
    kernel = lw.build([lw.compute(5, lambda i: i % 2 == 0)], "host")
    np.testing.assert_array_equal(kernel(), np.arange(5) % 2 == 0, strict=True)


def test_views(target):
    kernel, base = lw.build(add_schedule(), target), whole_numbers(40)
    unaligned = np.frombuffer(b"." + base.tobytes(), np.float32, offset=1)
    for a in (
        base[1:12],
        base[::3],
        base[::-2],
        np.broadcast_to(base[0], 9),
        base[:0],
        unaligned,
        base.astype(">f4"),
    ):
        out = np.full(2 * len(a), 77, np.float32)
        kernel(a, a, out[::2])
        np.testing.assert_array_equal(out[::2], a + a)
        assert (out[1::2] == 77).all()


def test_in_place(target):
    a = np.arange(10, dtype=np.float32)
    lw.build(add_schedule(in_place=True), target)(a, np.ones(10, np.float32), a)
    np.testing.assert_array_equal(a, np.arange(1, 11))


def read_only(array):
    view = array[:]
    view.flags.writeable = False
    return view


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda k, a, c: k(a), ["3 arguments (A, B, C)", "inputs (A, B)", "got 1"]),
        (lambda k, a, c: k(a, a, c, c), ["3 arguments", "got 4"]),
        (lambda k, a, c: k(a, a.astype(np.float64), c), ["'B'", "f32", "f64"]),
        (lambda k, a, c: k(a, a.astype(np.complex64), c), ["'B'", "f32", "complex64"]),
        (lambda k, a, c: k(a, a[:7], c), ["'B'", "8", "7"]),
        (lambda k, a, c: k(a, a[:7]), ["'B'", "8", "7"]),
        (lambda k, a, c: k(a.reshape(2, 4), a, c), ["'A'", "[2, 4]"]),
        (lambda k, a, c: k(a, [1.0] * 8, c), ["'B'", "an array of f32[n]", "the list"]),
        (lambda k, a, c: k(a, None, c), ["'B'", "None"]),
        (lambda k, a, c: k(a, c, c), ["'C'", "'B'", "overlap"]),
        (lambda k, a, c: k(a[:7], c[:7], c[1:]), ["'C'", "'B'", "overlap"]),
        (lambda k, a, c: k(a, a, read_only(c)), ["'C'", "read-only"]),
        (lambda k, a, c: k(a, a, c.view(">f4")), ["'C'", "byte-swapped"]),
        (lambda k, a, c: k(a, a, out=c), ["by position", "'out'"]),
        (lambda k, a, c: k(a, a, c, stream="main"), ["stream", "'main'"]),
    ],
)
def test_a_wrong_call_says_why_and_writes_nothing(add, call, words):
    c = np.full(8, 77, np.float32)
    with pytest.raises(lw.CallError) as error:
        call(add, np.ones(8, np.float32), c)
    assert [word for word in words if word not in str(error.value)] == [], error.value
    assert (c == 77).all()


def test_a_scalar_must_be_a_number():
    with pytest.raises(lw.CallError, match=r"'alpha': expected a number of type f32, but got the str '2'"):
        lw.build(scale_and_argmax(), "host")(whole_numbers(2, 2), "2")


def test_calls_keep_no_reference(add):
    a = np.ones(8, np.float32)
    before = sys.getrefcount(a)
    out = add(a, a)
    with pytest.raises(lw.CallError):
        add(a, a, a)
    assert (sys.getrefcount(a), sys.getrefcount(out)) == (before, sys.getrefcount(np.ones(1)) + 1)


class Foreign:
    """Speaks DLPack and nothing else."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


def test_any_producer_of_dlpack(add):
    a, c = whole_numbers(8), np.zeros(8, np.float32)
    add(Foreign(a), a, Foreign(c))
    np.testing.assert_array_equal(c, a + a)
    with pytest.raises(lw.CallError, match=r"'C'.*read-?only"):
        add(a, a, Foreign(read_only(c)))
    with pytest.raises(lw.CallError, match="cannot make a Foreign"):
        add(Foreign(a), a)


def test_device_arrays(target):
    kernel, a = lw.build(add_schedule(), target), whole_numbers(1000)
    on_device, other = lw.Array.from_host(a, target), lw.Array(1000, lw.f32, target)
    other.copy_from(a[::-1])
    out = kernel(on_device, other)
    assert (out.shape, out.dtype, out.device) == ((1000,), lw.f32, on_device.device)
    np.testing.assert_array_equal(out.numpy(), a + a[::-1])
    timing = lw.measure(kernel, on_device, other, out, repeats=5)
    assert 0 < timing.fastest <= timing.median <= timing.slowest < 1


def test_an_exported_array_outlives_its_owner():
    a = whole_numbers(3, 4)
    np.testing.assert_array_equal(np.from_dlpack(lw.Array.from_host(a, "host")), a)


@pytest.mark.skipif(np.__version__ < "2.1", reason="from_dlpack takes keywords from NumPy 2.1 on")
def test_an_array_is_exported_where_the_consumer_asks(target):
    a = whole_numbers(3, 4)
    array = lw.Array.from_host(a, target)
    copies = np.from_dlpack(array, device="cpu", copy=True), np.asarray(array), np.array(array, np.float32)
    np.testing.assert_array_equal(np.from_dlpack(array, device="cpu"), a)
    array.copy_from(a + 1)
    for other in copies:
        np.testing.assert_array_equal(other, a, strict=True)
    if target == "host":
        assert np.shares_memory(np.from_dlpack(array, device="cpu", copy=False), np.from_dlpack(array))
    else:
        with pytest.raises(BufferError, match="takes a copy"):
            np.from_dlpack(array, device="cpu", copy=False)
    with pytest.raises(BufferError, match="unsupported device"):
        array.__dlpack__(dl_device=(8, 0))


def test_every_kind_of_stream():
    protocol = type("Stream", (), {"__cuda_stream__": lambda self: (0, 7)})()
    binding = type("CUstream", (), {"__int__": lambda self: 7})()
    streams = [protocol, binding, SimpleNamespace(cuda_stream=7), SimpleNamespace(ptr=7)]
    for stream in [*streams, 7, np.uint64(7), ctypes.c_void_p(7)]:
        assert stream_handle(stream, "cuda") == 7
    for stream in streams:
        with pytest.raises(lw.CallError, match="runs on opencl, but got a CUDA or HIP stream"):
            stream_handle(stream, "opencl")
    with pytest.raises(lw.CallError, match="runs on rocm, but got an OpenCL queue"):
        stream_handle(SimpleNamespace(int_ptr=7, flush=None), "rocm")


def test_the_wrong_device(add, opencl):
    a = lw.Array(8, lw.f32, opencl)
    with pytest.raises(lw.CallError, match=r"'A'.*opencl"):
        add(a, a)


def test_calls_from_many_threads(target):
    kernel = lw.build(add_schedule(), target)
    inputs = [whole_numbers(100 + n, seed=n)[:: 1 + n % 2] for n in range(16)]
    with ThreadPoolExecutor(4) as pool:
        for a, out in zip(inputs, pool.map(kernel, inputs, inputs), strict=True):
            np.testing.assert_array_equal(out, a + a)


def test_building_releases_the_gil():
    builder = threading.Thread(target=lw.build, args=(sgemm_schedule(191, 193, 197), "rocm:gfx900"))
    turns = 0
    builder.start()
    while builder.is_alive():
        turns += 1
        time.sleep(0.001)
    assert turns >= 5
