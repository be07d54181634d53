"""Models under torch.compile(backend="lanewise"), beside eager PyTorch."""

import copy
import logging

import pytest

import lanewise as lw

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
models = pytest.importorskip("whole_programs.models")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no cuda device is present")
    with torch.backends.cudnn.flags(allow_tf32=False):
        yield request.param


@pytest.fixture(autouse=True)
def log(caplog):
    torch.manual_seed(0)
    torch.compiler.reset()
    caplog.set_level(logging.DEBUG, "lanewise")
    return caplog


def kernels(log):
    return [record.kernel for record in log.records if hasattr(record, "kernel")]


def fall_backs(log):
    return [
        record.getMessage()
        for record in log.records
        if record.name == "lanewise" and record.levelno >= logging.WARNING
    ]


def compiled(function, **keywords):
    return torch.compile(function, backend="lanewise", fullgraph=True, **keywords)


@pytest.mark.parametrize("name", ["resnet", "vit", "llama"])
def test_a_model_matches_eager_with_no_fall_back(name, device, log):
    model, example = models.TINY[name]()
    model, example = model.to(device).eval(), example.to(device)
    with torch.no_grad():
        torch.testing.assert_close(compiled(model)(example), model(example), rtol=1e-3, atol=1e-4)
    assert fall_backs(log) == []


def test_equal_layers_share_their_kernels(log):
    model = nn.Sequential(*(nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.LayerNorm(8)) for _ in range(12)))
    x = torch.randn(3, 8)
    with torch.no_grad():
        torch.testing.assert_close(compiled(model)(x), model(x), rtol=1e-3, atol=1e-4)
    assert len(kernels(log)) == 1


@pytest.mark.parametrize("name", ["gpt", "resnet"])
def test_training_follows_eager(name, device, log):
    model, example = models.TINY[name]()
    eager, example = model.to(device), example.to(device)
    ours, losses = copy.deepcopy(eager), []
    for model, forward in ((eager, eager), (ours, compiled(ours))):
        optimiser = torch.optim.SGD(model.parameters(), 0.02)
        for _ in range(6):
            logits = forward(example).flatten(0, -2)
            loss = F.cross_entropy(logits, torch.arange(len(logits), device=device) % 7)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
    assert losses[5] < losses[0]
    torch.testing.assert_close(losses[6:], losses[:6], rtol=2e-3, atol=1e-4)
    torch.testing.assert_close(ours.state_dict(), eager.state_dict(), rtol=1e-2, atol=1e-3)
    assert fall_backs(log) == []


@pytest.mark.parametrize("name", ["llama", "resnet"])
def test_dynamic_shapes_compile_once(name, device, log):
    model, example = models.TINY[name]()
    model = model.to(device).eval()
    ours, counts = compiled(model, dynamic=True), set()
    # PyTorch itself guards on a size that equals another, and on the parity of a pooled one.
    for batch, length in ((5, 13), (6, 14), (7, 13)):
        x = torch.cat([example] * 4)[:batch, ..., :length].contiguous().to(device)
        with torch.no_grad():
            torch.testing.assert_close(ours(x), model(x), rtol=1e-3, atol=1e-4)
        counts.add(len(kernels(log)))
    assert len(counts) == 1
    assert fall_backs(log) == []


def test_sizes_that_no_array_gives_and_floats_that_vary(device):
    def function(x, count, scale):
        return x.sum() * scale + torch.arange(count, device=x.device) / count

    ours = compiled(function, dynamic=True)
    for count, scale in ((5, 0.5), (9, 1.5), (4, -2.0)):
        x = torch.randn(3, 7, device=device)
        torch.testing.assert_close(ours(x, count, scale), function(x, count, scale))


def test_views_mutation_and_strides(device):
    def function(x, cache):
        cache[:, 2] = x.mean((1, 2, 3))
        x[0].mul_(2)
        return x.relu(), cache.t(), (x + 1)[1:, ::2]

    x = torch.randn(3, 4, 5, 6, device=device).to(memory_format=torch.channels_last)
    ours, eager = ((x.clone(), torch.zeros(3, 4, device=device)) for _ in range(2))
    results = compiled(function)(*ours)
    torch.testing.assert_close((results, ours), (function(*eager), eager), check_stride=True)
    assert results[1].data_ptr() == ours[1].data_ptr()


def test_autocast(device):
    model, x = (
        nn.Sequential(nn.Linear(32, 16), nn.GELU(), nn.Linear(16, 8)).to(device),
        torch.randn(4, 32, device=device),
    )
    with torch.autocast(device, torch.bfloat16):
        results = compiled(model)(x), model(x)
    assert results[0].dtype is torch.bfloat16
    torch.testing.assert_close(*results, rtol=2e-2, atol=1e-2)
    gradients = [torch.autograd.grad(y.sum(), list(model.parameters())) for y in results]
    torch.testing.assert_close(*gradients, rtol=3e-2, atol=3e-2)


def test_what_has_no_rule_runs_in_pytorch_and_is_logged(device, log):
    def function(x):
        return F.dropout(torch.lgamma(x.exp()), 0.5).sin()

    x, results = torch.randn(50, device=device), []
    for run in (compiled(function), function):
        torch.manual_seed(1)
        results.append(run(x))
    torch.testing.assert_close(*results)
    assert fall_backs(log) == [
        "aten.lgamma.default runs in PyTorch: it has no rule",
        "aten.native_dropout.default runs in PyTorch: it draws from PyTorch's generator",
    ]


def test_an_index_out_of_range_is_an_error():
    ours, x = compiled(lambda x, i: x[i] * 2), torch.arange(4.0)
    assert ours(x, torch.tensor([-4, 3])).tolist() == [0, 6]
    with pytest.raises(RuntimeError, match="an index is out of range"):
        ours(x, torch.tensor([0, 4]))


def test_options(log):
    a = torch.randn(64, 64)
    torch.testing.assert_close(
        compiled(torch.mm, options={"target": "host:sm_80", "precision": "tf32"})(a, a),
        a @ a,
        rtol=1e-2,
        atol=5e-2,
    )
    assert "mma" in kernels(log)[0].source()
    with pytest.raises(Exception, match="no option 'speed'; it has precision, records, target") as caught:
        compiled(torch.sin, options={"speed": 1})(a)
    assert isinstance(caught.value.inner_exception, lw.BuildError)


def test_under_a_cuda_graph(gpu):
    ours, x = compiled(lambda x: torch.softmax(x @ x, -1)), torch.randn(64, 64, device="cuda")
    ours(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = ours(x)
    x.normal_()
    graph.replay()
    torch.testing.assert_close(y, torch.softmax(x @ x, -1), rtol=1e-3, atol=1e-4)
