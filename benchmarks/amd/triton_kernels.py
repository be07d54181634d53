"""Triton's kernels for the comparison of AMD's machine code, compiled with no GPU."""

from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def product(a, b, c, LAYOUT: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    N: tl.constexpr = 4096
    i, j = (
        tl.program_id(0) * BM + tl.arange(0, BM)[:, None],
        tl.program_id(1) * BN + tl.arange(0, BN)[None, :],
    )
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, N, BK):
        across, down = start + tl.arange(0, BK)[None, :], start + tl.arange(0, BK)[:, None]
        left = tl.load(a + (i * N + across if LAYOUT[0] == "n" else across * N + i))
        right = tl.load(b + (down * N + j if LAYOUT[1] == "n" else j * N + down))
        total = tl.dot(left, right, total)
    tl.store(c + i * N + j, total.to(tl.bfloat16))


@triton.jit
def attention(q, k, v, out, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    N: tl.constexpr = 4096
    head, d = tl.program_id(1) * N * D, tl.arange(0, D)
    rows = head + (tl.program_id(0) * BM + tl.arange(0, BM)[:, None]) * D + d[None, :]
    queries, total = tl.load(q + rows), tl.zeros((BM, D), tl.float32)
    top, weight = tl.full((BM,), -float("inf"), tl.float32), tl.zeros((BM,), tl.float32)
    scale: tl.constexpr = 1.44269504 / D**0.5
    for start in range(0, N, BN):
        j = start + tl.arange(0, BN)
        scores = tl.dot(queries, tl.load(k + head + j[None, :] * D + d[:, None]))
        higher = tl.maximum(top, tl.max(scores, 1) * scale)
        p, decay = tl.exp2(scores * scale - higher[:, None]), tl.exp2(top - higher)
        values = tl.load(v + head + j[:, None] * D + d[None, :])
        total = tl.dot(p.to(tl.bfloat16), values, total * decay[:, None])
        top, weight = higher, weight * decay + tl.sum(p, 1)
    tl.store(out + rows, (total / weight[:, None]).to(tl.bfloat16))


@triton.jit
def softmax(x, y, N: tl.constexpr):
    row = tl.program_id(0) * N + tl.arange(0, N)
    values = tl.load(x + row)
    p = tl.exp(values - tl.max(values))
    tl.store(y + row, p / tl.sum(p))


@triton.jit
def prefix_sums(x, y, N: tl.constexpr):
    row = tl.program_id(0) * N + tl.arange(0, N)
    tl.store(y + row, tl.cumsum(tl.load(x + row)))


def assembly_of(kernel: Any, machine: str, types: str, warps: int, **constants: Any) -> str | None:
    """With the hints that a call on aligned arrays of under 2 GiB gives. None if it needs too much LDS."""
    arrays = {name: f"*{own}" for name, own in zip(kernel.arg_names, types.split(), strict=False)}
    hints = {(n,): [["tt.divisibility", 16], ["tt.pointer_range", 32]] for n in range(len(arrays))}
    source = ASTSource(kernel, arrays | dict.fromkeys(constants, "constexpr"), constants, hints)
    target = GPUTarget("hip", machine, 64 if machine.startswith("gfx9") else 32)
    compiled = triton.compile(source, target, {"num_warps": warps, "num_stages": 2})
    fits = compiled.metadata.shared <= (160 if machine == "gfx950" else 64) << 10
    return compiled.asm["amdgcn"] if fits else None
