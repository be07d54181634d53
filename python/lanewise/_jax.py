"""A call that JAX is tracing becomes a call through XLA's foreign function interface."""

from __future__ import annotations

import functools
from typing import Any

import jax
import numpy as np

from lanewise._frameworks import numpy_dtype
from lanewise._native import ArgumentInfo, CallError, Kernel, _keep_for_xla, _xla_handlers

_TARGET = "lanewise_kernel"
for _platform, _handler in _xla_handlers().items():
    jax.ffi.register_ffi_target(_TARGET, _handler, platform=_platform)


@functools.cache
def _number_of(kernel: Kernel, numbers: tuple[Any, ...], spelling: str) -> int:
    """`spelling` tells apart the numbers that compare equal, as 0.0 and -0.0 do."""
    return _keep_for_xla(kernel, numbers)


def _jax_dtype(argument: ArgumentInfo) -> Any:
    dtype = numpy_dtype(argument.dtype)
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise CallError(
            f"argument '{argument.name}' is {dtype}, which JAX would narrow; "
            "set jax_enable_x64, or cast it to 32 bits in the compute"
        )
    return dtype


def _operand(argument: ArgumentInfo, value: Any) -> Any:
    dtype = _jax_dtype(argument)
    if not isinstance(value, jax.Array | np.ndarray):
        raise CallError(f"argument '{argument.name}': expected a JAX array of {dtype}, got {value!r}")
    # A Python number that JAX traces has no width of its own.
    is_number = argument.role == "scalar" and jax.numpy.result_type(value, dtype) == dtype
    if (value.dtype != dtype and not is_number) or value.ndim != len(argument.shape):
        raise CallError(
            f"argument '{argument.name}': expected {dtype}{list(argument.shape)}, "
            f"got {value.dtype}{list(value.shape)}"
        )
    return value.astype(dtype)


def traced_call(kernel: Kernel, passed: tuple[Any, ...]) -> Any:
    arguments = kernel.arguments
    inputs = [n for n, argument in enumerate(arguments) if argument.role != "output"]
    outputs = [argument for argument in arguments if argument.role == "output"]
    if len(passed) != len(inputs):
        names = ", ".join(arguments[n].name for n in inputs)
        raise CallError(
            f"under JAX's tracing, pass only the inputs ({names}), but got {len(passed)} arguments"
        )
    numbers: list[Any] = [None] * len(arguments)
    operands = {}
    for n, value in zip(inputs, passed, strict=True):
        if arguments[n].role == "scalar" and isinstance(value, int | float | np.number | np.bool_):
            numbers[n] = value
        else:
            operands[n] = _operand(arguments[n], value)
    shapes = kernel.output_shapes(*(x.shape for n, x in operands.items() if arguments[n].role == "input"))
    call = jax.ffi.ffi_call(
        _TARGET,
        [jax.ShapeDtypeStruct(shape, _jax_dtype(own)) for shape, own in zip(shapes, outputs, strict=True)],
        vmap_method="sequential",
        input_output_aliases={
            list(operands).index(own.in_place_of): place
            for place, own in enumerate(outputs)
            if own.in_place_of is not None
        },
    )
    results = call(*operands.values(), call=np.int64(_number_of(kernel, tuple(numbers), repr(numbers))))
    return tuple(results) if len(results) > 1 else results[0]
