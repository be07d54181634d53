"""The stubs, the docstrings and the error classes."""

import ast
import copy
import enum
import pickle
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from lanewise import _native

STUB = ast.parse(Path(lw.__file__).with_name("_native.pyi").read_text())
CLASSES = [
    (node, getattr(_native, node.name))
    for node in STUB.body
    if isinstance(node, ast.ClassDef) and node.name[0] != "_"
]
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
def test_what_can_be_pickled(add, protocol):
    s = lw.Schedule([lw.compute(4, lambda i: 1.0)])
    s.split(s.loops(s.stages()[0])[0], 2)
    assert str(pickle.loads(pickle.dumps(s.trace(), protocol))) == str(s.trace())
    kernel, array = pickle.loads(
        pickle.dumps((add, lw.Array.from_host(np.float32([1, 2]), "host")), protocol)
    )
    assert kernel(array, array).numpy().tolist() == [2, 4]
    for other in (s, s.stages()[0], lw.reduce_axis(2)):
        with pytest.raises(TypeError, match="cannot pickle"):
            pickle.dumps(other, protocol)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_everything_that_a_model_may_hold_can_be_copied(add, duplicate):
    Y = lw.compute(4, lambda i: 1.0)
    s, array = lw.Schedule([Y]), lw.Array.from_host(np.float32([1, 2]), "host")
    for fixed in (
        add,
        Y,
        lw.reduce_axis(2),
        s.loops(Y)[0],
        s.trace(),
        add.arguments[0],
        add.report(),
        lw.f32,
    ):
        assert duplicate(fixed) is fixed
    other, other_array = duplicate(s), duplicate(array)
    other.split(s.loops(Y)[0], 2)
    array.copy_from(np.float32([3, 4]))
    assert (len(s.trace()), len(other.trace()), other_array.numpy().tolist()) == (0, 1, [1, 2])
    assert duplicate(lw.Knobs({"n": 2})).choose("n", [1, 2]) == 2


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are deferred from Python 3.14 on")
def test_a_compute_may_have_annotations_that_only_a_type_checker_knows():
    def element(row: Index) -> Value:  # noqa: F821
        return row

    Y = lw.compute(4, element)
    assert lw.Schedule([Y]).loops(Y)[0].name == "row"
    with pytest.raises(lw.DefinitionError, match="has rank 2"):
        lw.compute((4, 4), element)
