"""torch.compile(model, backend="lanewise")."""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import Graph, GraphModule, Node

import lanewise as lw
from lanewise._aten.attention import KERNELS
from lanewise._aten.decompositions import decompositions
from lanewise._aten.partition import Partition, Piece, log
from lanewise._aten.piece_kernel import Arguments, PieceKernel, emit_call
from lanewise._aten.translation import named_arguments, value_of

OPTIONS = ("precision", "records", "target")


def backend(
    module: Any, examples: Sequence[Any], mode: str | None = None, options: Mapping[str, Any] | None = None
) -> Any:
    for name in options or ():
        if name not in OPTIONS:
            raise lw.BuildError(f"the lanewise back end has no option '{name}'; it has {', '.join(OPTIONS)}")
    if mode is not None:
        log.warning(
            "mode='%s' has no effect; for a CUDA graph, capture the model with torch.cuda.graph", mode
        )
    compiler = functools.partial(compile_graph, options=options or {})
    return aot_autograd(
        fw_compiler=compiler,
        decompositions=decompositions(),
        partition_fn=min_cut_rematerialization_partition,
    )(module, examples)


def detach_kernel_state(graph: Graph) -> None:
    """PyTorch's attention kernels also return their lengths and the state of their dropout. With no
    dropout nothing reads that state, so it needs no kernel."""
    for node in list(graph.nodes):
        if node.target is not operator.getitem or getattr(node.args[0].target, "_opname", "") not in KERNELS:
            continue
        attention, value = node.args[0], value_of(node)
        if node.args[1] < 2 or named_arguments(attention)["dropout_p"] != 0:
            continue
        if isinstance(value, torch.Tensor):
            device = "cpu" if value.is_meta else value.device
            node.target, node.args, node.kwargs = (
                torch.ops.aten.empty.memory_format,
                (list(value.shape),),
                {"dtype": value.dtype, "device": device},
            )
            node.meta["val"] = value.new_empty(value.shape, device=device)
        elif value is None:
            node.target, node.args = tuple.__getitem__, ((None,), 0)
        else:
            node.target, node.args = torch.ops.aten.sym_size.int, (attention.args[node.args[1] - 4], 2)


def build(source: PieceKernel, arguments: Arguments, options: Mapping[str, Any]) -> Callable[..., Any]:
    gpu = f"{'rocm' if torch.version.hip else 'cuda'}:{source.device.index}"
    target = options.get("target", "host" if source.device.type == "cpu" else gpu)
    precision = options.get("precision", source.piece.precision or "exact")
    kernel = lw.build(arguments.all, target, options.get("records"), precision)
    log.debug("built %s", kernel.name, extra={"kernel": kernel, "arguments": arguments.all})

    def call(*inputs: Any) -> Any:  # FX calls only what has a name
        return kernel(*inputs)

    return call


class Rewrite:
    """The graph with a call for each piece."""

    def __init__(self) -> None:
        self.graph = Graph()
        self.made: dict[Node, Node] = {}

    def find(self, wanted: Any) -> Node:
        """A node, or a SymPy symbol."""
        if not isinstance(wanted, Node):
            return self._size(wanted)
        if wanted not in self.made:
            self.made[wanted] = self.graph.node_copy(wanted, self.find)
        return self.made[wanted]

    def _size(self, symbol: Any) -> Node:
        for node, own in self.made.items():
            value = value_of(node)
            for d, size in enumerate(value.shape if isinstance(value, torch.Tensor) else [value]):
                if isinstance(size, torch.SymInt) and size.node.expr == symbol:
                    return own if size is value else self.graph.call_method("size", (own, d))
        raise lw.BuildError(f"no input of the graph gives the size {symbol}")


def compile_graph(module: GraphModule, examples: Sequence[Any], options: Mapping[str, Any]) -> Any:
    detach_kernel_state(module.graph)
    partition = Partition(module.graph)
    sources = {
        step: PieceKernel(step, partition)
        for step in partition.steps
        if isinstance(step, Piece) and step.outputs
    }
    structures = {piece: source.structure() for piece, source in sources.items()}
    distinct = {structures[piece]: source for piece, source in reversed(sources.items())}
    arguments = {structure: Arguments(source) for structure, source in distinct.items()}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        kernels = {
            key: pool.submit(build, source, arguments[key], options) for key, source in distinct.items()
        }

    rewrite = Rewrite()
    for step in partition.steps:
        if not isinstance(step, Piece):
            rewrite.find(step)
        elif step in sources:
            key = structures[step]
            rewrite.made |= emit_call(
                rewrite.graph, sources[step], arguments[key], kernels[key].result(), rewrite.find
            )
    run = GraphModule(module, rewrite.graph).forward

    def without_gradients(*inputs: Any) -> Any:
        with torch.no_grad():  # AOTAutograd has made the gradient
            return run(*inputs)

    return make_boxed_func(without_gradients)
