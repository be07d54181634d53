"""Signals, exits, forks and small stacks. What could hang or crash runs in a process of its own."""

import signal
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager

import numpy as np
import pytest

import lanewise as lw

PRELUDE = """
import faulthandler, itertools, os, signal, sys, threading, time
import numpy as np
import lanewise as lw

os.environ["LANEWISE_CACHE"] = "off"
x = np.ones(8, np.float32)

def adding(amount):
    X = lw.placeholder((lw.size_var("n"),), lw.f32, "X")
    return [X, lw.compute(X.shape, lambda i: X[i] + amount, "Y")]

def in_background(work):
    def repeat():
        for n in itertools.count():
            work(n)
    threading.Thread(target=repeat, daemon=True).start()

def in_child(work):
    sys.stdout.flush()
    if (child := os.fork()) == 0:
        faulthandler.dump_traceback_later(60, exit=True)
        print(work(), flush=True)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""


def printed_by(script):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


@contextmanager
def alarm(handler=signal.default_int_handler, seconds=0.3):
    """A signal whose handler is that of Ctrl-C, once the process has been busy for a while."""
    before, start = signal.signal(signal.SIGPROF, handler), time.process_time()
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)
    assert time.process_time() - start < seconds + 20  # the work would take hours


def long_sums(shape):
    """Sums of `count` terms each, where `count` comes with the call."""
    X, count = lw.placeholder((8,), lw.f32, "X"), lw.scalar(lw.i64, "count")
    rows, terms = {"many blocks": (1 << 20, 1), "nested loops": (1, 3)}.get(shape, (1, 1))
    axes = [lw.reduce_axis(lw.minimum(count, 4000) if terms > 1 else count) for _ in range(terms)]
    Y = lw.compute((rows,), lambda i: lw.sum(X[(i + sum(axes)) % 8], axes), "Y")
    s = lw.Schedule([X, count, Y])
    i, k, *_ = s.loops(Y)
    s.bind_thread(i, lw.block_x)
    if shape == "one block":
        s.bind_thread(s.split(k, 64)[1], lw.thread_x)
    return s


@pytest.mark.parametrize("shape", ["many blocks", "one thread", "one block", "nested loops"])
@pytest.mark.parametrize("runner", ["call", "measure", "simulate"])
def test_ctrl_c_stops_a_long_run(shape, runner):
    s, x = long_sums(shape), np.ones(8, np.float32)
    kernel, count = lw.build(s, "host"), 60_000 if shape == "many blocks" else 1 << 40
    run = {
        "call": kernel,
        "measure": lambda *a: lw.measure(kernel, *a),
        "simulate": lambda *a: lw.simulate(s, *a),
    }
    with alarm(), pytest.raises(KeyboardInterrupt):
        run[runner](x, count)
    assert set(kernel(x, 2)) == {8 if shape == "nested loops" else 2}


def test_a_handler_may_call_a_kernel_and_let_the_run_go_on():
    kernel, x, seen = lw.build(long_sums("one block"), "host"), np.ones(8, np.float32), []
    with alarm(lambda *_: seen.append(kernel(x, 100)[0]), seconds=0.01):
        assert kernel(x, 1 << 28)[0] == 1 << 28
    assert seen == [100]


@pytest.mark.parametrize("work", ["lw.tune([A, C], target, progress=False)", "lw.build([A, C], target)(a)"])
def test_ctrl_c_stops_hours_of_work_on_a_cpu(target, work):
    if any(device.is_gpu for device in lw.devices(target)):
        pytest.skip("a GPU would finish it")
    script = f"""
        A, k = lw.placeholder((256, 256), lw.f32, "A"), lw.reduce_axis(1 << 30)
        C = lw.compute(A.shape, lambda i, j: lw.sum(lw.sin(A[i, k % 256] * A[k % 256, j]), k), "C")
        target, a = "{target}", np.ones(A.shape, np.float32)
        signal.signal(signal.SIGPROF, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_PROF, 3)
        try:
            {work}
        except KeyboardInterrupt:
            print("stopped")
    """
    assert printed_by(script) == ["stopped"]


BUSY = {
    "calling": "kernel = lw.build(adding(1), 'host'); work = lambda n: kernel(x)",
    "building": "work = lambda n: lw.build(adding(n), ('host', 'cuda:sm_90', 'rocm:gfx942')[n % 3])",
    "simulating": "work = lambda n: lw.simulate(adding(1), np.ones(1 << 22, np.float32))",
    "defining": "work = lambda n: lw.compute(4, lambda i: time.sleep(0.001) or i)",
    "tuning": "work = lambda n: lw.tune(lambda k: time.sleep(0.01) or adding(k.choose('n', range(99))), "
    "'host', sizes={'n': 99}, progress=lambda trial: time.sleep(0.001))",
}


@pytest.mark.parametrize("doing", BUSY)
def test_a_daemon_thread_lets_the_process_exit(doing):
    script = f"""
        {BUSY[doing]}
        class SlowToGo:
            def __del__(self, sleep=time.sleep):
                sleep(0.3)
        sys.modules["slow"] = SlowToGo()  # so that the threads want the GIL while Python is exiting
        in_background(work)
        in_background(work)
        time.sleep(0.5)
        print("done")
    """
    assert printed_by(script) == ["done"]


@pytest.mark.parametrize("doing", ["building", "tuning"])
def test_a_child_forked_at_any_moment_can_build(doing):
    script = f"""
        {BUSY[doing]}
        in_background(work)
        for n in range(8):
            time.sleep(0.013 * n)
            in_child(lambda: lw.build(adding(n), "host")(x)[0])
        in_child(lambda: lw.tune(adding(8), "host", sizes=dict(n=8), budget=0, progress=False).kernel(x)[0])
    """
    assert printed_by(script) == [f"{n + 1}.0" for n in range(9)]


def test_a_child_is_told_that_its_parents_driver_is_lost(target):
    script = f"""
        def attempt(work):
            try:
                return work()
            except lw.Error as error:
                return type(error).__name__, str(error)
        in_child(lambda: lw.build(adding(1), "{target}")(x)[0])
        kernel = lw.build(adding(2), "{target}")
        kernel(x)
        in_child(lambda: attempt(lambda: kernel(x)[0]))
        in_child(lambda: attempt(lambda: lw.build(adding(2), "{target}")(x)[0]))
        print(kernel(x)[0])
    """
    early, called, built, parent = printed_by(script)
    assert (early, parent) == ("2.0", "3.0")
    if target == "host":
        assert called == built == "3.0"
    else:
        assert "CallError" in called and "BuildError" in built
        assert all("forked" in line and "spawn" in line for line in (called, built))


def test_a_child_finds_a_target_that_works(opencl):
    if any(device.is_gpu for kind in ("cuda", "rocm", "opencl") for device in lw.devices(kind)):
        pytest.skip("a GPU is present")
    script = """
        print(lw.best_target())
        in_child(lambda: lw.build(adding(1), lw.best_target())(x)[0])
    """
    assert printed_by(script) == ["opencl", "2.0"]


@pytest.mark.parametrize("kilobytes", [128, 512])
def test_the_deepest_expressions_fit_a_small_stack(kilobytes):
    script = f"""
        X, k = lw.placeholder((8,), lw.f32, "X"), lw.reduce_axis(2)

        def nested(value, step, depth):
            for _ in range(depth):
                value = step(value)
            return value

        def work():
            deep = lambda value: nested(value, lambda v: v + 1, 1980)
            for element in (
                lambda i: deep(X[i]),
                lambda i: lw.sum(deep(X[i] * k), k),
                lambda i: X[i] * nested(i * 0.5, lambda v: abs(v) + 1, 980),
                lambda i: X[nested(lw.cast(X[i], lw.i32), lambda v: v * v ^ 2, 900) & 7],
            ):
                Y = lw.compute((8,), element, "Y")
                s = lw.Schedule([X, Y])
                s.split(s.loops(Y)[0], 4)
                kernel = lw.build(s, "host")
                texts = str(s), repr(element(k)), kernel.source(), str(kernel.report()), kernel.to_bytes()
                assert all(texts) and lw.build([X, Y], "opencl:generic").source("opencl")
                print(kernel(x)[0], lw.simulate(s, x)[0])
            Y = lw.compute((8,), lambda i: deep(X[i]), "Y")
            print(lw.tune(lambda knobs: [X, Y], "host", budget=0, progress=lambda trial: None).kernel(x)[0])
            last = nested(X, lambda A: lw.compute((8,), lambda i: A[i] + 1), 3000)
            print(len(lw.Schedule([X, last]).stages()))

        threading.stack_size({kilobytes} * 1024)
        threading.Thread(target=work).start()
    """
    assert printed_by(script) == [
        "1981.0 1981.0",
        "3961.0 3961.0",
        "980.0 980.0",
        "1.0 1.0",
        "1981.0",
        "3000",
    ]
