"""Lanewise: say what to compute, rewrite its loops, and get a GPU kernel for ROCm, CUDA or OpenCL.

>>> import lanewise as lw
>>> A = lw.placeholder((lw.size_var("n"),), lw.f32, "A")
>>> B = lw.compute(A.shape, lambda i: 2 * A[i], "B")
>>> kernel = lw.build([A, B], lw.best_target())
"""

import typing as _typing

from lanewise import fast as fast
from lanewise import ops as ops
from lanewise._computes import compute as compute
from lanewise._computes import recurrence as recurrence
from lanewise._computes import scan as scan
from lanewise._hip import prefer_bundled_hip as _prefer_bundled_hip
from lanewise._native import *
from lanewise._native import __version__ as __version__
from lanewise._torch import from_torch as from_torch
from lanewise._torch import torch_op as torch_op
from lanewise._tuning import tune as tune

_prefer_bundled_hip()

_OUR_NAMES = {
    "max": "reduce_max(x, axis), or maximum(a, b)",
    "min": "reduce_min(x, axis), or minimum(a, b)",
    "where": "select(condition, a, b)",
    "if_then_else": "select(condition, a, b)",
    "clip": "clamp(x, lo, hi)",
    "cumsum": "scan",
    "sort": "ops.sort",
    "topk": "ops.top_k",
    "var": "size_var, or scalar",
    "float8_e4m3fn": "f8e4m3",
    "float8_e5m2": "f8e5m2",
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
    "float64": "f64",
    "int32": "i32",
    "int64": "i64",
}

if not _typing.TYPE_CHECKING:  # a type checker would take every name for valid

    def __getattr__(name: str) -> object:
        hint = f"; use {_OUR_NAMES[name]}" if name in _OUR_NAMES else ""
        raise AttributeError(f"module 'lanewise' has no attribute {name!r}{hint}")
