"""What differs between array libraries: how to see an array's memory, find its stream and make another.

A library is never imported here unless one of its arrays was passed.
"""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any

from lanewise._native import Array, CallError, DType, _DescribedArray, devices

_TYPE_NAMES = {
    DType.f8e4m3: "float8_e4m3fn",
    DType.f8e5m2: "float8_e5m2",
    DType.f16: "float16",
    DType.bf16: "bfloat16",
    DType.f32: "float32",
    DType.f64: "float64",
    DType.i8: "int8",
    DType.i16: "int16",
    DType.i32: "int32",
    DType.i64: "int64",
    DType.u8: "uint8",
    DType.u16: "uint16",
    DType.u32: "uint32",
    DType.u64: "uint64",
    DType.bool_: "bool",
}
_TYPES = {name: dtype for dtype, name in _TYPE_NAMES.items()}


def torch_dtype(dtype: DType) -> Any:
    return getattr(sys.modules["torch"], _TYPE_NAMES[dtype])


def numpy_dtype(dtype: DType) -> Any:
    is_extra = dtype in (DType.bf16, DType.f8e4m3, DType.f8e5m2)
    name = _TYPE_NAMES[dtype]
    return importlib.import_module("numpy").dtype(
        getattr(importlib.import_module("ml_dtypes"), name) if is_extra else name
    )


def from_torch_dtype(dtype: Any) -> DType:
    name = str(dtype).removeprefix("torch.")
    if name not in _TYPES:
        raise CallError(f"Lanewise has no type for {dtype}")
    return _TYPES[name]


@functools.cache
def _from_numpy_dtype(dtype: Any) -> DType:
    if dtype.name not in _TYPES:
        raise CallError(f"Lanewise has no type for {dtype}")
    return _TYPES[dtype.name]


