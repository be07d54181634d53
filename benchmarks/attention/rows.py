"""The rows of the tables, by group and name."""

from dataclasses import replace

from attention.computes import Attention
from attention.contests import Backward, Contest, CrossEntropy, Forward, HandScheduled, NearestCentres

import lanewise as lw

FULL = Attention(4, 16, 4096, 128)
CAUSAL = replace(FULL, mask="causal")
DECODING = Attention(32, 32, 8192, 128, group=4, queries=1)


def main_rows() -> dict[str, Contest]:
    return {
        "unmasked": Forward(FULL),
        "causal": Forward(CAUSAL),
        "hand schedule": HandScheduled(CAUSAL),
        "head size 64": Forward(replace(CAUSAL, depth=64)),
        "soft cap": Forward(replace(CAUSAL, score="soft cap")),
        "ALiBi": Forward(replace(CAUSAL, score="alibi")),
        "window of 1024": Forward(replace(FULL, mask="window")),
        "documents of 700": Forward(replace(FULL, mask="documents")),
        "backward": Backward(CAUSAL),
        "f32 4x16x2048x64": Forward(Attention(4, 16, 2048, 64, dtype=lw.f32)),
        "decoding 32x8192": Forward(DECODING),
        "decoding 32x8192 paged": Forward(replace(DECODING, page=64)),
        "decoding 1x65536": Forward(replace(DECODING, batch=1, length=65536)),
        "nearest centres": NearestCentres(1 << 20, 4096, 128),
        "cross-entropy": CrossEntropy(16384, 128256, 2048),
    }


def other_rows() -> dict[str, Contest]:
    shapes = [
        Attention(32, 16, 512, 128),
        Attention(32, 16, 512, 128, "causal"),
        Attention(16, 32, 1000, 64),
        Attention(16, 16, 1000, 128, "causal"),
        Attention(8, 32, 2048, 32),
        Attention(8, 32, 2048, 32, "causal"),
        Attention(8, 16, 2048, 80),
        Attention(8, 16, 2048, 96, "causal"),
        Attention(8, 8, 2048, 256),
        Attention(6, 16, 3001, 128),
        Attention(6, 16, 3001, 80, "causal"),
        Attention(2, 32, 8192, 64),
        Attention(2, 8, 8192, 256, "causal"),
        Attention(1, 8, 32768, 128),
        Attention(1, 8, 32768, 128, "causal"),
        Attention(8, 16, 2048, 128, "causal", dtype=lw.f16),
        Attention(2, 32, 8192, 128, "causal", group=4),
        Attention(8, 16, 2048, 128, "causal", length_first=True),
        Attention(8, 16, 2048, 128, "causal", log_sum=True),
    ]
    run_time = [Attention(8, 32, 2048, 64), Attention(6, 16, 3001, 128, "causal")]
    return {name_of(p): Forward(p) for p in shapes} | {
        f"{name_of(p)} run-time": Forward(p, run_time=True) for p in run_time
    }


def name_of(p: Attention) -> str:
    traits = {
        "causal": p.mask == "causal",
        "f16": p.dtype == lw.f16,
        "grouped": p.group > 1,
        "length-first": p.length_first,
        "log-sum": p.log_sum,
    }
    return " ".join([f"{p.batch}x{p.heads}x{p.length}x{p.depth}", *(t for t, has in traits.items() if has)])


def groups() -> dict[str, dict[str, Contest]]:
    return {"main": main_rows(), "other shapes": other_rows()}
