"""The driver's handle of whatever a library calls a stream."""

import ctypes
import numbers
import sys
from typing import Any

from lanewise._native import CallError


def _of_torch(stream: Any) -> object:
    """`torch.Stream` is the base of the CUDA stream, and what torch.accelerator returns."""
    if stream.device.type != "cuda":
        return stream
    fields = {name: getattr(stream, name) for name in ("stream_id", "device_index", "device_type")}
    return sys.modules["torch"].cuda.Stream(**fields).cuda_stream


def _gpu_handle(stream: Any) -> object:
    """Of a CUDA or HIP stream, or else the object itself."""
    for attribute in ("cuda_stream", "ptr"):  # PyTorch and Warp; CuPy
        if hasattr(stream, attribute):
            return getattr(stream, attribute)
    if hasattr(stream, "__cuda_stream__"):  # cuda.core and Numba
        return stream.__cuda_stream__()[1]
    if type(stream).__name__ in ("CUstream", "cudaStream_t", "ihipStream_t"):  # the vendors' bindings
        return int(stream)
    if "torch" in sys.modules and isinstance(stream, sys.modules["torch"].Stream):
        return _of_torch(stream)
    return stream


def _is_of_the_cpu(stream: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and (
        isinstance(stream, torch.cpu.Stream)
        or (isinstance(stream, torch.Stream) and stream.device.type == "cpu")
    )


def stream_handle(stream: Any, kind: str) -> int | None:
    """For a kernel on that kind of device. A CPU's stream orders nothing, and has none."""
    if isinstance(stream, ctypes.c_void_p):
        return stream.value or 0
    is_queue = hasattr(stream, "int_ptr") and hasattr(stream, "flush")
    handle = stream.int_ptr if is_queue else _gpu_handle(stream)
    if (
        not isinstance(handle, int | numbers.Integral)
        or isinstance(handle, bool)
        or not 0 <= int(handle) < 2**64
    ):
        if _is_of_the_cpu(stream):
            return None
        raise CallError(f"stream: expected a stream, a queue or its handle, but got {stream!r}")
    # The driver would follow another driver's pointer.
    if handle is not stream and kind != "host" and is_queue != (kind == "opencl"):
        got = "an OpenCL queue" if is_queue else "a CUDA or HIP stream"
        raise CallError(f"stream: the kernel runs on {kind}, but got {got}")
    return int(handle)
