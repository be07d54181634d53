"""Programs that NVIDIA's compiler gets wrong unless the code avoids certain instructions."""

import numpy as np
import pytest

import lanewise as lw

# Each takes lw or np, two operands, and a function that widens.
FORMULAS = [
    lambda m, x, y, wide: wide(-x),
    lambda m, x, y, wide: wide(abs(x)),
    lambda m, x, y, wide: wide(-x < y),
    lambda m, x, y, wide: wide(-(x + y) > 0),
    lambda m, x, y, wide: wide(abs(x) < 0),
    lambda m, x, y, wide: wide(abs(x - y)),
    lambda m, x, y, wide: wide(m.maximum(abs(x), y)),
    lambda m, x, y, wide: wide(m.minimum(m.minimum(-x, y), x ^ y)),
    lambda m, x, y, wide: wide(m.minimum(x ^ y, m.minimum(y, -x))),
    lambda m, x, y, wide: wide(-x >> 1),
    lambda m, x, y, wide: wide((x * -2 - y) // (y | 1) % (x | 2)),
]


@pytest.mark.parametrize("name", ["i8", "i16", "i32", "i64"])
def test_the_lowest_integer_is_its_own_negation(name, target):
    dtype = np.dtype("int" + name[1:])
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.array([low, low + 1, high, low // 2, high // 2 + 1, 0, 1, 2, -1, -2, 77], dtype)
    X = lw.placeholder(x.shape, getattr(lw, name), "X")
    results = [
        lw.compute(x.shape * 2, lambda i, j, f=f: f(lw, X[i], X[j], lambda e: lw.cast(e, lw.i64)), f"R{n}")
        for n, f in enumerate(FORMULAS)
    ]
    s = lw.Schedule([X, *results])
    for result in results:
        s.bind_thread(s.fuse(*s.loops(result)), lw.thread_x)
    with np.errstate(over="ignore"):
        expected = [
            f(np, *np.broadcast_arrays(x[:, None], x), lambda e: e.astype(np.int64)) for f in FORMULAS
        ]
    np.testing.assert_array_equal(lw.build(s, target)(x), expected)


def test_a_twice_split_loop_with_64_bit_indices_keeps_its_first_trips(target):
    rows, n = lw.size_var("rows"), lw.size_var("n")
    X, lengths = lw.placeholder((rows, n), lw.f32, "X"), lw.placeholder((rows,), lw.i32, "lengths")

    def row(i):
        k = lw.reduce_axis(lw.minimum(lw.minimum(n - 2, 20), lengths[i]), "k")
        return lw.prod(X[i, k], k)

    P = lw.compute((rows,), row, "P")
    s = lw.Schedule([X, lengths, P])
    s.split(s.split(s.loops(P)[1], 3)[0], 4)
    x = np.full((17, 32), 2, np.float32)[:, ::2]
    found = lw.build(s, target)(x, np.arange(17, dtype=np.int32))
    np.testing.assert_array_equal(found, 2.0 ** np.minimum(np.arange(17), 14))


def test_a_tile_is_written_to_its_own_rows(target):
    rows, n = lw.size_var("rows"), lw.size_var("n")
    X, bias = lw.placeholder((rows, n), lw.f32, "X"), lw.placeholder((n,), lw.f32, "bias")
    r = lw.reduce_axis(lw.minimum(rows, 2))
    Y = lw.compute(
        (rows, n), lambda i, j: lw.reduce_min(lw.select(i + r > 0, X[i + r - 1, j], -1), r) + bias[j], "Y"
    )
    s = lw.Schedule([X, bias, Y])
    i, j, k = s.loops(Y)
    (io, ii), (j0, j1, j2), (ko, ki) = s.split(i, 4), s.split(j, [None, 2, 3]), s.split(k, 4)
    s.reorder(io, j0, ii, j1, ko, ki, j2)
    s.bind_thread(j1, lw.thread_x)
    s.bind_thread(ii, lw.thread_y)
    s.vectorize(j2)
    s.cache_shared(X, ko, order=(1, 0), layout=lw.padded(4))
    s.pipeline(ko, 2)
    s.cache_write(Y, j0, scope=lw.shared)
    x = np.arange(8 * 36, dtype=np.float32).reshape(8, 36)
    np.testing.assert_array_equal(lw.build(s, target)(x, x[0]), np.vstack([np.full(36, -1), x[:-1]]) + x[0])


def test_the_ptx_has_none_of_the_instructions():
    X = lw.placeholder((1000,), lw.i16, "X")
    Y = lw.compute(
        (999,), lambda i: lw.cast(-X[i], lw.i32) + abs(lw.cast(X[i + 1], lw.i32) * 77777) // 7, "Y"
    )
    ptx = lw.build([X, Y], "cuda:sm_90").source("asm")
    assert [name for name in ("neg.s16", "abs.s", "mul.hi.u32") if name in ptx] == []
    assert "mul.wide.u32 wide" in ptx
