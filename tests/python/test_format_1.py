"""Saved kernels, traces and tuning records of format 1, from tests/format_1. A file is named for its case."""

import json

import pytest
from stored import CASES, FOLDER, SCHEDULES, check

import lanewise as lw

RECORDS = FOLDER / "records.jsonl"


def each_file(pattern):
    paths = sorted(FOLDER.glob(pattern))
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)


def signature_of(kernel):
    return [(argument.name, argument.role, argument.dtype, argument.shape) for argument in kernel.arguments]


def steps_of(trace):
    """Without what a step gives, which a later release may name otherwise."""
    options = "primitive", "numbers", "word", "layout_elements", "slide"
    return [[step[option] for option in options] for step in trace["steps"]]


@each_file("kernels/*.lwk")
def test_a_kernel_opens_whole(path, tmp_path):
    name, target, _ = path.name.split(".")
    kernel = lw.load(path)
    assert kernel.target == target.replace("-", ":")
    assert signature_of(kernel) == signature_of(lw.build(CASES[name].arguments(), "opencl:generic"))
    kernel.save(tmp_path / "again.lwk")
    assert lw.load(tmp_path / "again.lwk").source("ir") == kernel.source("ir") != ""


@each_file("kernels/*.lwk")
def test_a_kernel_gives_its_answer(path):
    kernel = lw.load(path)
    kind, _, architecture = kernel.target.partition(":")
    devices = lw.devices(kind)
    if not devices or (kind in ("cuda", "rocm") and devices[0].architecture != architecture):
        pytest.skip(f"no {kernel.target} device is present")
    check(path.name.split(".")[0], kernel)


@each_file("traces/*.json")
def test_a_trace_replays_to_its_answer(path):
    name, label, _ = path.name.split(".")
    replayed = lw.Schedule(CASES[name].arguments())
    replayed.replay(lw.Trace.load(path))
    assert steps_of(json.loads(replayed.trace().to_json())) == steps_of(json.loads(path.read_text()))
    check(name, lw.build(replayed, "host:sm_90"))
    if label in SCHEDULES:
        scripted = lw.Schedule(CASES[name].arguments())
        SCHEDULES[label](scripted)
        assert str(scripted) == str(replayed)


@pytest.mark.parametrize("name", CASES)
def test_a_record_is_found_for_its_compute(name):
    schedule = lw.recorded_schedule(CASES[name].arguments(), "host", RECORDS)
    assert schedule is not None
    check(name, lw.build(schedule, "host"))
