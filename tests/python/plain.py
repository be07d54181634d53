"""The language over again in NumPy and f64, so that a definition can serve as its own reference.

Each axis is an array of its positions, along a dimension of its own. A cast to a float does not round.
"""

import numpy as np

exp, exp2, log, sqrt, tanh = np.exp, np.exp2, np.log, np.sqrt, np.tanh
maximum, clamp, select = np.maximum, np.clip, np.where
RANK = 5  # a compute's own axes take the last dimensions
free_dimensions = []


def positions(extent, dimension):
    return np.arange(extent).reshape(-1, *[1] * dimension)


class Tensor:
    def __init__(self, array):
        self.array, self.shape = array.astype(np.float64) if array.dtype.kind == "f" else array, array.shape

    def __getitem__(self, indices):
        indices = indices if isinstance(indices, tuple) else (indices,)
        return self.array[tuple(np.clip(i, 0, n - 1) for i, n in zip(indices, self.shape, strict=True))]


def start_definition():
    free_dimensions[:] = range(31, RANK - 1, -1)


def compute(shape, element, name):
    value = np.asarray(element(*(positions(n, len(shape) - 1 - d) for d, n in enumerate(shape))))
    return Tensor(np.broadcast_to(value.reshape(value.shape[max(value.ndim - len(shape), 0) :]), shape))


def reduce_axis(extent, name):
    return positions(extent, free_dimensions.pop())


def reduction(reduce, identity):
    def over(term, axes, where=True):
        for axis in axes if isinstance(axes, list) else [axes]:
            term, where = (
                reduce(np.where(where & (axis >= 0), term, identity), -axis.ndim, keepdims=True),
                True,
            )
        return term

    return over


sum, reduce_max = reduction(np.sum, 0), reduction(np.max, -np.inf)
reduce_fmax = reduction(np.fmax.reduce, np.nan)
reduce_min, argmin = reduction(np.min, np.inf), reduction(np.argmin, np.inf)


def cast(value, dtype):
    return value
