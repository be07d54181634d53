"""What the notebooks share: picking a device, checking and timing schedules, and reading emitted code."""

import importlib
import importlib.util
import re
import statistics
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import ml_dtypes
import numpy as np
import numpy.typing as npt

import lanewise as lw

Array = npt.NDArray[Any]


def is_gpu(target: str) -> bool:
    return any(device.is_gpu for device in lw.devices(target))


TARGET = lw.best_target() if is_gpu(lw.best_target()) else "host"
"""The GPU if there is one, and otherwise the CPU."""


def random_array(tensor: lw.Tensor, seed: int = 0) -> Array:
    shape = [extent for extent in tensor.shape if isinstance(extent, int)]
    values = 2 * np.random.default_rng(seed).random(shape, np.float32) - 1
    return values.astype(ml_dtypes.bfloat16) if tensor.dtype == lw.bf16 else values


def bars(values: Mapping[str, float], unit: str, title: str, grey: Sequence[str] = ()) -> None:
    _, axes = plt.subplots(figsize=(7.5, 0.9 + 0.32 * len(values)), dpi=90, layout="constrained")
    colours = ["#999999" if name in grey else "#2f6fb3" for name in values]
    drawn = axes.barh(list(values), list(values.values()), color=colours)
    axes.bar_label(
        drawn, [f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for value in values.values()], padding=3
    )
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set_xlabel(unit)
    axes.set_title(title, loc="left", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    plt.show()


class Board:
    """Checks and times schedules of one computation: at `size` on a GPU, and at `small` on a CPU.

    `define(size)` gives the kernel's arguments, with the one output last. `expected` computes it with NumPy,
    or only the part of it that the index `sample` picks.
    """

    def __init__(
        self,
        define: Callable[[int], list[lw.Tensor]],
        expected: Callable[..., Array],
        size: int,
        small: int,
        *,
        target: str = TARGET,
        operations: Callable[[int], float] | None = None,
        adjust: Callable[..., object] | None = None,
        tolerance: float = 1e-4,
        sample: Any = ...,
    ) -> None:
        self.define, self.full_size, self.target, self.tolerance = define, size, target, tolerance
        kind = target.partition(":")[0]
        self.on_gpu, self.sample = is_gpu(kind), sample
        self.size = size if self.on_gpu else small
        self.inputs = [random_array(tensor, seed) for seed, tensor in enumerate(define(self.size)[:-1])]
        if adjust is not None:
            adjust(*self.inputs)
        self.expected = np.asarray(expected(*(array.astype(np.float32, copy=False) for array in self.inputs)))
        self.arrays = [lw.Array.from_host(array, kind) for array in self.inputs]
        self.operations = operations and operations(self.size)
        self.bytes = 0
        self.seconds: dict[str, float] = {}
        self.peers: list[str] = []
        self.device = next(info.name for info in lw.devices(kind) if info.device == self.arrays[0].device)

    def run(self, name: str, schedule: Callable[..., lw.Schedule], **options: object) -> lw.Schedule:
        """Tries `schedule(*arguments, **options)`, and returns it at the full size, to inspect."""
        kernel = lw.build(schedule(*self.define(self.size), **options), self.target)
        output = kernel(*self.arrays)
        result = output.numpy()
        checked = result[self.sample].astype(np.float32, copy=False)
        error = np.abs(checked - self.expected).max() / np.abs(self.expected).max()
        assert error <= self.tolerance, f"{name} is off by {error:.1e}"
        self.bytes = result.nbytes + sum(array.nbytes for array in self.inputs)
        self.note(
            name,
            lw.measure(kernel, *self.arrays, output, warmup=0, repeats=5, flush_cache=self.on_gpu).median,
        )
        return schedule(*self.define(self.full_size), **options)

    def run_recipe(self, name: str = "recipe") -> lw.Schedule:
        """Tries the schedule that build(arguments, target) would pick."""
        return self.run(name, lambda *arguments: lw.auto_schedule(arguments, self.target))

    def run_torch(self, name: str, function: Callable[..., object]) -> None:
        """Times `function` of PyTorch tensors as a peer, if there is a PyTorch for this GPU."""
        has_torch = self.target in ("cuda", "rocm") and importlib.util.find_spec("torch")
        if not has_torch or not (torch := importlib.import_module("torch")).cuda.is_available():
            print(f"{name}: skipped, for want of a GPU with PyTorch")
            return
        tensors = [torch.from_dlpack(array) for array in self.arrays]
        cache = torch.empty(128 << 20, dtype=torch.uint8, device=tensors[0].device)
        events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(7)]
        for start, end in events:
            cache.zero_()
            start.record()
            function(*tensors)
            end.record()
        torch.cuda.synchronize()
        self.peers.append(name)
        self.note(name, statistics.median(start.elapsed_time(end) for start, end in events[2:]) / 1e3)

    def note(self, name: str, seconds: float) -> None:
        self.seconds[name] = seconds
        print(f"{name}: {seconds * 1e6:,.0f} us at size {self.size} on {self.device}")

    def chart(self) -> None:
        work, unit = (self.operations / 1e12, "TFLOP/s") if self.operations else (self.bytes / 1e9, "GB/s")
        caveat = "" if self.on_gpu else "\nThere is no GPU here. These times say nothing about one."
        speeds = {name: work / seconds for name, seconds in self.seconds.items()}
        bars(speeds, unit, f"Size {self.size:,} on {self.device}{caveat}", self.peers)


def findings(schedule: lw.Schedule, target: str = "cuda:sm_90") -> None:
    """Prints what the report has against a schedule."""
    found = lw.build(schedule, target).report().findings
    print(
        "\n".join(f"{finding.kind}: {finding.problem}\n    {finding.advice}" for finding in found)
        or "No findings."
    )


def instructions(assembly: str, pattern: str = "") -> dict[str, int]:
    """How often each instruction whose name matches `pattern` occurs, commonest first."""
    names = re.findall(r"^\s+(?:@!?%\w+\s+)?([a-z][\w.:]*)(?=[\s;]|$)", assembly, re.MULTILINE)
    return dict(Counter(name for name in names if re.search(pattern, name)).most_common())


def main_loop(assembly: str) -> str:
    """The longest stretch of AMD assembly from a label to the last branch back to it."""
    loops = re.finditer(r"(?=^(\.LBB\w+):(.*s_c?branch\w* \1\b))", assembly, re.MULTILINE | re.DOTALL)
    return max((loop[2] for loop in loops), key=len)
