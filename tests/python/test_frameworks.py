"""Other libraries' arrays, wherever no GPU is needed."""

import threading
import weakref
from collections import UserDict

import numpy as np
import pytest
from programs import scale_and_argmax, whole_numbers
from schedules import add_schedule

import lanewise as lw


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(params=["cpu", "gpu"])
def place(request, torch):
    """A target, and PyTorch's name for its device."""
    return ("host", "cpu") if request.param == "cpu" else (request.getfixturevalue("gpu"), "cuda")


@pytest.mark.parametrize(("dtype", "name"), [(lw.f32, "float32"), (lw.bf16, "bfloat16"), (lw.i8, "int8")])
def test_torch(torch, place, dtype, name):
    target, device = place
    kernel, base = (
        lw.build(add_schedule(dtype), target),
        torch.arange(40, device=device).to(getattr(torch, name)),
    )
    for a in (base, base[1:], base[::3], base[3].expand(5), base[:0]):
        torch.testing.assert_close(kernel(a, a), a + a, rtol=0, atol=0)


@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
def test_torch_outputs_of_any_rank(torch, shape):
    A = lw.placeholder(shape, lw.f32, "A")
    kernel = lw.build([A, lw.compute(shape, lambda *at: lw.cast(A[at], lw.i16))], "host")
    torch.testing.assert_close(kernel(torch.ones(shape)), torch.ones(shape, dtype=torch.int16))


def test_torch_parameters_are_tensors(torch, add):
    a = torch.nn.Parameter(torch.ones(4))
    with torch.no_grad():
        assert add(a, a).tolist() == [2] * 4


@pytest.mark.parametrize(
    "make",
    [
        lambda torch: torch.ones(4, dtype=torch.complex64),
        lambda torch: torch.ones(4, dtype=torch.complex64).conj().imag,
        lambda torch: torch.ones(4).to_sparse(),
        lambda torch: torch.ones(4, device="meta"),
        lambda torch: torch.ones([1] * 9),
    ],
)
def test_torch_tensors_that_cannot_be_read(torch, add, make):
    with pytest.raises(lw.CallError, match="argument 'B'"):
        add(torch.ones(4), make(torch))


def test_torch_op_under_compile(torch, place):
    target, device = place
    op = lw.torch_op(lw.build(scale_and_argmax(), target), f"lanewise_test::scale_{device}")
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager" if device == "cpu" else "inductor")(graph, inputs)

    def model(x):
        best, scaled = op(x + 1, 2.0)
        return best, scaled - 1

    torch._dynamo.reset()
    compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=True)
    for shape in ((5, 7), (6, 9)):
        x = torch.randn(shape, device=device)
        torch.testing.assert_close(compiled(x), (x.argmax(1), (x + 1) * 2 - 1))
    assert len(graphs) == 1


def test_torch_op_whose_output_has_a_shape_of_its_own(torch):
    n = lw.size_var("n")
    A = lw.placeholder((n,), lw.f32, "A")
    op = lw.torch_op(lw.build([A, lw.compute(2 * n, lambda i: A[i // 2])], "host"), "lanewise_test::repeat")
    x = torch.arange(3.0)
    assert torch.compile(lambda x: op(x) + 1, backend="aot_eager", fullgraph=True)(x).tolist() == [
        1,
        1,
        2,
        2,
        3,
        3,
    ]


def test_torch_op_tells_sizes_of_one_name_apart(torch):
    A, B = (lw.placeholder((lw.size_var("n"),), lw.f32, name) for name in "AB")
    op = lw.torch_op(lw.build([A, B, lw.compute(A.shape, lambda i: A[i])], "host"), "lanewise_test::first")
    assert op(torch.empty(5, device="meta"), torch.empty(2, device="meta")).shape == (5,)


def test_jax():
    jax = pytest.importorskip("jax")
    target = "host" if jax.default_backend() == "cpu" else lw.best_target()
    kernel, x = lw.build(scale_and_argmax(), target), whole_numbers(5, 7)
    best, scaled = kernel(jax.numpy.asarray(x) + 1, 2.0)
    assert isinstance(scaled, jax.Array) and scaled.devices() == {jax.devices()[0]}
    np.testing.assert_array_equal(np.asarray(best), x.argmax(1), strict=True)
    np.testing.assert_array_equal(scaled - 2, 2 * x)
    with pytest.raises(lw.CallError, match=r"'best'.*read-only"):
        kernel(jax.numpy.asarray(x), best, 2.0, scaled)


def test_jax_before_it_had_enable_x64(monkeypatch):
    jax = pytest.importorskip("jax")
    if hasattr(jax, "enable_x64"):
        monkeypatch.setattr("jax.experimental.enable_x64", jax.enable_x64, raising=False)
        monkeypatch.delattr(jax, "enable_x64")
    x = jax.device_put(whole_numbers(5, 7), jax.devices("cpu")[0])
    best, _ = lw.build(scale_and_argmax(), "host")(x, 2.0)
    np.testing.assert_array_equal(np.asarray(best), np.asarray(x).argmax(1), strict=True)


def test_tuning_keeps_examples_that_are_made_on_demand_alive(torch):
    made = []

    class OnDemand(UserDict):
        def __getitem__(self, name):
            made.append(weakref.ref(example := torch.ones(8)))
            return example

    def schedule(knobs):
        assert made[-1]() is not None
        return add_schedule()

    assert lw.tune(schedule, "host", examples=OnDemand(A=None), budget=0, progress=False).seconds > 0


def test_pyopencl_with_its_own_queue_and_buffers(opencl):
    cl, cl_array = pytest.importorskip("pyopencl"), pytest.importorskip("pyopencl.array")
    context = cl.create_some_context(interactive=False)
    queue, kernel, host = cl.CommandQueue(context), lw.build(add_schedule(), opencl), whole_numbers(100)
    a = cl_array.to_device(queue, host)
    np.testing.assert_array_equal(kernel(a[1:51], a[::2]).get(), host[1:51] + host[::2])
    out = cl_array.Array(queue, 100, np.float32, data=cl.Buffer(context, cl.mem_flags.READ_WRITE, 400))
    kernel(a, a, out)
    np.testing.assert_array_equal(out.get(), 2 * host)
    with pytest.raises(lw.CallError, match=r"'B' belongs to stream .* but argument 'A'"):
        kernel(a, a.with_queue(cl.CommandQueue(context)))
    with pytest.raises(lw.CallError, match="overlap"):
        kernel(a[:50], a[:50], a[25:75])


def test_pyopencl_learns_that_an_output_is_pending(opencl):
    cl, cl_array = pytest.importorskip("pyopencl"), pytest.importorskip("pyopencl.array")
    context = cl.create_some_context(interactive=False)
    queue, other, gate = cl.CommandQueue(context), cl.CommandQueue(context), cl.UserEvent(context)
    kernel, a = lw.build(add_schedule(), opencl), cl_array.to_device(queue, np.ones(8, np.float32))
    out = cl_array.to_device(queue, np.zeros(8, np.float32))
    kernel(a, a)  # so that the call below has nothing to compile
    cl.enqueue_barrier(queue, wait_for=[gate])
    kernel(a, a, out)
    threading.Timer(0.2, gate.set_status, [cl.command_execution_status.COMPLETE]).start()
    assert out.get(queue=other).tolist() == [2] * 8
