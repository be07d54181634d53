"""Products on matrix instructions, beside cuBLAS, torch.compile and Triton, on a CUDA GPU.

    python benchmarks/matrix.py [plain] [fused] [shapes] [f32]

Operands are random, and every result is checked against f64. All the contestants of a row are timed in turn,
several times over, so that they see the same clocks; each figure is the median of those rounds.
"""

import statistics
import sys
from collections.abc import Callable

import torch
import triton
import triton.language as tl
from triton.testing import do_bench

import lanewise as lw

ROUNDS = 5
Contestants = dict[str, Callable[[], torch.Tensor]]


def define(m: int, n: int, k: int, dtype: lw.DType = lw.bf16, fused: bool = False) -> list[lw.Tensor]:
    A, B = lw.placeholder((m, k), dtype, "A"), lw.placeholder((k, n), dtype, "B")
    bias = lw.placeholder((n,), dtype, "bias")
    r = lw.reduce_axis(k, "k")

    def element(i: lw.Expr, j: lw.Expr) -> lw.Expr:
        total = lw.sum(A[i, r] * B[r, j], r)
        return lw.cast(lw.maximum(total + bias[j], 0) if fused else total, dtype)

    C = lw.compute((m, n), element, "C")
    return [A, B, bias, C] if fused else [A, B, C]


def hopper_schedule(arguments: list[lw.Tensor]) -> lw.Schedule:
    A, B, *_, C = arguments
    s = lw.Schedule(arguments)
    i, j, k = s.loops(C)
    bi, group, ii = s.split(i, [None, 2, 64])
    bj, jj = s.split(j, 256)
    ko, ki = s.split(k, 64)
    s.reorder(bi, bj, group, ko, ii, jj, ki)
    tile = s.fuse(bi, bj)
    s.persistent(tile, cluster=2)
    s.bind_thread(group, lw.warpgroup)
    s.tensorize(ii)
    s.cache_shared(A, ko)
    s.cache_shared(B, ko)
    s.pipeline(ko, 4)
    s.cache_write(C, tile, lw.shared)
    return s


