"""torch_op() and from_torch(), which import PyTorch only when they are called."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lanewise._native import Kernel, Tensor


def torch_op(kernel: Kernel, name: str, *, in_place: bool = True) -> Any:
    """Registers a kernel as the PyTorch operator `name`, as in "mylib::softmax", and returns the operator.

    It takes the kernel's inputs and returns its outputs, and torch.compile traces through it.
    Give it a gradient with its register_autograd().

    An output that the schedule pairs with an input overwrites that input, and is returned as it.
    With in_place=False, every output is new.
    """
    from lanewise._operator import Operator

    return Operator(kernel, name, in_place)


def from_torch(
    function: Callable[..., Any], *examples: Any, dynamic_shapes: Sequence[Mapping[int, str] | None] = ()
) -> list[Tensor]:
    """A PyTorch function or module as a kernel's arguments, for Schedule, build() or tune().

    The inputs come first: the tensors among `examples`, then a module's parameters and buffers. Other
    examples are constants. `dynamic_shapes` names the dimensions of each example that are run-time sizes,
    as in [{0: "batch"}].
    """
    from lanewise._aten.from_torch import from_torch

    return from_torch(function, examples, dynamic_shapes)
