"""What PyTorch keeps track of: gradients, versions, traces and storage. And kernels as its operators."""

import copy
import io
import pickle
import subprocess
import sys

import pytest
from schedules import add_schedule

import lanewise as lw

torch = pytest.importorskip("torch")
make_fx = pytest.importorskip("torch.fx.experimental.proxy_tensor").make_fx
forward_ad = torch.autograd.forward_ad


@pytest.fixture(params=["call", "simulate"])
def run(request, add):
    return add if request.param == "call" else lambda *arrays: lw.simulate(add_schedule(), *arrays)


@pytest.mark.parametrize("part", [slice(None), slice(1, 3)])
def test_overwriting_what_autograd_saved_is_its_usual_error(run, part):
    w, x, buffer = torch.ones(4, requires_grad=True), torch.ones(4), torch.empty(4)
    run(x, x, buffer)
    loss = (w * buffer).sum() + (w * x).sum()
    with pytest.raises(lw.CallError, match="expected shape"):
        run(x, x[:1], buffer)
    assert torch.autograd.grad(loss, w, retain_graph=True)[0].tolist() == [3] * 4
    run(x[part], x[part], buffer[part])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_timing_takes_parameters_and_counts_as_a_write(add):
    w, out = torch.ones(4, requires_grad=True), torch.empty(4)
    assert lw.measure(add, w, w, out, repeats=1).median > 0 and out._version > 0


def test_a_tensor_that_requires_a_gradient_is_refused(run):
    w, x = torch.nn.Parameter(torch.ones(4)), torch.ones(4)
    for name, arguments in (("A", (w, x)), ("B", (x, w * 2)), ("C", (x, x, w))):
        with pytest.raises(lw.CallError, match=f"'{name}'.*requires a gradient.*torch_op.*detach.*no_grad"):
            run(*arguments)
    assert run(w.detach(), x).tolist() == [2] * 4
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            run(w, w, out := torch.empty(4))
        assert out.tolist() == [2] * 4


def test_an_autograd_function_may_call_a_kernel(add):
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: add(x, x))
        backward = jvp = staticmethod(lambda ctx, change: add(change, change))

    w = torch.ones(4, requires_grad=True)
    (Double.apply(w) + w).sum().backward()
    assert w.grad.tolist() == [3] * 4
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(torch.ones(4), torch.ones(4))
        assert forward_ad.unpack_dual(Double.apply(dual)).tangent.tolist() == [2] * 4
        with pytest.raises(lw.CallError, match=r"'B'.*has a tangent"):
            add(torch.ones(4), dual)


class Calls(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x, x) + 1


