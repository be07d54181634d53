"""A kernel as a PyTorch operator."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.experimental import symbolic_shapes
from torch.library import CustomOpDef

from lanewise._frameworks import torch_dtype
from lanewise._native import ArgumentInfo, CallError, DType, Kernel, bf16, f8e4m3, f8e5m2, f16, f32, f64
from lanewise._shapes import output_shapes

_registered: dict[str, Operator] = {}
# A release that lacks it is left to specialise on floats.
_is_static = getattr(symbolic_shapes, "has_static_value", lambda value: True)


def _is_float(argument: ArgumentInfo) -> bool:
    return argument.role == "scalar" and argument.dtype in (f8e4m3, f8e5m2, f16, bf16, f32, f64)


def _packed(results: Sequence[Any]) -> Any:
    return tuple(results) if len(results) > 1 else results[0] if results else None


class _Signature:
    """How the operator's parameters and results map to the kernel's arguments."""

    def __init__(self, kernel: Kernel, in_place: bool) -> None:
        self.kernel, self.arguments = kernel, kernel.arguments
        self.inputs = [n for n, argument in enumerate(self.arguments) if argument.role != "output"]
        self.outputs = [n for n, argument in enumerate(self.arguments) if argument.role == "output"]
        self.is_float = [_is_float(self.arguments[n]) for n in self.inputs]
        self.arrays = [p for p, n in enumerate(self.inputs) if self.arguments[n].role == "input"]
        pairs = [self.arguments[n].in_place_of if in_place else None for n in self.outputs]
        # For each output, the parameter that it overwrites.
        self.overwritten = [None if n is None else self.inputs.index(n) for n in pairs]
        self.is_functional = all(p is None for p in self.overwritten)

    def schema(self, float_type: str) -> str:
        def type_of(p: int) -> str:
            if p in self.arrays:
                return f"Tensor(a{p}!)" if p in self.overwritten else "Tensor"
            if self.is_float[p]:
                return float_type
            return "bool" if self.arguments[self.inputs[p]].dtype is DType.bool_ else "SymInt"

        parameters = ", ".join(f"{type_of(p)} arg{p}" for p in range(len(self.inputs)))
        count = self.overwritten.count(None)
        return f"({parameters}) -> " + ("Tensor" if count == 1 else f"({', '.join(['Tensor'] * count)})")

    def new_outputs(self, passed: Sequence[Any]) -> list[Any]:
        shapes = output_shapes(self.kernel, {self.inputs[p]: passed[p].shape for p in self.arrays})
        if self.arrays:
            device = passed[self.arrays[0]].device
        else:
            device = "cuda" if self.kernel.target.startswith(("cuda", "rocm")) else "cpu"
        return [
            torch.empty(shape, dtype=torch_dtype(self.arguments[n].dtype), device=device)
            for n, shape, p in zip(self.outputs, shapes, self.overwritten, strict=True)
            if p is None
        ]

    def all_outputs(self, passed: Sequence[Any], new: Sequence[Any]) -> list[Any]:
        rest = iter(new)
        return [next(rest) if p is None else passed[p] for p in self.overwritten]

    def describe(self, *passed: Any) -> Any:
        return _packed(self.new_outputs(passed))

    def run(self, *passed: Any) -> Any:
        if self.is_functional and self.arrays:
            return self.kernel(*passed)
        new = self.new_outputs(passed) if None in self.overwritten else []
        values = dict(zip(self.inputs + self.outputs, [*passed, *self.all_outputs(passed, new)], strict=True))
        self.kernel(*(values[n] for n in range(len(values))))
        return _packed(new)

    def run_on_tensors(self, *passed: Any) -> Any:
        return self.run(*(value.item() if self.is_float[p] else value for p, value in enumerate(passed)))


def _as_tensor(value: Any) -> Any:
    # A product keeps a symbolic float symbolic, where torch.tensor() would not.
    return (
        value
        if isinstance(value, torch.Tensor)
        else torch.ones((), dtype=torch.float64, device="cpu") * value
    )


def _varies(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return True
    return torch.compiler.is_compiling() and not _is_static(value)


def _needs_gradient(passed: Sequence[Any]) -> bool:
    return torch.is_grad_enabled() and any(isinstance(x, torch.Tensor) and x.requires_grad for x in passed)


class Operator(CustomOpDef):
    """PyTorch compiles a graph again for each value of an operator's float. So the floats that vary go, as
    tensors, to a twin of the operator."""

    def __init__(self, kernel: Kernel, name: str, in_place: bool) -> None:
        if not isinstance(kernel, Kernel):
            raise CallError(f"torch_op: expected a kernel, as build() returns, but got {kernel!r}")
        parts = name.split("::") if isinstance(name, str) else []
        if len(parts) != 2 or not all(part.isidentifier() and part.isascii() for part in parts):
            raise CallError(f'torch_op: expected a name such as "mylib::softmax", but got {name!r}')
        namespace, own_name = parts
        self.signature = signature = _Signature(kernel, in_place)
        super().__init__(namespace, own_name, signature.schema("float"), signature.run)
        self.twin: CustomOpDef | None = None
        if any(signature.is_float):
            # A CUDA graph would keep the values that it was captured with.
            tags = [torch.Tag.cudagraph_unsafe] if hasattr(torch.Tag, "cudagraph_unsafe") else []
            self.twin = torch.library.custom_op(
                f"{name}_with_tensor_scalars",
                signature.run_on_tensors,
                mutates_args=[f"arg{p}" for p in signature.overwritten if p is not None],
                schema=signature.schema("Tensor"),
                **({"tags": tags} if tags else {}),
            )
            self.twin.register_fake(signature.describe)
        self.register_kernel(None, signature.run)
        self.register_fake(signature.describe)
        _registered[name] = self

    def __call__(self, *passed: Any) -> Any:
        signature = self.signature
        if len(passed) != len(signature.inputs):
            raise CallError(f"{self._qualname} takes {len(signature.inputs)} inputs, but got {len(passed)}")
        if not signature.is_functional and _needs_gradient(passed):
            raise CallError(
                f"{self._qualname} works in place, so it can have no gradient, but an input requires one; "
                "make it with in_place=False, or call it under torch.no_grad()"
            )
        marked = list(zip(passed, signature.is_float, strict=True))
        if self.twin is not None and any(is_float and _varies(value) for value, is_float in marked):
            results = self.twin(*(_as_tensor(value) if is_float else value for value, is_float in marked))
        else:
            results = self._opoverload(*passed)
        if signature.is_functional:
            return results
        new = results if isinstance(results, tuple | list) else [results]
        return _packed(signature.all_outputs(passed, new))

    def register_autograd(
        self, backward: Callable[..., Any], /, *, setup_context: Callable[..., Any] | None = None
    ) -> None:
        if not self.signature.is_functional:
            raise CallError(
                f"{self._qualname} works in place, so it can have no gradient; make it with in_place=False"
            )
        super().register_autograd(backward, setup_context=setup_context)
        if self.twin is not None:
            self.twin.register_autograd(backward, setup_context=setup_context)

    def __deepcopy__(self, memo: object = None) -> Operator:
        return self

    __copy__ = __deepcopy__

    def __reduce__(self) -> tuple[Any, ...]:
        signature, gradient = self.signature, (self._backward_fn, self._setup_context_fn)
        return _restore, (signature.kernel, self._qualname, not signature.is_functional, *gradient)


def _restore(
    kernel: Kernel,
    name: str,
    in_place: bool,
    backward: Callable[..., Any] | None,
    setup_context: Callable[..., Any] | None,
) -> Operator:
    """Names are global in PyTorch, so registering one again would change the models that use it already."""
    if name not in _registered:
        operator = Operator(kernel, name, in_place)
        if backward is not None:
            operator.register_autograd(backward, setup_context=setup_context)
    own = _registered[name].signature
    if (own.kernel.target, own.kernel.source(), own.is_functional) != (
        kernel.target,
        kernel.source(),
        not in_place,
    ):
        raise CallError(f"cannot unpickle the operator {name}: this process has another kernel of that name")
    return _registered[name]
