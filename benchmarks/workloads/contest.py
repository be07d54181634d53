"""Checks and times programs beside PyTorch, on a CUDA GPU."""

import argparse
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import torch
from workloads.method import check, in_turns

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


def contest(name: str, row: Row, kernel: lw.Kernel, shows_launches: bool) -> float:
    """Prints a line of the table, and returns the speed-up."""
    torch.manual_seed(0)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = row.precision == "tf32"
    with torch.device("cuda"):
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

    function = torch.compile(row.peer, dynamic=False) if row.compiles_peer else row.peer
    peer = function(*inputs) if row.prepares_peer else partial(function, *inputs)
    peer()
    mine, theirs = in_turns({"Lanewise": ours, "PyTorch": peer}, 3).values()
    print(f"| {name} | {mine:.1f} | {theirs:.1f} | {theirs / mine:.2f} |", flush=True)
    if shows_launches:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            ours()
            torch.cuda.synchronize()
        print("   ", *(f"{event.device_time:.0f}" for event in profile.events()[:80] if event.device_time))
    return theirs / mine


def main(table: dict[str, Callable[[], Row]], description: str) -> None:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", default=[""], help="each selects the rows whose name contains it")
    parser.add_argument("--launches", action="store_true", help="also give the time of each launch")
    options = parser.parse_args()
    rows = {name: make() for name, make in table.items() if any(word in name for word in options.words)}
    with ThreadPoolExecutor() as pool:
        kernels = dict(zip(rows, pool.map(Row.build, rows.values()), strict=True))
    print("| workload | Lanewise | PyTorch | speed-up |\n|---|--:|--:|--:|")
    ratios = [contest(name, row, kernels[name], options.launches) for name, row in rows.items()]
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}")