TRACERS = {
    "make_fx": lambda model, x: make_fx(model)(x),
    "make_fx symbolic": lambda model, x: make_fx(model, tracing_mode="symbolic")(x),
    "make_fx before dispatch": lambda model, x: make_fx(model, pre_dispatch=True)(x),
    "jit.trace": lambda model, x: torch.jit.trace(model, x),
    "export": lambda model, x: torch.export.export(model, (x,), strict=False).module(),
    "functionalize": lambda model, x: torch.func.functionalize(model),
    "vmap": lambda model, x: lambda y: torch.vmap(model)(y[None])[0],
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_tracer_refuses_a_call_and_records_an_operator(add, tracer):
    example, x = torch.ones(4), torch.arange(4.0)
    with pytest.raises(lw.CallError, match=r"'A'.*torch_op"):
        TRACERS[tracer](Calls(add), example)(x)
    traced = TRACERS[tracer](Calls(lw.torch_op(add, "lanewise_test::add")), example)
    assert traced(x).tolist() == [1, 3, 5, 7]


def test_modes_that_only_watch_are_no_obstacle(add):
    from torch.utils.flop_counter import FlopCounterMode

    x = torch.ones(4)
    for mode in (torch.device("cpu"), FlopCounterMode(display=False)):
        with mode:
            assert add(x, x).tolist() == [2] * 4
    assert torch.compile(Calls(add), backend="aot_eager")(x).tolist() == [3] * 4


@pytest.mark.parametrize("kept_bytes", [0, 20, 31])
@pytest.mark.parametrize("position", range(3))
def test_a_tensor_whose_storage_has_shrunk(run, kept_bytes, position):
    whole, arguments = torch.ones(2, 4), [torch.ones(4) for _ in range(3)]
    arguments[position] = row = whole[1]
    whole.untyped_storage().resize_(kept_bytes)
    problem = f"need 32 bytes of storage, and it has {kept_bytes}"
    with pytest.raises(lw.CallError, match=f"'{'ABC'[position]}'.*{problem}"):
        run(*arguments)
    with pytest.raises(lw.CallError, match=problem):
        lw.Array.from_host(row, "host")


def test_tensors_that_never_had_memory(add):
    with torch._subclasses.FakeTensorMode():
        fake = torch.ones(5)[1:]
    reasons = {
        "FakeTensor": fake,
        "meta": torch.ones(4, device="meta"),
        "no memory": torch._efficientzerotensor(5)[1:],
    }
    for reason, tensor in reasons.items():
        with pytest.raises(lw.CallError, match=f"'B'.*{reason}"):
            add(torch.ones(4), tensor)


@pytest.fixture(params=["cpu", "gpu"])
def place(request):
    """A target, and PyTorch's name for its device."""
    return ("host", "cpu") if request.param == "cpu" else (request.getfixturevalue("gpu"), "cuda")


def compiled(model, device="cpu", **options):
    """The model, and a list that gains a graph each time it has been compiled."""
    graphs = []

    def backend(graph, inputs):
        result = torch._dynamo.lookup_backend("aot_eager" if device == "cpu" else "inductor")(graph, inputs)
        graphs.append(graph)
        return result

    torch._dynamo.reset()
    return torch.compile(model, backend=backend, fullgraph=True, **options), graphs


@pytest.mark.parametrize(
    ("given", "made", "expected"),
    [
        (lambda n: n, lambda n: n - 1, lambda size: size - 1),
        (lambda n: n, lambda n: (n + 2) // 3, lambda size: (size + 2) // 3),
        (lambda n: n, lambda n: lw.minimum(n * n, 100), lambda size: min(size * size, 100)),
        (lambda n: 2 * n + 1, lambda n: n + n % 4, lambda size: size // 2 + size // 2 % 4),
    ],
)
def test_an_operator_compiles_once_for_all_sizes(given, made, expected):
    n = lw.size_var("n")
    arguments = [lw.placeholder((given(n),), lw.f32, "X"), lw.compute((made(n),), lambda i: 1.0 * i)]
    op = lw.torch_op(lw.build(arguments, "host"), "lanewise_test::count")
    model, graphs = compiled(lambda x: op(x) + op(x).shape[0], dynamic=True)
    for size in (7, 9, 13, 21):
        torch.testing.assert_close(
            model(torch.ones(size)), torch.arange(float(expected(size))) + expected(size)
        )
    assert len(graphs) == 1


def scaling(target="host", dtype=lw.f32, in_place=False):
    X, alpha = lw.placeholder((lw.size_var("n"),), dtype, "X"), lw.scalar(dtype, "alpha")
    Y = lw.compute(X.shape, lambda i: alpha * X[i], "Y")
    return lw.build(lw.Schedule([X, alpha, Y], in_place={Y: X} if in_place else None), target)


def keep_alpha(ctx, inputs, output):
    ctx.alpha = inputs[1]


def scale_gradient(ctx, gradient):
    return gradient * ctx.alpha, None


def test_an_operator_compiles_once_for_all_values_of_a_float(place):
    target, device = place
    op = lw.torch_op(scaling(target, lw.f64), "lanewise_test::scale")
    op.register_autograd(scale_gradient, setup_context=keep_alpha)
    model, graphs = compiled(lambda x, alpha: op(op(x, alpha), 2.0), device, dynamic=True)
    for alpha in (0.1, 0.7, -3.3, 1e200):
        x = torch.ones(4, dtype=torch.float64, device=device, requires_grad=True)
        (y := model(x, alpha)).sum().backward()
        assert y.tolist() == x.grad.tolist() == [2 * alpha] * 4
    assert len(graphs) == 1
    assert torch.ops.lanewise_test.scale(x, 3.0).tolist() == op(x, torch.tensor(3.0)).tolist() == [3] * 4
    assert set(torch.library.opcheck(op, (x, 2.0)).values()) == {"SUCCESS"}


def test_an_operator_works_in_place(place):
    target, device = place
    op, x = lw.torch_op(scaling(target, in_place=True), "lanewise_test::scale_"), torch.ones(4, device=device)
    assert op(x, 2.0) is x and x.tolist() == [2] * 4 and x._version > 0
    model, graphs = compiled(lambda x, alpha: op(x, alpha) + 1, device, dynamic=True)
    assert [model(x, alpha)[0].item() for alpha in (3.0, 0.5)] == [7, 4]
    assert x.tolist() == [3] * 4 and len(graphs) == 1
    with pytest.raises(lw.CallError, match="can have no gradient"):
        op(torch.ones(4, device=device, requires_grad=True) * 2, 2.0)
    with pytest.raises(lw.CallError, match="in_place=False"):
        op.register_autograd(scale_gradient)
    pure = lw.torch_op(scaling(target, in_place=True), "lanewise_test::scale", in_place=False)
    assert (pure(x, 2.0).tolist(), x.tolist()) == ([6] * 4, [3] * 4)


def test_an_operator_with_outputs_of_both_sorts():
    A, B = (lw.placeholder((3,), lw.f32, name) for name in "AB")
    total, step = lw.compute(3, lambda i: A[i] + B[i]), lw.compute(3, lambda i: B[i] * 5)
    op = lw.torch_op(
        lw.build(lw.Schedule([step, A, B, total], in_place={step: B}), "host"), "lanewise_test::both"
    )
    for model in (op, compiled(lambda a, b: op(a, b))[0]):
        a, b = torch.ones(3), torch.ones(3)
        assert [x.tolist() for x in (*model(a, b), a, b)] == [[5] * 3, [2] * 3, [1] * 3, [5] * 3]


def test_an_operator_of_scalars_alone(place):
    target, device = place
    first, step = lw.scalar(lw.i32, "first"), lw.scalar(lw.f32, "step")
    op = lw.torch_op(
        lw.build([first, step, lw.compute(3, lambda i: first + step * i)], target), "lanewise_test::ramp"
    )
    for model in (op, compiled(lambda *scalars: op(*scalars) * 1, device, dynamic=True)[0]):
        torch.testing.assert_close(model(4, 0.5), torch.tensor([4, 4.5, 5], device=device))
    constant = lw.torch_op(lw.build([lw.compute(2, lambda i: 1.5)], target), "lanewise_test::constant")
    assert compiled(lambda: constant() * 2, device)[0]().tolist() == [3, 3]


def test_an_operator_needs_a_kernel_and_a_name(add):
    with pytest.raises(lw.CallError, match="expected a kernel"):
        lw.torch_op(None, "lanewise_test::none")
    with pytest.raises(lw.CallError, match="mylib::softmax"):
        lw.torch_op(add, "add")


def test_a_model_with_kernels_is_copied_and_saved(add):
    for function in (add, lw.torch_op(add, "lanewise_test::add")):
        model, file = Calls(function), io.BytesIO()
        torch.save(model, file)
        for other in (copy.deepcopy(model), torch.load(io.BytesIO(file.getvalue()), weights_only=False)):
            assert other(torch.ones(2)).tolist() == [3, 3]
    lw.torch_op(scaling(), "lanewise_test::add")
    with pytest.raises(lw.CallError, match="another kernel of that name"):
        torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def test_an_operator_is_unpickled_in_another_process():
    script = "import pickle, sys, torch; print(pickle.load(sys.stdin.buffer)(torch.ones(2), 3.0).tolist())"
    pickled = pickle.dumps(lw.torch_op(scaling(), "lanewise_test::scale"))
    assert subprocess.check_output([sys.executable, "-c", script], input=pickled).strip() == b"[3.0, 3.0]"


def test_the_accelerators_stream(place):
    target, device = place
    kernel, x = lw.build(add_schedule(), target), torch.ones(4, device=device)
    if device == "cpu":
        for stream in (torch.Stream(device="cpu"), torch.cpu.current_stream()):
            assert kernel(x, x, stream=stream).tolist() == [2] * 4
        return
    kernel(x, x)
    torch.cuda.synchronize()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        x.fill_(2)
        stream = torch.accelerator.current_stream()
    y = kernel(x, x, stream=stream)
    side.synchronize()
    assert y.tolist() == [4] * 4
