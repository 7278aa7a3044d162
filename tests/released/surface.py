"""Describes what a module offers to a program: its names, their members and their signatures."""

import ast
import dataclasses
import enum
import importlib
import inspect
from functools import cache
from pathlib import Path

PACKAGES = ("logitgate", "logitgate_adapter", "logitgate_build", "logitgate_stacks")
_PROTOCOLS = {f"__{it}__" for it in ("aenter", "aexit", "call", "enter", "exit", "iter", "len")}


def modules():
    """Every module of the four packages that a program can import without running it."""
    for package in PACKAGES:
        folder = Path(importlib.import_module(package).__file__).parent
        for path in sorted(folder.rglob("*.py")):
            parts = path.relative_to(folder.parent).with_suffix("").parts
            parts = parts[:-1] if parts[-1] == "__init__" else parts
            is_private = any(part.startswith("_") and part != "__main__" for part in parts)
            if not is_private and parts != ("logitgate", "__main__"):
                yield importlib.import_module(".".join(parts))


def defined_names(module):
    """The names that the module's own statements bind, without the private ones."""
    names = [name for node in _statements(module) for name in _bound_by(node)]
    return [name for name in dict.fromkeys(names) if not name.startswith("_")]


def members(kind):
    """A class's methods, properties, constants and attributes, with those that it inherits."""
    names = []
    for base in filter(_is_ours, kind.__mro__):
        if not (definition := _definition(base)):
            continue
        names += [name for node in definition.body for name in _bound_by(node)]
        names += [
            node.attr
            for node in ast.walk(definition)
            if isinstance(node, ast.Attribute)
            and isinstance(node.ctx, ast.Store)
            and ast.unparse(node.value) == "self"
        ]
    shown = (name for name in names if name in _PROTOCOLS or not name.startswith("_"))
    return [name for name in dict.fromkeys(shown) if name != "model_config"]


def signature(thing):
    """Returns how one of the project's functions or classes is called, or None for a value."""
    if inspect.isclass(thing):
        if issubclass(thing, enum.Enum) or not _is_ours(thing):
            return None
        if hasattr(thing, "model_rebuild"):  # Until it is built, pydantic knows no signature.
            thing.model_rebuild()
        elif issubclass(thing, BaseException) and not inspect.isfunction(thing.__init__):
            return None
        elif not (dataclasses.is_dataclass(thing) or issubclass(thing, tuple)):
            thing = thing.__init__  # A construct's metaclass hides its signature.
            if not _is_ours(thing):
                return None
    elif not (inspect.isroutine(inspect.unwrap(thing) if callable(thing) else None)):
        return None
    found = inspect.signature(thing)
    parameters = [it for it in found.parameters.values() if it.name != "self"]
    return found.replace(parameters=parameters)


def _is_ours(thing):
    return getattr(thing, "__module__", "").partition(".")[0] in PACKAGES


@cache
def _statements(module):
    return ast.parse(inspect.getsource(module)).body


def _definition(kind):
    classes = (it for it in _statements(inspect.getmodule(kind)) if isinstance(it, ast.ClassDef))
    return next((it for it in classes if it.name == kind.__name__), None)


def _bound_by(node):
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return [node.name]
    targets = getattr(node, "targets", [node.target] if isinstance(node, ast.AnnAssign) else [])
    return [it.id for target in targets for it in ast.walk(target) if isinstance(it, ast.Name)]
