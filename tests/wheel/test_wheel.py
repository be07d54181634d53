"""Checks a wheel in a fresh environment. `./dev wheel` runs this on each wheel that it builds."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Words of each licence's own text.
APACHE, BSD, MIT = (
    "TERMS AND CONDITIONS FOR USE",
    "Redistributions in binary form",
    "Permission is hereby granted",
)
NOTICES = {
    "Boost.Context": "Boost Software License",
    "DLPack": APACHE,
    "LLD": APACHE,
    "LLVM": APACHE,
    "OpenCL-Headers": APACHE,
    "ROCm-Device-Libs": "Advanced Micro Devices",
    "fmt": MIT,
    "libclc": APACHE,
    "nlohmann_json": MIT,
    "pybind11": BSD,
    "xxHash": BSD,
    "zlib": "Mark Adler",
    "zstd": BSD,
}


def output_of(*command, **options):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        command, capture_output=True, text=True, env=env | {"LANEWISE_CACHE": "off"}, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(pytestconfig):
    return pytestconfig.getoption("wheel").resolve()


@pytest.fixture(scope="module")
def glibc(pytestconfig):
    return pytestconfig.getoption("glibc")


@pytest.fixture(scope="module")
def venv(pytestconfig, wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    output_of(pytestconfig.getoption("python"), "-m", "venv", "--without-pip", folder)
    output_of(
        sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--no-compile", wheel
    )
    return folder


@pytest.fixture
def package(venv):
    return next(venv.glob("lib/*/site-packages/lanewise"))


@pytest.fixture
def run(venv, glibc, tmp_path):
    """Runs a script in the environment. A manylinux wheel gets the oldest glibc that it promises."""
    # NumPy needs a libstdc++, and the system's would need the system's glibc.
    libraries = f"{glibc}:{(venv / 'bin/python').resolve().parents[1] / 'lib'}"
    loader = [glibc / "ld-linux-x86-64.so.2", "--inhibit-cache", "--library-path", libraries] if glibc else []
    return lambda script: output_of(*loader, venv / "bin/python", "-B", "-c", script, cwd=tmp_path)


def test_its_tag(wheel, glibc, run):
    tag = wheel.stem.split("-")[-1]
    assert tag == ("manylinux_2_28_x86_64" if glibc else "linux_x86_64")
    if glibc:
        verdict = " ".join(output_of(sys.executable, "-m", "auditwheel", "show", wheel).split())
        oldest = re.search(
            r'is consistent with the following platform tag: "manylinux_2_(\d+)_x86_64"', verdict
        )
        assert oldest and int(oldest[1]) <= 28, verdict
        assert run("import os; print(os.confstr('CS_GNU_LIBC_VERSION'))") == "glibc 2.28\n"


def test_the_readme_example(run):
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
    assert "gfx942" in run(example)


def test_math_functions_come_with_it(run):
    run("""
import numpy as np, lanewise as lw
names = "exp exp2 log log2 sin cos tanh sqrt".split()
for dtype, x in (lw.f32, np.float32([0.5, 3])), (lw.f64, np.float64([0.5, 3])):
    X = lw.placeholder((2,), dtype)
    Y = lw.compute((2,), lambda i: sum(getattr(lw, name)(X[i]) for name in names) + X[i] ** X[i])
    expected = sum(getattr(np, name)(x) for name in names) + x**x
    np.testing.assert_allclose(lw.build([X, Y], "host")(x), expected, rtol=1e-5)
    Z = lw.compute((2,), lambda i: lw.debug_print(lw.erf(Y[i]), "erf"))
    assert ".extern .func" not in lw.build([X, Y], "cuda:sm_90").source("asm")
    for target in "cuda:sm_90", "rocm:gfx942":
        lw.build([X, Z], target)
""")


def test_saved_kernels_threads_and_errors(run):
    printed = run(f"""
import sys
from concurrent.futures import ThreadPoolExecutor
sys.path.append({str(ROOT / "tests/format_1")!r})
import lanewise as lw, stored
kernel = lw.load(stored.FOLDER / "kernels/two_outputs.host.lwk")
with ThreadPoolExecutor(2) as pool:
    pool.submit(stored.check, "two_outputs", kernel).result()
    print(repr(pool.submit(lw.load, "missing.lwk").exception()))
print(lw.tune(stored.CASES["window"].arguments(), "host", budget=0.1, progress=False).trials[0].status)
""")
    assert re.fullmatch(r"Error\(.*missing.lwk.*No such file.*\ntimed\n", printed)


def test_it_needs_only_the_system_libraries(package, glibc):
    binaries = list(package.glob("*.so*"))
    sections = output_of("readelf", "--dynamic", *binaries)
    needed = set(re.findall(r"NEEDED.*\[(.*)\]", sections)) - {binary.name for binary in binaries}
    allowed = {"ld-linux-x86-64", "libc", "libdl", "libgcc_s", "libm", "libpthread", "librt"}
    assert {name.split(".so")[0] for name in needed} <= allowed | (set() if glibc else {"libstdc++", "libz"})
    assert set(re.findall(r"R(?:UN)?PATH.*\[(.*)\]", sections)) <= {"$ORIGIN"}
    if glibc:
        exported = output_of("nm", "--dynamic", "--defined-only", "--format=just-symbols", *binaries)
        assert exported.split() == ["PyInit__native"]


def test_it_is_typed(package):
    assert (package / "_native.pyi").exists() and (package / "py.typed").exists()


def test_its_notices(package, glibc):
    (folder,) = package.parent.glob("lanewise-*.dist-info/licenses")
    assert (folder / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()
    expected = NOTICES | ({"GCC-runtime": "GCC RUNTIME LIBRARY EXCEPTION"} if glibc else {})
    notices = {path.stem: " ".join(path.read_text().split()) for path in folder.glob("third-party/*")}
    assert notices.keys() == expected.keys()
    assert [name for name, words in expected.items() if words not in notices[name]] == []
