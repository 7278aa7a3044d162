"""A program or a script that follows a released manual keeps working."""

import importlib
from operator import attrgetter

import pytest

from tests.released import public, surface

LISTED = public.listed()
MODULES = [title for title in LISTED if title.startswith("logitgate")]
WORDS = public.words()


def test_every_section_of_the_list_is_checked():
    assert LISTED.keys() == {*MODULES, "commands", *WORDS} and len(MODULES) == 7


@pytest.mark.parametrize("path", MODULES)
def test_each_name_imports_and_binds_its_arguments(path):
    module = importlib.import_module(path)
    for line in LISTED[path]:
        name, is_called, arguments = line.removesuffix(")").partition("(")
        name, _, base = name.partition(" extends ")
        owner, _, member = name.partition(".")
        assert owner in module.__all__, line
        thing = getattr(module, owner)
        if is_called:
            now = surface.signature(attrgetter(name)(module))
            assert public.breaks(public.parse_signature(arguments), now) == [], line
        elif base:
            assert base in [it.__name__ for it in thing.__mro__], line
        elif member:  # An instance's attribute is not on its class.
            assert hasattr(thing, member) or member in surface.members(thing), line


@pytest.mark.parametrize("line", LISTED["commands"], ids=lambda line: line.split()[0])
def test_each_command_takes_its_arguments_and_flags_and_requires_no_more(line):
    command, *words = line.split()
    now = public.usage(command)
    taken = now.keys() | {word.removesuffix("...") for word in now}  # Several may be only one.
    assert {word.strip("[]") for word in words} - taken == set()
    assert {word for word, required in now.items() if required} - set(words) == set()


@pytest.mark.parametrize("title", WORDS)
def test_each_route_code_and_key_still_exists(title):
    assert set(LISTED[title]) - WORDS[title] == set()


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
    old = public.parse_signature("a, b=..., *, c, d=...")
    assert next(iter(public.breaks(old, public.parse_signature(new))), None) == fault
