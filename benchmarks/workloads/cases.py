"""The shapes that are timed, and their data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import kinds
import torch

import lanewise as lw


@dataclass(frozen=True)
class Case:
    kind: Callable[..., kinds.Program]
    shape: tuple[int, ...]
    group: str = "main"
    """"main" shapes are tuned too; "small", "odd" and "run-time" ones only ever get the default recipe."""
    free: int = 0
    """How many of the leading sizes the kernel learns only at the call."""

    @property
    def name(self) -> str:
        return f"{self.kind.__name__} {'x'.join(map(str, self.shape))}" + (" (run-time)" if self.free else "")

    def program(self) -> kinds.Program:
        return self.kind(*(lw.size_var(f"n{d}") if d < self.free else n for d, n in enumerate(self.shape)))

    def arrays(self, device: str = "cuda") -> list[Any]:
        """Random inputs, then an output full of NaN."""
        fixed = self.kind(*self.shape)
        torch.manual_seed(0)
        arrays = [
            torch.randn(
                *t.shape, device=device, dtype=torch.bfloat16 if t.dtype == lw.bf16 else torch.float32
            )
            for t in fixed.arguments
        ]
        if fixed.prepare:
            fixed.prepare(*arrays[:-1])
        arrays[-1].fill_(float("nan"))
        return arrays


def family(
    kind: Callable[..., kinds.Program], main: Any, small: Any, odd: Any, run_time: Any, free: int
) -> list[Case]:
    others = [Case(kind, small, "small"), Case(kind, odd, "odd"), Case(kind, run_time, "run-time", free)]
    return [Case(kind, shape) for shape in main] + others


CASES = [
    *family(
        kinds.sgemm,
        [(4096,) * 3, (1024,) * 3, (4093, 4099, 4091)],
        (256,) * 3,
        (1531, 777, 2049),
        (3072, 2048, 1536),
        3,
    ),
    *family(kinds.convolution, [(64, 128, 56, 128)], (4, 64, 28, 64), (13, 48, 37, 72), (32, 64, 64, 128), 1),
    *family(kinds.min_plus, [(2048,) * 3], (256,) * 3, (1001, 1203, 999), (1024, 1536, 1024), 3),
    *family(kinds.l1_distances, [(4096, 4096, 256)], (256, 256, 64), (2001, 3003, 101), (2048, 3072, 128), 3),
    *family(kinds.depthwise, [(64, 192, 56, 7)], (2, 64, 28, 3), (17, 96, 45, 5), (32, 128, 64, 5), 1),
    *family(kinds.harris, [(8192, 8192)], (512, 512), (3001, 4003), (4096, 6144), 2),
    *family(kinds.box_sum, [(8192, 8192)], (512, 512), (3001, 4003), (4096, 6144), 2),
    *family(kinds.heat, [(512,) * 3], (64,) * 3, (201, 303, 255), (256, 384, 320), 3),
    *family(kinds.window_sum, [(32, 2048, 2048)], (4, 256, 256), (13, 1001, 1503), (16, 1024, 2048), 3),
    *family(kinds.triangular_solve, [(262144, 16)], (1024, 16), (100003, 13), (131072, 16), 1),
    *family(kinds.batched_product, [(262144, 16)], (1024, 16), (100003, 13), (32768, 32), 1),
    *family(kinds.transpose, [(8192, 8192)], (512, 512), (4093, 5003), (4096, 6144), 2),
    *family(kinds.softmax, [(16384, 4096)], (256, 512), (10007, 3001), (8192, 2048), 2),
    *family(kinds.softmax_bf16, [(2048, 131072)], (32, 32768), (1021, 50257), (1024, 65536), 2),
    *family(kinds.layer_norm, [(32768, 4096)], (512, 768), (20011, 1531), (16384, 2048), 2),
    *family(kinds.column_sums, [(16384, 8192)], (512, 512), (10007, 3001), (8192, 6144), 2),
    *family(kinds.matrix_vector, [(16384, 16384)], (1024, 1024), (10007, 5003), (8192, 12288), 2),
    *family(kinds.bias_gelu, [], (256, 1024), (10007, 3001), (8192, 4096), 2),
]


def reference(program: kinds.Program, arrays: list[Any]) -> Any:
    """The answer in f64."""
    return program.eager(*(a.double() for a in arrays[:-1]))
