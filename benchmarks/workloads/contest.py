"""Checks and times programs on a GPU, beside PyTorch if that can use the same one."""

import argparse
import statistics
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import torch
from workloads.method import Times, beside_peers, check, device_for

import lanewise as lw

Tensors = list[torch.Tensor]


@dataclass
class Row:
    arguments: list[Any]
    inputs: Callable[[], Tensors]
    peer: Callable[..., Any]
    expected: Callable[..., torch.Tensor] | None = None
    """The first output. By default it is the peer's, from inputs in f64."""
    in_place: dict[lw.Tensor, lw.Tensor] = field(default_factory=dict)
    compiles_peer: bool = False
    precision: Literal["exact", "tf32", "split"] = "exact"
    prepares_peer: bool = False
    """If so, `peer` takes the inputs and returns what is to be timed."""

    def build(self, target: str = "cuda") -> lw.Kernel:
        return lw.build(self.arguments, target, in_place=self.in_place, precision=self.precision)

    def reference(self, inputs: Tensors) -> torch.Tensor:
        wide = [x.double() if x.is_floating_point() else x for x in inputs]
        return (self.expected or self.peer)(*wide).double()


def contest(row: Row, kernel: lw.Kernel, device: str) -> tuple[Times, Callable[[], Any]]:
    """Also returns the call that was timed."""
    torch.manual_seed(0)
    with torch.device(device):
        inputs = row.inputs()
    expected = row.reference(inputs)
    returned = kernel(*inputs)
    first = returned if isinstance(returned, tuple) else (returned,)
    check("Lanewise", first[0], expected, coarse=row.precision == "tf32")
    outputs = inputs[:1] if row.in_place else [torch.empty_like(x) for x in first]
    ours = partial(kernel, *inputs, *outputs)
    ours()
    if not all(map(torch.equal, first, outputs)):
        raise AssertionError("two runs gave different bits")

    peers = {}
    if device != "cpu":
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = row.precision == "tf32"
        function = torch.compile(row.peer, dynamic=False) if row.compiles_peer else row.peer
        try:
            peer = function(*inputs) if row.prepares_peer else partial(function, *inputs)
            peer()
            peers["PyTorch"] = peer
        except RuntimeError as error:  # as for fp8 on an older GPU
            print(f"PyTorch is left out of the next row: {error!r:.200}", file=sys.stderr)
    return beside_peers(kernel, [*inputs, *outputs], peers), ours


def launch_times(run: Callable[[], Any]) -> str:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        run()
        torch.cuda.synchronize()
    return " ".join(f"{event.device_time:.0f}" for event in profile.events()[:80] if event.device_time)


def table_lines(rows: dict[str, Row], target: str, shows_launches: bool = False) -> Iterator[str]:
    """Markdown. A row that is wrong, or does not run, says FAILED."""
    with ThreadPoolExecutor() as pool:
        kernels = {name: pool.submit(row.build, target) for name, row in rows.items()}
    yield "| workload | Lanewise | PyTorch | speed-up |\n|---|--:|--:|--:|"
    ratios = []
    for name, row in rows.items():
        try:
            times, ours = contest(row, kernels[name].result(), device_for(target))
        except Exception as error:
            yield f"| {name} | FAILED: {error!r:.400} | | |"
            continue
        cells = [f"{took:.1f}" for took in times.values()]
        if "PyTorch" in times:
            ratios.append(times["PyTorch"] / times["Lanewise"])
            cells.append(f"{ratios[-1]:.2f}")
        yield f"| {' | '.join([name, *cells, '', ''][:4])} |"
        if shows_launches:
            yield f"    {launch_times(ours)}"
        del ours  # it holds the arrays
    if ratios:
        yield f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}"


def main(table: dict[str, Callable[[], Row]], description: str) -> int:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", default=[""], help="each selects the rows whose name contains it")
    parser.add_argument("--launches", action="store_true", help="also give the time of each launch")
    options = parser.parse_args()
    rows = {name: make() for name, make in table.items() if any(word in name for word in options.words)}
    has_failed = False
    for line in table_lines(rows, lw.best_target(), options.launches):
        print(line, flush=True)
        has_failed |= "FAILED" in line
    return int(has_failed)
