"""Keeps the import paths of earlier releases working, from the one table in moved.txt.

An earlier path gives the very module or object that replaced it, so `isinstance`, patched constants
and pickles work across both. Type checkers do not see these paths, so new code cannot use them.
"""

import importlib
import pkgutil
import sys
from collections.abc import Sequence
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_TABLE = (pkgutil.get_data(__name__, "moved.txt") or b"").decode().splitlines()
MOVED = dict(line.split() for line in _TABLE if line and not line.startswith("#"))
"""Maps an earlier `MODULE` or `MODULE:NAME` to today's."""


def install() -> None:
    # The finder goes first. Otherwise the modules of a moved package would be loaded twice.
    sys.meta_path.insert(0, _Finder())
    _lend_names(sys.modules["logitgate"])


def _earlier_names() -> dict[str, dict[str, str]]:
    """For each of today's modules, the attributes that it had, and where they are now."""
    names: dict[str, dict[str, str]] = {}
    for earlier, current in MOVED.items():
        module, _, name = earlier.rpartition(":" if ":" in earlier else ".")
        names.setdefault(MOVED.get(module, module), {})[name] = current
    return names


_EARLIER_NAMES = _earlier_names()


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in MOVED:
            return ModuleSpec(name, _Alias())  # type: ignore[arg-type]
        if name in _EARLIER_NAMES and (spec := PathFinder.find_spec(name, path)):
            spec.loader = _Lender(spec.loader)  # type: ignore[assignment]
            return spec
        return None


class _Alias:
    """Loads an earlier module path as today's module.

    It makes no placeholder module, since another thread could import that while this one waits.
    """

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        module = importlib.import_module(MOVED[spec.name])
        spec.loader_state = module.__spec__
        return module

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__spec__ = module.__spec__.loader_state  # Python has just put our spec in its place.


class _Lender:
    """Loads one of today's modules as usual, and lends it the names that it used to have."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        _lend_names(module)


def _lend_names(module: ModuleType) -> None:
    vars(module)["__getattr__"] = partial(_earlier_attribute, module)


def _earlier_attribute(module: ModuleType, name: str) -> Any:
    earlier = _EARLIER_NAMES[module.__name__]
    if name == "__all__":  # `from MODULE import *` asks for it. That loads no submodule.
        objects = [key for key, current in earlier.items() if ":" in current]
        return [key for key in [*vars(module), *objects] if not key.startswith("_")]
    if name not in earlier:
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(earlier[name])
