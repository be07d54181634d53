"""Runs the notebooks, and fails if a cell does. With --save, their saved outputs are replaced."""

import argparse
import tempfile
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from traitlets.config import Config

FOLDER = Path(__file__).parent


def run(path: Path, save: bool) -> None:
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as sockets:
        NotebookClient(
            notebook,
            config=Config({"KernelManager": {"transport": "ipc", "ip": f"{sockets}/kernel"}}),
            resources={"metadata": {"path": FOLDER}},
            timeout=600,
            coalesce_streams=True,
            record_timing=False,
        ).execute()
    if save:
        nbformat.write(notebook, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    lessons = sorted(FOLDER.glob("[0-9]*_*.ipynb"), key=lambda path: int(path.name.partition("_")[0]))
    parser.add_argument("notebooks", nargs="*", type=Path, default=lessons)
    parser.add_argument("--save", action="store_true")
    options = parser.parse_args()
    for path in options.notebooks:
        start = time.monotonic()
        run(path, options.save)
        print(f"{path.name}: {time.monotonic() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
