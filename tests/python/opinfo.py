"""Runs one of PyTorch's operator samples through the back end, and through eager PyTorch."""

import functools
import logging

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._functorch.aot_autograd import aot_function
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from lanewise._aten.backend import compile_graph
from lanewise._aten.decompositions import decompositions

TOLERANCES = {torch.float16: 4e-3, torch.bfloat16: 3e-2, torch.float32: 1e-4, torch.float64: 1e-7}


class FallBacks(logging.Handler):
    def __enter__(self):
        self.messages = []
        logging.getLogger("lanewise").addHandler(self)
        return self.messages

    def __exit__(self, *error):
        logging.getLogger("lanewise").removeHandler(self)

    def emit(self, record):
        self.messages += [record.getMessage()] if record.levelno >= logging.WARNING else []


def results_and_gradients(function, tensors):
    torch.manual_seed(42)  # as the samples of random operators do
    results = [x for x in tree_leaves(function(*tensors)) if isinstance(x, torch.Tensor)]
    moved, leaves = [x for x in results if x.requires_grad], [x for x in tensors if x.requires_grad]
    if not moved:
        return results
    random = torch.Generator().manual_seed(0)
    upstream = [torch.randn(x.shape, generator=random).to(x) for x in moved]
    return [*results, *torch.autograd.grad(moved, leaves, upstream, materialize_grads=True)]


def check_sample(op, sample, **options):
    """Returns what ran in PyTorch."""
    flat, layout = tree_flatten(((sample.input, *sample.args), sample.kwargs))
    places = [n for n, x in enumerate(flat) if isinstance(x, torch.Tensor)]

    def function(*tensors):
        arguments, keywords = tree_unflatten(
            list((dict(enumerate(flat)) | dict(zip(places, tensors, strict=True))).values()), layout
        )
        return op.op(*arguments, **keywords)

    def inputs():
        return [
            flat[n].detach().requires_grad_() if flat[n].requires_grad else flat[n].clone() for n in places
        ]

    expected = results_and_gradients(function, inputs())
    compiled = aot_function(
        function, functools.partial(compile_graph, options=options), decompositions=decompositions()
    )
    with FallBacks() as fall_backs, enable_python_dispatcher():
        actual = results_and_gradients(compiled, inputs())
    for got, wanted in zip(actual, expected, strict=True):
        tolerance = TOLERANCES.get(wanted.dtype, 0)
        size = (
            wanted.detach().double().nan_to_num(0, 0, 0).abs().max().item()
            if wanted.numel() and tolerance
            else 0
        )
        torch.testing.assert_close(
            got, wanted, rtol=tolerance, atol=tolerance * min(max(size, 1), 100), equal_nan=True
        )
    return fall_backs
