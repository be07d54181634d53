"""How a contender is checked and timed."""

import math
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

import lanewise as lw

Times = dict[str, float]
"""Microseconds, by contender."""


def microseconds(run: Callable[[], Any]) -> float:
    """The median of device-timed runs, with the L2 cache flushed before each.

    The runs queue up behind a wait. Otherwise the device catches up with the host, and the times of small
    kernels then include a varying part of the host's.
    """
    flush = torch.empty(64 << 20, dtype=torch.int32, device="cuda")

    def median_of(count: int, wait_cycles: int) -> float:
        events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(count)]
        torch.cuda._sleep(wait_cycles)
        for start, end in events:
            flush.zero_()
            start.record()
            run()
            end.record()
        torch.cuda.synchronize()
        return 1e3 * float(statistics.median(start.elapsed_time(end) for start, end in events))

    return median_of(min(max(round(10_000 / median_of(1, 0)), 3), 40), 20_000_000)


def in_turns(runs: dict[str, Callable[[], Any]], rounds: int = 5) -> Times:
    """Each one's median over several rounds, so that drift in the clocks falls on all alike."""
    timed = [{who: microseconds(run) for who, run in runs.items()} for _ in range(rounds)]
    return {who: statistics.median(times[who] for times in timed) for who in runs}


def device_for(target: str) -> str:
    """Where PyTorch keeps the data. Its ROCm builds also call their GPU "cuda"."""
    own = "rocm" if torch.version.hip else "cuda"
    return "cuda" if target == own and torch.cuda.is_available() else "cpu"


def beside_peers(kernel: lw.Kernel, arrays: Sequence[Any], peers: dict[str, Callable[[], Any]]) -> Times:
    """A kernel whose arrays are on the host is timed alone, and without its copies."""
    if arrays[0].is_cuda:
        return in_turns({"Lanewise": partial(kernel, *arrays)} | peers, 3)
    return {"Lanewise": 1e6 * lw.measure(kernel, *arrays, warmup=1, repeats=5, flush_cache=True).median}


def check(what: str, result: Any, expected: Any, coarse: bool = False) -> list[float]:
    """The relative errors of the whole result and of its worst element, both of which must be small.

    A `coarse` result has been through a 16-bit type, whatever its own.
    """
    difference = result.double() - expected
    limits = (1e-2, 2e-2) if coarse or result.element_size() == 2 else (1e-5, 1e-4)
    errors = []
    for order, limit in zip((2, math.inf), limits, strict=True):
        error = float(torch.linalg.vector_norm(difference, order) / torch.linalg.vector_norm(expected, order))
        if not error < limit:
            raise AssertionError(f"{what} is wrong: its relative error is {error:.1e} in the {order}-norm")
        errors.append(error)
    return errors
