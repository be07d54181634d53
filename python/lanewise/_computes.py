"""compute(), recurrence() and scan(), which name their loops after the function's parameters."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, overload

from lanewise._native import DefinitionError, DType, Tensor, _compute, _recurrence, _scan

if TYPE_CHECKING:
    from lanewise._native import _Combine, _NameList, _Operand, _Shape, _Values


def _signature(fn: Callable[..., object]) -> inspect.Signature:
    if sys.version_info >= (3, 14):
        # Annotations are deferred, and may name what only a type checker imports.
        from annotationlib import Format

        return inspect.signature(fn, annotation_format=Format.STRING)
    return inspect.signature(fn)


def _rank(shape: object) -> int:
    return len(shape) if isinstance(shape, (list, tuple)) else 1


def _takes(fn: Callable[..., object], count: int) -> bool:
    try:
        _signature(fn).bind(*range(count))
    except (TypeError, ValueError):
        return False
    return True


def _index_names(fn: object, shape: object, name: object, leading: int = 0) -> list[str]:
    """One name for each dimension, or none if `fn` does not name them all."""
    if not callable(fn) or isinstance(fn, Tensor):
        raise DefinitionError(
            f"'{name}': expected a function of the indices, as in `lambda i: A[i]`, but got {fn!r}"
        )
    rank = _rank(shape)
    try:
        signature = _signature(fn)
    except ValueError:  # a built-in function
        return []
    if not _takes(fn, leading + rank):
        wanted = "the tensor itself and then " * min(leading, 1) + "one index for each"
        raise DefinitionError(
            f"'{name}' has rank {rank}, but its function takes {signature}; it must take {wanted} dimension"
        )
    names = [p.name for p in signature.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD][leading:]
    return names[:rank] if len(names) >= rank else []


@overload
def compute(shape: _Shape, fn: Callable[..., _Operand], name: str = "compute") -> Tensor: ...
@overload
def compute(shape: _Shape, fn: Callable[..., Sequence[_Operand]], name: _NameList) -> tuple[Tensor, ...]: ...
def compute(shape: _Shape, fn: Callable[..., _Values], name: str | _NameList = "compute") -> Any:
    """The tensor whose element at (i, j, ...) is fn(i, j, ...). Its loops take the parameters' names.

    If `fn` returns a tuple and `name` is a list, one stage gives a tensor for each.
    """
    return _compute(shape, fn, name, _index_names(fn, shape, name))


@overload
def recurrence(
    shape: _Shape,
    dtype: DType,
    fn: Callable[..., _Operand],
    name: str = "recurrence",
    axis: int = -1,
    reverse: bool = False,
) -> Tensor: ...
@overload
def recurrence(
    shape: _Shape,
    dtype: Sequence[DType],
    fn: Callable[..., Sequence[_Operand]],
    name: _NameList,
    axis: int = -1,
    reverse: bool = False,
) -> tuple[Tensor, ...]: ...
def recurrence(
    shape: _Shape,
    dtype: DType | Sequence[DType],
    fn: Callable[..., _Values],
    name: str | _NameList = "recurrence",
    axis: int = -1,
    reverse: bool = False,
) -> Any:
    """Like compute(), but fn(self, i, j, ...) may read `self` at earlier positions of `axis`.

    With `reverse`, the axis runs backwards, so the earlier positions are the higher ones. With lists of
    types and of names, `self` is a tuple of the tensors; `fn` may instead take each of them as a parameter.
    """
    if not isinstance(name, str) and isinstance(name, Sequence) and not _takes(fn, 1 + _rank(shape)):
        index_names = _index_names(fn, shape, name, leading=len(name))
        return _recurrence(
            shape, dtype, lambda selves, *at: fn(*selves, *at), name, axis, reverse, index_names
        )
    return _recurrence(shape, dtype, fn, name, axis, reverse, _index_names(fn, shape, name, leading=1))


@overload
def scan(
    shape: _Shape,
    fn: Callable[..., _Operand],
    name: str = "scan",
    combine: _Combine = "sum",
    axis: int = -1,
    reverse: bool = False,
) -> Tensor: ...
@overload
def scan(
    shape: _Shape,
    fn: Callable[..., Sequence[_Operand]],
    name: _NameList,
    combine: _Combine = "sum",
    axis: int = -1,
    reverse: bool = False,
) -> tuple[Tensor, ...]: ...
def scan(
    shape: _Shape,
    fn: Callable[..., _Values],
    name: str | _NameList = "scan",
    combine: _Combine = "sum",
    axis: int = -1,
    reverse: bool = False,
) -> Any:
    """Each element combines the term fn(i, j, ...) with all those before it along `axis`.

    Unlike a recurrence, it may be associated in any order, so it is parallel along that axis too.
    """
    return _scan(shape, fn, name, combine, axis, reverse, _index_names(fn, shape, name))
