"""PyTorch for ROCm brings its own HIP, and its streams and memory mean nothing to another copy."""

import os
from importlib.machinery import PathFinder

from lanewise._native import _expect_hip_library

# Newer releases keep ROCm in a package of its own.
_PACKAGES = ("torch", "_rocm_sdk_core")
_FILES = ("libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6")


def prefer_bundled_hip() -> None:
    """Has Lanewise use that copy even before PyTorch is imported. Nothing is loaded yet."""
    for package in _PACKAGES:
        spec = PathFinder.find_spec(package)
        for folder in (spec and spec.submodule_search_locations) or ():
            for name in _FILES:
                if os.path.exists(path := os.path.join(folder, "lib", name)):
                    _expect_hip_library(os.fsencode(path))
                    return
