"""Random programs of a few operators, each in one of its spellings, at random shapes and types."""

import math
import random
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from whole_programs.problem import Problem

Step = Callable[..., torch.Tensor]


def softmax_by_hand(x: torch.Tensor) -> torch.Tensor:
    weights = (x - x.amax(-1, keepdim=True)).exp()
    return weights / weights.sum(-1, keepdim=True)


def norm_by_moments(x: torch.Tensor) -> torch.Tensor:
    variance, mean = torch.var_mean(x, -1, correction=0, keepdim=True)
    return (x - mean) * (variance + 1e-5).rsqrt()


def attention_by_hand(x: torch.Tensor) -> torch.Tensor:
    return torch.softmax(x @ x.mT / math.sqrt(x.shape[-1]), -1) @ x


# Each has the spellings of one step. Those that take a second tensor get one of the shape that follows them.
STEPS: dict[str, tuple[list[Step], Callable[[torch.Size], list[int]] | None]] = {
    "gelu": ([F.gelu, lambda x: x * (1 + torch.erf(x / math.sqrt(2))) / 2], None),
    "silu": ([F.silu, lambda x: x * x.sigmoid()], None),
    "softplus": ([F.softplus], None),
    "power": ([lambda x: x.abs() ** 1.7], None),
    "residual": ([torch.add], list),
    "scale": ([torch.mul, lambda x, w: x * w.expand_as(x)], lambda shape: [shape[-1]]),
    "softmax": ([partial(torch.softmax, dim=-1), softmax_by_hand], None),
    "softmax across": ([partial(torch.softmax, dim=1)], None),
    "layer norm": ([lambda x: F.layer_norm(x, x.shape[-1:]), norm_by_moments], None),
    "rms norm": (
        [
            lambda x: F.rms_norm(x, x.shape[-1:], eps=1e-6),
            lambda x: x * (x.square().mean(-1, True) + 1e-6).rsqrt(),
        ],
        None,
    ),
    "group norm": ([lambda x: F.group_norm(x, math.gcd(x.shape[1], 8))], None),
    "centre": ([lambda x: x - x.mean(0)], None),
    "mean": ([lambda x: x.mean(-1), lambda x: x.sum(-1, True).squeeze(-1) / x.shape[-1]], None),
    "maximum across": ([lambda x: x.amax(1), lambda x: x.max(1).values], None),
    "running sum": ([lambda x: x.cumsum(-1) / x.shape[-1]], None),
    "transpose": ([lambda x: x.mT.contiguous()], None),
    "flatten": ([lambda x: x.flatten(1)], None),
    "gate": ([lambda x: x[..., : x.shape[-1] // 2] * x[..., -(x.shape[-1] // 2) :]], None),
    "linear": ([F.linear, lambda x, w: torch.einsum("...k,nk->...n", x, w)], lambda shape: [256, shape[-1]]),
    "conv": (
        [partial(F.conv2d, padding=1), lambda x, w: F.conv2d(F.pad(x, [1] * 4), w)],
        lambda shape: [64, shape[1], 3, 3],
    ),
    "depthwise": ([lambda x, w: F.conv2d(x, w, padding=1, groups=len(w))], lambda shape: [shape[1], 1, 3, 3]),
    "max pool": ([partial(F.max_pool2d, kernel_size=2)], None),
    "average pool": ([partial(F.avg_pool2d, kernel_size=3, stride=2, padding=1)], None),
    "attention": ([lambda x: F.scaled_dot_product_attention(x, x, x), attention_by_hand], None),
}
RANKS = {"conv": 4, "depthwise": 4, "max pool": 4, "average pool": 4, "attention": 4}


def draw_shape(draw: random.Random) -> list[int]:
    rank, bits = draw.choice([2, 3, 4, 4]), draw.uniform(14, 26)
    shares = [draw.uniform(0.4, 1) for _ in range(rank)]
    units = [draw.choice([1, 8, 8, 32]) for _ in range(rank)]
    return [
        max(round(2 ** (bits * share / sum(shares)) / unit), 1) * unit
        for share, unit in zip(shares, units, strict=True)
    ]


def draw_problem(seed: int, spelling: int = 0) -> Problem:
    """Spellings of one seed are the same program."""
    draw = random.Random(seed)
    shapes, dtype = [draw_shape(draw)], draw.choice([torch.float32, torch.bfloat16, torch.float16])
    x, names, steps = torch.empty(shapes[0], device="meta"), [], []
    for name in draw.sample(sorted(STEPS), draw.randint(1, 5)):
        spellings, shape_of = STEPS[name]
        if x.dim() < RANKS.get(name, 2) or min(x.shape) < 2:
            continue
        operands = [] if shape_of is None else [shape_of(x.shape)]
        steps.append((spellings[spelling % len(spellings)], len(operands)))
        x = steps[-1][0](x, *(torch.empty(shape, device="meta") for shape in operands))
        names.append(name)
        shapes += operands
    if not steps:
        return draw_problem(draw.getrandbits(32), spelling)

    def program(x: torch.Tensor, *operands: torch.Tensor) -> torch.Tensor:
        for step, count in steps:
            x, operands = step(x, *operands[:count]), operands[count:]
        return x

    def make() -> tuple[Step, list[Any]]:
        return program, [torch.randn(shape, dtype=dtype) / (4 if n else 1) for n, shape in enumerate(shapes)]

    return Problem(f"{seed}.{spelling} {str(dtype)[6:]}{shapes[0]}: {', '.join(names)}", make)
