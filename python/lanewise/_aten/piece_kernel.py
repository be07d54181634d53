"""One piece of a graph as a kernel's arguments, and as calls of that kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

import lanewise as lw
from lanewise._aten.partition import Partition, Piece, device_of, signature_of
from lanewise._aten.translation import Translation, dtype_of, operands_of, value_of


def _hint(size: Any) -> int:
    return size if isinstance(size, int) else size.node.hint or 2


def memory_order(value: Any) -> list[int]:
    """The dimensions, longest stride first. Those that have one element, or no stride, keep their places."""
    strides = [_hint(stride) for stride in value.stride()]
    moving = [d for d, size in enumerate(value.shape) if _hint(size) > 1 and strides[d] > 0]
    ordered = iter(sorted(moving, key=lambda d: -strides[d]))
    return [next(ordered) if d in moving else d for d in range(value.dim())]


def is_dense(value: Any) -> bool:
    step = 1
    for d in reversed(memory_order(value)):
        if _hint(value.shape[d]) > 1 and _hint(value.stride(d)) != step:
            return False
        step *= _hint(value.shape[d])
    return True


def inverse(order: Sequence[int]) -> list[int]:
    return [order.index(d) for d in range(len(order))]


def _transposed(x: lw.Tensor, order: Sequence[int]) -> lw.Tensor:
    return x if order == sorted(order) else lw.ops.transpose(x, order)


def _with_strides(x: Any, strides: Sequence[int]) -> Any:
    result = x.new_empty_strided(x.shape, strides)
    once = [slice(1) if stride == 0 else slice(None) for stride in strides]
    result[tuple(once)] = x[tuple(once)]
    return result


class PieceKernel:
    def __init__(self, piece: Piece, partition: Partition) -> None:
        self.piece, self.device = piece, device_of(piece.nodes[0])
        self.inputs: list[Node] = []
        self.nodes: list[Node] = []
        self._numbers: dict[Node, int] = {}
        self._partition = partition
        for output in piece.outputs:
            self._need(output)

    def _is_input(self, node: Node) -> bool:
        partition = self._partition
        if node not in partition.shared:
            return partition.piece_of.get(node) is not self.piece
        # Merging dimensions of run-time sizes takes a division for each element; PyTorch does it for free.
        value = value_of(node)
        merges = node.target is torch.ops.aten.view.default and value.dim() < value_of(node.args[0]).dim()
        sources = list(partition.sources(node)) if merges and not isinstance(value.numel(), int) else []
        return bool(sources) and all(partition.piece_of.get(source) is not self.piece for source in sources)

    def _need(self, node: Node) -> None:
        if node in self._numbers:
            return
        if self._is_input(node):
            self.inputs.append(node)
        else:
            for operand in operands_of(node):
                self._need(operand)
            self.nodes.append(node)
        self._numbers[node] = len(self._numbers)

    def structure(self) -> str:
        """Pieces with the same one can share a kernel."""
        ends = [
            (self._numbers[node], value_of(node).stride()) for node in (*self.inputs, *self.piece.outputs)
        ]
        nodes = [
            (signature_of(node), [self._numbers[own] for own in operands_of(node)]) for node in self.nodes
        ]
        return repr((self.piece.precision, ends, nodes))


class Arguments:
    """The kernel takes the piece's inputs in the order of their memory, and then an empty array for each
    size that none of them gives. It gives the outputs, and then whether every index was in range."""

    def __init__(self, source: PieceKernel) -> None:
        translation = Translation()
        self.all: list[Any] = []
        given = set()
        for node in source.inputs:
            value, order = value_of(node), memory_order(value_of(node))
            if value.device != source.device:
                self.all.append(number := lw.scalar(dtype_of(value), node.name))
                translation.values[node] = lw.compute((), lambda number=number: number, node.name)
                continue
            self.all.append(
                lw.placeholder(translation.shape([value.shape[d] for d in order]), dtype_of(value), node.name)
            )
            translation.values[node] = _transposed(self.all[-1], inverse(order))
            given |= {size.node.expr for size in value.shape if isinstance(size, torch.SymInt)}
        for node in source.nodes:
            translation.add(node)
        self.missing = [symbol for symbol in translation.sizes if symbol not in given]
        self.all += [lw.placeholder((translation.sizes[symbol], 0), lw.u8, "size") for symbol in self.missing]
        self.has_array = any(isinstance(argument, lw.Tensor) for argument in self.all)
        if not self.has_array:  # the outputs are made where the first array is
            self.all.append(lw.placeholder((0,), lw.u8, "place"))
        for node in source.piece.outputs:
            result = _transposed(translation.values[node], memory_order(value_of(node)))
            self.all.append(lw.ops.reshape(result, result.shape) if result in self.all else result)
        self.has_check = bool(translation.faults)
        if self.has_check:
            self.all.append(lw.compute((), lambda: sum(map(_any, translation.faults)) == 0, "indices_fit"))


def _any(faults: lw.Tensor) -> lw.Expr:
    axes = [lw.reduce_axis(extent) for extent in faults.shape]
    return lw.cast(lw.reduce_max(lw.cast(faults[axes], lw.u8), axes or lw.reduce_axis(1)), lw.i32)


def emit_call(
    graph: Graph,
    source: PieceKernel,
    arguments: Arguments,
    kernel: Callable[..., Any],
    find: Callable[[Any], Node],
) -> dict[Node, Node]:
    """Returns the new node for each output. `find` gives that of an earlier node, or of a size."""

    def permuted(x: Node, order: list[int]) -> Node:
        return x if order == sorted(order) else graph.call_method("permute", (x, *order))

    def empty(*shape: Any) -> Node:
        return graph.call_function(torch.empty, (shape,), {"dtype": torch.uint8, "device": source.device})

    passed = [
        permuted(find(node), memory_order(value_of(node)))
        if device_of(node) == source.device
        else graph.call_method("item", (find(node),))
        for node in source.inputs
    ]
    passed += [empty(find(symbol), 0) for symbol in arguments.missing] + (
        [] if arguments.has_array else [empty(0)]
    )
    call = torch.fx.Proxy(graph.call_function(kernel, tuple(passed)))
    count = len(source.piece.outputs) + arguments.has_check
    results = [call[n].node for n in range(count)] if count > 1 else [call.node]
    if arguments.has_check:
        graph.call_function(torch._assert_async, (results.pop(), "an index is out of range"))
    made = {}
    for node, result in zip(source.piece.outputs, results, strict=True):
        value = value_of(node)
        made[node] = permuted(result, inverse(memory_order(value)))
        if not is_dense(value) and all(isinstance(stride, int) for stride in value.stride()):
            made[node] = graph.call_function(_with_strides, (made[node], value.stride()))
    return made
