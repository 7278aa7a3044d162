"""A head: the layer, learned from labels, that turns features and words into a decision's logits.

Its inputs and its weights are integers, so its sums are exact, and the same inputs give the same
logits on every machine.
"""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from logitgate_adapter.contract.decisions import NamedDecision
from logitgate_adapter.contract.errors import StartupError
from logitgate_adapter.contract.fields import check_fields
from logitgate_adapter.contract.head_file import HeadFile, WordsFirst, unpack
from logitgate_adapter.contract.plain_text import passages_of
from logitgate_adapter.contract.prompts import EMBEDDING_PROMPTS
from logitgate_adapter.contract.release import Release
from logitgate_adapter.contract.wire import State
from logitgate_adapter.engine.words import Lexicon, WordVector, terms_of
from logitgate_adapter.prompts.readout import UNIT, Features

_FIX = "run logitgate certify, and deploy again"


class Pairs:
    """Multiplies a state's coordinates along some directions, two at a time.

    With these terms a head can draw curved boundaries. Every sum is of integers, so they are the
    same on every machine.
    """

    def __init__(self, directions: Features, centre: Features) -> None:
        """`directions` has one row for each. Coordinates are measured from `centre`."""
        self.directions, self.centre = directions, centre
        self._directions = directions.astype(np.float64)
        self._first, self._second = np.triu_indices(len(directions))
        self.count = len(self._first)

    def of(self, features: Features) -> NDArray[np.float64]:
        """Returns one state's terms, which are whole numbers from -UNIT to UNIT."""
        moved = features.astype(np.float64) - self.centre
        along = np.rint(np.einsum("rd,d->r", self._directions, moved) / UNIT)
        size = max(float(np.einsum("r,r", along, along)), 1)
        return np.asarray(np.rint(along[self._first] * along[self._second] * (UNIT / size)))


class HeadInput(NamedTuple):
    """What a head makes of a state before the model runs."""

    shown: State
    """What the model is to read."""
    words: WordVector | None = None


class HeadOutput(NamedTuple):
    logits: list[float]
    familiarity: float
    """The cosine between the state and the nearest option's centroid, from -1 to 1.

    For a state that skips the model, it is the share of its terms that the head knows.
    """


class Head:
    """A loaded head. The server and certification both use it, so they agree to the bit."""

    def __init__(self, file: HeadFile) -> None:
        """Raises `ValueError` unless the file's arrays make a head."""
        self.file, self.sha256, self.info = file, file.sha256, file.info
        self.arrays: Mapping[str, NDArray[Any]] = {
            name: np.frombuffer(array.data, array.dtype).reshape(array.shape)
            for name, array in file.arrays.items()
        }
        names = ("weights", "centroids", "scale", "bias")
        parts = [self.arrays.get(name, np.zeros(0)).astype(np.float64) for name in names]
        self._weights, self._centroids, self._scale, self._bias = parts
        self.options, self.width = shape = (self._bias.size, self._centroids.shape[-1])
        self.pairs = _pairs(self.arrays, self.width)
        terms = self.width + (self.pairs.count if self.pairs else 0)
        shapes = [(self.options, terms), shape, shape[:1], shape[:1]]
        if [part.shape for part in parts] != shapes or not all(np.isfinite(p).all() for p in parts):
            raise ValueError("is not a whole head")
        # An option with too few cases has a centroid of zeros, and so a cosine of 0.
        self._lengths = np.maximum(np.sqrt(np.square(self._centroids).sum(axis=1)), 1)
        self.boilerplate = frozenset(self.arrays.get("boilerplate", np.zeros(0)).tolist())
        self.lexicon = _lexicon(self.arrays, self.options, self.info.words_first)

    def prepare(self, state: State) -> HeadInput:
        """Takes time in proportion to the state. A model that takes prompts is shown all of it."""
        if self.info.version == 1:
            return HeadInput(state)
        check_fields(state, self.info.fields)
        passages = passages_of(state, self.boilerplate)
        shown = passages.excerpt if self.info.prompt in EMBEDDING_PROMPTS else state
        return HeadInput(shown, self.lexicon.vector(terms_of(passages)) if self.lexicon else None)

    def read_words(self, words: WordVector | None) -> HeadOutput | None:
        """Scores a state without the model, or returns None unless its words are sure."""
        rule = self.info.words_first
        if not (rule and words and words.known >= rule.min_known):
            return None
        logits = (self._sum("first", words) + self.arrays["first.bias"]).tolist()
        *_, second, best = sorted(logits)
        return HeadOutput(logits, words.known) if best - second >= rule.min_lead else None

    def read(
        self, features: Features, letters: Sequence[float] = (), words: WordVector | None = None
    ) -> HeadOutput:
        """Scores one state. `letters` holds the letters' logits, if the model takes prompts."""
        # The products are integers, so their sums are exact. Unlike @, einsum starts no threads.
        values = features.astype(np.float64)
        terms = np.concatenate([values, self.pairs.of(features)]) if self.pairs else values
        logits = np.einsum("kd,d->k", self._weights, terms) * self._scale + self._bias
        if len(letters):
            logits += self.info.letter_weight * np.asarray(letters)
        if words:
            logits += self._sum("words", words)
        nearest = (np.einsum("kd,d->k", self._centroids, values) / self._lengths).max()
        cosine = nearest / max(math.sqrt(np.einsum("d,d", values, values)), 1)
        return HeadOutput(logits.tolist(), round(float(cosine), 4))

    def _sum(self, part: str, words: WordVector) -> NDArray[np.float64]:
        weights = self.arrays[f"{part}.weights"][words.columns]
        sums = np.einsum("tk,t->k", weights, words.values)
        return np.asarray(sums * self.arrays[f"{part}.scale"])


