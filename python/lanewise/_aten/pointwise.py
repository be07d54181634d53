"""Operators whose elements depend only on those at the same place."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

import lanewise as lw
from lanewise._aten.table import FLOATS, Inexpressible, Operand, Site, convert, read, rule, wide
from lanewise._frameworks import from_torch_dtype, torch_dtype


def arithmetic(operators: str, formula: Callable[..., Any]) -> None:
    """Operands take the result's type. Strings and None reach `formula` as they are."""

    @rule(operators, "formula")
    def apply(site: Site, *operands: Any) -> lw.Tensor:
        dtype = lw.i32 if site.dtype is lw.bool_ else wide(site.dtype)

        def operand(x: Any, at: list[Any]) -> Any:
            if x is None or isinstance(x, str):
                return x
            if isinstance(x, lw.Tensor) and x.shape:
                return convert(convert(read(x, at), site.dtype), dtype)
            return convert(read(x, at), dtype)

        return site.result(lambda at: formula(*(operand(x, at) for x in operands)))


def _common_type(a: Operand, b: Operand) -> lw.DType:
    def example(x: Operand) -> Any:
        if isinstance(x, lw.Tensor):
            return torch.empty([1] * min(len(x.shape), 1), dtype=torch_dtype(x.dtype), device="meta")
        return 1 if isinstance(x, lw.Expr) else x

    return from_torch_dtype(torch.result_type(example(a), example(b)))


def comparison(name: str) -> None:
    @rule(f"{name}.Tensor {name}.Scalar", "formula")
    def apply(site: Site, x: Operand, other: Operand) -> lw.Tensor:
        dtype, compare = _common_type(x, other), getattr(operator, name)
        return site.result(lambda at: compare(*(convert(read(side, at), dtype) for side in (x, other))))


def predicate(operators: str, formula: Callable[..., Any]) -> None:
    """Operands keep their types."""

    @rule(operators, "formula")
    def apply(site: Site, *operands: Operand) -> lw.Tensor:
        return site.result(lambda at: formula(*(read(x, at) for x in operands)))


def _is_float(x: lw.Expr) -> bool:
    return x.dtype in FLOATS


def _fmod(a: lw.Expr, b: lw.Expr) -> lw.Expr:
    if _is_float(a):
        return lw.select(lw.isinf(b) & ~lw.isinf(a), a, lw.copysign(abs(a) % abs(b), a))
    return lw.select((a % b != 0) & ((a < 0) != (b < 0)), a % b - b, a % b)


