"""Checks and times scans, scatters and time steps beside PyTorch, on a CUDA GPU.

    python benchmarks/scans/run.py [--launches] [WORD...]

A word selects the rows whose name contains it. Times are in microseconds.
"""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch

import lanewise as lw

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from scans.rows import ROWS, Row
from workloads.method import check, in_turns


def contest(name: str, row: Row, kernel: lw.Kernel, shows_launches: bool) -> None:
    torch.manual_seed(0)
    with torch.device("cuda"):
        inputs = row.inputs()
    wide = [x.double() if x.is_floating_point() else x for x in inputs]
    expected = (row.expected or row.peer)(*wide).double()
    returned = kernel(*inputs)
    first = returned if isinstance(returned, tuple) else (returned,)
    check("Lanewise", first[0], expected)
    outputs = inputs[:1] if row.in_place else [torch.empty_like(x) for x in first]
    ours = partial(kernel, *inputs, *outputs)
    ours()
    if not all(map(torch.equal, first, outputs)):
        raise AssertionError("two runs gave different bits")

    peer = partial(torch.compile(row.peer, dynamic=False) if row.compiles_peer else row.peer, *inputs)
    peer()
    mine, theirs = in_turns({"Lanewise": ours, "PyTorch": peer}, 3).values()
    print(f"| {name} | {mine:.1f} | {theirs:.1f} | {theirs / mine:.2f} |", flush=True)
    if shows_launches:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            ours()
            torch.cuda.synchronize()
        print("   ", *(f"{event.device_time:.0f}" for event in profile.events()[:80] if event.device_time))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--launches", action="store_true", help="also give the time of each launch")
    options = parser.parse_args()
    rows = {name: make() for name, make in ROWS.items() if any(word in name for word in options.words)}
    print("| workload | Lanewise | PyTorch | speed-up |\n|---|--:|--:|--:|")
    with ThreadPoolExecutor() as pool:
        kernels = pool.map(lambda row: lw.build(row.arguments, "cuda", in_place=row.in_place), rows.values())
        for (name, row), kernel in zip(rows.items(), list(kernels), strict=True):
            contest(name, row, kernel, options.launches)


if __name__ == "__main__":
    main()
