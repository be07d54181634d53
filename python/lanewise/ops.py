"""Ready computes, with PyTorch's meanings. They add up f16 and bf16 in f32, and keep the input's type."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias, TypeVar

from lanewise._native import DefinitionError, Tensor, _ops

if TYPE_CHECKING:
    from lanewise._native import _Operand, _Shape

_Numbers: TypeAlias = int | Sequence[int]
_Result = TypeVar("_Result")


def _call(operator: Callable[..., _Result], *arguments: object) -> _Result:
    try:
        return operator(*arguments)
    except TypeError:
        name = operator.__name__
        raise DefinitionError(f"ops.{name} cannot take {arguments}; see help(lw.ops.{name})") from None


def _lists(*given: _Numbers) -> list[Sequence[int]]:
    return [numbers if isinstance(numbers, Sequence) else [numbers] for numbers in given]


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """The product of the last two dimensions; the others broadcast."""
    return _call(_ops.matmul, a, b)


def conv(
    x: Tensor,
    weight: Tensor,
    stride: _Numbers = 1,
    padding: _Numbers = 0,
    dilation: _Numbers = 1,
    groups: int = 1,
) -> Tensor:
    """x is [batch, channels, ...] and weight is [filters, channels / groups, ...], in 1 to 3 dimensions."""
    return _call(_ops.conv, x, weight, _lists(stride, padding, dilation), groups)


def conv_transpose(
    x: Tensor,
    weight: Tensor,
    stride: _Numbers = 1,
    padding: _Numbers = 0,
    dilation: _Numbers = 1,
    groups: int = 1,
    output_padding: _Numbers = 0,
) -> Tensor:
    """The transpose of conv(). weight is [channels, filters / groups, ...]."""
    return _call(_ops.conv_transpose, x, weight, _lists(stride, padding, dilation, output_padding), groups)


def max_pool(
    x: Tensor, size: _Numbers, stride: _Numbers = (), padding: _Numbers = 0, dilation: _Numbers = 1
) -> Tensor:
    """Over windows of [batch, channels, ...]. The stride defaults to the size, and padding is ignored."""
    return _call(_ops.max_pool, x, _lists(size, stride, padding, dilation))


def avg_pool(
    x: Tensor, size: _Numbers, stride: _Numbers = (), padding: _Numbers = 0, dilation: _Numbers = 1
) -> Tensor:
    """Like max_pool(), but padding counts as zeros."""
    return _call(_ops.avg_pool, x, _lists(size, stride, padding, dilation))


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """exp(x), over its sum along an axis."""
    return _call(_ops.softmax, x, axis)


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """The logarithm of softmax()."""
    return _call(_ops.log_softmax, x, axis)


def layer_norm(
    x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Gives each row, along the last axis, the mean 0 and the variance 1."""
    return _call(_ops.layer_norm, x, weight, bias, eps)


def rms_norm(x: Tensor, weight: Tensor | None = None, eps: float = 1e-6) -> Tensor:
    """Divides each row, along the last axis, by the root of its mean square."""
    return _call(_ops.rms_norm, x, weight, eps)


def attention(q: Tensor, k: Tensor, v: Tensor, causal: bool = False, scale: float | None = None) -> Tensor:
    """Each is [batch, heads, length, depth]; k and v may have fewer heads."""
    return _call(_ops.attention, q, k, v, causal, scale)


def reshape(x: Tensor, shape: _Shape) -> Tensor:
    """The same elements in row-major order. One dimension may be -1, to be inferred."""
    return _call(_ops.reshape, x, shape)


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    """Dimension d of the result is dimension order[d] of x."""
    return _call(_ops.transpose, x, order)


def concatenate(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Joins tensors along an axis."""
    return _call(_ops.concatenate, parts, axis)


def pad(
    x: Tensor,
    widths: Sequence[tuple[int, int]],
    mode: Literal["constant", "edge", "reflect", "symmetric", "wrap"] = "constant",
    value: _Operand = 0,
) -> Tensor:
    """`widths` has (before, after) for each dimension. The modes are NumPy's."""
    return _call(_ops.pad, x, widths, mode, value)


def random_uniform(shape: _Shape, seed: _Operand, stream: _Operand = 0) -> Tensor:
    """f32 from 0 up to 1. An element depends only on its row-major position, the seed and the stream."""
    return _call(_ops.random_uniform, shape, seed, stream)


def random_normal(shape: _Shape, seed: _Operand, stream: _Operand = 0) -> Tensor:
    """Like random_uniform(), with the mean 0 and the variance 1."""
    return _call(_ops.random_normal, shape, seed, stream)


def sort(x: Tensor, axis: int = -1, descending: bool = False) -> tuple[Tensor, Tensor]:
    """The values in order, and their i64 positions. It is stable, and NaN is the greatest value."""
    return _call(_ops.sort, x, axis, descending)


def top_k(x: Tensor, k: int, axis: int = -1) -> tuple[Tensor, Tensor]:
    """The first k of a descending sort()."""
    return _call(_ops.top_k, x, k, axis)
