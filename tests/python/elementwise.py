"""A vectorised function of two arrays, as a schedule for any target."""

import numpy as np

import lanewise as lw

COUNT = 4096


def schedule_of(fn, lanes=4):
    X, Y = (lw.placeholder((COUNT,), lw.f32, name) for name in "XY")
    Z = lw.compute((COUNT,), lambda i: fn(X[i], Y[i]), "Z")
    s = lw.Schedule([X, Y, Z])
    block, thread, lane = s.split(s.loops(Z)[0], [None, 64, lanes])
    s.bind_thread(block, lw.block_x)
    s.bind_thread(thread, lw.thread_x)
    s.vectorize(lane)
    return s


def run(fn, target, x, y, **options):
    z = np.empty_like(x)
    lw.build(schedule_of(fn, **options), target)(x, y, z)
    return z
