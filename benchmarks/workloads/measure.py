"""Checks and times one case, with every contender in the same process."""

import contextlib
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import nvcc_kernels
import torch
import triton_kernels
import tvm_kernels
from cases import Case, reference
from method import Times, check, in_turns, microseconds

import lanewise as lw


def to_host(tensor: Any) -> Any:
    if tensor.dtype != torch.bfloat16:
        return tensor.cpu().numpy()
    return tensor.view(torch.int16).cpu().numpy().view(ml_dtypes.bfloat16)


def to_device(array: Any) -> Any:
    if array.dtype != ml_dtypes.bfloat16:
        return torch.from_numpy(array).cuda()
    return torch.from_numpy(array.view(np.int16)).cuda().view(torch.bfloat16)


class Contest:
    def __init__(self, case: Case, gpu: contextlib.AbstractContextManager[Any], with_opencl: bool) -> None:
        """Compiles everything. Other processes do so at the same time, so nothing is timed here."""
        self.case, self.program = case, case.program()
        self.kernel = lw.build(self.program.arguments, "cuda")
        self.opencl = (
            lw.build(self.program.arguments, "opencl") if with_opencl and case.group == "main" else None
        )
        torch.compiler.reset()
        function = self.program.for_compiler or self.program.eager
        self.compiled = torch.compile(function, dynamic=False)
        with gpu:
            arrays = case.arrays()
            if self.program.time_eager:
                self.program.eager(*arrays[:-1])  # cuDNN times its algorithms
        self.compiled(*arrays[:-1])
        for launch in self.triton_launches(arrays):
            launch()
        self.tvm = tvm_kernels.build(case.name, function, arrays[:-1]) if case.group == "main" else None
        is_solve = case.group == "main" and case.kind.__name__ == "triangular_solve"
        self.nvcc = nvcc_kernels.triangular_solve() if is_solve else None

    def triton_launches(self, arrays: list[Any]) -> triton_kernels.Launches:
        peer = triton_kernels.PEERS.get(self.case.kind.__name__) if self.case.group == "main" else None
        return peer(*arrays) if peer else []

    def run(self, tuning_seconds: float) -> Times:
        arrays = self.case.arrays()
        inputs, output = arrays[:-1], arrays[-1]
        expected = reference(self.program, arrays)

        def checked(what: str, run: Callable[[], Any]) -> Callable[[], Any]:
            output.fill_(float("nan"))
            run()
            check(f"{what} on {self.case.name}", output, expected)
            return run

        def checked_peer(what: str, function: Callable[..., Any]) -> Callable[[], Any]:
            check(f"{what} on {self.case.name}", function(*inputs), expected)
            return partial(function, *inputs)

        runs = {"lanewise": checked("Lanewise", partial(self.kernel, *arrays))}
        runs["compile"] = checked_peer("torch.compile", self.compiled)
        if self.program.time_eager:
            runs["eager"] = checked_peer("PyTorch", self.program.eager)
        if launches := self.triton_launches(arrays):
            runs["triton"] = min((checked("Triton", launch) for launch in launches), key=microseconds)
        if self.nvcc:
            runs["nvcc"] = checked("nvcc", partial(self.nvcc, *arrays))
        if self.tvm:
            with tvm_kernels.excused(self.case.name):
                runs["tvm"] = checked_peer("TVM", self.tvm)
        if self.case.group == "main" and tuning_seconds > 0:
            tuned = lw.tune(self.program.arguments, "cuda", budget=tuning_seconds, progress=False).kernel
            time.sleep(0.05)  # the driver clears the tuner's freed memory in the background
            runs["tuned"] = checked("tuned Lanewise", partial(tuned, *arrays))
        times = in_turns(runs)
        if self.opencl:
            on_host = [to_host(array) for array in [*inputs, output.fill_(float("nan"))]]
            self.opencl(*on_host)
            check(f"OpenCL on {self.case.name}", to_device(on_host[-1]), expected)
            times["opencl"] = 1e6 * lw.measure(self.opencl, *on_host, repeats=10, flush_cache=True).median
            time.sleep(0.05)
        return times
