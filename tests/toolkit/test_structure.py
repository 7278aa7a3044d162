"""Rules about the code's shape that the import contracts cannot express."""

import re
import subprocess
import sys

from scripts import commands_page
from tests.support.processes import ROOT


def test_the_map_for_contributors_shows_every_package_in_the_order_of_the_layers():
    contract = (ROOT / "pyproject.toml").read_text().partition("exhaustive = true")[2]
    layers = re.findall(r"\w+", contract.partition("[")[2].partition("]")[0])
    drawn = (ROOT / "docs/contributing.md").read_text().partition("```text\nlogitgate/\n")[2]
    shown = re.findall(r"^  (\w+)", drawn.partition("```")[0], re.MULTILINE)
    assert shown == [name for name in layers if name != "__main__"]


def test_help_and_the_client_load_no_heavy_library():
    for module, unwanted in {
        "logitgate.cli": {"boto3", "httpx", "numpy", "pydantic"},
        "logitgate.client": {"aws_cdk", "boto3", "numpy", "pydantic"},
    }.items():
        program = f"import sys, {module}; print(*sys.modules)"
        loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
        assert module in loaded and not unwanted & set(loaded)


def test_the_page_of_commands_is_the_one_that_their_help_gives():
    """If it is not, run make commands-page."""
    assert commands_page.PAGE.read_text() == commands_page.page()


def test_the_page_for_contributors_names_only_files_that_exist():
    page = (ROOT / "docs/contributing.md").read_text()
    paths = re.findall(r"`((?:logitgate|adapter|codebuild|stacks|tests|docs)/[\w./]*)`", page)
    assert len(paths) > 30 and [it for it in paths if not (ROOT / it).exists()] == []
