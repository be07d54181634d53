"""The command that owners of a GPU run, on whatever OpenCL device is present."""

import re
import sys

import pytest

torch = pytest.importorskip("torch")

import survey  # noqa: E402
from scans.rows import prefix_sum  # noqa: E402
from workloads.contest import table_lines  # noqa: E402


def test_it_writes_the_machine_and_the_chosen_rows(opencl, tmp_path, monkeypatch):
    out = tmp_path / "survey.md"
    words = ["transpose 512x512", "Scans/prefix sum of 100000"]
    monkeypatch.setattr(sys, "argv", ["survey", "--target", opencl, "--out", str(out), "--only", *words])
    assert survey.main() == 0
    text = out.read_text()
    assert "Target `opencl`" in text
    assert re.findall(r"^\| (.*) \| \d+\.\d \|", text, re.MULTILINE) == [w.split("/")[-1] for w in words]


def test_a_wrong_row_is_not_timed_and_the_next_one_runs():
    wrong = prefix_sum(100)
    wrong.peer = lambda x: x.cumsum(0) + 1
    _, first, second = table_lines({"wrong": wrong, "right": prefix_sum(100)}, "host")
    assert first.startswith("| wrong | FAILED: AssertionError('Lanewise is wrong")
    assert re.match(r"\| right \| \d", second)


def test_a_suite_is_counted_from_its_results(tmp_path):
    tests = tmp_path / "test_three.py"
    tests.write_text("import pytest\ndef test_a(): pass\ndef test_b(): pytest.skip()\ndef test_c(): 1 / 0\n")
    line = survey.suite_line("three", [sys.executable, "-m", "pytest", str(tests), "--junit-xml"])
    assert line == "| three | 1 | 1 | 1 | FAILED with status 1: test_c |"
