import copy
import pickle

import numpy as np
import pytest
from programs import whole_numbers
from schedules import sgemm_schedule

import lanewise as lw


def transpose():
    A = lw.placeholder((40, 33), lw.f32, "A")
    B = lw.compute((33, 40), lambda i, j: A[j, i], "B")
    return lw.Schedule([A, B]), A, B


@pytest.mark.parametrize("layout", [None, "plain", lw.plain, lw.padded(1), lw.swizzled()])
def test_shared_layouts(layout):
    s, A, B = transpose()
    (bi, ti), (bj, tj) = (s.split(loop, 16) for loop in s.loops(B))
    s.reorder(bi, bj, ti, tj)
    blocks = s.fuse(bi, bj)
    for loop, axis in ((blocks, lw.block_x), (ti, lw.thread_y), (tj, lw.thread_x)):
        s.bind_thread(loop, axis)
    s.cache_shared(A, blocks, layout=layout)
    a = whole_numbers(40, 33)
    np.testing.assert_array_equal(lw.simulate(s, a), a.T)


def row_sums():
    A, k = lw.placeholder((6, 20), lw.f32, "A"), lw.reduce_axis(20)
    doubled = lw.compute(A.shape, lambda i, j: 2 * A[i, j], "doubled")
    total = lw.compute(6, lambda i: lw.sum(doubled[i, k], k), "total")
    out = lw.compute(6, lambda i: total[i] + 1, "out")
    return lw.Schedule([A, out]), doubled, total, out


@pytest.mark.parametrize(
    "step",
    [
        lambda s, doubled, total, out: s.compute_inline(doubled),
        lambda s, doubled, total, out: s.compute_at(doubled, s.loops(total)[0]),
        lambda s, doubled, total, out: s.compute_at(doubled, s.loops(total)[0], scope="shared"),
        lambda s, doubled, total, out: s.compute_at(doubled, s.loops(total)[0], scope=lw.local),
        lambda s, doubled, total, out: s.reverse_compute_at(out, s.loops(total)[0]),
        lambda s, doubled, total, out: s.reverse_compute_inline(out),
        lambda s, doubled, total, out: s.rfactor(s.split(s.loops(total)[1], 3)[1]),
        lambda s, doubled, total, out: s.cache_write(doubled, s.loops(doubled)[0], scope=lw.shared),
    ],
)
def test_stage_primitives(step):
    s, *tensors = row_sums()
    before = str(s)
    step(s, *tensors)
    assert str(s) != before
    a = whole_numbers(6, 20)
    np.testing.assert_array_equal(lw.simulate(s, a), 2 * a.sum(1) + 1)


def test_stages_are_the_users_tensors():
    s, *tensors = row_sums()
    assert s.stages() == tensors


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda s, A, i: s.split(i, 0), "split"),
        (lambda s, A, i: s.split(i, [-1, 4]), "a positive factor, or None, but got the int -1"),
        (lambda s, A, i: s.split(i, 2.5), "split: expected an integer factor, but got the float 2.5"),
        (lambda s, A, i: s.split("i", 2), "split: expected a loop.*the str 'i'"),
        (lambda s, A, i: s.reorder(i, A), "reorder: expected a loop.*the tensor 'A'"),
        (lambda s, A, i: s.bind_thread(i, "threadIdx.x"), "an axis such as lanewise.thread_x"),
        (lambda s, A, i: s.cache_shared(A, i, layout="fancy"), r"padded\(n\) or swizzled\(n\)"),
        (lambda s, A, i: s.compute_at(A, i, scope="global"), "local or shared"),
        (lambda s, A, i: s.loops(None), "loops: expected a tensor, but got None"),
    ],
)
def test_a_refusal_leaves_the_schedule_as_it_was(step, message):
    s, A, B = transpose()
    before = str(s)
    with pytest.raises(lw.ScheduleError, match=message):
        step(s, A, s.loops(B)[0])
    assert str(s) == before


def test_a_copy_is_independent():
    s, _, B = transpose()
    other = copy.copy(s)
    other.split(s.loops(B)[0], np.int64(4))
    assert (len(s.loops(B)), len(other.loops(B))) == (2, 3)


def test_a_trace_replays_as_a_script_from_a_file_and_from_a_pickle(tmp_path):
    s = sgemm_schedule(64, 64, 64)
    s.trace().save(tmp_path / "trace.json")
    script = {"lw": lw}
    exec(str(s.trace()), script)
    for apply in (
        script["schedule"],
        lambda fresh: fresh.replay(lw.Trace.load(tmp_path / "trace.json")),
        lambda fresh: fresh.replay(pickle.loads(pickle.dumps(s.trace()))),
    ):
        fresh = lw.Schedule(s.tensors()[:3])
        apply(fresh)
        assert str(fresh) == str(s)


@pytest.mark.parametrize(("name", "message"), [("rocm:gfx1", "gfx1"), ("vulkan", "vulkan"), (3, "the int 3")])
def test_unknown_targets(name, message):
    with pytest.raises(lw.BuildError, match=message):
        lw.build(transpose()[0], name)
