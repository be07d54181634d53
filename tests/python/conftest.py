import os

import pytest
from schedules import add_schedule

import lanewise as lw

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["LANEWISE_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


def present(kind):
    if not lw.devices(kind):
        pytest.skip(f"no {kind} device is present")
    return kind


@pytest.fixture(params=["host", "opencl", "cuda", "rocm"])
def target(request):
    return present(request.param)


@pytest.fixture(
    params=[
        "simulate:cuda:sm_90",
        "simulate:rocm:gfx942",
        "simulate:opencl:amd",
        "host",
        "opencl",
        "cuda",
        "rocm",
    ]
)
def run(request):
    """Calls a schedule, or a list of arguments, in the interpreter or on a device."""
    if request.param.startswith("simulate:"):
        return lambda s, *arrays: lw.simulate(s, *arrays, target=request.param.removeprefix("simulate:"))
    device = present(request.param)
    return lambda s, *arrays: lw.build(s, device)(*arrays)


@pytest.fixture
def opencl():
    return present("opencl")


@pytest.fixture
def gpu():
    return "rocm" if lw.devices("rocm") else present("cuda")


@pytest.fixture(scope="session")
def add():
    return lw.build(add_schedule(), "host")