def _pairs(arrays: Mapping[str, NDArray[Any]], width: int) -> Pairs | None:
    directions, centre = arrays.get("pairs.directions"), arrays.get("pairs.centre", np.zeros(0))
    if directions is None:
        return None
    if not directions.shape[1:] == centre.shape == (width,):
        raise ValueError("is not a whole head")
    return Pairs(directions, centre)


def _lexicon(
    arrays: Mapping[str, NDArray[Any]], options: int, words_first: WordsFirst | None
) -> Lexicon | None:
    if not ("words.hashes" in arrays or words_first):
        return None
    terms = arrays.get("words.hashes", np.zeros(())).size
    by_term, by_option, by_both = (terms,), (options,), (terms, options)
    shapes: dict[str, tuple[int, ...]] = {"words.hashes": by_term, "words.rarity": by_term}
    shapes |= {"words.weights": by_both, "words.scale": by_option}
    if words_first:
        shapes |= {"first.weights": by_both, "first.scale": by_option, "first.bias": by_option}
    for name, shape in shapes.items():
        if not (name in arrays and arrays[name].shape == shape and np.isfinite(arrays[name]).all()):
            raise ValueError("is not a whole head")
    return Lexicon(arrays["words.hashes"], arrays["words.rarity"])


def load_heads(release: Release, files: Mapping[str, Path], width: int) -> dict[str, Head]:
    """Loads and verifies each learned decision's head. `files` has their paths by checksum."""
    heads = {}
    for decision in release.decisions:
        if not decision.head:
            continue
        about = f"the head of {decision.name}"
        try:
            head = Head(unpack(files[decision.head].read_bytes()))
        except (KeyError, OSError):
            raise StartupError(f"{about} is not in the release's folder", _FIX) from None
        except ValueError as error:
            raise StartupError(f"{about} {error}", _FIX) from None
        if fault := _fault(head, decision, release, width):
            raise StartupError(f"{about} {fault}", _FIX)
        heads[decision.name] = head
    return heads


def _fault(head: Head, decision: NamedDecision, release: Release, width: int) -> str | None:
    info = head.info
    if head.sha256 != decision.head:
        return f"has sha256 {head.sha256}, not {decision.head}"
    if (info.model_sha256, info.prompt, head.width) != (release.sha256, release.prompt, width):
        return "was learned on another model or prompt"
    if (info.decision_version, head.options) != (decision.version, len(decision.options)):
        return "was learned for another question or other options"
    if any(policy.head != head.sha256 for policy in decision.policies):
        return "is not the one that was certified"
    return None
