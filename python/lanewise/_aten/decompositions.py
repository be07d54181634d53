"""PyTorch's own rewrites of the operators that have no rule."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from lanewise._aten.table import RULES

_BEYOND_CORE = """
    native_layer_norm native_layer_norm_backward native_group_norm native_group_norm_backward
    _fused_rms_norm _fused_rms_norm_backward linalg_vector_norm std std_mean dist aminmax
    native_batch_norm native_batch_norm_backward batch_norm_backward _native_batch_norm_legit
    _native_batch_norm_legit_functional _native_batch_norm_legit_no_training _batch_norm_no_update
    _batch_norm_with_update _batch_norm_with_update_functional
    cudnn_batch_norm cudnn_batch_norm_backward miopen_batch_norm_backward
    gelu leaky_relu elu clamp_min clamp_max native_dropout_backward embedding_dense_backward
    upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_linear1d upsample_bilinear2d
    upsample_trilinear3d upsample_bicubic2d addmv baddbmm dot mv index_add index_copy im2col tril triu
"""


def _as_reshape(x: Any, size: Sequence[Any], stride: Sequence[Any], storage_offset: Any = None) -> Any:
    """Decompositions use as_strided to give a tensor a new shape, with its elements where they were."""
    if (
        storage_offset not in (None, x.storage_offset())
        or math.prod(size) != x.numel()
        or not x.is_contiguous()
    ):
        return NotImplemented
    view = x.view(size)
    is_same = all(extent == 1 or a == b for extent, a, b in zip(size, stride, view.stride(), strict=True))
    return view if is_same else NotImplemented


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    aten = torch.ops.aten
    beyond = get_decompositions([getattr(aten, name) for name in _BEYOND_CORE.split() if hasattr(aten, name)])
    table = dict(core_aten_decompositions()) | beyond | {aten.as_strided.default: _as_reshape}
    return {operator: rewrite for operator, rewrite in table.items() if operator not in RULES}
