import numpy as np
import pytest
from programs import check_sgemm, whole_numbers
from schedules import sgemm_schedule

import lanewise as lw


@pytest.mark.parametrize("sizes", [(1, 1, 1), (127, 65, 33), (256, 256, 256)])
def test_sgemm(target, sizes):
    check_sgemm(target, *sizes)


def test_sgemm_with_run_time_sizes(target):
    kernel = lw.build(sgemm_schedule(*map(lw.size_var, "MNK")), target)
    for m, n, k in [(128, 128, 16), (5, 131, 9), (3, 2, 0)]:
        a, b, c = whole_numbers(m, k), whole_numbers(k, n, seed=1), np.full((m, n), np.nan, np.float32)
        assert kernel(a, b, c) is None
        np.testing.assert_array_equal(c, a @ b)


def test_sgemm_in_the_simulator():
    a, b = whole_numbers(17, 9), whole_numbers(9, 6, seed=1)
    c = np.empty((17, 6), np.float32)
    lw.simulate(sgemm_schedule(17, 6, 9), a, b, c)
    np.testing.assert_array_equal(c, a @ b)
    np.testing.assert_array_equal(lw.simulate(sgemm_schedule(17, 6, 9), a, b, target="rocm:gfx942"), a @ b)


@pytest.mark.parametrize(
    ("name", "kind", "text"),
    [
        ("cuda:sm_90", "llvm", "<4 x float>"),
        ("cuda:sm_90", "asm", "ld.shared.v"),
        ("rocm:gfx900", "asm", "ds_read_b128"),
        ("opencl:intel", "opencl", "float4"),
        ("host", "ir", "barrier"),
    ],
)
def test_sources_need_no_device(name, kind, text):
    assert text in lw.build(sgemm_schedule(256, 256, 256), name).source(kind)


def test_the_report_as_data_text_and_a_page():
    report = lw.build(sgemm_schedule(lw.size_var("M"), 256, 256), "rocm:gfx942").report(sizes={"M": 512})
    assert (report.machine, report.sizes, report.launches[0].threads) == ("gfx942", {"M": 512}, 256)
    assert 64 < report.registers <= 512 and report.spill_bytes == 0 and 0 < report.occupancy <= 1
    assert {a.width_bytes for a in report.accesses if a.space == "shared" and not a.is_store} == {16}
    assert "gfx942" in str(report) and "<svg" in report._repr_html_()
