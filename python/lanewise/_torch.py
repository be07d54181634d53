"""torch_op(), which imports PyTorch only when it is called."""

from typing import Any

from lanewise._native import Kernel


def torch_op(kernel: Kernel, name: str, *, in_place: bool = True) -> Any:
    """Registers a kernel as the PyTorch operator `name`, as in "mylib::softmax", and returns the operator.

    It takes the kernel's inputs and returns its outputs, and torch.compile traces through it.
    Give it a gradient with its register_autograd().

    An output that the schedule pairs with an input overwrites that input, and is returned as it.
    With in_place=False, every output is new.
    """
    from lanewise._operator import Operator

    return Operator(kernel, name, in_place)
