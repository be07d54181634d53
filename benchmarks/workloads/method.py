"""How a contender is checked and timed."""

import math
import statistics
from collections.abc import Callable
from typing import Any

import torch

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
