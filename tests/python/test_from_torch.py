"""PyTorch functions as computes."""

import pytest

import lanewise as lw

torch = pytest.importorskip("torch")
F = torch.nn.functional


def test_arguments_have_the_names_of_the_function(target):
    def layer(x, weight, power):
        return F.gelu(x @ weight.T) ** power, x

    examples = torch.randn(5, 8), torch.randn(3, 8), 2
    arguments = lw.from_torch(layer, *examples)
    assert [(tensor.name, tensor.shape) for tensor in arguments[:3]] == [
        ("x", (5, 8)),
        ("weight", (3, 8)),
        ("pow_1", (5, 3)),
    ]
    assert "mm" in [stage.name for stage in lw.Schedule(arguments).stages()]
    torch.testing.assert_close(lw.build(arguments, target)(*examples[:2]), layer(*examples))


def test_a_module_takes_its_parameters_and_then_its_buffers():
    model, x = (
        torch.nn.Sequential(torch.nn.Conv2d(2, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.ReLU(True)).eval(),
        torch.randn(2, 2, 6, 6),
    )
    kernel = lw.build(lw.from_torch(model, x), "host")
    assert [argument.name for argument in kernel.arguments[1:3]] == ["0.weight", "0.bias"]
    with torch.no_grad():
        torch.testing.assert_close(kernel(x, *model.parameters(), *model.buffers()), model(x))


def test_run_time_sizes():
    def function(x, y):
        return torch.cat([x[1:] - x[:-1], y.softmax(0)]).flatten() * x.shape[0]

    arguments = lw.from_torch(
        function, torch.ones(4, 3), torch.ones(4, 3), dynamic_shapes=[{0: "n"}, {0: "n"}]
    )
    kernel = lw.build(arguments, "host")
    assert kernel.arguments[0].shape == ("n", 3)
    for n in (1, 2, 9):
        x, y = torch.randn(2, n, 3)
        torch.testing.assert_close(kernel(x, y.clone()), function(x, y))


def test_small_constants_and_changes_in_place_to_its_own_tensors():
    def function(x):
        y = x * torch.tensor([[1.0, 2.0], [3.0, -4.0]])
        y[0] += 1
        return y

    x = torch.randn(2, 2)
    torch.testing.assert_close(lw.build(lw.from_torch(function, x), "host")(x), function(x))


def test_an_index_out_of_range_reads_nan():
    x, index = torch.arange(3.0), torch.tensor([-1, 3])
    result = lw.build(lw.from_torch(lambda x, index: x[index], x, index), "host")(x, index)
    torch.testing.assert_close(result, torch.tensor([2, torch.nan]), equal_nan=True)


LARGE = torch.ones(100, 4)


@pytest.mark.parametrize(
    ("function", "sizes", "message"),
    [
        (torch.lgamma, (), "cannot express aten.lgamma.default: it has no rule"),
        (lambda x: x[x > 0], (), "cannot express aten.index.Tensor: .* depends on data"),
        (lambda x: x if x.sum() > 0 else -x, (), "needs the values of a tensor"),
        (torch.rand_like, (), "cannot express aten.rand"),
        (lambda x: x.to(torch.complex64), (), "no type for torch.complex64"),
        (lambda x: x.add_(1), (), "changes an input in place"),
        (lambda x: 3, (), "must return tensors"),
        (lambda x: x + LARGE, (), "a tensor of shape \\[100, 4\\] that is not among its arguments"),
        (lambda x: x.view(2, 2), [{0: "n"}], "works only where the size n is 4"),
        (
            lambda x: x if len(x.shape) and x.shape[0] > 3 else -x,
            [{0: "n"}],
            "branches on a run-time size: n > 3",
        ),
        (lambda x: x, [{1: "n"}], "must map dimensions of 'x', which has 1"),
        (lambda x: x, {"x": 0}, "must be a list with an entry for each example"),
        (5, (), "expected a function or a module, but got 5"),
    ],
)
def test_errors(function, sizes, message):
    with pytest.raises(lw.DefinitionError, match=message):
        lw.from_torch(function, torch.ones(4), dynamic_shapes=sizes)
