"""The Python API as Markdown.

Signatures come from the package's source and its stub, which are more exact than pybind11's. Docstrings come
from the built package.
"""

import ast
import copy
import inspect
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import lanewise

DOCUMENTED_METHODS = ("__init__", "__call__", "__getitem__")


def description(value: object, name: str) -> str:
    """The docstring, without the signatures that pybind11 puts in it."""
    text = inspect.cleandoc(getattr(value, "__doc__", None) or "")
    text = re.sub(
        rf"^(\d+\. )?(_fast_)?{name}\(.*\n?|^Overloaded function\.\n|^Members:[\s\S]*", "", text, flags=re.M
    )
    return "" if text.startswith("Initialize self") else text.strip()


def signature(function: ast.FunctionDef, name: str) -> str:
    arguments = copy.deepcopy(function.args)
    for group in arguments.posonlyargs, arguments.args:
        group[:] = [argument for argument in group if argument.arg != "self"]
    result = f" -> {ast.unparse(function.returns)}" if function.returns else ""
    if any(ast.unparse(decorator) == "property" for decorator in function.decorator_list):
        return name + result.replace(" ->", ":")
    text = ast.unparse(arguments)
    if len(name + text + result) > 80:
        text = "\n    " + re.sub(r", (?=\*{0,2}\w+:|\*,)", ",\n    ", text) + ",\n"
    return f"{name}({text}){result}"


def code(lines: Sequence[str]) -> str:
    return "```python\n" + "\n".join(lines) + "\n```" if lines else ""


def constants(body: Sequence[ast.stmt]) -> list[str]:
    lines = [ast.unparse(node) for node in body if isinstance(node, ast.Assign | ast.AnnAssign)]
    return [line.removesuffix(" = ...") for line in lines if not line.startswith("__")]


def definitions(body: Sequence[ast.stmt], name: str) -> list[ast.FunctionDef]:
    """The overloads of a function if it has any, and otherwise the function."""
    found = [node for node in body if isinstance(node, ast.FunctionDef) and node.name == name]
    return [node for node in found if "overload" in map(ast.unparse, node.decorator_list)] or found


def function_entry(owner: object, name: str, nodes: Sequence[ast.FunctionDef], heading: str) -> Iterator[str]:
    yield heading
    yield code([signature(node, name) for node in nodes])
    yield description(getattr(owner, name), name)


def class_entry(node: ast.ClassDef) -> Iterator[str]:
    value = getattr(lanewise, node.name)
    yield f"### `{node.name}`"
    yield " ".join(f"Derives from `{ast.unparse(base)}`." for base in node.bases)
    yield description(value, node.name)
    yield code(constants(node.body))
    for name in dict.fromkeys(child.name for child in node.body if isinstance(child, ast.FunctionDef)):
        if not name.startswith("_") or name in DOCUMENTED_METHODS:
            yield from function_entry(value, name, definitions(node.body, name), f"#### `{node.name}.{name}`")


def blocks(package: Path) -> Iterator[str]:
    def body_of(module: str) -> list[ast.stmt]:
        path = package / f"{module.removeprefix('lanewise.')}.py"
        return ast.parse((path if path.exists() else path.with_suffix(".pyi")).read_text()).body

    native = body_of("_native")
    yield "# Python API"
    yield "These are the names of `import lanewise as lw`."
    yield "## Functions"
    for name, value in inspect.getmembers(lanewise, inspect.isroutine):
        if not name.startswith("_"):
            yield from function_entry(
                lanewise, name, definitions(body_of(value.__module__), name), f"### `{name}`"
            )
    yield "## Classes"
    for node in native:
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
            yield from class_entry(node)
    for module, body, prefix in (lanewise.ops, body_of("ops"), ""), (lanewise.fast, native, "_fast_"):
        short = module.__name__.removeprefix("lanewise.")
        yield f"## `lw.{short}`"
        yield description(module, short)
        for name in sorted(dir(module)):
            if not name.startswith("_") and (nodes := definitions(body, prefix + name)):
                yield from function_entry(module, name, nodes, f"### `{short}.{name}`")
    yield "## Constants and type aliases"
    yield "The aliases, whose names start with `_`, only shorten the signatures above."
    yield code([line.replace(": TypeAlias", "") for line in constants(native)])


def python_api() -> str:
    return "\n\n".join(filter(None, blocks(Path(lanewise.__file__).parent)))
