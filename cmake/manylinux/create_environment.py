"""Installs conda-forge packages into a folder, on a machine that need not have conda.

usage: create_environment.py PREFIX PACKAGE...
"""

import asyncio
import sys
from pathlib import Path

import rattler


async def create(prefix: Path, packages: list[str]) -> None:
    installed, wanted = prefix / "installed.txt", "\n".join(packages)
    if installed.exists() and installed.read_text() == wanted:
        return
    print(f"Installing {' '.join(packages)} into {prefix}", flush=True)
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
    # The unpacked packages hold the licence texts, so they stay beside the environment.
    await rattler.install(records, prefix, cache_dir=prefix.parent / "packages", show_progress=False)
    installed.write_text(wanted)


if __name__ == "__main__":
    asyncio.run(create(Path(sys.argv[1]), sys.argv[2:]))