def _divide(a: lw.Expr, b: lw.Expr, rounding: str | None = None) -> lw.Expr:
    if rounding is None:
        return a / b
    if rounding == "floor":
        return lw.select(b == 0, a / b, a // b) if _is_float(a) else a // b
    return lw.trunc(a / b) if _is_float(a) else (a - _fmod(a, b)) // b


def _clamp(x: lw.Expr, low: lw.Expr | None, high: lw.Expr | None) -> lw.Expr:
    x = x if low is None else lw.maximum(x, low)
    return x if high is None else lw.minimum(x, high)


def _acosh(x: lw.Expr) -> lw.Expr:
    near_one = lw.log1p((x - 1) + lw.sqrt(x - 1) * lw.sqrt(x + 1))
    return lw.select(x > 2.0**28, lw.log(x) + math.log(2), near_one)


def _asinh(x: lw.Expr) -> lw.Expr:
    size = abs(x)
    near_zero = lw.log1p(size + size * (size / (1 + lw.hypot(size, 1))))
    return lw.copysign(lw.select(size > 2.0**28, lw.log(size) + math.log(2), near_zero), x)


def _rounding(function: Callable[[lw.Expr], lw.Expr]) -> Callable[[lw.Expr], lw.Expr]:
    return lambda x: function(x) if _is_float(x) else x


def _sign_bit(x: lw.Expr) -> lw.Expr:
    return (lw.copysign(1, x) if _is_float(x) else x) < 0


for _name in "sqrt rsqrt exp exp2 expm1 log log2 log1p sigmoid erf erfc hypot atan2 abs".split():
    arithmetic(_name, getattr(lw, _name))
for _name in "sin cos tan asin acos atan sinh cosh tanh maximum minimum fmax fmin".split():
    arithmetic(_name, getattr(lw, _name))
for _name in ("floor", "ceil", "round", "trunc"):
    arithmetic(_name, _rounding(getattr(lw, _name)))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    comparison(_name)
for _name in ("and", "or", "xor"):
    _combine = getattr(operator, f"__{_name}__")
    arithmetic(f"bitwise_{_name}.Tensor bitwise_{_name}.Scalar", _combine)
    predicate(f"logical_{_name}", lambda a, b, combine=_combine: combine(a != 0, b != 0))

arithmetic("add.Tensor add.Scalar", lambda a, b, alpha: a + b * alpha)
arithmetic("sub.Tensor sub.Scalar", lambda a, b, alpha: a - b * alpha)
arithmetic("mul.Tensor mul.Scalar", operator.mul)
arithmetic(
    "div.Tensor div.Scalar true_divide.Tensor true_divide.Scalar div.Tensor_mode div.Scalar_mode", _divide
)
arithmetic("floor_divide floor_divide.Scalar", lambda a, b: _divide(a, b, "floor"))
arithmetic("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor", operator.mod)
arithmetic("fmod.Tensor fmod.Scalar", _fmod)
arithmetic("pow.Tensor_Tensor pow.Scalar", lw.pow)
arithmetic("copysign.Tensor copysign.Scalar", lw.copysign)
arithmetic(
    "bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar __lshift__.Scalar __lshift__.Tensor",
    operator.lshift,
)
arithmetic(
    "bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar __rshift__.Scalar __rshift__.Tensor",
    operator.rshift,
)
arithmetic("neg", operator.neg)
arithmetic("reciprocal", lambda x: 1 / x)
arithmetic("sign", lambda x: lw.cast(x > 0, lw.i32) - lw.cast(x < 0, lw.i32))
arithmetic("relu", lambda x: lw.maximum(x, 0))
arithmetic("clamp clamp.Tensor hardtanh", _clamp)
arithmetic("log10", lambda x: lw.log2(x) * math.log10(2))
arithmetic("asinh", _asinh)
arithmetic("acosh", _acosh)
arithmetic("atanh", lambda x: (lw.log1p(x) - lw.log1p(-x)) / 2)
arithmetic("prims::fma", lambda a, b, c: lw.fma(a, b, c) if _is_float(a) else a * b + c)
predicate("logical_not", lambda x: x == 0)
predicate("bitwise_not", operator.invert)
predicate("isnan", lambda x: x != x)
predicate("isinf", lambda x: lw.isinf(x) if _is_float(x) else False)
predicate("signbit", _sign_bit)


@rule("pow.Tensor_Scalar", "formula")
def power(site: Site, x: lw.Tensor, exponent: Any) -> lw.Tensor:
    roots = {0.5: lw.sqrt, -0.5: lw.rsqrt}  # as in PyTorch, where they differ from pow at -inf
    root = roots.get(exponent) if isinstance(exponent, float) else None
    dtype = lw.i32 if site.dtype is lw.bool_ else wide(site.dtype)
    return site.result(lambda at: (root or (lambda base: lw.pow(base, exponent)))(convert(x[at], dtype)))


@rule("where.self", "formula")
def where(site: Site, condition: lw.Tensor, x: Operand, other: Operand) -> lw.Tensor:
    return site.result(
        lambda at: lw.select(
            read(condition, at) != 0, *(convert(read(side, at), site.dtype) for side in (x, other))
        )
    )


@rule("_to_copy clone lift_fresh_copy prims::convert_element_type", "formula")
def conversion(site: Site, *operands: Any) -> lw.Tensor:
    return site.result(lambda at: operands[0][at])


@rule("copy", "formula")
def copy(site: Site, src: lw.Tensor) -> lw.Tensor:
    if len(src.shape) > len(site.shape):
        raise Inexpressible("its source has more dimensions than its result")
    return site.result(lambda at: read(src, at))


@rule("view.dtype", "view")
def reinterpret(site: Site, x: lw.Tensor) -> lw.Tensor:
    return site.result(lambda at: lw.bitcast(x[at], site.dtype))
