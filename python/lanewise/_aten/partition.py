"""Cuts a graph into the runs of nodes that become kernels, and the nodes that PyTorch runs."""

from __future__ import annotations

import logging
import operator
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Graph, Node

from lanewise._aten.table import RULES, Inexpressible, Kind
from lanewise._aten.translation import SYMBOLIC, Translation, arguments_of, operands_of, value_of

log = logging.getLogger("lanewise")

# A larger graph is cut before each product, whose operands are in memory anyway. The layers of a model
# then give equal pieces, which are built once.
LARGEST_WHOLE_GRAPH = 48
LARGEST_PIECE = 160


@dataclass(eq=False)
class Piece:
    nodes: list[Node] = field(default_factory=list)
    outputs: dict[Node, None] = field(default_factory=dict)  # an ordered set
    precision: str | None = None  # of its products, if it has any


def tensors_in(value: Any) -> list[Any]:
    return [
        own
        for own in (value if isinstance(value, list | tuple) else [value])
        if isinstance(own, torch.Tensor)
    ]


def device_of(node: Node) -> Any:
    return tensors_in(value_of(node))[0].device


def kind_of(node: Node) -> Kind:
    return kind_of(node.args[0]) if node.target is operator.getitem else RULES[node.target].kind


def precision_of(node: Node) -> str | None:
    """What PyTorch's flags allow a product."""
    name = getattr(node.target, "_opname", "")
    if name not in ("mm", "addmm", "bmm", "convolution", "convolution_backward"):
        return None
    if tensors_in(value_of(node))[0].dtype is not torch.float32 or device_of(node).type != "cuda":
        return "exact"
    flags = torch.backends.cudnn.conv if "convolution" in name else torch.backends.cuda.matmul
    return "tf32" if flags.fp32_precision == "tf32" else "exact"


def describe(given: Any) -> Any:
    """All that a rule sees of an argument or a result."""
    if isinstance(given, Node):
        return describe(value_of(given))
    if isinstance(given, list | tuple):
        return [describe(own) for own in given]
    return (
        (given.dtype, given.device, given.layout, given.shape) if isinstance(given, torch.Tensor) else given
    )


def signature_of(node: Node) -> str:
    arguments = node.args[1] if node.target is operator.getitem else list(arguments_of(node).values())
    return repr((node.target, describe(arguments), describe(node)))


def check_expressible(node: Node) -> None:
    operands, device = operands_of(node), device_of(node)
    if device.type not in ("cpu", "cuda"):
        raise Inexpressible(f"Lanewise has no back end for {device.type} tensors")
    # A number on the CPU becomes a scalar of the kernel.
    if any(
        device_of(own) != device and (device_of(own).type != "cpu" or value_of(own).dim() > 0)
        for own in operands
    ):
        raise Inexpressible("it copies between devices")
    trial = Translation()
    trial.values = {own: trial.placeholder(value_of(own), own.name) for own in operands}
    trial.add(node)


class Partition:
    def __init__(self, graph: Graph) -> None:
        self.steps: list[Piece | Node] = []
        self.piece_of: dict[Node, Piece] = {}
        # Each piece that needs one of these computes it again. For anything else, PyTorch runs it.
        self.shared: set[Node] = set()
        self._verdicts: dict[str, str | None] = {}
        self._expressible: set[Node] = set()
        self._classify(graph)
        self._cut(graph)
        for node in graph.nodes:
            if node not in self.shared and (node.users or node.op != "call_function" or not _is_number(node)):
                self._export_what_is_read_by(node)

    def sources(self, node: Node) -> Iterator[Node]:
        """What a node reads, through shared ones."""
        seen, open_nodes = set(), [node]
        while open_nodes:
            own = open_nodes.pop()
            for operand in operands_of(own) if node in self._expressible else own.all_input_nodes:
                if operand not in seen:
                    seen.add(operand)
                    if operand in self.shared:
                        open_nodes.append(operand)
                    else:
                        yield operand

    def _obstacle(self, node: Node) -> str | None:
        if node.target not in RULES:
            tags = getattr(node.target, "tags", ())
            return (
                "it draws from PyTorch's generator"
                if torch.Tag.nondeterministic_seeded in tags
                else "it has no rule"
            )
        signature = signature_of(node)
        if signature not in self._verdicts:
            try:
                self._verdicts[signature] = None
                check_expressible(node)
            except Inexpressible as reason:
                self._verdicts[signature] = str(reason)
        return self._verdicts[signature]

    def _classify(self, graph: Graph) -> None:
        obstacles: dict[tuple[Any, str], None] = {}
        for node in graph.nodes:
            if node.op != "call_function" or _is_number(node):
                continue
            if node.target is operator.getitem:
                if node.args[0] in self._expressible:
                    self._expressible.add(node)
            elif reason := self._obstacle(node):
                obstacles[node.target, reason] = None
            else:
                self._expressible.add(node)
        for target, reason in obstacles:
            if not getattr(target, "is_view", False):  # which launches nothing
                log.warning("%s runs in PyTorch: %s", target, reason)

    def _cut(self, graph: Graph) -> None:
        is_large = sum(kind_of(node) != "view" for node in self._expressible) > LARGEST_WHOLE_GRAPH
        constants: set[Node] = set()
        piece = Piece()
        for node in graph.nodes:
            if node not in self._expressible:
                if any(self.piece_of.get(source) is piece for source in self.sources(node)):
                    piece = self._close(piece)
                self.steps.append(node)
                continue
            kind, precision = kind_of(node), precision_of(node)
            is_constant = (
                kind in ("view", "formula")
                and constants.issuperset(operands_of(node))
                and self._expressible.issuperset(node.users)
            )
            if is_constant:
                constants.add(node)
            if is_constant or kind == "view":
                self.shared.add(node)
                continue
            if node.target is operator.getitem:
                self._add(node, self.piece_of[node.args[0]])
                continue
            has_product = any(kind_of(own) == "product" for own in piece.nodes)
            if piece.nodes and (
                len(piece.nodes) >= LARGEST_PIECE
                or device_of(node) != device_of(piece.nodes[0])
                or (is_large and kind == "product" and has_product)
                or (precision and piece.precision and precision != piece.precision)
            ):
                piece = self._close(piece)
            self._add(node, piece)
            piece.precision = piece.precision or precision

    def _add(self, node: Node, piece: Piece) -> None:
        piece.nodes.append(node)
        self.piece_of[node] = piece

    def _close(self, piece: Piece) -> Piece:
        self.steps.append(piece)
        return Piece()

    def _export_what_is_read_by(self, node: Node) -> None:
        for source in self.sources(node):
            if source in self.piece_of and self.piece_of[source] is not self.piece_of.get(node):
                self.piece_of[source].outputs[source] = None


def _is_number(node: Node) -> bool:
    return isinstance(value_of(node), (*SYMBOLIC, int, float))
