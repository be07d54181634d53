import itertools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from programs import whole_numbers
from schedules import add_schedule, sgemm_schedule

import lanewise as lw

HERE = Path(__file__).parent
MODULE = Path(lw._native.__file__)


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_programs(folder):
    shutil.copy(HERE.parents[1] / "benchmarks/schedules.py", folder)
    return shutil.copy(HERE / "programs.py", folder)


def built_program(name):
    program = MODULE.parents[1] / name
    if not program.exists():
        pytest.skip("the package was not imported from a build tree")
    return program


def libraries_of(binary):
    """The path of each library that it needs, by name."""
    return dict(re.findall(r"^\s*(lib[\w+-]+)\.so\S* => (\S+)", output_of("ldd", binary), re.MULTILINE))


def test_save_and_load(target, tmp_path):
    lw.build(add_schedule(), target).save(tmp_path / "add.lw")
    a = whole_numbers(30)[::3]
    np.testing.assert_array_equal(lw.load(tmp_path / "add.lw")(a, a), a + a)


def test_a_truncated_file(add, tmp_path):
    path = tmp_path / "add.lw"
    add.save(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(lw.Error, match=r"add\.lw.*(truncated|damaged)"):
        lw.load(path)


def test_cpp_runs_a_kernel_saved_from_python(target, tmp_path):
    program, path = built_program("run_saved"), tmp_path / "add.lw"
    assert not [name for name in libraries_of(program) if re.search("LLVM|compiler|python", name)]
    lw.build(add_schedule(), target).save(path)
    assert output_of(program, path, "3").split() == ["11", "22", "33"]
    refused = subprocess.run([program, path, "4"], capture_output=True, text=True)
    assert refused.returncode == 1 and "'C'" in refused.stderr


def test_both_languages_have_the_same_sgemm():
    schedules = [sgemm_schedule(512, 384, 256), sgemm_schedule(512, 384, 256, height=2, patch=(16, 16))]
    assert output_of(built_program("print_sgemm")) == "".join(f"{s.trace()}{s}" for s in schedules)


def test_no_llvm_symbol_is_exported():
    for library in {MODULE, libraries_of(MODULE).get("liblanewise_compiler", MODULE)}:
        symbols = output_of("nm", "-D", "--defined-only", "--format=just-symbols", library).split()
        assert symbols and not [name for name in symbols if re.match(r"LLVM|_Z[A-Z]*(4llvm|3lld)", name)]


COMPILE_WITH = {
    "lanewise": """
import programs, schedules
programs.check_sgemm("host", 3, 4, 5)
programs.lw.build(schedules.add_schedule(), "rocm:gfx900")
""",
    "triton": """
import torch, triton, triton.language as tl
from triton.backends.compiler import GPUTarget
@triton.jit
def fill(x):
    tl.store(x + tl.arange(0, 32), 1.0)
assert triton.compile(triton.compiler.ASTSource(fill, {"x": "*fp32"}), GPUTarget("cuda", 90, 32)).asm["ptx"]
assert torch.ones(2).sum() == 2
""",
    "pyopencl": """
import pyopencl as cl
assert cl.Program(cl.create_some_context(False), "kernel void f(global int* x) { *x = 1; }").build().binaries
""",
}


@pytest.mark.parametrize("order", list(itertools.permutations(COMPILE_WITH)), ids="-".join)
def test_other_copies_of_llvm_in_the_process(order, opencl, tmp_path):
    for name in ("triton", "pyopencl"):
        pytest.importorskip(name)
    copy_programs(tmp_path)
    script = "".join(COMPILE_WITH[name] for name in order) + "programs.check_sgemm('opencl', 3, 4, 5)\n"
    (tmp_path / "script.py").write_text(script)
    caches = {
        name: str(tmp_path / name) for name in ("LANEWISE_CACHE_DIR", "TRITON_CACHE_DIR", "XDG_CACHE_HOME")
    }
    output_of(sys.executable, tmp_path / "script.py", env=os.environ | caches)
