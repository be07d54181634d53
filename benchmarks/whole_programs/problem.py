"""A PyTorch program: its time beside PyTorch's on a GPU, or with no GPU, what the report says of it."""

import argparse
import copy
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode
from workloads.method import check, in_turns

import lanewise as lw

# An H100's, for the estimates.
PROCESSORS, BYTES_PER_SECOND, LAUNCH_SECONDS = 132, 3.35e12, 2e-6
CACHE_BYTES_PER_SECOND, HERTZ = 5.5e12, 1.7e9
FLOPS = {"exact": 67e12, "tf32": 495e12, "split": 165e12, "narrow": 989e12}


@dataclass
class Problem:
    name: str
    make: Callable[[], tuple[Callable[..., torch.Tensor], list[Any]]]
    """The function and its inputs, on the default device."""


def without_state(function: Callable[..., torch.Tensor]) -> None:
    """Computes are pure, so an estimate leaves out running statistics and dropout."""
    for layer in function.modules() if isinstance(function, torch.nn.Module) else ():
        if isinstance(layer, torch.nn.modules.batchnorm._NormBase) and layer.training:
            layer.track_running_stats, layer.running_mean, layer.running_var = False, None, None
        if isinstance(layer, torch.nn.Dropout):
            layer.eval()


def least_seconds(report: lw.Report, launch: lw.LaunchReport) -> float:
    """Its roofline, its traffic in the L2 cache or its requests, on the processors that have a block."""
    request_cycles = sum(
        access.requests
        * (access.lines_per_request or max(access.width_bytes / 4, 1) * (access.bank_ways or 1))
        for access in report.accesses
        if access.launch == launch.name and access.space != "local"
    )
    bounds = (
        launch.roofline_seconds or 0,
        launch.fetched_bytes / CACHE_BYTES_PER_SECOND,
        request_cycles / PROCESSORS / HERTZ,
    )
    return max(bounds) * max(PROCESSORS / max(launch.blocks, 1), 1)


def estimate(problem: Problem, precision: str | None) -> tuple[float, str]:
    """The least time that the program allows, over the least that its launches allow."""
    with torch.device("meta"):
        function, inputs = problem.make()
    without_state(function)
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        result = function(*inputs)
    has_filter = any("conv" in str(operator) for operator in counter.get_flop_counts().get("Global", ()))
    chosen: Any = precision or ("tf32" if has_filter else "exact")
    state = function.parameters() if isinstance(function, torch.nn.Module) else ()
    traffic = sum(x.nbytes for x in (*inputs, *state, result) if isinstance(x, torch.Tensor))
    peak = FLOPS["narrow" if result.element_size() == 2 else chosen]
    floor = LAUNCH_SECONDS + max(traffic / BYTES_PER_SECOND, counter.get_total_flops() / peak)
    report = lw.build(lw.from_torch(function, *inputs), "cuda:sm_90", precision=chosen).report()
    seconds = sum(LAUNCH_SECONDS + least_seconds(report, launch) for launch in report.launches)
    kinds = dict.fromkeys(finding.kind for finding in report.findings if finding.severity > 0.2)
    return (
        floor / seconds,
        f"{1e6 * seconds:.0f} | {1e6 * floor:.0f} | {len(report.launches)} | {', '.join(kinds)}",
    )


def contest(problem: Problem, precision: str | None) -> tuple[float, str]:
    """The speed-up over the better of eager PyTorch and torch.compile."""
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.device("cuda"):
        function, inputs = problem.make()
    ours = torch.compile(
        copy.deepcopy(function), backend="lanewise", options={"precision": precision} if precision else {}
    )
    contenders = {"Lanewise": ours, "eager": function, "compiled": torch.compile(copy.deepcopy(function))}
    with torch.no_grad():
        start = time.perf_counter()
        ours(*inputs)
        first_call = time.perf_counter() - start
        signed = [
            x - x.mean() if isinstance(x, torch.Tensor) and x.is_floating_point() else x for x in inputs
        ]
        for given in (inputs, signed):
            torch.manual_seed(0)
            expected = function(*given).double()
            torch.manual_seed(0)
            result = ours(*given)
            if not torch.allclose(result.double(), expected, rtol=1e-4, atol=1e-4, equal_nan=True):
                check("Lanewise", result, expected, coarse=True)
        mine, eager, compiled = in_turns(
            {who: partial(run, *inputs) for who, run in contenders.items()}, 3
        ).values()
    return min(eager, compiled) / mine, f"{mine:.1f} | {eager:.1f} | {compiled:.1f} | {first_call:.1f}"


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--estimate", action="store_true", help="rank by the report, which needs no GPU")
    parser.add_argument("--precision", choices=["exact", "tf32", "split"], help="by default, PyTorch's")
    parser.add_argument(
        "--only", nargs="+", default=[""], help="the problems whose names contain any of these"
    )
    return parser


def rank(problems: Iterable[Problem], options: argparse.Namespace) -> None:
    """Prints a table, worst first. A problem that fails has the ratio 0."""
    rows = []
    for problem in problems:
        if any(word in problem.name for word in options.only):
            try:
                rows.append(
                    (*(estimate if options.estimate else contest)(problem, options.precision), problem.name)
                )
            except (lw.Error, AssertionError, RuntimeError) as error:
                rows.append((0.0, f"failed: {str(error).splitlines()[0]} | | |", problem.name))
    columns = (
        "launches' bound, µs | floor | launches | findings"
        if options.estimate
        else "Lanewise, µs | eager | torch.compile | first call, s"
    )
    print(f"| problem | ratio | {columns} |\n|---|--:|--:|--:|--:|--:|")
    for ratio, figures, name in sorted(rows):
        print(f"| {name} | {ratio:.2f} | {figures} |")
    if ratios := [ratio for ratio, _, _ in rows if ratio > 0]:
        mean = statistics.geometric_mean(ratios)
        print(f"\n{len(ratios)} of {len(rows)} ran: geometric mean {mean:.2f}, worst {min(ratios):.2f}")
