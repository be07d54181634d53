"""Attention and other fused products, in the ways that people write them.

Each takes the language, which is lanewise or plain, and a Problem. It returns the outputs.
"""

from math import inf, log2

import numpy as np
import plain
from fused_problem import View

import lanewise

SPELLINGS = {}


def spelling(define):
    SPELLINGS[define.__name__] = define
    return define


def causal(h, i, j):
    return j <= i


# How the softmax is laid out.


@spelling
def five_computes(lw, p):
    return p.attend(p.scores())


def in_one_compute(lw, p, seen):
    Q, K, V, d, j = p.queries(), p.keys(), p.values(), p.d, p.j

    def element(h, i, e):
        score, where = lw.sum(Q[h, i, d] * K[h, j, d], d) * p.scale, seen(h, i, j)
        weight = lw.exp(score - lw.reduce_max(score, j, where=where))
        return lw.sum(p.narrow(weight) * V[h, j, e], j, where=where) / lw.sum(weight, j, where=where)

    return [lw.compute((p.H, p.N, p.E), element, "O")]


@spelling
def one_compute(lw, p):
    return in_one_compute(lw, p, lambda h, i, j: True)


@spelling
def one_causal_compute(lw, p):
    return in_one_compute(lw, p, causal)


@spelling
def normalised_in_the_product(lw, p):
    _, P, L = p.softmax(p.scores())
    return [p.product(lambda h, i, j: P[h, i, j] / L[h, i])]


@spelling
def normalised_before(lw, p):
    _, P, L = p.softmax(p.scores(), causal)
    A = lw.compute(p.square, lambda h, i, j: p.narrow(P[h, i, j] / L[h, i]), "A")
    return [p.product(lambda *at: A[at], seen=causal)]


@spelling
def softmax_in_one_compute(lw, p):
    S, k = p.scores(), p.j

    def weight(h, i, j):
        top = lw.reduce_max(S[h, i, k], k)
        return lw.exp(S[h, i, j] - top) / lw.sum(lw.exp(S[h, i, k] - top), k)

    A = lw.compute(p.square, weight, "A")
    return [p.product(lambda *at: A[at])]


@spelling
def stored_reciprocal(lw, p):
    _, P, L = p.softmax(p.scores())
    R = lw.compute(p.rows, lambda h, i: 1 / L[h, i], "R")
    return [p.product(lambda h, i, j: P[h, i, j] * R[h, i])]


@spelling
def minus_the_log_sum(lw, p):
    S = p.scores()
    M, _, L = p.softmax(S)
    log_sum = lw.compute(p.rows, lambda h, i: M[h, i] + lw.log(L[h, i]), "log_sum")
    return [p.product(lambda h, i, j: lw.exp(S[h, i, j] - log_sum[h, i])), log_sum]


@spelling
def exponential_of_log_softmax(lw, p):
    S = p.scores()
    M, _, L = p.softmax(S)
    return [p.product(lambda h, i, j: lw.exp(S[h, i, j] - M[h, i] - lw.log(L[h, i])))]


@spelling
def division_as_a_compute(lw, p):
    _, P, L = p.softmax(p.scores())
    V, shape = p.values(), (p.H, p.N, p.E)
    U = lw.compute(shape, lambda h, i, e: lw.sum(p.narrow(P[h, i, p.j]) * V[h, p.j, e], p.j), "U")
    W = lw.compute(shape, lambda h, i, e: U[h, i, e] / L[h, i], "W")
    return [lw.compute(shape, lambda h, i, e: p.narrow(W[h, i, e]), "O")]


@spelling
def narrow_scores_and_weights(lw, p):
    return p.attend(p.scores(lambda s, *_: p.narrow(s * p.scale)), weight=lambda x: p.narrow(lw.exp(x)))


@spelling
def uncast_weights(lw, p):
    _, P, L = p.softmax(p.scores())
    V, j = p.values(), p.j
    return [lw.compute((p.H, p.N, p.E), lambda h, i, e: lw.sum(P[h, i, j] * V[h, j, e], j) / L[h, i], "O")]


@spelling
def no_maximum(lw, p):
    P = p.scores(lambda s, *_: lw.exp(s * p.scale))
    L = lw.compute(p.rows, lambda h, i: lw.sum(P[h, i, p.j], p.j), "L")
    return [p.product(lambda *at: P[at], finish=lambda total, h, i: total / L[h, i])]


@spelling
def sigmoid_weights(lw, p):
    P = p.scores(lambda s, *_: 1 / (1 + lw.exp(4 - s * p.scale)))
    return [p.product(lambda *at: P[at], seen=causal)]


@spelling
def log_sum_as_an_output(lw, p):
    M, P, L = p.softmax(p.scores(), causal)
    Out = p.product(lambda *at: P[at], finish=lambda total, h, i: total / L[h, i], seen=causal)
    return [Out, lw.compute(p.rows, lambda h, i: M[h, i] + lw.log(L[h, i]), "log_sum")]


@spelling
def maximum_and_sum_as_outputs(lw, p):
    M, P, L = p.softmax(p.scores())
    return [p.product(lambda *at: P[at]), M, L]


