import json
import random
from pathlib import Path

import pytest

from logitgate.cli.targets import CommandTarget
from logitgate.manifest import load_decision
from tests.support.labelling import fill
from tests.support.word_counter import LABELS, WordCounter, labelled, write_learned, write_rows


class Team:
    """The owners of `intent`, whose model counts words."""

    def __init__(self, manifests, run):
        self.manifests, self.run, self.truth = manifests, run, {}
        self.path = manifests / "decisions/intent.yaml"

    @property
    def decision(self):
        return load_decision(self.manifests, "intent")

    def export(self, count, labels=LABELS, *, name="month.csv"):
        """Writes new traffic, under labels that are all wrong, and remembers the right ones."""
        rows = labelled(count, labels, start=1000 + len(self.truth))
        self.truth |= dict(random.Random(0).sample(rows, count))
        write_rows(Path(name), [(text, "the model's") for text, _ in rows])
        return rows

    def sheet(
        self, count=300, labels=LABELS, *, name="sheet.csv", filled=None, label=lambda it: it
    ):
        self.export(count, labels)
        assert (
            self.run("sample", "intent", "month.csv", "--out", name, "--rows", count).returncode
            == 0
        )
        fill(Path(name), lambda text: label(self.truth[text]), filled)
        return Path(name)

    def learn(self, *arguments):
        ran = self.run("learn", "intent", *arguments, "--json")
        assert ran.stdout, ran.stderr
        report = json.loads(ran.stdout)
        return report | report["learned"] | {"status": ran.returncode}

    def files(self):
        kept = (it for it in self.manifests.rglob("*") if it.is_file())
        return {it.relative_to(self.manifests).as_posix(): it.read_bytes() for it in kept}


@pytest.fixture
def team(manifests, run, monkeypatch):
    """Its decision is certified at 10% on 300 committed cases."""
    write_learned(manifests, labelled(300), max_error="10%")
    (path := manifests / "decisions/intent.yaml").write_text(
        "# Ours.\nquestion: Which?\noptions:  # in order\n"
        + "".join(f"  - id: {it}\n    description: About {it}  # why\n" for it in LABELS)
        + "cases: intent.csv\nlearn: true\nmax_error: 10%\n"
    )
    monkeypatch.setattr(CommandTarget, "connect", lambda *_: WordCounter(manifests))
    assert run("certify", path.stem, "--model", "minilm-l6").returncode == 0
    return Team(manifests, run)
