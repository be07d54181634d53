"""The sizes at which products are timed. LANEWISE_SEED chooses the random ones."""

import os
import random
from collections.abc import Callable, Iterator
from functools import partial

from products.programs import convolution, experts, merged_heads, plain, quantised, scaled, swiglu
from workloads.contest import Row

import lanewise as lw

Rows = Iterator[tuple[str, Callable[[], Row]]]
Layer = tuple[int, int, int, int, int]
"""Channels, side, filters, taps, and the stride, which is negative for a transposed convolution."""


def resnet_50() -> Iterator[Layer]:
    yield from [(3, 224, 64, 7, 2), (64, 56, 64, 1, 1)]
    for width, side in ((64, 56), (128, 28), (256, 14), (512, 7)):
        yield from [
            (width, side, width, 3, 1),
            (width, side, 4 * width, 1, 1),
            (4 * width, side, width, 1, 1),
        ]
        if width > 64:
            yield (2 * width, 2 * side, width, 1, 1)
            yield from [(width, 2 * side, width, 3, 2), (2 * width, 2 * side, 4 * width, 1, 2)]


def u_net() -> Iterator[Layer]:
    yield from [(3, 256, 64, 3, 1), (64, 256, 64, 3, 1)]
    for width, side in ((128, 128), (256, 64), (512, 32), (1024, 16)):
        yield from [(width // 2, side, width, 3, 1), (width, side, width, 3, 1)]
        yield from [(width, side, width // 2, 2, -2), (width, 2 * side, width // 2, 3, 1)]


def layers(network: str, batch: int, shapes: Iterator[Layer]) -> Rows:
    for channels, side, filters, taps, stride in shapes:
        for layout in ("NHWC", "NCHW"):
            name = f"{network} {layout}, {channels} x {side} to {filters}, {taps} taps, stride {stride}"
            shape = (batch, channels, side, side)
            yield name, partial(convolution, shape, filters, taps, abs(stride), layout == "NHWC", stride < 0)


def random_products(seed: int, count: int) -> Rows:
    draw = random.Random(seed)
    for _ in range(count):
        unit, layout = draw.choice([1, 8, 8, 64, 64, 256]), draw.choice(["nn", "nt", "tn", "tt"])
        m, n, depth = (max(round(2 ** draw.uniform(5, 13) / unit), 1) * unit for _ in range(3))
        yield f"random {layout}, {m} x {n} x {depth}", partial(plain, m, n, depth, layout=layout)


MAIN_ROWS: dict[str, Callable[[], Row]] = {
    "fp8, 8192 cubed": partial(scaled, 8192, 8192, 8192, "tensor"),
    "fp8, 8192 cubed, block scales": partial(scaled, 8192, 8192, 8192, "block"),
    **{f"4-bit, {m} x 28672 x 8192": partial(quantised, m, 28672, 8192) for m in (1, 16, 128)},
    "experts, one for each row": partial(experts, 64, 65536, 2048, 1536),
    "experts, one for each 128 rows": partial(experts, 64, 65536, 2048, 1536, 128),
    "SwiGLU, 8192 x 14336 x 4096": partial(swiglu, 8192, 14336, 4096),
    "merged heads, 8192 x 4096 x 4096": partial(merged_heads, 4, 32, 2048, 128, 4096),
    "3x3 NHWC, 64 x 256 x 28 x 28": partial(convolution, (64, 256, 28, 28), 256, 3, is_channels_last=True),
    "3x3 NCHW, 64 x 256 x 28 x 28": partial(convolution, (64, 256, 28, 28), 256, 3),
    "3x3 NCHW, f32": partial(convolution, (32, 512, 14, 14), 512, 3, dtype=lw.f32),
    "3x3 NCHW, tf32": partial(convolution, (32, 512, 14, 14), 512, 3, dtype=lw.f32, precision="tf32"),
    "4x4 transposed NCHW": partial(convolution, (32, 256, 32, 32), 128, 4, 2, is_transposed=True),
    "3x3x3 NCHW": partial(convolution, (4, 64, 32, 32, 32), 64, 3),
    "f64, 4096 cubed": partial(plain, 4096, 4096, 4096, lw.f64, "nn"),
    "tf32, 4096 cubed": partial(plain, 4096, 4096, 4096, lw.f32, "nn", "tf32"),
    "bf16, 3000 cubed": partial(plain, 3000, 3000, 3000, layout="nn"),
    "bf16, 600 x 2304 x 768": partial(plain, 600, 2304, 768),
}
ROWS = {
    **MAIN_ROWS,
    **dict(layers("ResNet-50", 64, resnet_50())),
    **dict(layers("U-Net", 8, u_net())),
    **dict(random_products(int(os.environ.get("LANEWISE_SEED", "0")), 100)),
}
