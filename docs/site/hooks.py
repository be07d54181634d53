"""MkDocs hooks that lay the site out like the repository, so that one relative link works in both.

A link to a notebook or a source file leads to a page that shows it.
"""

import posixpath
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import nbformat
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, Files, InclusionLevel
from python_api import python_api

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", "CHANGELOG.md", "tutorials/README.md", "docs/**/*.md"]
CODE_OR_LINK = re.compile(r"^```.*?^```$|`[^`\n]*`|\]\((?P<target>[^)#:\s]+)(?=[)#])", re.M | re.S)
LANGUAGES = {".py": "python", ".pyi": "python", ".h": "cpp", ".cpp": "cpp"}


def fenced(text: str, language: str) -> str:
    return f"```{language}\n{text.rstrip()}\n```"


def notebook_blocks(path: Path) -> Iterator[str]:
    for cell in nbformat.read(path, as_version=4).cells:
        yield fenced(cell.source, "python") if cell.cell_type == "code" else cell.source
        for output in cell.get("outputs", []):
            data = output.get("data", {})
            if "image/png" in data:
                yield f'<img alt="A figure" src="data:image/png;base64,{data["image/png"].strip()}">'
            elif text := output.get("text", data.get("text/plain")):
                yield fenced(text, "text")


def as_markdown(path: Path) -> str:
    if path.suffix == ".ipynb":
        return "\n\n".join(notebook_blocks(path))
    text = path.read_text()
    if path.suffix != ".md":
        return f"# `{path.relative_to(ROOT)}`\n\n{fenced(text, LANGUAGES.get(path.suffix, 'text'))}"
    # Python-Markdown takes one word after a fence, and shows the backslash of a table's `\|`.
    return re.sub(r"^(```\w+) .*", r"\1", text, flags=re.M).replace(r"\|", "|")


def page_of(source: str) -> str:
    return source if source.endswith((".md", ".svg")) else f"{source}.md"


def with_links_to_pages(source: str, linked: list[str]) -> str:
    """The page for a file of the repository. Adds the files that it links to to `linked`."""

    def relink(match: re.Match[str]) -> str:
        if match["target"] is None:
            return match[0]
        target = posixpath.normpath(posixpath.join(posixpath.dirname(source), match["target"]))
        if (ROOT / target).is_file():  # MkDocs reports the others
            linked.append(target)
        return f"]({page_of(match['target'])}"

    return CODE_OR_LINK.sub(relink, as_markdown(ROOT / source))


def repository_files(config: MkDocsConfig) -> Iterator[File]:
    listed = [str(path.relative_to(ROOT)) for pattern in PAGES for path in sorted(ROOT.glob(pattern))]
    waiting, seen = listed.copy(), set()
    while waiting:
        if (source := waiting.pop()) in seen:
            continue
        seen.add(source)
        text = (
            (ROOT / source).read_text() if source.endswith(".svg") else with_links_to_pages(source, waiting)
        )
        inclusion = InclusionLevel.INCLUDED if source in listed else InclusionLevel.NOT_IN_NAV
        yield File.generated(config, page_of(source), content=text, inclusion=inclusion)


def cpp_api(config: MkDocsConfig) -> Iterator[File]:
    umbrellas = "".join(path.read_text() for path in sorted(ROOT.glob("targets/include/lanewise/*.h")))
    # The runtime's headers take ArrayView, Device and the like from others beside them.
    headers = set(re.findall(r'#include "((?!lanewise/).*)"', umbrellas))
    for header in sorted(headers):
        headers.update(re.findall(r'#include "((?:dsl|targets)/.*)"', (ROOT / header).read_text()))
    with tempfile.TemporaryDirectory() as folder:
        settings = f"@INCLUDE = docs/site/Doxyfile\nINPUT = {' '.join(sorted(headers))}\n"
        settings += f'OUTPUT_DIRECTORY = "{folder}"\n'
        if subprocess.run(["doxygen", "-"], input=settings, text=True, cwd=ROOT).returncode != 0:
            raise PluginError("Doxygen failed")
        for path in Path(folder).rglob("*.*"):
            yield File.generated(config, f"api/cpp/{path.relative_to(folder)}", content=path.read_bytes())


def on_files(files: Files, config: MkDocsConfig) -> Files:
    theme = [file for file in files if file.src_dir != config.docs_dir]
    python = File.generated(config, "api/python.md", content=python_api())
    return Files([*theme, *repository_files(config), python, *cpp_api(config)])
