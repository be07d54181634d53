"""Runs the device tests and the benchmarks on one GPU, and writes their results as Markdown tables.

    ./dev survey [--target cuda|rocm|opencl] [--only WORD...] [--out FILE]

Every benchmark is checked against f64 before it is timed. Times are in microseconds.
"""

import argparse
import contextlib
import io
import platform
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "benchmarks" / "workloads"))

import torch  # noqa: E402
from attention import run as attention  # noqa: E402
from cases import CASES, Case  # noqa: E402
from products.rows import MAIN_ROWS as PRODUCTS  # noqa: E402
from scans.rows import ROWS as SCANS  # noqa: E402
from workloads.contest import Row, table_lines  # noqa: E402
from workloads.method import device_for  # noqa: E402

import lanewise as lw  # noqa: E402


def machine_lines(target: str) -> Iterator[str]:
    device = lw.devices(target)[0]
    commit = subprocess.check_output(["git", "describe", "--always", "--dirty"], cwd=ROOT, text=True).strip()
    yield f"# {device.name}\n"
    yield f"Target `{target}`, architecture `{device.architecture}`, {device.processors} processors."
    yield f"Lanewise {lw.__version__} at {commit}, PyTorch {torch.__version__}, {platform.platform()}."


def suite_line(name: str, command: list[str]) -> str:
    """The command ends with its option for a JUnit file."""
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.xml")
        status = subprocess.call([*command, str(results)], cwd=ROOT, stdout=sys.stderr)
        cases = list(ElementTree.parse(results).iter("testcase")) if results.exists() else []
    failed = [case.attrib["name"] for case in cases if any(part.tag in ("failure", "error") for part in case)]
    skipped = sum(case.find("skipped") is not None for case in cases)
    verdict = f"FAILED with status {status}: {', '.join(failed[:20])}" if status else ""
    return f"| {name} | {len(cases) - len(failed) - skipped} | {skipped} | {len(failed)} | {verdict} |"


def suite_lines(words: list[str]) -> Iterator[str]:
    suites = {
        "C++ tests": ["ctest", "--test-dir", "build", "--timeout", "600", "--output-junit"],
        "Python tests": [sys.executable, "-m", "pytest", "-q", "--junit-xml"],
    }
    yield "\n## Tests\n\n| suite | passed | skipped | failed | |\n|---|--:|--:|--:|---|"
    for name, command in suites.items():
        if any(word in name for word in words):
            yield suite_line(name, command)


def row_of(case: Case, device: str) -> Row:
    program = case.program()
    return Row(program.arguments, lambda: case.arrays(device)[:-1], program.eager)


def benchmark_lines(target: str, words: list[str]) -> Iterator[str]:
    def is_chosen(heading: str, name: str) -> bool:
        return any(word in f"{heading}/{name}" for word in words)

    workloads = {c.name: partial(row_of, c, device_for(target)) for c in CASES if c.group != "main"}
    tables: dict[str, dict[str, Callable[[], Row]]] = {
        "Workloads": workloads,
        "Products": PRODUCTS,
        "Scans": SCANS,
    }
    for heading, table in tables.items():
        if rows := {name: make() for name, make in table.items() if is_chosen(heading, name)}:
            yield f"\n## {heading}\n"
            yield from table_lines(rows, target)
    contests = attention.groups()["main"]
    chosen = {("attention", name): own for name, own in contests.items() if is_chosen("Attention", name)}
    with contextlib.redirect_stdout(io.StringIO()):
        lines = attention.run(chosen, target, with_compiler=False)
    yield from lines


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--target", choices=["cuda", "rocm", "opencl"], help="by default, the best present")
    parser.add_argument("--only", nargs="+", default=[""], help="the suites and rows that contain a word")
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "survey.md")
    options = parser.parse_args()
    target = options.target or lw.best_target()
    if target == "host" or not lw.devices(target):
        parser.error(f"no {options.target or 'GPU'} device is present")
    parts = machine_lines(target), suite_lines(options.only), benchmark_lines(target, options.only)
    with options.out.open("w", buffering=1) as file:  # by lines, so that a driver's crash loses none
        for part in parts:
            for line in part:
                print(line, flush=True)
                print(line, file=file)
    print(f"\nThese tables are in {options.out}.", file=sys.stderr)
    return int(any(word in options.out.read_text() for word in ("FAILED", " NO |")))


if __name__ == "__main__":
    sys.exit(main())