@spelling
def sinks(lw, p):
    S, sink, j = p.scores(), p.input("sink", (p.H,), lanewise.f32), p.j
    M = lw.compute(p.rows, lambda h, i: lw.maximum(lw.reduce_max(S[h, i, j], j, where=j <= i), sink[h]), "M")
    P = lw.compute(p.square, lambda h, i, j: lw.exp(S[h, i, j] - M[h, i]), "P")
    L = lw.compute(p.rows, lambda h, i: lw.sum(P[h, i, j], j, where=j <= i) + lw.exp(sink[h] - M[h, i]), "L")
    return [p.product(lambda *at: P[at], finish=lambda total, h, i: total / L[h, i], seen=causal)]


@spelling
def maximum_that_ignores_nan(lw, p):
    S = p.scores()
    M = lw.compute(p.rows, lambda h, i: lw.reduce_fmax(S[h, i, p.j], p.j), "M")
    P = lw.compute(p.square, lambda h, i, j: lw.exp(S[h, i, j] - M[h, i]), "P")
    L = lw.compute(p.rows, lambda h, i: lw.sum(P[h, i, p.j], p.j), "L")
    return [p.product(lambda *at: P[at], finish=lambda total, h, i: total / L[h, i])]


@spelling
def mask_only_after_the_maximum(lw, p):
    _, P, _ = p.softmax(p.scores())
    L = lw.compute(p.rows, lambda h, i: lw.sum(P[h, i, p.j], p.j, where=p.j <= i), "L")
    return [p.product(lambda *at: P[at], finish=lambda total, h, i: total / L[h, i], seen=causal)]


@spelling
def masked_softmax_then_a_whole_product(lw, p):
    _, P, L = p.softmax(p.scores(), causal)
    A = lw.compute(p.square, lambda h, i, j: lw.select(j <= i, p.narrow(P[h, i, j] / L[h, i]), 0), "A")
    return [p.product(lambda *at: A[at])]


@spelling
def gate_and_residual(lw, p):
    (Out,), X = p.attend(p.scores()), p.input("X", (p.H, p.N, p.E))
    return [lw.compute(X.shape, lambda h, i, e: X[h, i, e] + Out[h, i, e] * lw.tanh(X[h, i, 0]), "Y")]


@spelling
def scores_from_two_products(lw, p):
    Q, K, r = p.queries(), p.keys(), lw.reduce_axis(16, "r")
    QR, KR = p.input("QR", (p.H, p.N, 16)), p.input("KR", (p.M, 16))

    def score(h, i, j):
        return (lw.sum(Q[h, i, p.d] * K[h, j, p.d], p.d) + lw.sum(QR[h, i, r] * KR[j, r], r)) * p.scale

    return p.attend(lw.compute(p.square, score, "S"), seen=causal)


@spelling
def scores_with_norms(lw, p):
    Q, K, d = p.queries(), p.keys(), p.d

    def score(h, i, j):
        norms = lw.sum(Q[h, i, d] * Q[h, i, d], d) * lw.sum(K[h, j, d] * K[h, j, d], d)
        return 8 / lw.sqrt(norms) * lw.sum(Q[h, i, d] * K[h, j, d], d)

    return p.attend(lw.compute(p.square, score, "S"))


@spelling
def wide_inputs_narrowed(lw, p):
    def narrowed(name, shape):
        X = p.input(name, shape, lanewise.f32)
        return View(lambda *at: p.narrow(X[at]))

    Q, K = narrowed("Q", (p.H, p.N, p.D)), narrowed("K", (p.H, p.M, p.D))
    return p.attend(p.scores(Q=Q, K=K), narrowed("V", (p.H, p.M, p.E)))


