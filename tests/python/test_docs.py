"""Runs the Python examples of README.md and docs/.

The blocks of a page share their names. A block marked `text output` holds what the block before it prints,
and LANEWISE_UPDATE_DOCS=1 rewrites those. A block marked `python notest` is only compiled.
"""

import contextlib
import io
import os
import re
from pathlib import Path

import pytest
from programs import whole_numbers
from schedules import sgemm_schedule

import lanewise as lw

ROOT = Path(__file__).parents[2]
EXAMPLE = re.compile(
    r"^```python(?P<mark>[^\n]*)\n(?P<code>.*?)^```\n(?:\n```text output\n(?P<output>.*?)^```\n)?",
    re.M | re.S,
)
PAGES = [
    page
    for page in [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]
    if EXAMPLE.search(page.read_text())
]


def names_for(page):
    """A page that imports nothing speaks of some schedule `s` and its arrays."""
    if "import lanewise" in page.read_text():
        return {}
    a, b, c = (whole_numbers(16, 16) for _ in range(3))
    return {"lw": lw, "s": sgemm_schedule(16, 16, 16), "a": a, "b": b, "c": c}


def printed_by(code, names):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            exec(code, names)
        except ModuleNotFoundError as error:
            pytest.skip(str(error))
        except lw.BuildError as error:
            if "To build with no device" in str(error):
                pytest.skip(str(error))
            raise
    return printed.getvalue().rstrip() + "\n"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_print_what_the_page_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(), names_for(page)

    def with_real_output(example):
        lines_before = "\n" * text.count("\n", 0, example.start("code"))
        code = compile(lines_before + example["code"], page, "exec")
        printed = "" if "notest" in example["mark"] else printed_by(code, names)
        if example["output"] is None:
            return example[0]
        return text[example.start() : example.start("output")] + printed + "```\n"

    real = EXAMPLE.sub(with_real_output, text)
    if os.environ.get("LANEWISE_UPDATE_DOCS"):
        page.write_text(real)
    assert page.read_text() == real
