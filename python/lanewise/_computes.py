"""compute() and recurrence(), which name their loops after the function's parameters."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from lanewise._native import DefinitionError, DType, Tensor, _compute, _recurrence

if TYPE_CHECKING:
    from lanewise._native import _Operand, _Shape


def _signature(fn: Callable[..., object]) -> inspect.Signature:
    if sys.version_info >= (3, 14):
        # Annotations are deferred, and may name what only a type checker imports.
        from annotationlib import Format

        return inspect.signature(fn, annotation_format=Format.STRING)
    return inspect.signature(fn)


def _index_names(fn: object, shape: object, name: str, leading: int = 0) -> list[str]:
    """One name for each dimension, or none if `fn` does not name them all."""
    if not callable(fn) or isinstance(fn, Tensor):
        raise DefinitionError(
            f"'{name}': expected a function of the indices, as in `lambda i: A[i]`, but got {fn!r}"
        )
    rank = len(shape) if isinstance(shape, (list, tuple)) else 1
    try:
        signature = _signature(fn)
    except ValueError:  # a built-in function
        return []
    try:
        signature.bind(*range(leading + rank))
    except TypeError:
        wanted = "the tensor itself and then " * leading + "one index for each"
        raise DefinitionError(
            f"'{name}' has rank {rank}, but its function takes {signature}; it must take {wanted} dimension"
        ) from None
    names = [p.name for p in signature.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD][leading:]
    return names[:rank] if len(names) >= rank else []


def compute(shape: _Shape, fn: Callable[..., _Operand], name: str = "compute") -> Tensor:
    """The tensor whose element at (i, j, ...) is fn(i, j, ...). Its loops take the parameters' names."""
    return _compute(shape, fn, name, _index_names(fn, shape, name))


def recurrence(
    shape: _Shape,
    dtype: DType,
    fn: Callable[..., _Operand],
    name: str = "recurrence",
    axis: int = -1,
    reverse: bool = False,
) -> Tensor:
    """Like compute(), but fn(self, i, j, ...) may read `self` at earlier positions of `axis`.

    With `reverse`, the axis runs backwards, so the earlier positions are the higher ones.
    """
    return _recurrence(shape, dtype, fn, name, axis, reverse, _index_names(fn, shape, name, leading=1))