def _describe(
    array: Any, address: int, offset: int, kind: str, index: int, read_only: bool = False
) -> _DescribedArray:
    """Describes an array that has NumPy's `dtype`, `shape` and `strides`."""
    dtype, size = _from_numpy_dtype(array.dtype), array.dtype.itemsize
    if any(stride % size and extent > 1 for stride, extent in zip(array.strides, array.shape, strict=True)):
        raise CallError("its strides are not whole elements")
    strides = [stride // size for stride in array.strides]
    return _DescribedArray(array, address, offset, dtype, array.shape, strides, kind, index, read_only)


class Adapter:
    """Any producer of DLPack. Its stream is unknown, so a call on its device arrays blocks."""

    exchange_table: object = None
    note_writes: Callable[[tuple[Any, ...]], None] | None = None
    is_immutable = False
    is_torch = False

    def __init__(self, kind: type[Any]) -> None:
        """Each type of array has an adapter of its own."""

    def export(self, array: Any, writable: bool) -> object:
        """A DLPack capsule, or a _DescribedArray."""
        try:
            return array.__dlpack__(max_version=(1, 0))
        except TypeError:  # a producer from before DLPack 1.0
            return array.__dlpack__()

    def why_unusable(self, array: Any) -> str | None:
        """A better reason than the library's own, for an array that was refused."""
        return None

    def current_stream(self, array: Any) -> int | None:
        return None

    def own_type(self, dtype: DType) -> Any:
        """What empty() takes for a type. It is asked once for each."""
        return numpy_dtype(dtype)

    def empty(self, like: Any, shape: tuple[int, ...], dtype: Any) -> Any:
        raise CallError(f"Lanewise cannot make a {type(like).__name__}; pass the outputs too")


class _NumPy(Adapter):
    def export(self, array: Any, writable: bool) -> object:
        _from_numpy_dtype(array.dtype)
        if not (array.flags.aligned and array.dtype.isnative):
            if writable:
                raise CallError("its elements are byte-swapped or not aligned to their size")
            array = array.astype(array.dtype.newbyteorder("="))
        return _describe(array, array.ctypes.data, 0, "host", 0, not array.flags.writeable)

    def empty(self, like: Any, shape: tuple[int, ...], dtype: Any) -> Any:
        return sys.modules["numpy"].empty(shape, dtype)


class _Torch(Adapter):
    """torch_tensors.cpp makes the checks that every call needs."""

    is_torch = True

    def __init__(self, kind: type[Any]) -> None:
        torch = sys.modules["torch"]
        self.is_wrapper = kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        table = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
        self.exchange_table = None if self.is_wrapper else table
        self.note_writes = self.increment_versions if table is None else torch._C._increment_version

    def is_tracing(self) -> bool:
        """Whether an active mode records operators, or only pretends to run them."""
        torch = sys.modules["torch"]
        modes = torch.overrides._get_current_function_mode_stack()
        if torch._C._len_torch_dispatch_stack():
            modes += torch.utils._python_dispatch._get_current_dispatch_mode_stack()
        homes = ("torch.fx.experimental.proxy_tensor", "torch._subclasses.")
        return any(kind.__module__.startswith(homes) for mode in modes for kind in type(mode).__mro__)

    def why_unusable(self, array: Any) -> str | None:
        if self.is_wrapper:
            return (
                f"a {type(array).__name__} defines its operators itself, and a kernel reads only memory; "
                "pass the plain tensor in it, or call the kernel through torch_op"
            )
        if sys.modules["torch"]._C._functorch.is_functorch_wrapped_tensor(array):
            return "it belongs to a torch.func transform; call the kernel through torch_op"
        if array.is_meta:
            return "a meta tensor has no memory; torch_op and output_shapes() work with shapes alone"
        return None

    # Releases with no exchange table use the next three.

    def increment_versions(self, arrays: tuple[Any, ...]) -> None:
        for array in arrays:
            if not array.is_inference():
                sys.modules["torch"].autograd.graph.increment_version(array)

    def export(self, array: Any, writable: bool) -> object:
        if self.is_wrapper:
            raise CallError("it is not a plain tensor")
        return sys.modules["torch"].utils.dlpack.to_dlpack(array)

    def current_stream(self, array: Any) -> int:
        return int(sys.modules["torch"].cuda.current_stream(array.device).cuda_stream)

    def own_type(self, dtype: DType) -> Any:
        return torch_dtype(dtype)

    def empty(self, like: Any, shape: tuple[int, ...], dtype: Any) -> Any:
        # PyTorch reads separate extents twice as fast as a tuple of them.
        return like.new_empty(*shape, dtype=dtype) if shape else like.new_empty((), dtype=dtype)


class _CuPy(Adapter):
    def export(self, array: Any, writable: bool) -> object:
        kind = "rocm" if sys.modules["cupy"].cuda.runtime.is_hip else "cuda"
        return _describe(array, array.data.ptr, 0, kind, array.device.id)

    def current_stream(self, array: Any) -> int:
        return int(sys.modules["cupy"].cuda.get_current_stream(array.device.id).ptr)

    def empty(self, like: Any, shape: tuple[int, ...], dtype: Any) -> Any:
        with like.device:
            return sys.modules["cupy"].empty(shape, dtype)


class _Jax(Adapter):
    is_immutable = True

    def export(self, array: Any, writable: bool) -> object:
        if isinstance(array, sys.modules["jax"].core.Tracer):
            raise CallError("JAX is tracing it, so it has no memory")
        return super().export(array.block_until_ready(), writable)

    def empty(self, like: Any, shape: tuple[int, ...], dtype: Any) -> Any:
        jax = sys.modules["jax"]
        home = (
            jax if hasattr(jax, "enable_x64") else importlib.import_module("jax.experimental")
        )  # before 0.8
        with home.enable_x64(True):  # or JAX would narrow a 64-bit output
            return jax.numpy.zeros(shape, dtype, device=like.sharding)


@functools.cache
def _opencl_index(device: Any) -> int:
    """Lanewise's number for a PyOpenCL device. The queue decides among devices that are alike."""
    for index, info in enumerate(devices("opencl")):
        if (info.name.strip(), info.platform.strip()) == (device.name.strip(), device.platform.name.strip()):
            return index
    raise CallError(f"the system's OpenCL loader does not list its device, {device.name}")


class _PyOpenCL(Adapter):
    def __init__(self, kind: type[Any]) -> None:
        self.note_writes = self.add_events

    def add_events(self, arrays: tuple[Any, ...]) -> None:
        """Work on another queue waits for an array's events, and for nothing else."""
        for array in arrays:
            array.add_event(sys.modules["pyopencl"].enqueue_marker(array.queue))

    def export(self, array: Any, writable: bool) -> object:
        if array.queue is None:
            raise CallError("it has no queue; pass its with_queue(queue)")
        cl, buffer = sys.modules["pyopencl"], array.base_data
        if buffer is not None and not isinstance(buffer, cl.MemoryObjectHolder):
            raise CallError("it is not backed by a pyopencl.Buffer")
        address = 0 if buffer is None else buffer.int_ptr
        return _describe(array, address, array.offset, "opencl", _opencl_index(array.queue.device))

    def current_stream(self, array: Any) -> int:
        if pending := [event for event in array.events if event.command_queue != array.queue]:
            sys.modules["pyopencl"].enqueue_barrier(array.queue, wait_for=pending)
        return int(array.queue.int_ptr)

    def empty(self, like: Any, shape: tuple[int, ...], dtype: Any) -> Any:
        make = sys.modules["pyopencl.array"].empty
        return make(like.queue, shape, dtype, allocator=like.allocator)


class _Lanewise(Adapter):
    def export(self, array: Any, writable: bool) -> object:
        return array.__dlpack__(stream=-1)

    def current_stream(self, array: Any) -> int:
        return 0

    def own_type(self, dtype: DType) -> Any:
        return dtype

    def empty(self, like: Any, shape: tuple[int, ...], dtype: Any) -> Any:
        return Array(shape, dtype, like.device)


_LIBRARIES = (
    ("numpy", "ndarray", _NumPy),
    ("torch", "Tensor", _Torch),
    ("cupy", "ndarray", _CuPy),
    ("pyopencl.array", "Array", _PyOpenCL),
    ("jax.core", "Tracer", _Jax),
    ("jax", "Array", _Jax),
    ("lanewise._native", "Array", _Lanewise),
)


def adapter_for(kind: type) -> Adapter | None:
    for module, name, adapter in _LIBRARIES:
        if issubclass(kind, getattr(sys.modules.get(module), name, ())):
            return adapter(kind)
    return Adapter(kind) if hasattr(kind, "__dlpack__") else None


def is_traced_by_jax(passed: tuple[object, ...]) -> bool:
    return any(isinstance(x, getattr(sys.modules.get("jax.core"), "Tracer", ())) for x in passed)
