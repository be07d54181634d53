"""Apache TVM's own GPU schedules (DLight) for the PyTorch program, wherever the apache-tvm wheel runs."""

import contextlib
import importlib.util
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

Peer = Callable[..., Any]


class Forward(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, function: Peer) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Any) -> Any:
        return self.function(*inputs)


@contextlib.contextmanager
def excused(name: str) -> Iterator[None]:
    """A peer's failure is no reason to lose the row."""
    try:
        yield
    except Exception as error:
        print(f"TVM does not run {name}: {repr(error)[-100:]}", file=sys.stderr)


def compile_for(function: Peer, inputs: list[Any], target: Any) -> Any:
    import tvm
    from tvm.relax.frontend.torch import from_exported_program

    exported = torch.export.export(
        Forward(function), tuple(torch.empty_like(x, device="cpu") for x in inputs)
    )
    module = from_exported_program(exported, unwrap_unit_return_tuple=True)
    return tvm.compile(module, target, relax_pipeline=tvm.relax.get_default_pipeline(target))


def build(name: str, function: Peer, inputs: list[Any]) -> Peer | None:
    """Gives nothing if TVM is not installed, or cannot import or schedule the program."""
    if importlib.util.find_spec("tvm") is None:
        return None
    import tvm

    with excused(name):
        executable = compile_for(function, inputs, tvm.target.Target.from_device(tvm.cuda()))
        main = tvm.relax.VirtualMachine(executable, tvm.cuda())["main"]
        return lambda *arrays: torch.from_dlpack(main(*map(tvm.runtime.from_dlpack, arrays)))
    return None