@triton.autotune(
    [
        triton.Config({"BM": bm, "BN": bn, "BK": bk}, num_warps=warps, num_stages=stages)
        for bm, bn, bk, warps, stages in [
            (128, 256, 64, 8, 3),
            (128, 256, 64, 8, 4),
            (256, 128, 64, 8, 4),
            (128, 128, 64, 4, 4),
            (128, 128, 32, 8, 3),
            (128, 64, 32, 4, 4),
        ]
    ],
    key=["SIZE", "PRECISION"],
)
@triton.jit
def triton_kernel(  # type: ignore[no-untyped-def]
    a, b, c, SIZE: tl.constexpr, PRECISION: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    band, within = tl.program_id(0) // (8 * (SIZE // BN)), tl.program_id(0) % (8 * (SIZE // BN))
    rows = (band * 8 + within % 8) * BM + tl.arange(0, BM)[:, None]
    columns = within // 8 * BN + tl.arange(0, BN)[None, :]
    left = a + rows * SIZE + tl.arange(0, BK)[None, :]
    right = b + tl.arange(0, BK)[:, None] * SIZE + columns
    total = tl.zeros((BM, BN), tl.float32)
    for _ in range(SIZE // BK):
        total = tl.dot(tl.load(left), tl.load(right), total, input_precision=PRECISION)
        left += BK
        right += BK * SIZE
    tl.store(c + rows * SIZE + columns, total.to(c.dtype.element_ty))


def with_triton(a: torch.Tensor, b: torch.Tensor, precision: str = "tf32") -> Callable[[], torch.Tensor]:
    size, c = len(a), torch.empty_like(a)

    def run() -> torch.Tensor:
        triton_kernel[lambda tile: (size // tile["BM"] * (size // tile["BN"]),)](a, b, c, size, precision)
        return c

    return run


def with_lanewise(kernel: lw.Kernel, *inputs: torch.Tensor) -> Callable[[], torch.Tensor]:
    c = inputs[0].new_full((len(inputs[0]), inputs[1].shape[1]), torch.nan)

    def run() -> torch.Tensor:
        kernel(*inputs, c)
        return c

    return run


def compare(title: str, depth: int, exact: torch.Tensor, contestants: Contestants) -> None:
    """The first contestant is the yardstick."""
    errors = {name: float((run() - exact).norm() / exact.norm()) for name, run in contestants.items()}
    if not all(error < 1e-2 for error in errors.values()):
        sys.exit(f"{title}: a result is wrong: {errors}")
    rounds = [
        [do_bench(run, warmup=5, rep=30, return_mode="median") for run in contestants.values()]
        for _ in range(ROUNDS)
    ]
    times = [statistics.median(column) for column in zip(*rounds, strict=True)]
    print(title)
    for name, ms in zip(contestants, times, strict=True):
        rate = 2 * exact.numel() * depth / ms / 1e9
        print(
            f"  {name:18}{ms * 1e3:9.1f} us{rate:7.1f} TFLOP/s{times[0] / ms:7.3f}x  error {errors[name]:.2e}"
        )


def operands(m: int, n: int, k: int, dtype: torch.dtype = torch.bfloat16) -> list[torch.Tensor]:
    return [torch.randn(shape, dtype=dtype, device="cuda") for shape in ((m, k), (k, n), (n,))]


def plain(m: int, n: int, k: int) -> None:
    a, b, _ = operands(m, n, k)
    contestants: Contestants = {
        "cuBLAS": lambda: a @ b,
        "build": with_lanewise(lw.build(define(m, n, k), "cuda"), a, b),
    }
    if m == n == k >= 4096:
        contestants["schedule"] = with_lanewise(lw.build(hopper_schedule(define(m, n, k)), "cuda"), a, b)
        contestants["Triton"] = with_triton(a, b)
    compare(f"bf16 {m} x {n} x {k}", k, a.double() @ b.double(), contestants)


def fused(m: int, n: int, k: int) -> None:
    a, b, bias = operands(m, n, k)

    def eager(a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        return torch.addmm(bias, a, b).relu_()

    compiled = torch.compile(eager, dynamic=False)
    contestants: Contestants = {
        "PyTorch": lambda: eager(a, b, bias),
        "torch.compile": lambda: compiled(a, b, bias),
        "cuBLASLt epilogue": lambda: torch._addmm_activation(bias, a, b),
        "build": with_lanewise(lw.build(define(m, n, k, fused=True), "cuda"), a, b, bias),
    }
    compare(
        f"bf16 {m} x {n} x {k}, bias and ReLU", k, eager(a.double(), b.double(), bias.double()), contestants
    )


def single_precision(size: int) -> None:
    a, b, _ = operands(size, size, size, torch.float32)

    def with_cublas(allow_tf32: bool) -> torch.Tensor:
        torch.backends.cuda.matmul.allow_tf32 = allow_tf32
        return a @ b

    arguments = define(size, size, size, lw.f32)
    contestants: Contestants = {
        "cuBLAS": lambda: with_cublas(False),
        "build, split": with_lanewise(lw.build(arguments, "cuda", precision="split"), a, b),
        "Triton, tf32x3": with_triton(a, b, "tf32x3"),
        "cuBLAS, tf32": lambda: with_cublas(True),
        "build, tf32": with_lanewise(lw.build(arguments, "cuda", precision="tf32"), a, b),
    }
    compare(f"f32 {size} x {size} x {size}", size, a.double() @ b.double(), contestants)


def main() -> None:
    wanted = sys.argv[1:] or ["plain", "fused", "shapes", "f32"]
    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__, "and Triton", triton.__version__)
    if "plain" in wanted:
        plain(4096, 4096, 4096)
        plain(8192, 8192, 8192)
    if "fused" in wanted:
        fused(4096, 4096, 4096)
        fused(4093, 4099, 4091)
    if "shapes" in wanted:
        for size in (256, 512, 1024, 1536, 2048):
            plain(size, size, size)
        for shape in (
            (16, 4096, 4096),
            (128, 4096, 4096),
            (4096, 128, 4096),
            (8192, 8192, 256),
            (256, 256, 32768),
        ):
            plain(*shape)
    if "f32" in wanted:
        single_precision(4096)


if __name__ == "__main__":
    main()
