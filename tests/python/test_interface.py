"""The stubs, the docstrings and the error classes."""

import ast
import enum
import pickle
import re
from pathlib import Path

import pytest

import lanewise as lw
from lanewise import _native

STUB = ast.parse(Path(lw.__file__).with_name("_native.pyi").read_text())
CLASSES = [(node, getattr(_native, node.name)) for node in STUB.body if isinstance(node, ast.ClassDef)]
SCOPES = [(STUB, _native)] + [(node, kind) for node, kind in CLASSES if not issubclass(kind, enum.Enum)]


def public(names):
    return {name for name in names if not name.startswith("_")}


@pytest.mark.parametrize(("stub", "actual"), SCOPES, ids=[actual.__name__ for _, actual in SCOPES])
def test_the_stub_matches_the_module(stub, actual):
    declared = [node.target.id for node in stub.body if isinstance(node, ast.AnnAssign)]
    declared += [node.name for node in stub.body if isinstance(node, (ast.FunctionDef, ast.ClassDef))]
    assert public(declared) == public(vars(actual))
    for function in (node for node in stub.body if isinstance(node, ast.FunctionDef)):
        member = getattr(actual, function.name)
        if isinstance(member, property) or function.args.posonlyargs or function.name == "__call__":
            continue
        signature, _, description = member.__doc__.partition("\n")
        parameters = [parameter.arg for parameter in function.args.args + function.args.kwonlyargs]
        assert re.findall(r"[( ](?!arg0)(\w+): ", signature) == parameters or parameters == ["self"]
        assert description.strip() or function.name.startswith("_"), f"{function.name} has no docstring"


def test_errors_share_a_base():
    for name in ("Definition", "Schedule", "Build", "Call", "Simulation", "Internal"):
        assert getattr(lw, name + "Error").__bases__ == (lw.Error,)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_only_a_trace_can_be_pickled(add, protocol):
    s = lw.Schedule([lw.compute(4, lambda i: 1.0)])
    s.split(s.loops(s.stages()[0])[0], 2)
    assert str(pickle.loads(pickle.dumps(s.trace(), protocol))) == str(s.trace())
    for other in (add, s, s.stages()[0], lw.reduce_axis(2)):
        with pytest.raises(TypeError, match="cannot pickle"):
            pickle.dumps(other, protocol)