@spelling
def groups_as_a_dimension(lw, p):
    rows, d, j = (1, p.H // 2, 2, p.N), p.d, p.j
    Q, K, V = p.input("Q", (*rows, p.D)), p.keys(), p.values()
    S = lw.compute(
        (*rows, p.M), lambda b, h, g, i, j: lw.sum(Q[b, h, g, i, d] * K[h, j, d], d) * p.scale, "S"
    )
    M = lw.compute(rows, lambda b, h, g, i: lw.reduce_max(S[b, h, g, i, j], j, where=j <= i), "M")
    P = lw.compute(S.shape, lambda b, h, g, i, j: lw.exp(S[b, h, g, i, j] - M[b, h, g, i]), "P")

    def element(b, h, g, i, e):
        weight = P[b, h, g, i, j]
        return lw.sum(p.narrow(weight) * V[h, j, e], j, where=j <= i) / lw.sum(weight, j, where=j <= i)

    return [lw.compute((*rows, p.E), element, "O")]


@spelling
def keys_as_pages_and_slots(lw, p):
    pages, page, slot = p.M // 32, lw.reduce_axis(p.M // 32, "page"), lw.reduce_axis(32, "slot")
    Q, K, V = p.queries(), p.input("K", (p.H, pages, 32, p.D)), p.input("V", (p.H, pages, 32, p.E))
    S = lw.compute(
        (*p.rows, pages, 32), lambda h, i, a, b: lw.sum(Q[h, i, p.d] * K[h, a, b, p.d], p.d) / 6, "S"
    )
    M = lw.compute(p.rows, lambda h, i: lw.reduce_max(S[h, i, page, slot], [page, slot]), "M")

    def element(h, i, e):
        weight = lw.exp(S[h, i, page, slot] - M[h, i])
        return lw.sum(p.narrow(weight) * V[h, page, slot, e], [page, slot]) / lw.sum(weight, [page, slot])

    return [lw.compute((*p.rows, p.E), element, "O")]


@spelling
def cached_and_new_keys(lw, p):
    def joined(name, depth):
        old, new = p.input(name, (p.H, p.M - 20, depth)), p.input(name + "_new", (p.H, 20, depth))
        shape, first = (p.H, p.M, depth), p.M - 20
        return lw.compute(
            shape, lambda h, j, d: lw.select(j < first, old[h, j, d], new[h, j - first, d]), name + "J"
        )

    return p.attend(p.scores(K=joined("K", p.D)), joined("V", p.E))


@spelling
def padding_as_a_bias(lw, p):
    kept = p.integers("kept", (p.M,), lambda: np.arange(p.M) < 100)
    return p.attend(p.scores(lambda s, h, i, j: s * p.scale + (1.0 - kept[j]) * -10000.0))


@spelling
def entropy(lw, p):
    S = p.scores()
    M, P, L = p.softmax(S)

    def of_row(h, i):
        return M[h, i] + lw.log(L[h, i]) - lw.sum(P[h, i, p.j] / L[h, i] * S[h, i, p.j], p.j)

    return [lw.compute(p.rows, of_row, "entropy")]


@spelling
def backward_from_nothing_saved(lw, p):
    Q, K, V, dO = p.queries(), p.keys(), p.values(), p.input("dO", (p.H, p.N, p.E))
    e, j, q = lw.reduce_axis(p.E, "e"), p.j, lw.reduce_axis(p.N, "q")
    _, P, L = p.softmax(p.scores(Q=Q, K=K))
    A = lw.compute(p.square, lambda h, i, j: P[h, i, j] / L[h, i], "A")
    dA = lw.compute(p.square, lambda h, i, j: lw.sum(dO[h, i, e] * V[h, j, e], e), "dA")
    delta = lw.compute(p.rows, lambda h, i: lw.sum(A[h, i, j] * dA[h, i, j], j), "delta")
    dS = lw.compute(p.square, lambda h, i, j: p.narrow(A[h, i, j] * (dA[h, i, j] - delta[h, i])), "dS")
    return [
        lw.compute(Q.shape, lambda h, i, d: lw.sum(dS[h, i, j] * K[h, j, d], j), "dQ"),
        lw.compute(K.shape, lambda h, j, d: lw.sum(dS[h, q, j] * Q[h, q, d], q), "dK"),
        lw.compute(V.shape, lambda h, j, d: lw.sum(p.narrow(A[h, q, j]) * dO[h, q, d], q), "dV"),
    ]


@spelling
def nearest_centres_by_differences(lw, p):
    X, C = p.input("X", (p.N, p.D)), p.input("C", (p.M, p.D))
    far = lw.compute((p.N, p.M), lambda i, j: lw.sum((X[i, p.d] - C[j, p.d]) ** 2, p.d), "far")
    return [lw.compute((p.N,), lambda i: lw.argmin(far[i, p.j], p.j), "nearest")]


@spelling
def dropout(lw, p):
    _, P, L = p.softmax(p.scores())
    keep = p.input("keep", p.square, lanewise.bool_, lambda: p.random.random(997) < 0.8)
    return [p.product(lambda h, i, j: lw.select(keep[h, i, j], P[h, i, j] / L[h, i] / 0.8, 0))]


# Where the scale is.


@spelling
def scale_on_stored_queries(lw, p):
    Q = p.queries()
    scaled = lw.compute(Q.shape, lambda h, i, d: p.narrow(Q[h, i, d] * p.scale), "scaled")
    return p.attend(p.scores(lambda s, *_: s, scaled))


@spelling
def scale_on_wide_queries(lw, p):
    Q = p.queries()
    scaled = lw.compute(Q.shape, lambda h, i, d: Q[h, i, d] * p.scale, "scaled")
    return p.attend(p.scores(lambda s, *_: s, scaled))


@spelling
def scale_on_both_factors(lw, p):
    Q, K, root = p.queries(), p.keys(), p.scale**0.5
    return p.attend(p.scores(lambda s, *_: s, View(lambda *at: Q[at] * root), View(lambda *at: K[at] * root)))


@spelling
def scale_inside_the_sum(lw, p):
    Q, K, d = p.queries(), p.keys(), p.d
    return p.attend(lw.compute(p.square, lambda h, i, j: lw.sum(Q[h, i, d] * K[h, j, d] * p.scale, d), "S"))


@spelling
def scale_as_a_compute(lw, p):
    S = p.scores(lambda s, *_: s)
    return p.attend(lw.compute(p.square, lambda h, i, j: S[h, i, j] / lw.sqrt(p.D), "scaled"))


@spelling
def scale_in_a_power_of_two(lw, p):
    return p.attend(p.scores(lambda s, *_: s), weight=lambda x: lw.exp2(x * (p.scale * log2(np.e))))


@spelling
def scale_on_each_side_of_the_difference(lw, p):
    S, j = p.scores(lambda s, *_: s), p.j
    M = lw.compute(p.rows, lambda h, i: lw.reduce_max(S[h, i, j], j), "M")
    P = lw.compute(p.square, lambda h, i, j: lw.exp(S[h, i, j] * p.scale - M[h, i] * p.scale), "P")
    L = lw.compute(p.rows, lambda h, i: lw.sum(P[h, i, j], j), "L")
    return [p.product(lambda *at: P[at], finish=lambda total, h, i: total / L[h, i])]


@spelling
def scale_on_the_maximum(lw, p):
    S, j = p.scores(lambda s, *_: s), p.j
    M = lw.compute(p.rows, lambda h, i: lw.reduce_max(S[h, i, j], j) * p.scale, "M")
    P = lw.compute(p.square, lambda h, i, j: lw.exp(p.scale * S[h, i, j] - M[h, i]), "P")
    L = lw.compute(p.rows, lambda h, i: lw.sum(P[h, i, j], j), "L")
    return [p.product(lambda h, i, j: P[h, i, j] / L[h, i])]


@spelling
def run_time_scale_on_each_side(lw, p):
    scale, S, j = p.scalar("scale", 0.125), p.scores(lambda s, *_: s), p.j
    M = lw.compute(p.rows, lambda h, i: lw.reduce_max(S[h, i, j] * scale, j), "M")
    P = lw.compute(p.square, lambda h, i, j: lw.exp(S[h, i, j] * scale - M[h, i]), "P")
    L = lw.compute(p.rows, lambda h, i: lw.sum(P[h, i, j], j), "L")
    return [p.product(lambda h, i, j: P[h, i, j] * (1 / L[h, i]))]


@spelling
def run_time_scale(lw, p):
    scale = p.scalar("scale", 0.125)
    return p.attend(p.scores(lambda s, *_: scale * s))


@spelling
def run_time_temperature(lw, p):
    temperature = p.scalar("temperature", 6.0)
    return p.attend(p.scores(lambda s, *_: s), weight=lambda x: lw.exp(x / temperature))


@spelling
def scale_for_each_head(lw, p):
    scale = p.input("scale", (p.H,), lanewise.f32, lambda: [0.1, 0.2])
    return p.attend(p.scores(lambda s, h, i, j: s * scale[h]))


# Masks and score functions.


@spelling
def causal_by_where(lw, p):
    return p.attend(p.scores(), seen=causal)


@spelling
def causal_by_zero_weights(lw, p):
    S, j = p.scores(), p.j
    M = lw.compute(p.rows, lambda h, i: lw.reduce_max(lw.select(j <= i, S[h, i, j], -inf), j), "M")
    P = lw.compute(p.square, lambda h, i, j: lw.select(j <= i, lw.exp(S[h, i, j] - M[h, i]), 0), "P")
    L = lw.compute(p.rows, lambda h, i: lw.sum(P[h, i, j], j), "L")
    return [p.product(lambda *at: P[at], finish=lambda total, h, i: total / L[h, i])]


@spelling
def causal_by_zero_terms(lw, p):
    _, P, L = p.softmax(p.scores(), causal)
    V, j = p.values(), p.j

    def element(h, i, e):
        return lw.sum(lw.select(j > i, 0, p.narrow(P[h, i, j]) * V[h, j, e]), j) / L[h, i]

    return [lw.compute((p.H, p.N, p.E), element, "O")]


@spelling
def causal_by_a_factor(lw, p):
    S = p.scores()
    M = lw.compute(p.rows, lambda h, i: lw.reduce_max(S[h, i, p.j], p.j), "M")
    P = lw.compute(p.square, lambda h, i, j: lw.exp(S[h, i, j] - M[h, i]) * (j <= i), "P")
    L = lw.compute(p.rows, lambda h, i: lw.sum(P[h, i, p.j], p.j), "L")
    return [p.product(lambda h, i, j: P[h, i, j] / L[h, i])]


@spelling
def causal_by_minus_infinity(lw, p):
    return p.attend(p.scores(lambda s, h, i, j: lw.select(j <= i, s * p.scale, -inf)))


@spelling
def causal_by_a_large_number(lw, p):
    S = p.scores()
    return p.attend(lw.compute(p.square, lambda h, i, j: lw.select(j > i, -1e9, S[h, i, j]), "masked"))


@spelling
def causal_by_a_computed_bias(lw, p):
    bias = lw.compute((p.N, p.M), lambda i, j: lw.select(j <= i, 0.0, -inf), "bias")
    return p.attend(p.scores(lambda s, h, i, j: s * p.scale + bias[i, j]))


@spelling
def causal_by_a_computed_mask(lw, p):
    mask = lw.compute((p.N, p.M), lambda i, j: j <= i, "mask")
    return p.attend(p.scores(), seen=lambda h, i, j: mask[i, j])


@spelling
def causal_by_its_extent(lw, p):
    S, V = p.scores(), p.values()
    if lw is plain:
        return p.attend(S, V, causal)

    def over_keys(reduce, i, term):
        j = lw.reduce_axis(lw.minimum(i + 1, p.M), "j")
        return reduce(term(j), j)

    M = lw.compute(p.rows, lambda h, i: over_keys(lw.reduce_max, i, lambda j: S[h, i, j]), "M")
    P = lw.compute(p.square, lambda h, i, j: lw.exp(S[h, i, j] - M[h, i]), "P")
    L = lw.compute(p.rows, lambda h, i: over_keys(lw.sum, i, lambda j: P[h, i, j]), "L")

    def element(h, i, e):
        return over_keys(lw.sum, i, lambda j: p.narrow(P[h, i, j]) * V[h, j, e]) / L[h, i]

    return [lw.compute((p.H, p.N, p.E), element, "O")]


@spelling
def causal_from_the_last_key(lw, p):
    return p.attend(p.scores(), seen=lambda h, i, j: j <= i + p.M - p.N)


@spelling
def window(lw, p):
    return p.attend(p.scores(), seen=lambda h, i, j: abs(i + 40 - j) < 30)


@spelling
def prefix_or_causal(lw, p):
    return p.attend(p.scores(), seen=lambda h, i, j: (j < 20) | (j <= i))


@spelling
def documents(lw, p):
    own = p.integers("own", (p.N,), lambda: np.arange(p.N) // 25)
    other = p.integers("other", (p.M,), lambda: np.arange(p.M) // 45)
    return p.attend(p.scores(), seen=lambda h, i, j: own[i] == other[j])


@spelling
def ragged(lw, p):
    length = p.integers("length", (p.H,), lambda: [37, p.M - 11])
    return p.attend(p.scores(), seen=lambda h, i, j: j < length[h])


@spelling
def mask_as_an_input(lw, p):
    mask = p.input("mask", (p.N, p.M), lanewise.bool_, lambda: p.random.random(997) < 0.5)
    return p.attend(p.scores(), seen=lambda h, i, j: mask[i, j])


@spelling
def bias_as_an_input(lw, p):
    bias = p.input("bias", p.square)
    return p.attend(p.scores(lambda s, h, i, j: s * p.scale + bias[h, i, j]))


@spelling
def relative_positions(lw, p):
    table = p.input("table", (p.H, 33), lanewise.f32)
    return p.attend(p.scores(lambda s, h, i, j: s * p.scale + table[h, lw.clamp(i - j, -16, 16) + 16]))


@spelling
def soft_cap_and_alibi(lw, p):
    def score(s, h, i, j):
        return 3 * lw.tanh(s * p.scale / 3) - lw.exp2(-4.0 - h) * (i - j)

    return p.attend(p.scores(score), seen=causal)


@spelling
def zeros_for_empty_rows(lw, p):
    def seen(h, i, j):
        return j < i - 5

    _, P, L = p.softmax(p.scores(), seen)
    return [p.product(lambda *at: P[at], None, lambda x, h, i: lw.select(L[h, i] > 0, x / L[h, i], 0), seen)]


@spelling
def safe_softmax(lw, p):
    S, j = p.scores(lambda s, h, i, j: lw.select(j < i - 5, s * p.scale, -inf)), p.j
    M = lw.compute(p.rows, lambda h, i: lw.reduce_max(S[h, i, j], j), "M")
    P = lw.compute(p.square, lambda h, i, j: lw.exp(S[h, i, j] - lw.select(M[h, i] == -inf, 0, M[h, i])), "P")
    L = lw.compute(p.rows, lambda h, i: lw.sum(P[h, i, j], j), "L")
    return [p.product(lambda h, i, j: P[h, i, j] / lw.maximum(L[h, i], 1e-20))]


@spelling
def zero_weights_for_empty_rows(lw, p):
    M, P, L = p.softmax(p.scores(lambda s, h, i, j: lw.select(j < i - 5, s * p.scale, -inf)))
    return [p.product(lambda h, i, j: lw.select(M[h, i] == -inf, 0, P[h, i, j] / L[h, i]))]


# How the arrays are stored.


@spelling
def two_dimensions(lw, p):
    Q, K, V = p.input("Q", (p.N, p.D)), p.input("K", (p.M, p.D)), p.input("V", (p.M, p.E))
    d, j = p.d, p.j
    S = lw.compute((p.N, p.M), lambda i, j: lw.sum(Q[i, d] * K[j, d], d) * p.scale, "S")
    M = lw.compute((p.N,), lambda i: lw.reduce_max(S[i, j], j), "M")
    L = lw.compute((p.N,), lambda i: lw.sum(lw.exp(S[i, j] - M[i]), j), "L")
    A = lw.compute((p.N, p.M), lambda i, j: p.narrow(lw.exp(S[i, j] - M[i]) / L[i]), "A")
    return [lw.compute((p.N, p.E), lambda i, e: lw.sum(V[j, e] * A[i, j], j), "O")]


@spelling
def kept_dimensions(lw, p):
    S, column = p.scores(), (p.H, p.N, 1)
    M = lw.compute(column, lambda h, i, _: lw.reduce_max(S[h, i, p.j], p.j), "M")
    P = lw.compute(p.square, lambda h, i, j: lw.exp(S[h, i, j] - M[h, i, 0]), "P")
    L = lw.compute(column, lambda h, i, _: lw.sum(P[h, i, p.j], p.j), "L")
    return [p.product(lambda h, i, j: P[h, i, j] / L[h, i, 0])]


@spelling
def transposed_keys_and_values(lw, p):
    K, V = p.input("K", (p.H, p.D, p.M)), p.input("V", (p.H, p.E, p.M))
    return p.attend(p.scores(K=View(lambda h, j, d: K[h, d, j])), View(lambda h, j, e: V[h, e, j]), causal)


@spelling
def transposed_scores(lw, p):
    Q, K, d = p.queries(), p.keys(), p.d
    S = lw.compute((p.H, p.M, p.N), lambda h, j, i: lw.sum(K[h, j, d] * Q[h, i, d], d) * p.scale, "S")
    return p.attend(View(lambda h, i, j: S[h, j, i]))


@spelling
def transposes_as_computes(lw, p):
    def heads_first(name, length, depth):
        X = p.input(name, (length, p.H, depth))
        return lw.compute((p.H, length, depth), lambda h, i, d: X[i, h, d], name + "T")

    Q, K, V = heads_first("Q", p.N, p.D), heads_first("K", p.M, p.D), heads_first("V", p.M, p.E)
    (Out,) = p.attend(p.scores(Q=Q, K=K), V, causal)
    return [lw.compute((p.N, p.H, p.E), lambda i, h, e: Out[h, i, e], "OT")]


@spelling
def heads_side_by_side(lw, p):
    def heads_of(name, length, depth):
        X = p.input(name, (length, p.H * depth))
        return View(lambda h, i, d: X[i, h * depth + d])

    (Out,) = p.attend(p.scores(Q=heads_of("Q", p.N, p.D), K=heads_of("K", p.M, p.D)), heads_of("V", p.M, p.E))
    return [lw.compute((p.N, p.H * p.E), lambda i, c: Out[c // p.E, i, c % p.E], "joined")]


@spelling
def one_array_for_all_three(lw, p):
    p.N, p.E, p.rows, p.square = p.M, p.D, (p.H, p.M), (p.H, p.M, p.M)
    X = p.input("X", (p.M, 3, p.H, p.D))
    Q, K, V = (View(lambda h, i, d, part=part: X[i, part, h, d]) for part in range(3))
    return p.attend(p.scores(Q=Q, K=K), V, causal)


@spelling
def keys_that_are_the_values(lw, p):
    p.E, K = p.D, p.keys()
    return p.attend(p.scores(K=K), K, causal)


@spelling
def repeated_heads_as_computes(lw, p):
    def repeated(name, depth):
        X = p.input(name, (p.H // 2, p.M, depth))
        return lw.compute((p.H, p.M, depth), lambda h, j, d: X[h // 2, j, d], name + "R")

    return p.attend(p.scores(K=repeated("K", p.D)), repeated("V", p.E), causal)


@spelling
def one_head_of_keys(lw, p):
    K, V = p.input("K", (p.M, p.D)), p.input("V", (p.M, p.E))
    return p.attend(p.scores(K=View(lambda h, j, d: K[j, d])), View(lambda h, j, e: V[j, e]))


@spelling
def rotated_queries_and_keys(lw, p):
    def rotated(X, name):
        turn, half = p.input(name + "_turn", (X.shape[1], p.D)), p.D // 2
        return lw.compute(
            X.shape, lambda h, i, d: p.narrow((X[h, i, d] + X[h, i, (d + half) % p.D] * turn[i, d]) / 2), name
        )

    return p.attend(p.scores(Q=rotated(p.queries(), "QR"), K=rotated(p.keys(), "KR")), seen=causal)


@spelling
def projections_before_and_after(lw, p):
    def projected(X, name):
        W, c = p.input("W" + name, (p.H, X.shape[2], p.D)), lw.reduce_axis(X.shape[2], "c")
        shape = (p.H, X.shape[1], p.D)
        return lw.compute(shape, lambda h, i, d: p.narrow(lw.sum(X[h, i, c] * W[h, c, d], c) * p.scale), name)

    p.E, X = p.D, p.keys()
    (Out,) = p.attend(p.scores(Q=projected(p.queries(), "QP"), K=projected(X, "KP")), projected(X, "VP"))
    return [projected(Out, "OP")]


@spelling
def quantised_keys_and_values(lw, p):
    def restored(name, depth):
        X = p.input(name, (p.H, p.M, depth), lanewise.i8, lambda: p.random.integers(-99, 99, 9973))
        step = p.input(name + "_step", (p.H, p.M))
        return View(lambda h, j, d: p.narrow(X[h, j, d] * step[h, j] / 64))

    return p.attend(p.scores(K=restored("K", p.D)), restored("V", p.E))


def in_pages(lw, p, page):
    pages = (p.M + page - 1) // page
    table = p.integers("table", (pages,), lambda: p.random.permutation(pages))

    def cache(name, depth):
        X = p.input(name, (pages, page, p.H, depth))
        return View(lambda h, j, d: X[lw.clamp(table[j // page], 0, pages - 1), j % page, h, d])

    return p.attend(p.scores(K=cache("K", p.D)), cache("V", p.E), lambda h, i, j: j <= i + p.M - p.N)


@spelling
def pages(lw, p):
    return in_pages(lw, p, 32)


@spelling
def pages_of_one_key(lw, p):
    return in_pages(lw, p, 1)


@spelling
def sequences_end_to_end(lw, p):
    start = p.integers("start", (p.H + 1,), lambda: np.linspace(0, p.M, p.H + 1) ** 2 // p.M)

    def packed(name, depth):
        X = p.input(name, (p.M, depth))
        return View(lambda h, j, d: X[lw.clamp(start[h] + j, 0, p.M - 1), d])

    S = p.scores(K=packed("K", p.D))
    return p.attend(S, packed("V", p.E), lambda h, i, j: j < start[h + 1] - start[h])


@spelling
def decoding(lw, p):
    heads, d, j = p.H * 4, p.d, p.j
    Q, K, V = p.input("Q", (heads, p.D)), p.keys(), p.values()
    length = p.integers("length", (1,), lambda: p.M - 11)
    S = lw.compute((heads, p.M), lambda h, j: lw.sum(Q[h, d] * K[h // 4, j, d], d) * p.scale, "S")
    M = lw.compute((heads,), lambda h: lw.reduce_max(S[h, j], j, where=j < length[0]), "M")
    L = lw.compute((heads,), lambda h: lw.sum(lw.exp(S[h, j] - M[h]), j, where=j < length[0]), "L")

    def element(h, e):
        return lw.sum(p.narrow(lw.exp(S[h, j] - M[h]) / L[h]) * V[h // 4, j, e], j, where=j < length[0])

    return [lw.compute((heads, p.E), element, "O")]


# Other chains of products.


def gradients(lw, p, group, seen):
    Q, dO = p.queries(), p.input("dO", (p.H, p.N, p.E))
    K, V = p.input("K", (p.H // group, p.M, p.D)), p.input("V", (p.H // group, p.M, p.E))
    Out, log_sum = p.input("O", dO.shape), p.input("log_sum", p.rows, lanewise.f32, lambda: [4.0, 4.5, 5.0])
    e, g, q, j = lw.reduce_axis(p.E, "e"), lw.reduce_axis(group, "g"), lw.reduce_axis(p.N, "q"), p.j
    S = p.scores(Q=Q, K=View(lambda h, j, d: K[h // group, j, d]))
    P = lw.compute(p.square, lambda h, i, j: lw.exp(S[h, i, j] - log_sum[h, i]), "P")
    dP = lw.compute(p.square, lambda h, i, j: lw.sum(dO[h, i, e] * V[h // group, j, e], e), "dP")
    delta = lw.compute(p.rows, lambda h, i: lw.sum(dO[h, i, e] * Out[h, i, e], e), "delta")
    dS = lw.compute(p.square, lambda h, i, j: P[h, i, j] * (dP[h, i, j] - delta[h, i]) * p.scale, "dS")

    def over_keys(h, i, d):
        return lw.sum(p.narrow(dS[h, i, j]) * K[h // group, j, d], j, where=seen(h, i, j))

    def over_queries(W, X, h, j, d):
        head, axes = (h * group + g, [g, q]) if group > 1 else (h, q)
        return lw.sum(p.narrow(W[head, q, j]) * X[head, q, d], axes, where=seen(head, q, j))

    dK = lw.compute(K.shape, lambda h, j, d: over_queries(dS, Q, h, j, d), "dK")
    dV = lw.compute(V.shape, lambda h, j, d: over_queries(P, dO, h, j, d), "dV")
    return [lw.compute(Q.shape, over_keys, "dQ"), dK, dV]


@spelling
def backward(lw, p):
    return gradients(lw, p, 1, causal)


@spelling
def ragged_backward(lw, p):
    length = p.integers("length", (p.H,), lambda: [37, p.M - 11])
    return gradients(lw, p, 1, lambda h, i, j: (i < length[h]) & (j < length[h]))


@spelling
def grouped_backward(lw, p):
    return gradients(lw, p, 2, causal)


@spelling
def difference_of_two_attentions(lw, p):
    V = p.values()
    (first,), (second,) = p.attend(p.scores(), V), p.attend(p.scores(), V)
    return [lw.compute(first.shape, lambda h, i, e: first[h, i, e] - 0.5 * second[h, i, e], "difference")]


@spelling
def nearest_centres(lw, p):
    X, C, d, j = p.input("X", (p.N, p.D)), p.input("C", (p.M, p.D)), p.d, p.j
    own = lw.compute((p.N,), lambda i: lw.sum(X[i, d] * X[i, d], d), "own")
    norm = lw.compute((p.M,), lambda j: lw.sum(C[j, d] * C[j, d], d), "norm")
    far = lw.compute((p.N, p.M), lambda i, j: own[i] - 2 * lw.sum(X[i, d] * C[j, d], d) + norm[j], "far")
    nearest = lw.compute((p.N,), lambda i: lw.argmin(far[i, j], j), "nearest")
    return [nearest, lw.compute((p.N,), lambda i: lw.sqrt(lw.reduce_min(far[i, j], j)), "distance")]


@spelling
def nearest_centres_in_one_compute(lw, p):
    X, C, d, j = p.input("X", (p.N, p.D)), p.input("C", (p.M, p.D)), p.d, p.j

    def nearest(i):
        return lw.argmin(lw.sum(C[j, d] * C[j, d], d) - 2 * lw.sum(X[i, d] * C[j, d], d), j)

    return [lw.compute((p.N,), nearest, "nearest")]


def labels(p):
    label = p.integers("label", (p.N,), lambda: p.random.integers(0, p.M, p.N))
    return View(lambda i: p.lw.clamp(label[i], 0, p.M - 1))


def logits_and_labels(lw, p):
    X, W, bias = p.input("X", (p.N, p.D)), p.input("W", (p.M, p.D)), p.input("bias", (p.M,))
    Z = lw.compute((p.N, p.M), lambda i, j: lw.sum(X[i, p.d] * W[j, p.d], p.d) + bias[j], "Z")
    M = lw.compute((p.N,), lambda i: lw.reduce_max(Z[i, p.j], p.j), "M")
    log_sum = lw.compute((p.N,), lambda i: M[i] + lw.log(lw.sum(lw.exp(Z[i, p.j] - M[i]), p.j)), "log_sum")
    return Z, log_sum, labels(p)


@spelling
def cross_entropy(lw, p):
    Z, log_sum, label = logits_and_labels(lw, p)
    return [lw.compute((p.N,), lambda i: log_sum[i] - Z[i, label[i]], "loss")]


@spelling
def cross_entropy_by_a_mask(lw, p):
    Z, log_sum, label = logits_and_labels(lw, p)
    return [lw.compute((p.N,), lambda i: log_sum[i] - lw.sum(Z[i, p.j], p.j, where=p.j == label[i]), "loss")]


@spelling
def mean_of_a_log_softmax(lw, p):
    Z, log_sum, label = logits_and_labels(lw, p)
    log_p, i = lw.compute(Z.shape, lambda i, j: Z[i, j] - log_sum[i], "log_p"), lw.reduce_axis(p.N, "i")
    return [lw.compute((), lambda: -lw.sum(log_p[i, label[i]], i) / p.N, "loss")]


@spelling
def smoothed_cross_entropy(lw, p):
    Z, log_sum, label = logits_and_labels(lw, p)

    def loss(i):
        return log_sum[i] - 0.9 * Z[i, label[i]] - 0.1 * lw.sum(Z[i, p.j], p.j) / p.M

    return [lw.compute((p.N,), loss, "loss")]


@spelling
def cross_entropy_in_one_compute(lw, p):
    X, W, label = p.input("X", (p.N, p.D)), p.input("W", (p.M, p.D)), labels(p)

    def loss(i):
        def logit(j):
            return lw.sum(X[i, p.d] * W[j, p.d], p.d)

        top = lw.reduce_max(logit(p.j), p.j)
        return -logit(label[i]) + top + lw.log(lw.sum(lw.exp(logit(p.j) - top), p.j))

    return [lw.compute((p.N,), loss, "loss")]


@spelling
def contrastive_loss(lw, p):
    X, Y, d, j = p.input("X", (p.M, p.D)), p.input("Y", (p.M, p.D)), p.d, p.j
    Z = lw.compute((p.M, p.M), lambda i, j: lw.sum(X[i, d] * Y[j, d], d) / 4, "Z")

    def log_sum(logit):
        top = lw.reduce_max(logit, j)
        return top + lw.log(lw.sum(lw.exp(logit - top), j))

    return [lw.compute((p.M,), lambda i: log_sum(Z[i, j]) + log_sum(Z[j, i]) - 2 * Z[i, i], "loss")]


@spelling
def nearest_neighbours_in_one_set(lw, p):
    X, d, j = p.input("X", (p.M, p.D)), p.d, p.j
    return [lw.compute((p.M,), lambda i: lw.reduce_max(lw.sum(X[i, d] * X[j, d], d), j, where=j != i), "Y")]


@spelling
def back_to_back(lw, p):
    X, A, B = p.input("X", (p.N, p.D)), p.input("A", (p.D, p.M)), p.input("B", (p.M, p.E))
    H = lw.compute((p.N, p.M), lambda i, j: p.narrow(lw.maximum(lw.sum(X[i, p.d] * A[p.d, j], p.d), 0)), "H")
    return [lw.compute((p.N, p.E), lambda i, e: lw.sum(H[i, p.j] * B[p.j, e], p.j), "Y")]


@spelling
def gated_back_to_back(lw, p):
    gate, up = p.scores(Q=(X := p.queries())), p.scores(Q=X)
    return [p.product(lambda *at: gate[at] / (1 + lw.exp(-gate[at])) * up[at])]
