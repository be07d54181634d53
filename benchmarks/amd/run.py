"""Compares the length of Lanewise's and Triton's AMD machine code for the same work. It needs no GPU.

    python benchmarks/amd/run.py [WORD...]

A product's figure is the number of other instructions in its main loop for each 16 x 16 x 16 matrix product.
A row kernel's is all of a thread's instructions for each element. Triton's is the lowest of some tilings that
do not spill.
"""

import math
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from amd import triton_kernels as peers
from attention.computes import Attention, attention
from products.programs import plain

import lanewise as lw

MACHINES = ["gfx942", "gfx950", "gfx1201"]
N = 4096
GEMM_TILES = [(256, 256, 64, 8), (256, 256, 32, 8), (128, 128, 128, 4), (128, 128, 64, 4), (128, 128, 32, 8)]
ATTENTION_TILES = [(256, 64, 8), (128, 64, 4), (128, 32, 4), (128, 32, 8)]


def instructions(assembly: str) -> list[str]:
    """Those that every wave runs. A block that a branch may skip is for rare values, or for a few lanes."""
    skipped = r"(?<=s_cbranch_execz )(\S+)\n(.*?(?=^\1:)|.*?(?=^\.LBB|\Z))"
    usual = re.sub(skipped, "\n", assembly.split("s_code_end")[0], flags=re.MULTILINE | re.DOTALL)
    return re.findall(r"^\t([a-z]\w+)", usual, re.MULTILINE)


def multiply_adds(assembly: str) -> int:
    shapes = re.findall(r"^\tv_(?:mfma|wmma)\w*?_(\d+)x(\d+)x(\d+)", assembly, re.MULTILINE)
    return sum(math.prod(map(int, shape)) for shape in shapes)


def main_loop(assembly: str) -> str:
    """The blocks of the loop with the most matrix work."""
    loops: dict[str, str] = {}
    for block in re.split(r"\n(?=\.LBB|; %bb\.)", assembly):
        if header := re.match(r"\.L(\w+):[^\t]*Loop Header", block) or re.search(r"Header=(\w+)", block):
            loops[header[1]] = f"{loops.get(header[1], '')}\n{block}"
    return max(loops.values(), key=multiply_adds)


def field(assembly: str, name: str) -> list[int]:
    return [int(number) for number in re.findall(rf"\.{name}: +(\d+)", assembly)]


def scratch_bytes(assembly: str) -> int:
    return max(field(assembly, "private_segment_fixed_size"))


def per_product(assembly: str) -> float:
    loop = main_loop(assembly)
    others = [name for name in instructions(loop) if not name.startswith(("v_mfma", "v_wmma"))]
    return len(others) / multiply_adds(loop) * 16**3


def per_element(assembly: str) -> float:
    """For a kernel that has no loop, and whose stores are its elements."""
    stores = re.findall(r"^\t(?:global|buffer)_store_(\w+)", assembly, re.MULTILINE)
    words = {"dwordx4": 4, "b128": 4, "dwordx2": 2, "b64": 2, "dword": 1, "b32": 1}
    return len(instructions(assembly)) / sum(words[store] for store in stores)


@dataclass
class Comparison:
    name: str
    arguments: list[Any]
    length: Callable[[str], float]
    tilings: list[Callable[[], str | None]]


def comparisons(machine: str) -> Iterator[Comparison]:
    def tiling(kernel: Any, types: str, warps: int, **constants: Any) -> Callable[[], str | None]:
        return partial(peers.assembly_of, kernel, machine, types, warps, **constants)

    products = [(lw.bf16, "bf16", layout) for layout in ("nt", "nn", "tt", "tn")]
    for dtype, own, layout in [*products, (lw.f8e4m3, "fp8e4nv", "nt")]:
        tilings = [
            tiling(peers.product, f"{own} {own} bf16", warps, LAYOUT=layout, BM=m, BN=n, BK=depth)
            for m, n, depth, warps in GEMM_TILES
        ]
        yield Comparison(
            f"{dtype.name} GEMM, {layout}", plain(N, N, N, dtype, layout).arguments, per_product, tilings
        )
    for depth in 64, 128:
        tilings = [
            tiling(peers.attention, "bf16 " * 4, w, D=depth, BM=m, BN=n) for m, n, w in ATTENTION_TILES
        ]
        yield Comparison(
            f"attention, head size {depth}", attention(Attention(4, 16, N, depth)), per_product, tilings
        )
    X = lw.placeholder((4 * N, N), lw.f32, "X")
    rows = {
        peers.softmax: lw.ops.softmax(X),
        peers.prefix_sums: lw.scan(X.shape, lambda i, j: X[i, j], "Y", axis=1),
    }
    for kernel, result in rows.items():
        tilings = [tiling(kernel, "fp32 fp32", warps, N=N) for warps in (4, 8)]
        yield Comparison(kernel.__name__.replace("_", " "), [X, result], per_element, tilings)


def cell(comparison: Comparison, machine: str) -> str:
    ours = lw.build(comparison.arguments, f"rocm:{machine}").source("asm")
    theirs = [code for tiling in comparison.tilings if (code := tiling()) and not scratch_bytes(code)]
    spills = f", with {scratch_bytes(ours)} bytes of scratch" if scratch_bytes(ours) else ""
    return (
        f"{comparison.length(ours):.2f}{spills} / {min(map(comparison.length, theirs), default=math.nan):.2f}"
    )


def main() -> None:
    print(f"| Lanewise / Triton | {' | '.join(MACHINES)} |\n|---|--:|--:|--:|")
    for row in zip(*map(comparisons, MACHINES), strict=True):
        if any(word in row[0].name for word in sys.argv[1:] or [""]):
            print(f"| {row[0].name} | {' | '.join(map(cell, row, MACHINES))} |", flush=True)


if __name__ == "__main__":
    main()
