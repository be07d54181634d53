"""Which copy of HIP a process maps."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import ctypes, sys
import lanewise as lw

lw.best_target()
assert "torch" not in sys.modules
for library in sys.argv[1:]:
    ctypes.CDLL(library)
lw.best_target()
print(*{line.split()[-1] for line in open("/proc/self/maps") if "libamdhip64" in line})
"""


def mapped_copies(packages, *loaded_later):
    """With `packages` ahead of the installed ones."""
    path = os.pathsep.join([str(packages), *sys.path])
    environment = {**os.environ, "PYTHONPATH": path, "LANEWISE_HIP_LIBRARY": ""}
    command = [sys.executable, "-c", SCRIPT, *loaded_later]
    return subprocess.run(command, env=environment, check=True, capture_output=True, text=True).stdout.split()


@pytest.fixture
def system_hip():
    found = [*Path("/usr/lib").glob("*/libamdhip64.so"), *Path("/opt/rocm/lib").glob("libamdhip64.so")]
    if not found:
        pytest.skip("HIP is not installed")
    return found[0]


def package_with(folder, hip, name):
    (folder / "lib").mkdir(parents=True)
    (folder / "__init__.py").touch()
    return str(shutil.copy(hip, folder / "lib" / name))


@pytest.mark.parametrize(
    ("package", "name"), [("torch", "libamdhip64.so"), ("_rocm_sdk_core", "libamdhip64.so.7")]
)
def test_pytorchs_hip_is_used_before_pytorch_is_imported(tmp_path, system_hip, package, name):
    bundled = package_with(tmp_path / package, system_hip, name)
    assert mapped_copies(tmp_path) == [bundled]
    assert mapped_copies(tmp_path, bundled) == [bundled]


def test_the_systems_hip_is_not_mapped_without_an_amd_gpu(tmp_path, system_hip):
    if Path("/dev/kfd").exists() or Path("/dev/dxg").exists():
        pytest.skip("there may be an AMD GPU")
    package_with(tmp_path / "torch", system_hip, "other.so")
    bundled = package_with(tmp_path / "elsewhere", system_hip, "libamdhip64.so")
    assert mapped_copies(tmp_path, bundled) == [bundled]
