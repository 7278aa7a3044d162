"""What a reader can check without running anything: links, flags and syntax."""

import ast
import json
import re
import subprocess

import pytest
import typer
import yaml

from logitgate.cli import app
from tests.support.manual import PAGES, Page
from tests.support.processes import ROOT

pytestmark = pytest.mark.parametrize("page", PAGES, ids=str)

COMMANDS = typer.main.get_command(app).commands


def is_make_target(name):
    """With --question, make exits with 1 for a target, 0 for a mere folder and 2 otherwise."""
    return subprocess.run(["make", "--question", "--always-make", name], cwd=ROOT).returncode == 1


def test_links_lead_somewhere(page):
    for link in page.links():
        name, _, anchor = link.partition("#")
        target = page.path.parent / name if name else page.path
        assert target.exists(), link
        assert not anchor or anchor in Page(target).anchors(), link


def test_commands_parse(page):
    for program, *words in page.commands():
        if program == "logitgate" and not {"--help", "--version"} & set(words):
            COMMANDS[words[0]].make_context(words[0], words[1:])
        elif program == "make":
            assert is_make_target(words[0])


def test_the_prose_names_only_commands_and_flags_that_exist(page):
    for name, *words in page.mentions():
        parameters = COMMANDS[name].params
        flags = {flag for item in parameters for flag in (*item.opts, *item.secondary_opts)}
        assert set(re.findall(r"--[a-z][\w-]*", " ".join(words))) <= {*flags, "--help"}, name
    for target in set(re.findall(r"`make ([a-z][\w-]*)", page.prose)):
        assert is_make_target(target)


def test_snippets_are_well_formed(page):
    for language, parse in {"python": ast.parse, "json": json.loads, "yaml": yaml.compose}.items():
        for block in page.blocks(language):
            assert parse(block)
