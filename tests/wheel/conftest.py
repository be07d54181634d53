import sys
from pathlib import Path


def pytest_addoption(parser):
    parser.addoption("--wheel", type=Path, required=True, help="the wheel to check")
    parser.addoption("--python", type=Path, default=sys.executable, help="a Python that it is for")
    parser.addoption("--glibc", type=Path, help="a folder with glibc 2.28, if it is a manylinux wheel")
