"""Whole algorithms, written as users would, against NumPy."""

import numpy as np

import lanewise as lw

RANDOM = np.random.default_rng(0)


def like(x, name):
    return lw.placeholder(x.shape, lw.Array.from_host(x, "host").dtype, name)


def test_fdtd_with_three_fields(run):
    m, n, steps = 20, 30, 9
    ex, ey, hz = RANDOM.random((3, m, n))
    source = RANDOM.random(steps)
    fields, Source = [like(ex, name) for name in ("Ex", "Ey", "Hz")], like(source, "Source")

    def step(t, Ex, Ey, Hz):
        Y = lw.compute(
            (m, n), lambda i, j: lw.select(i > 0, Ey[i, j] - 0.5 * (Hz[i, j] - Hz[i - 1, j]), Source[t])
        )
        X = lw.compute((m, n), lambda i, j: Ex[i, j] - lw.select(j > 0, 0.5 * (Hz[i, j] - Hz[i, j - 1]), 0))

        def curl(i, j):
            return lw.select((i < m - 1) & (j < n - 1), X[i, j + 1] - X[i, j] + Y[i + 1, j] - Y[i, j], 0)

        return X, Y, lw.compute((m, n), lambda i, j: Hz[i, j] - 0.7 * curl(i, j))

    got = run([*fields, Source, *lw.iterate(fields, steps, step, ["ex", "ey", "hz"])], ex, ey, hz, source)
    for t in range(steps):
        ey[0] = source[t]
        ey[1:] -= 0.5 * np.diff(hz, axis=0)
        ex[:, 1:] -= 0.5 * np.diff(hz, axis=1)
        hz[:-1, :-1] -= 0.7 * (np.diff(ex, axis=1)[:-1] + np.diff(ey, axis=0)[:, :-1])
    np.testing.assert_allclose(got, [ex, ey, hz], atol=1e-12)


def test_floyd_warshall(run):
    n = lw.size_var("n")
    W, d = lw.placeholder((n, n), lw.i32, "W"), RANDOM.integers(1, 99, (23, 23), np.int32)

    def through(k, D):
        return lw.compute((n, n), lambda i, j: lw.minimum(D[i, j], D[i, k] + D[k, j]))

    got = run([W, lw.iterate(W, n, through)], d)
    for k in range(len(d)):
        d = np.minimum(d, d[:, k, None] + d[k])
    np.testing.assert_array_equal(got, d)


def test_lu_of_diagonal_blocks(run):
    a = RANDOM.random((3, 16, 16)) + 16 * np.eye(16)
    A = like(a, "A")

    def eliminate(k, M):
        def element(b, i, j):
            factor = M[b, i, k] / M[b, k, k]
            return lw.select(
                (i <= k) | (j < k), M[b, i, j], lw.select(j == k, factor, M[b, i, j] - factor * M[b, k, j])
            )

        return lw.compute(A.shape, element)

    lu = run([A, lw.iterate(A, 15, eliminate)], a)
    np.testing.assert_allclose((np.tril(lu, -1) + np.eye(16)) @ np.triu(lu), a, atol=1e-12)


def test_k_means(run):
    x = RANDOM.standard_normal((300, 4))
    centres = x[:5].copy()
    X, Start = like(x, "X"), like(centres, "Start")
    p, c, e = lw.reduce_axis(300, "p"), lw.reduce_axis(5, "c"), lw.reduce_axis(4, "e")

    def step(t, C):
        distance = lw.compute((300, 5), lambda i, j: lw.sum((X[i, e] - C[j, e]) ** 2, e))
        nearest = lw.compute((300,), lambda i: lw.argmin(distance[i, c], c))
        zeros = lw.compute(C.shape, lambda j, d: lw.cast(0, lw.f64))
        sums = lw.scatter(zeros, (nearest[p], e), X[p, e], [p, e], "sums", "sum")
        counts = lw.scatter(lw.compute((5,), lambda j: 0), (nearest[p],), 1, [p], "counts", "sum")
        return lw.compute(C.shape, lambda j, d: lw.select(counts[j] > 0, sums[j, d] / counts[j], C[j, d]))

    got = run([X, Start, lw.iterate(Start, 3, step)], x, centres)
    for _ in range(3):
        nearest = ((x[:, None] - centres) ** 2).sum(2).argmin(1)
        centres = np.stack([x[nearest == j].mean(0) for j in range(5)])
    np.testing.assert_allclose(got, centres, atol=1e-12)


