"""Whatever a program could import from a release, it can still import and call in the same way."""

import importlib
import inspect
from operator import attrgetter
from pathlib import Path

import pytest

from tests.released import listing, surface

RELEASED = {
    (path.parent.name, module): lines
    for path in sorted(Path(__file__).parent.glob("*/names.txt"))
    for module, lines in listing.read(path.read_text()).items()
}
P = inspect.Parameter


def check_name(module, name, arguments=None):
    owner, _, member = name.rpartition(".")
    if owner and arguments is None:  # An instance's attribute is not on its class.
        kind = getattr(module, owner)
        assert hasattr(kind, member) or member in surface.members(kind), name
        return
    found = attrgetter(name)(module)
    if arguments is not None:
        faults = breaks(listing.parse_signature(arguments), surface.signature(found))
        assert not faults, f"{name}: {'; '.join(faults)}"


def breaks(old, new):
    """The ways in which a call that suited the old signature could fail with the new one."""
    faults = []
    positions = [it.name for it in new.parameters.values() if it.kind <= P.POSITIONAL_OR_KEYWORD]
    for index, before in enumerate(old.parameters.values()):
        if before.kind in (P.VAR_POSITIONAL, P.VAR_KEYWORD):
            if before.kind not in [it.kind for it in new.parameters.values()]:
                faults.append(f"{before} is gone")
        elif not (after := new.parameters.get(before.name)):  # A ** would hide a lost keyword.
            faults.append(f"{before.name} is not a named parameter")
        elif before.kind is not P.KEYWORD_ONLY and before.name not in positions[index : index + 1]:
            faults.append(f"{before.name} has lost its position")
        elif after.kind is P.POSITIONAL_ONLY is not before.kind:
            faults.append(f"{before.name} is no longer a keyword")
    required = {name for name, it in old.parameters.items() if it.default is P.empty}
    return faults + [
        f"{name} is now required"
        for name, it in new.parameters.items()
        if it.default is P.empty
        and it.kind not in (P.VAR_POSITIONAL, P.VAR_KEYWORD)
        and name not in required
    ]


def imported(module, name):
    return getattr(__import__(module, fromlist=[name]), name)


@pytest.mark.parametrize(("release", "path"), RELEASED)
def test_each_released_name_imports_by_its_path_and_binds_its_signature(release, path):
    module = importlib.import_module(path)
    for line in RELEASED[release, path]:
        if line.startswith("from "):
            origin, _, names = line.removeprefix("from ").partition(": ")
            for name in names.split():
                assert getattr(module, name) is imported(origin, name), name
        else:
            name, is_called, arguments = line.removesuffix(")").partition("(")
            check_name(module, name, arguments if is_called else None)


@pytest.mark.parametrize(
    ("new", "fault"),
    [
        ("a, b=1, *, c, d=1", None),
        ("a, b=1, e=1, *, c=1, d=1, f=1", None),
        ("b, a=1, *, c, d=1", "a has lost its position"),
        ("a, *, b=1, c, d=1", "b has lost its position"),
        ("a, /, b=1, *, c, d=1", "a is no longer a keyword"),
        ("a, b=1, *, c, **rest", "d is not a named parameter"),
        ("a, b, *, c, d=1", "b is now required"),
        ("a, b=1, *, c, d=1, e", "e is now required"),
    ],
)
def test_the_comparison_of_signatures_sees_each_kind_of_break(new, fault):
    old = listing.parse_signature("a, b=..., *, c, d=...")
    assert next(iter(breaks(old, listing.parse_signature(new))), None) == fault
