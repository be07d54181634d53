"""PyTorch's ATen operators as computes. Importing this imports PyTorch, and fills the table."""

from lanewise._aten import attention, indexing, pointwise, pooling, products, reductions, shapes

__all__ = ["attention", "indexing", "pointwise", "pooling", "products", "reductions", "shapes"]
