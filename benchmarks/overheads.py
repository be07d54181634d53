"""What Lanewise costs a Python program, beside PyTorch and Triton, on a CUDA GPU.

- the host's time for one launch on three torch tensors;
- the time from definition to the end of the first launch, in a fresh process with every cache off;
- the speed of an SGEMM called from Python;
- the cost of a run-time size.
"""

import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl
from schedules import add_schedule, sgemm_schedule
from triton.testing import do_bench

import lanewise as lw

N = 4096
ELEMENTS = 256
SCHEDULES: dict[str, Callable[[], lw.Schedule]] = {
    "add": lambda: add_schedule(length=ELEMENTS),
    "sgemm 8x8": lambda: sgemm_schedule(N, N, N, height=2),
    "sgemm 16x8": lambda: sgemm_schedule(N, N, N),
}


@triton.jit
def triton_add(a, b, c, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(c + i, tl.load(a + i, i < n) + tl.load(b + i, i < n), i < n)


@triton.jit
def triton_sgemm(a, b, c, n: tl.constexpr, TILE: tl.constexpr, DEPTH: tl.constexpr):
    i = tl.program_id(1) * TILE + tl.arange(0, TILE)[:, None]
    j = tl.program_id(0) * TILE + tl.arange(0, TILE)[None, :]
    k = tl.arange(0, DEPTH)
    total = tl.zeros((TILE, TILE), tl.float32)
    for first in range(0, n, DEPTH):
        x, y = tl.load(a + i * n + first + k[None, :]), tl.load(b + (first + k[:, None]) * n + j)
        total = tl.dot(x, y, total, input_precision="ieee")
    tl.store(c + i * n + j, total)


def launch_triton(workload: str, a: Any, b: Any, c: Any) -> None:
    if workload == "add":
        triton_add[(1,)](a, b, c, ELEMENTS, ELEMENTS)
    else:
        triton_sgemm[(N // 128, N // 128)](a, b, c, N, 128, 16, num_warps=8, num_stages=3)


def operands(workload: str) -> tuple[Any, Any, Any]:
    shape = (ELEMENTS,) if workload == "add" else (N, N)
    a, b, c = (torch.randn(shape, device="cuda") for _ in range(3))
    return a, b, c


def check(workload: str, a: Any, b: Any, c: Any) -> None:
    """Checks c against f64, and then spoils it for the next contender."""
    exact = a.double() + b.double() if workload == "add" else a.double() @ b.double()
    error = ((c - exact).norm() / exact.norm()).item()
    assert error < 1e-5, f"{workload}: the relative error is {error}"
    c.fill_(float("nan"))


def report_launch_cost() -> None:
    a, b, c = operands("add")
    fixed, sized = (lw.build(add_schedule(length=n), "cuda") for n in (ELEMENTS, None))
    launcher = triton_add[(1,)]
    launches: dict[str, Callable[[], Any]] = {
        "Lanewise": lambda: fixed(a, b, c),
        "Lanewise, run-time size": lambda: sized(a, b, c),
        "torch.add(out=)": lambda: torch.add(a, b, out=c),
        "Triton": lambda: launcher(a, b, c, ELEMENTS, ELEMENTS),
        "Lanewise, new output": lambda: fixed(a, b),
        "torch.add, new output": lambda: torch.add(a, b),
    }
    for name, launch in launches.items():
        result = launch()
        check("add", a, b, result if "new output" in name else c)
    samples: dict[str, list[float]] = {name: [] for name in launches}
    for _ in range(200):  # 100000 launches each, in turns, and in batches that do not fill the driver's queue
        for name, launch in launches.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(500):
                launch()
            samples[name].append((time.perf_counter() - start) / 500)
    print(f"Host time of one launch, adding {ELEMENTS} floats (median)")
    for name, times in samples.items():
        print(f"  {name:26}{1e6 * statistics.median(times):7.2f} us", flush=True)


def report_sgemm() -> None:
    torch.backends.cuda.matmul.allow_tf32 = False
    a, b, c = operands("sgemm")
    kernel = lw.build(sgemm_schedule(N, N, N), "cuda")
    launches: dict[str, Callable[[], Any]] = {
        "cuBLAS": lambda: torch.mm(a, b, out=c),
        "Lanewise": lambda: kernel(a, b, c),
    }
    print(f"SGEMM {N}, from Python (median, L2 flushed)")
    for name, launch in launches.items():
        launch()
        check("sgemm", a, b, c)
        milliseconds = do_bench(launch, warmup=50, rep=300, return_mode="median")
        print(f"  {name:26}{2 * N**3 / milliseconds / 1e9:7.1f} TFLOP/s", flush=True)


def bf16_add(length: int | lw.Expr) -> lw.Kernel:
    A, B = (lw.placeholder((length,), lw.bf16, name) for name in "AB")
    return lw.build([A, B, lw.compute((length,), lambda i: lw.cast(A[i] + B[i], lw.bf16), "C")], "cuda")


def report_run_time_size() -> None:
    print("A bf16 addition (median, L2 flushed)")
    any_length = bf16_add(lw.size_var("n"))
    for length in (1 << 24, (1 << 24) + 3):
        a, b = (torch.randn(length, device="cuda", dtype=torch.bfloat16) for _ in range(2))
        for name, kernel in (("fixed", bf16_add(length)), ("run-time", any_length)):
            c = kernel(a, b)
            assert torch.equal(c, a + b), f"the {name} kernel is wrong"
            milliseconds = do_bench(partial(kernel, a, b, c), return_mode="median")
            print(f"  {f'{length}, {name}':26}{1e3 * milliseconds:7.1f} us", flush=True)


def first_launch(compiler: str, workload: str) -> dict[str, float]:
    """Runs in a process of its own, which waits for its turn once PyTorch has started."""
    a, b, c = operands(workload)
    if compiler == "Triton":  # its one-time start-up, which builds C modules, is not counted
        triton.runtime.driver.active.get_current_target()
        triton.runtime.cache.triton_key()
    torch.cuda.synchronize()
    print("ready", flush=True)
    sys.stdin.readline()
    marks = {"start": time.perf_counter()}
    if compiler == "Triton":
        launch_triton(workload, a, b, c)
    else:
        schedule = SCHEDULES[workload]()
        marks["define"] = time.perf_counter()
        kernel = lw.build(schedule, "cuda")
        marks["build"] = time.perf_counter()
        kernel(a, b, c)
    torch.cuda.synchronize()
    marks["first call"] = time.perf_counter()
    check(workload, a, b, c)
    return {name: 1e3 * (marks[name] - marks[before]) for before, name in itertools.pairwise(marks)}


def report_first_launch() -> None:
    print("Definition to the end of the first launch, with every cache off")
    with tempfile.TemporaryDirectory() as folder:
        children = {}
        for workload, compiler in itertools.product(SCHEDULES, ("Lanewise", "Triton")):
            empty = f"{folder}/{workload}"
            caches = {"LANEWISE_CACHE": "off", "TRITON_CACHE_DIR": empty, "CUDA_CACHE_DISABLE": "1"}
            children[f"{workload}, {compiler}"] = subprocess.Popen(
                [sys.executable, __file__, compiler, workload],
                env=os.environ | caches,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        for child in children.values():
            assert child.stdout and child.stdout.readline() == "ready\n"
        for name, child in children.items():
            phases = json.loads(child.communicate("\n")[0])
            parts = ", ".join(f"{phase} {milliseconds:.1f}" for phase, milliseconds in phases.items())
            print(f"  {name:26}{sum(phases.values()):7.1f} ms ({parts})", flush=True)


if __name__ == "__main__":
    if len(sys.argv) == 3:
        print(json.dumps(first_launch(*sys.argv[1:])))
    elif not torch.cuda.is_available():
        sys.exit("This benchmark needs a CUDA GPU.")
    else:
        print(torch.cuda.get_device_name())
        report_launch_cost()
        report_sgemm()
        report_run_time_size()
        report_first_launch()
