"""The sizes, inputs and shared parts of the fused products in spellings.py."""

from dataclasses import dataclass

import numpy as np
import plain

import lanewise


@dataclass(frozen=True)
class Sizes:
    heads: int = 2
    queries: int = 70
    keys: int = 150
    depth: int = 32
    width: int = 32
    dtype: lanewise.DType = lanewise.f16
    run_time: bool = False


class Problem:
    """Makes a spelling's inputs: placeholders for lanewise, and seeded arrays for plain."""

    def __init__(self, lw, sizes, spoil=None):
        self.lw, self.spoil, self.inputs, self.random = lw, spoil or {}, [], np.random.default_rng(0)
        self.H, self.N, self.M, self.D, self.E = (
            sizes.heads,
            sizes.queries,
            sizes.keys,
            sizes.depth,
            sizes.width,
        )
        if sizes.run_time and lw is lanewise:
            self.N, self.M = lw.size_var("n"), lw.size_var("m")
        self.dtype, self.scale = sizes.dtype, sizes.depth**-0.5
        self.d, self.j = lw.reduce_axis(self.D, "d"), lw.reduce_axis(self.M, "j")
        self.rows, self.square = (self.H, self.N), (self.H, self.N, self.M)

    @classmethod
    def evaluate(cls, define, sizes, spoil=None):
        """The problem, and its outputs by plain. `spoil` has functions that change the named inputs first."""
        plain.start_definition()
        problem = cls(plain, sizes, spoil)
        with np.errstate(all="ignore"):
            return problem, [tensor.array for tensor in define(plain, problem)]

    def input(self, name, shape, dtype=None, values=None):
        dtype = dtype or self.dtype
        if self.lw is lanewise:
            self.inputs.append(lanewise.placeholder(shape, dtype, name))
            return self.inputs[-1]
        array = np.resize(values(), shape) if values else self.random.standard_normal(shape)
        array = array.astype(dtype.name.replace("f", "float").replace("i", "int").rstrip("_"))
        self.spoil.get(name, lambda array: None)(array)
        self.inputs.append(array)
        return plain.Tensor(array.astype(np.float32) if dtype == lanewise.bf16 else array)

    def integers(self, name, shape, values):
        return self.input(name, shape, lanewise.i32, values)

    def scalar(self, name, value):
        self.inputs.append(lanewise.scalar(lanewise.f32, name) if self.lw is lanewise else value)
        return self.inputs[-1]

    def narrow(self, value):
        return self.lw.cast(value, self.dtype)

    def queries(self):
        return self.input("Q", (self.H, self.N, self.D))

    def keys(self):
        return self.input("K", (self.H, self.M, self.D))

    def values(self):
        return self.input("V", (self.H, self.M, self.E))

    def scores(self, score=None, Q=None, K=None):
        """`score` gets the product and h, i and j. By default it scales."""
        Q, K, d = Q or self.queries(), K or self.keys(), self.d
        score = score or (lambda s, h, i, j: s * self.scale)
        return self.lw.compute(
            self.square, lambda h, i, j: score(self.lw.sum(Q[h, i, d] * K[h, j, d], d), h, i, j), "S"
        )

    def softmax(self, S, seen=lambda h, i, j: True, weight=None):
        """The maximum, the weights and their sum."""
        lw, j, weight = self.lw, self.j, weight or self.lw.exp
        M = lw.compute(self.rows, lambda h, i: lw.reduce_max(S[h, i, j], j, where=seen(h, i, j)), "M")
        P = lw.compute(self.square, lambda h, i, j: weight(S[h, i, j] - M[h, i]), "P")
        return M, P, lw.compute(self.rows, lambda h, i: lw.sum(P[h, i, j], j, where=seen(h, i, j)), "L")

    def product(self, weight, V=None, finish=lambda total, h, i: total, seen=lambda h, i, j: True):
        V, j = V or self.values(), self.j

        def element(h, i, e):
            total = self.lw.sum(self.narrow(weight(h, i, j)) * V[h, j, e], j, where=seen(h, i, j))
            return self.narrow(finish(total, h, i))

        return self.lw.compute((self.H, self.N, self.E), element, "O")

    def attend(self, S, V=None, seen=lambda h, i, j: True, weight=None):
        _, P, L = self.softmax(S, seen, weight)
        return [self.product(lambda *at: P[at], V, lambda total, h, i: total / L[h, i], seen)]


class View:
    """Reads a tensor at other indices, with no compute between."""

    def __init__(self, read):
        self.read = read

    def __getitem__(self, indices):
        return self.read(*indices) if isinstance(indices, tuple) else self.read(indices)
