"""Matrix products and convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import lanewise as lw
from lanewise._aten.table import FLOATS, Extent, Site, convert, each, is_inside, read, rule, wide


def _factor(x: lw.Expr) -> lw.Expr:
    return x if x.dtype in FLOATS or x.dtype is lw.i64 else lw.cast(x, lw.i32)


def _product(a: lw.Tensor, b: lw.Tensor, at: list[Extent]) -> lw.Expr:
    k = lw.reduce_axis(a.shape[-1])
    return lw.sum(_factor(a[[*at[:-1], k]]) * _factor(b[[*at[:-2], k, at[-1]]]), k)


@rule("mm _int_mm", "product")
def multiply(site: Site, x: lw.Tensor, mat2: lw.Tensor) -> lw.Tensor:
    return site.result(lambda at: _product(x, mat2, at))


# Not of the kind "product", before which a graph is cut: attention is written with two of these.
rule("bmm")(multiply)


@rule("addmm", "product")
def multiply_and_add(
    site: Site, x: lw.Tensor, mat1: lw.Tensor, mat2: lw.Tensor, beta: Any, alpha: Any
) -> lw.Tensor:
    def element(at: list[Extent]) -> Any:
        product = _product(mat1, mat2, at)
        dtype = wide(product.dtype)
        scaled = product * convert(alpha, dtype)
        return scaled if beta == 0 else scaled + _factor(read(x, at)) * convert(beta, dtype)

    return site.result(element)


class Filter:
    """How a convolution slides over [batch, channels, ...]."""

    def __init__(
        self,
        weight: lw.Tensor,
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
        groups: int,
    ) -> None:
        self.weight, self.groups = weight, groups
        self.stride, self.padding, self.dilation = (
            each(n, len(weight.shape) - 2) for n in (stride, padding, dilation)
        )

    def gather(self, x: lw.Tensor) -> lw.Tensor:
        return lw.ops.conv(x, self.weight, self.stride, self.padding, self.dilation, self.groups)

    def spread(self, x: lw.Tensor) -> lw.Tensor:
        """With the most output padding that a stride or a dilation allows."""
        extra = [max(pair) - 1 for pair in zip(self.stride, self.dilation, strict=True)]
        return lw.ops.conv_transpose(
            x, self.weight, self.stride, self.padding, self.dilation, self.groups, extra
        )

    def gradient(self, image: lw.Tensor, response: lw.Tensor, at: list[Extent]) -> lw.Expr:
        """Of one weight, where `response` has the shape of gather(image)."""
        n, *points = (lw.reduce_axis(extent, "p") for extent in (response.shape[0], *response.shape[2:]))
        filters, channels = self.weight.shape[:2]
        steps = zip(points, at[2:], self.stride, self.dilation, self.padding, strict=True)
        place = [
            n,
            at[0] // (filters // self.groups) * channels + at[1],
            *(p * s + r * d - shift for p, r, s, d, shift in steps),
        ]
        seen = lw.select(is_inside(place[2:], image.shape[2:]), image[place], 0)
        return lw.sum(response[[n, at[0], *points]] * seen, [n, *points])


@rule("convolution", "product")
def convolution(
    site: Site,
    input: lw.Tensor,
    weight: lw.Tensor,
    bias: lw.Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> lw.Tensor:
    if transposed:
        sums = lw.ops.conv_transpose(input, weight, stride, padding, dilation, groups, output_padding)
    else:
        sums = lw.ops.conv(input, weight, stride, padding, dilation, groups)
    return sums if bias is None else site.result(lambda at: sums[at] + bias[at[1]])


@rule("convolution_backward", "product")
def convolution_backward(
    site: Site,
    grad_output: lw.Tensor,
    input: lw.Tensor,
    weight: lw.Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    groups: int,
    output_mask: Sequence[bool],
) -> list[lw.Tensor | None]:
    sliding = Filter(weight, stride, padding, dilation, groups)
    back = (sliding.gather if transposed else sliding.spread)(grad_output)
    image, response = (grad_output, input) if transposed else (input, grad_output)
    n, *points = axes = [lw.reduce_axis(extent, "p") for d, extent in enumerate(grad_output.shape) if d != 1]
    gradients = (
        lambda at: back[at],
        lambda at: sliding.gradient(image, response, at),
        lambda at: lw.sum(grad_output[[n, at[0], *points]], axes),
    )
    return [site.result(own, number) if output_mask[number] else None for number, own in enumerate(gradients)]
