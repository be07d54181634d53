"""Traces a function to ATen operators, and gives those as a kernel's arguments."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch._subclasses.functional_tensor import dispatch_functionalize
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, ShapeEnv
from torch.utils._pytree import tree_leaves

import lanewise as lw
from lanewise._aten.decompositions import decompositions
from lanewise._aten.table import Inexpressible, convert, count
from lanewise._aten.translation import Translation, dtype_of, value_of

LARGEST_CONSTANT = 256


class Tracer:
    """Stands in for the examples with tensors that have no memory."""

    def __init__(self) -> None:
        self.shapes = ShapeEnv(duck_shape=False)
        self.mode = FakeTensorMode(shape_env=self.shapes, allow_non_fake_inputs=True)
        self.sizes: dict[str, Any] = {}

    def size(self, name: str, example: int) -> Any:
        if name not in self.sizes:
            hint = max(example, 2)  # PyTorch takes 0 and 1 for constants
            symbol = self.shapes.create_symbol(hint, ConstantSource(f"size{len(self.sizes)}"))
            self.sizes[name] = self.shapes.create_symintnode(symbol, hint=hint)
        return self.sizes[name]

    def stand_in(self, example: Any, name: str, varying: Mapping[int, str]) -> Any:
        shape = list(example.shape)
        marked = {d: f"{name}_{d}" for d in getattr(example, "_dynamo_dynamic_indices", ())}
        for d, size in (marked | dict(varying)).items():
            if not isinstance(d, int) or not -len(shape) <= d < len(shape) or not isinstance(size, str):
                raise lw.DefinitionError(
                    f"from_torch: dynamic_shapes must map dimensions of '{name}', which has {len(shape)}, "
                    f"to names; it has {d!r}: {size!r}"
                )
            shape[d] = self.size(size, example.shape[d])
        with self.mode:
            return torch.empty(
                shape, dtype=example.dtype, device="cpu" if example.is_meta else example.device
            )

    def trace(self, function: Callable[..., Any], inputs: Sequence[Any]) -> Any:
        def traced(*given: Any) -> Any:
            versions = [x._version for x in given]
            results = tree_leaves(function(*given))
            if versions != [x._version for x in given]:
                raise lw.DefinitionError(
                    "from_torch: the function changes an input in place, and computes are pure; "
                    "return the new value"
                )
            if not results or not all(isinstance(x, torch.Tensor) for x in results):
                raise lw.DefinitionError("from_torch: the function must return tensors, and nothing else")
            return results

        with self.mode, enable_python_dispatcher(), torch.no_grad():
            try:
                graph = make_fx(dispatch_functionalize(traced), decompositions())(*inputs)
            except GuardOnDataDependentSymNode as error:
                raise lw.DefinitionError(
                    "from_torch: the function needs the values of a tensor to decide what to do; "
                    "use torch.where"
                ) from error
        graph.graph.eliminate_dead_code()
        self.require_any_size()
        return graph

    def require_any_size(self) -> None:
        for name, size in self.sizes.items():
            if not size.node.expr.is_Symbol:
                raise lw.DefinitionError(
                    f"from_torch: the function works only where the size {name} is {size.node.hint}"
                )
        for guard in self.shapes.guards:
            if not guard.sloc.framework_loc.filename.startswith(torch.__path__[0]):
                condition = guard.expr.subs({size.node.expr: name for name, size in self.sizes.items()})
                raise lw.DefinitionError(f"from_torch: the function branches on a run-time size: {condition}")


def constant(value: Any, name: str) -> lw.Tensor:
    if value.numel() > LARGEST_CONSTANT:
        raise lw.DefinitionError(
            f"from_torch: the function uses a tensor of shape {list(value.shape)} that is not among its "
            f"arguments; pass it as one, since a constant has at most {LARGEST_CONSTANT} elements"
        )
    dtype = dtype_of(value)

    def element(*at: lw.Expr) -> lw.Expr:
        number = sum(i * count(value.shape[d + 1 :]) for d, i in enumerate(at))
        chosen = convert(0, dtype)
        for position, own in enumerate(value.flatten().tolist()):
            chosen = lw.select(number == position, convert(own, dtype), chosen)
        return chosen

    return lw.compute(list(value.shape), element, name)


def parameter_names(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except ValueError:  # a built-in function
        return []
    return [parameter.name for parameter in parameters if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD]


def from_torch(
    function: Callable[..., Any], examples: Sequence[Any], dynamic_shapes: Sequence[Mapping[int, str] | None]
) -> list[lw.Tensor]:
    if not callable(function):
        raise lw.DefinitionError(f"from_torch: expected a function or a module, but got {function!r}")
    if not isinstance(dynamic_shapes, Sequence) or len(dynamic_shapes) > len(examples):
        raise lw.DefinitionError(
            "from_torch: dynamic_shapes must be a list with an entry for each example, "
            'as in [{0: "batch"}, None]'
        )
    is_module = isinstance(function, torch.nn.Module)
    state = dict(itertools.chain(function.named_parameters(), function.named_buffers())) if is_module else {}  # type: ignore[attr-defined]
    names = dict(enumerate(parameter_names(function)))
    varying = dict(enumerate(dynamic_shapes))
    positions = [n for n, example in enumerate(examples) if isinstance(example, torch.Tensor)]
    given = [(examples[n], names.get(n, f"input{n}"), varying.get(n) or {}) for n in positions]
    given += [(tensor, name, {}) for name, tensor in state.items()]

    def call(*tensors: Any) -> Any:
        own = dict(enumerate(examples)) | dict(zip(positions, tensors, strict=False))
        if not is_module:
            return function(*own.values())
        return torch.func.functional_call(
            function, dict(zip(state, tensors[len(positions) :], strict=True)), tuple(own.values())
        )

    tracer = Tracer()
    module = tracer.trace(call, [tracer.stand_in(*own) for own in given])
    translation = Translation({size.node.expr: name for name, size in tracer.sizes.items()})
    return translate(module, translation, [name for _, name, _ in given])


def translate(module: Any, translation: Translation, input_names: Sequence[str]) -> list[lw.Tensor]:
    arguments: list[lw.Tensor] = []
    *nodes, output = module.graph.nodes
    for node in nodes:
        try:
            if node.op == "placeholder":
                arguments.append(translation.placeholder(value_of(node), input_names[len(arguments)]))
                translation.values[node] = arguments[-1]
            elif node.op == "get_attr":
                translation.values[node] = constant(getattr(module, node.target), node.name)
            elif not isinstance(value_of(node), torch.SymInt) or value_of(node).node.hint is None:
                translation.add(node)
        except Inexpressible as reason:
            subject = (
                f"the input '{input_names[len(arguments)]}'" if node.op == "placeholder" else node.target
            )
            raise lw.DefinitionError(f"from_torch cannot express {subject}: {reason}") from None
    for node in output.args[0]:
        result = translation.values[node]
        arguments.append(lw.ops.reshape(result, result.shape) if result in arguments else result)
    return arguments
