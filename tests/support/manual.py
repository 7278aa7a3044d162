"""Reads the READMEs and the pages under docs/: their code, their commands and their links."""

import re
import shlex
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import dropwhile, groupby
from pathlib import Path

from tests.support.processes import ROOT

DOCS_URL = "http://127.0.0.1:8080"
"""Where the pages expect `logitgate serve`."""

_FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
_OPERATORS = ("&&", "||", "|", ";", ">", ">>", "<")


@dataclass(frozen=True)
class Page:
    path: Path

    def __str__(self) -> str:
        return self.path.relative_to(ROOT).as_posix()

    @property
    def prose(self) -> str:
        return _FENCE.sub("", self.path.read_text())

    def blocks(self, language: str) -> list[str]:
        found = _FENCE.findall(self.path.read_text())
        return [textwrap.dedent(code) for name, code in found if name == language]

    def commands(self) -> Iterator[list[str]]:
        """Each simple command of the shell blocks, without variables or the program's folder."""
        for words in (line for block in self.blocks("sh") for line in _shell_lines(block)):
            for is_operator, part in groupby(words, _OPERATORS.__contains__):
                if not is_operator and (rest := list(dropwhile(lambda word: "=" in word, part))):
                    yield [rest[0].removeprefix(".venv/bin/"), *rest[1:]]

    def mentions(self) -> list[list[str]]:
        """What follows `logitgate` in the prose's code spans."""
        spans = re.findall(r"`([^`]+)`", self.prose)
        return [span.split()[1:] for span in spans if re.match(r"logitgate\s+[a-z]", span)]

    def links(self) -> list[str]:
        """To other files, and to headings."""
        prose = re.sub(r"`[^`]*`", "", self.prose)
        targets = re.findall(r"""(?:\]\(|(?:src|srcset)=")([^)"\s]+)""", prose)
        return [target for target in targets if not re.match(r"\w+:", target)]

    def anchors(self) -> set[str]:
        """As GitHub makes them."""
        headings = re.findall(r"^#+ (.+)", self.prose, re.MULTILINE)
        return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}


def _shell_lines(block: str) -> Iterator[list[str]]:
    pending = ""
    for line in block.replace("\\\n", "").splitlines(keepends=True):
        pending += line
        try:
            words = shlex.split(pending, comments=True)
        except ValueError:  # A quote goes on in the next line.
            continue
        pending = ""
        yield words
    assert not pending, f"a quote is never closed: {pending}"


MANUAL = [Page(path) for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))]
TUTORIAL = Page(ROOT / "docs/tutorial.md")
PAGES = [*MANUAL, Page(ROOT / "benchmarks/README.md"), Page(ROOT / "tests/README.md")]