def test_a_bilateral_grid(run):
    image = RANDOM.random((16, 24), np.float32)
    Image, shape = like(image, "Image"), (4, 6, 8, 2)
    y, x, c = lw.reduce_axis(16, "y"), lw.reduce_axis(24, "x"), lw.reduce_axis(2, "c")

    def cell(y, x):
        return y // 4, x // 4, lw.clamp(lw.cast(Image[y, x] * 8, lw.i32), 0, 7)

    zeros = lw.compute(shape, lambda *at: 0.0)
    grid = lw.scatter(zeros, (*cell(y, x), c), lw.select(c == 0, Image[y, x], 1), [y, x, c], "grid", "sum")
    padded = lw.ops.pad(grid, [(1, 1)] * 3 + [(0, 0)])
    u, v, w = (lw.reduce_axis(3) for _ in range(3))
    blurred = lw.compute(shape, lambda i, j, z, c: lw.sum(padded[i + u, j + v, z + w, c], [u, v, w]))
    out = lw.compute(Image.shape, lambda y, x: blurred[(*cell(y, x), 0)] / blurred[(*cell(y, x), 1)])

    cells = np.stack([*np.indices(image.shape) // 4, (image * 8).astype(int)], -1).reshape(-1, 3)
    is_near = (abs(cells[:, None] - cells) <= 1).all(2)
    np.testing.assert_allclose(
        run([Image, out], image).ravel(), is_near @ image.ravel() / is_near.sum(1), 1e-5
    )


def test_a_selective_scan(run):
    batch, channels, length, states = 2, 6, 70, 4
    u, delta = RANDOM.random((2, batch, channels, length), np.float32)
    b, c = RANDOM.random((2, batch, states, length), np.float32)
    a = -RANDOM.random((channels, states), np.float32)
    U, Delta, A, B, C = inputs = [
        like(*pair) for pair in zip((u, delta, a, b, c), ["U", "Delta", *"ABC"], strict=True)
    ]

    def terms(r, d, n, t):
        return lw.exp(Delta[r, d, t] * A[d, n]), Delta[r, d, t] * B[r, n, t] * U[r, d, t]

    linear = lw.reducer(lambda x, y: (x[0] * y[0], x[1] * y[0] + y[1]), identity=(1, 0))
    _, H = lw.scan((batch, channels, states, length), terms, ["decay", "H"], linear)
    n = lw.reduce_axis(states, "n")
    Y = lw.compute(U.shape, lambda r, d, t: lw.sum(H[r, d, n, t] * C[r, n, t], n), "Y")

    h, expected = np.zeros((batch, channels, states)), np.zeros(u.shape)
    for t in range(length):
        h = np.exp(delta[..., t, None] * a) * h + (delta * u)[..., t, None] * b[:, None, :, t]
        expected[..., t] = (h * c[:, None, :, t]).sum(2)
    np.testing.assert_allclose(run([*inputs, Y], u, delta, a, b, c), expected, 1e-4)
    assert lw.build([*inputs, Y], "cuda:sm_90").report().workspace_bytes == 0


def test_top_p_sampling(run):
    logits, chance = 2 * RANDOM.standard_normal((4, 200)), RANDOM.random(4)
    Logits, Chance, k = like(logits, "Logits"), like(chance, "Chance"), lw.reduce_axis(200, "k")
    P, tokens = lw.ops.sort(lw.ops.softmax(Logits), descending=True)
    total = lw.scan(P.shape, lambda r, i: P[r, i], "total")
    kept = lw.compute((4,), lambda r: lw.reduce_min(total[r, k], k, where=total[r, k] >= 0.9))
    rank = lw.compute((4,), lambda r: lw.sum(total[r, k] < Chance[r] * kept[r], k))
    sampled = lw.compute((4,), lambda r: tokens[r, lw.minimum(rank[r], 199)])

    for row, token in enumerate(run([Logits, Chance, sampled], logits, chance)):
        order = np.argsort(-logits[row])
        sums = np.exp(logits[row, order]).cumsum() / np.exp(logits[row]).sum()
        assert token == order[np.searchsorted(sums, chance[row] * sums[sums >= 0.9][0])]
