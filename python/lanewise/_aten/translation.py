"""The nodes of an FX graph of ATen operators, as computes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.utils._sympy.symbol import SymT, symbol_is_type

import lanewise as lw
from lanewise._aten.table import RULES, Extent, Inexpressible, Site
from lanewise._frameworks import from_torch_dtype

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_SIZE_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Max": lw.maximum,
    "Min": lw.minimum,
}


def value_of(node: Node) -> Any:
    return node.meta.get("val")


def dtype_of(value: Any) -> lw.DType:
    if value.layout is not torch.strided or value.is_conj() or value.is_neg():
        raise Inexpressible("its tensors are not plain arrays")
    try:
        return from_torch_dtype(value.dtype)
    except lw.CallError as error:
        raise Inexpressible(error) from None


def named_arguments(node: Node) -> dict[str, Any]:
    """Every argument of the operator's schema, in order."""
    named = {}
    for position, formal in enumerate(node.target._schema.arguments):
        given = (
            node.args[position]
            if position < len(node.args)
            else node.kwargs.get(formal.name, formal.default_value)
        )
        named["x" if formal.name == "self" else formal.name] = given
    return named


def arguments_of(node: Node) -> dict[str, Any]:
    """Those that the node's rule takes."""
    if node.target is operator.getitem:
        return {"x": node.args[0]}
    names = RULES[node.target].names
    return {name: given for name, given in named_arguments(node).items() if names is None or name in names}


def operands_of(node: Node) -> list[Node]:
    """The nodes whose elements a node's compute may read."""
    found: list[Node] = []
    torch.fx.map_arg(arguments_of(node), found.append)
    return [own for own in found if not isinstance(value_of(own), (*SYMBOLIC, int))]


class Translation:
    def __init__(self, size_names: dict[Any, str] | None = None) -> None:
        self.values: dict[Node, Any] = {}
        self.sizes: dict[Any, lw.Expr] = {}  # by SymPy's symbol
        self.size_names = size_names or {}
        self.faults: list[lw.Tensor] = []

    def extent(self, size: Any) -> Extent:
        return self._of_sizes(size.node.expr) if isinstance(size, SYMBOLIC) else size

    def shape(self, sizes: Sequence[Any]) -> list[Extent]:
        return [self.extent(size) for size in sizes]

    def placeholder(self, value: Any, name: str) -> lw.Tensor:
        return lw.placeholder(self.shape(value.shape), dtype_of(value), name)

    def add(self, node: Node) -> Any:
        """Its operands must be in `values`. Raises Inexpressible."""
        if node.target is operator.getitem:
            result = self.values[node.args[0]][node.args[1]]
        else:
            try:
                result = self._apply(node)
            except lw.DefinitionError as error:
                raise Inexpressible(error) from None
        self.values[node] = result
        return result

    def _apply(self, node: Node) -> Any:
        if node.target not in RULES:
            raise Inexpressible("it has no rule")
        value, rule = value_of(node), RULES[node.target]
        results = [value] if isinstance(value, torch.Tensor) else value
        tensors = [own if isinstance(own, torch.Tensor) else torch.empty(0, device="meta") for own in results]
        site = Site(
            node.name,
            [self.shape(own.shape) for own in tensors],
            [dtype_of(own) for own in tensors],
            self.faults,
        )
        if any(isinstance(extent, int) and extent == 0 for extent in site.shape) and len(tensors) == 1:
            made = site.result(lambda at: 0)
        else:
            given = torch.fx.node.map_aggregate(arguments_of(node), self._argument)
            made = (
                rule.function(site, *given.values()) if rule.names is None else rule.function(site, **given)
            )
        listed = made if isinstance(made, list) else [made]
        return listed[0] if isinstance(value, torch.Tensor) else listed

    def _argument(self, given: Any) -> Any:
        if isinstance(given, complex):
            raise Inexpressible("Lanewise has no complex numbers")
        if not isinstance(given, Node):
            return given
        return self.values[given] if given in self.values else self.extent(value_of(given))

    def _of_sizes(self, formula: Any) -> Extent:
        kind = type(formula).__name__
        if formula.is_Integer:
            return int(formula)
        if formula.is_Symbol and symbol_is_type(formula, SymT.SIZE):
            if formula not in self.sizes:
                self.sizes[formula] = lw.size_var(self.size_names.get(formula, f"s{len(self.sizes)}"))
            return self.sizes[formula]
        if formula.is_Symbol:
            raise Inexpressible("it needs a number that depends on data")
        if kind == "Pow" and formula.exp.is_Integer and formula.exp > 0:
            return functools.reduce(operator.mul, [self._of_sizes(formula.base)] * int(formula.exp))
        if kind not in _SIZE_ARITHMETIC:
            raise Inexpressible(f"it needs {formula}, which is not a sum, product or quotient of sizes")
        return functools.reduce(_SIZE_ARITHMETIC[kind], map(self._of_sizes, formula.args))
