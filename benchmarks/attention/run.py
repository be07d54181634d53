"""Checks and times attention and other fused products beside PyTorch's best, on a GPU.

    python benchmarks/attention/run.py [--no-compile] [--out FILE] [WORD...]

A word selects the rows whose "group/name" contains it, as "main", "other", "decoding" and "main/causal" do.
Times are in microseconds, and the speed-up is over the fastest peer. Errors are relative to f64 on sampled
rows. The peer's errors are FlashAttention's wherever it runs, and otherwise the fastest peer's.
"""

import argparse
import math
import os
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

import lanewise as lw

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from attention.contests import Contest, Tensors
from attention.rows import groups
from workloads.method import beside_peers, check, device_for

COLUMNS = {
    "workload": 34,
    "Lanewise": 8,
    "peer": 15,
    "speed-up": 8,
    "max error": 9,
    "peer's max": 10,
    "RMS error": 9,
    "peer's RMS": 10,
    "same bits": 9,
    "workspace": 11,
}
"""With their widths."""


def build(contest: Contest, target: str) -> tuple[lw.Kernel, int]:
    """The kernel, and the bytes of its workspace. The report also has the driver compile the PTX."""
    kernel = contest.build(target)
    return kernel, kernel.report(contest.sizes(), ptxas=False).workspace_bytes


def errors_of(who: str, sample: Tensors, expected: Tensors, coarse: bool = False) -> tuple[float, float]:
    """The RMS and the largest error, each of the worst output. A peer need not give every output."""
    errors = [check(who, *pair, coarse) for pair in zip(sample, expected, strict=False)]
    return max(rms for rms, _ in errors), max(worst for _, worst in errors)


def run_twice(kernel: lw.Kernel, inputs: Tensors) -> tuple[Tensors, bool]:
    """The outputs, and whether both runs gave the same bits."""
    returned = kernel(*inputs)
    first = returned if isinstance(returned, tuple) else (returned,)
    outputs = [torch.full_like(x, math.nan if x.is_floating_point() else -1) for x in first]
    kernel(*inputs, *outputs)
    if any((x.isnan() if x.is_floating_point() else x < 0).any() for x in outputs):
        raise AssertionError("Lanewise is wrong: an element is NaN, or was not written")
    pairs = zip(first, outputs, strict=True)
    return outputs, all(torch.equal(a.view(torch.uint8), b.view(torch.uint8)) for a, b in pairs)


def cells_of(contest: Contest, kernel: lw.Kernel, device: str, with_compiler: bool) -> dict[str, str]:
    torch.manual_seed(0)
    contest.prepare(device)
    expected = contest.expected()
    outputs, repeats = run_twice(kernel, contest.inputs)
    rms, worst = errors_of("Lanewise", contest.sample(outputs), expected)
    peers, errors = contest.peers(with_compiler) if device != "cpu" else {}, {}
    for who, peer in peers.items():
        try:
            errors[who] = errors_of(who, contest.sample(peer()), expected, coarse=True)
        except Exception as error:
            print(f"{who} is left out of the next row: {error!r:.200}", file=sys.stderr)
    times = beside_peers(kernel, [*contest.inputs, *outputs], {who: peers[who] for who in errors})
    cells = {
        "Lanewise": f"{times['Lanewise']:.1f}",
        "max error": f"{worst:.1e}",
        "RMS error": f"{rms:.1e}",
        "same bits": "yes" if repeats else "NO",
    }
    if errors:
        fastest = min(errors, key=lambda who: times[who])
        rms, worst = errors.get("Flash", errors[fastest])
        cells["peer"] = f"{times[fastest]:.1f} {fastest}"
        cells["speed-up"] = f"{times[fastest] / times['Lanewise']:.2f}"
        cells["peer's max"], cells["peer's RMS"] = f"{worst:.1e}", f"{rms:.1e}"
    return cells


def line_of(cells: Sequence[str]) -> str:
    """A row of Markdown that also lines up as text."""
    name, *figures = cells
    first, *widths = COLUMNS.values()
    return f"| {' | '.join([name.ljust(first), *map(str.rjust, figures, widths)])} |"


def run(chosen: dict[tuple[str, str], Contest], target: str, with_compiler: bool) -> list[str]:
    """Prints the tables a row at a time, and gives their lines. It empties `chosen`, to free the data."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        builds = {key: pool.submit(build, contest, target) for key, contest in chosen.items()}
    lines: list[str] = []

    def show(*more: str) -> None:
        lines.extend(more)
        print(*more, sep="\n", flush=True)

    for group, name in list(chosen):
        if (heading := f"## {group.capitalize()}") not in lines:
            rule = line_of(["---", *["--:"] * (len(COLUMNS) - 1)])
            show("", heading, "", line_of(list(COLUMNS)), rule)
        try:
            kernel, workspace = builds.pop((group, name)).result()
            cells = cells_of(chosen.pop((group, name)), kernel, device_for(target), with_compiler)
            cells |= {"workload": name, "workspace": str(workspace)}
            show(line_of([cells.get(column, "") for column in COLUMNS]))
        except Exception as error:
            show(line_of([name, f"FAILED: {error!r:.400}"]))
    return lines


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile and FlexAttention")
    parser.add_argument("--out", type=Path, help="a Markdown file for the tables")
    options = parser.parse_args()
    chosen = {
        (group, name): contest
        for group, rows in groups().items()
        for name, contest in rows.items()
        if not options.words or any(word.lower() in f"{group}/{name}".lower() for word in options.words)
    }
    if not chosen:
        parser.error(f"no row's name contains any of {options.words}")
    target = lw.best_target()
    print(machine := f"{lw.devices(target)[0].name}, with PyTorch {torch.__version__}.", flush=True)
    lines = run(chosen, target, not options.no_compile)
    if options.out:
        options.out.write_text("\n".join(["# Attention timings", "", machine, *lines, ""]))
    return int(any("FAILED" in line or " NO |" in line for line in lines))


if __name__ == "__main__":
    sys.exit(main())
