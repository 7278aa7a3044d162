"""A stand-in for an embedding model that counts words, and labelled text that it can learn."""

import csv
import json
import random
import string
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import yaml

from logitgate.certification.certify import certify
from logitgate.client.transports import Reply
from logitgate.manifest import load_manifest
from logitgate.manifest.edit import apply_changes
from logitgate.operations.instances import InstanceInfo
from logitgate.releases import release_without_decisions
from logitgate.scoring.score import Connection
from logitgate_adapter.contract.errors import Code, RequestError
from logitgate_adapter.contract.wire import parse_request
from logitgate_adapter.prompts.readout import to_base64, to_features

POOL = "ml.c6i.xlarge"
LABELS = ("billing", "access", "shipping")
_WIDTH = 128
_FILLER = [
    "please",
    "the",
    "my",
    "today",
    "again",
    "still",
    "now",
    "we",
    "it",
    "is",
    "a",
    "very",
    "and",
    "so",
]


def own_word(number):
    """A long word that makes a text unlike every other, so that it is in a group of its own."""
    return "".join(random.Random(f"word {number}").choices(string.ascii_lowercase, k=30))


def labelled(count, labels=LABELS, *, start=0, clues=3):
    """Rows of a text and its label. The text holds `clues` words that only its label has."""
    rows = []
    for number in range(start, start + count):
        draw, label = random.Random(number), labels[number % len(labels)]
        words = [f"{label}{draw.choice('abc')}" for _ in range(clues)] + draw.choices(_FILLER, k=8)
        words = [*draw.sample(words, len(words)), own_word(number)]
        rows.append((" ".join(words), label))
    return rows


def write_rows(
    path: Path, rows: Iterable[Sequence[str]], header: Sequence[str] = ("state", "label")
) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def write_learned(manifests, rows, labels=LABELS, **keys):
    """Makes `intent` the only decision, and `live` the only environment, which is gated."""
    for path in [*manifests.glob("decisions/*"), *manifests.glob("environments/*")]:
        path.unlink()
    write_rows(manifests / "decisions/intent.csv", rows)
    options = [{"id": label, "description": label} for label in labels]
    fields = {"question": "Which?", "options": options, "cases": "intent.csv", "learn": True}
    (manifests / "decisions/intent.yaml").write_text(json.dumps(fields | keys, indent=1))
    router = {"model": "minilm-l6", "runtime": "cpu", "instances": [POOL]}
    apply_changes(
        manifests / "environments/live.yaml", {"gate": "true", "endpoints": {"router": router}}
    )


def edit_decision(manifests, **keys):
    path = manifests / "decisions/intent.yaml"
    fields = {
        key: it for key, it in (yaml.safe_load(path.read_text()) | keys).items() if it is not None
    }
    path.write_text(json.dumps(fields, indent=1))


class WordCounter:
    """A transport that claims to be live/router. It refuses a state that holds "unreadable"."""

    name = "counter"

    def __init__(self, manifests, hardware="x86", letters=None):
        """`letters` gives a row's letter logits, as a model that takes prompts does."""
        self.manifests, self.letters, self.states = manifests, letters, []
        manifest = load_manifest(manifests)
        self.release = release_without_decisions(manifest, manifest.endpoints["live/router"])
        self.model = {
            "name": self.release.model,
            "gguf": {"sha256": self.release.sha256},
            "fingerprint": self.release.fingerprint(""),
            "hardware": hardware,
        }

    def send(self, body):
        rows = parse_request(body).rows
        if any("unreadable" in row.state for row in rows):
            return Reply.refusing(RequestError(Code.TOO_MANY_TOKENS, "too long"))
        self.states += [row.state for row in rows if row.id != "sample"]
        identity = {"model": self.model, "prompt_version": self.release.prompt, "learned": []}
        return Reply.of({"features": list(map(self._features, rows)), **identity})

    def features_of(self, state):
        words = [word for word in str(state).split() if len(word) < 30] or [state]
        places = [random.Random(word).randrange(_WIDTH) for word in words]
        return to_features(np.bincount(places, minlength=_WIDTH))

    def _features(self, row):
        return {
            "id": row.id,
            "features": to_base64(self.features_of(row.state)),
            "letter_logits": self.letters(row) if self.letters else [],
            "unknown_share": 0,
        }

    def certify(self, pool=POOL, concurrency=1, **options):
        decision = load_manifest(self.manifests).decisions["intent"]
        return certify(
            Connection(self, InstanceInfo(instance_type=pool), concurrency),
            self.manifests,
            "intent",
            decision,
            **options,
        )

    def close(self):
        pass
