"""What AMD's machine code looks like. It needs no GPU."""

import re

import ml_dtypes
import numpy as np
import pytest
from programs import whole_numbers

import lanewise as lw


def product(layout, m=4096, n=4096, depth=4096, dtype=lw.bf16):
    A = lw.placeholder((depth, m) if layout[0] == "t" else (m, depth), dtype, "A")
    B = lw.placeholder((n, depth) if layout[1] == "t" else (depth, n), dtype, "B")
    k = lw.reduce_axis(depth, "k")

    def element(i, j):
        a, b = A[k, i] if layout[0] == "t" else A[i, k], B[j, k] if layout[1] == "t" else B[k, j]
        return lw.sum(lw.cast(a, lw.f32) * b, k) if dtype != lw.i8 else lw.sum(lw.cast(a, lw.i32) * b, k)

    return [A, B, lw.compute((m, n), element, "C")]


@pytest.mark.parametrize(("layout", "transposes"), [("nt", 0), ("nn", 1), ("tt", 1), ("tn", 2)])
@pytest.mark.parametrize(
    ("machine", "shares"), [("gfx942", (0.62, 0.58, 0.5)), ("gfx950", (0.46, 0.4, 0.35))]
)
def test_the_main_loop_of_a_product(machine, shares, layout, transposes):
    kernel = lw.build(product(layout), f"rocm:{machine}")
    report = kernel.report()
    loop = report.launches[0].main_loop
    assert (report.spill_bytes, loop.accumulator_moves) == (0, 0)
    assert max(access.bank_ways for access in report.accesses) == 1
    assert loop.matrix / loop.all >= shares[transposes]
    assert not re.search(r"ds_write_b(8|16)", kernel.source("asm"))


def test_waves_take_turns_at_the_matrix_units():
    assembly = lw.build(product("nn"), "rocm:gfx942").source("asm")
    letters = {"s_barrier": "|", "v_mfma": "M", "ds_": "L", "s_cbranch": "?"}
    code = "".join(letters[kind] for kind in re.findall(rf"^\t({'|'.join(letters)})", assembly, re.MULTILINE))
    # Each half of the waves meets one barrier outside the loop, and LDS is used only between MFMA phases.
    assert re.search(r"\?\|(L+\|M+\|){2}\?\?\|", code), code


@pytest.mark.parametrize("layout", ["nt", "nn", "tt", "tn"])
@pytest.mark.parametrize(("dtype", "held"), [(lw.bf16, ml_dtypes.bfloat16), (lw.i8, np.int8)])
@pytest.mark.parametrize("machine", ["gfx942", "gfx950", "gfx1201"])
def test_transposed_tiles_are_right(machine, dtype, held, layout):
    a, b = whole_numbers(136, 80), whole_numbers(80, 72, seed=1)
    inputs = [
        np.ascontiguousarray(x.T if turn == "t" else x, held) for x, turn in zip((a, b), layout, strict=True)
    ]
    result = lw.simulate(product(layout, 136, 72, 80, dtype), *inputs, target=f"rocm:{machine}")
    np.testing.assert_array_equal(result, a @ b)


def test_chiplets_get_patches_of_the_result():
    a, b = whole_numbers(64, 32), whole_numbers(32, 128, seed=1)
    s = lw.auto_schedule(product("nn", 64, 128, 32), "rocm:gfx942")
    assert re.search(r"s\.fuse\(\w+, \w+, \w+, \w+\)", str(s.trace()))
    result = lw.simulate(s, a.astype(ml_dtypes.bfloat16), b.astype(ml_dtypes.bfloat16), target="rocm:gfx942")
    np.testing.assert_array_equal(result, a @ b)


def test_the_report_counts_issue_slots():
    X = lw.placeholder((1 << 24,), lw.f16, "X")
    light = lw.build([X, lw.compute(X.shape, lambda i: X[i] + 1, "Y")], "rocm:gfx942").report()
    heavy = lw.build([X, lw.compute(X.shape, lambda i: lw.pow(X[i], X[i]), "Y")], "rocm:gfx942").report()
    assert (light.bound, heavy.bound) == ("memory", "issue")
    assert heavy.issue_slots > 10 * light.issue_slots > 0
    assert "bound by issue" in str(heavy)


def test_a_mask_of_sign_bits_compiles():
    """LLVM 22 crashes on one in a vector of two words."""
    X = lw.placeholder((256, 131072), lw.f32, "X")
    assert lw.build([X, *lw.ops.top_k(X, 50)], "rocm:gfx942").report().spill_bytes == 0


@pytest.mark.parametrize("reduce", ["max", "min"])
def test_a_run_of_extremes_keeps_a_nan_from_any_place(target, reduce):
    X, k = lw.placeholder((21, 20), lw.f32, "X"), lw.reduce_axis(20, "k")
    s = lw.Schedule([X, Y := lw.compute((21,), lambda i: getattr(lw, f"reduce_{reduce}")(X[i, k], k), "Y")])
    s.bind_thread(s.loops(Y)[0], lw.thread_x)
    s.unroll(s.loops(Y)[1])
    x = whole_numbers(21, 20)
    np.fill_diagonal(x, np.nan)
    np.testing.assert_array_equal(lw.build(s, target)(x), getattr(x, reduce)(1))
    assert lw.build(s, "rocm:gfx942").source("asm").count("v_cndmask") <= 3
