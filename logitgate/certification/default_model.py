"""Picks the model for a new decision, from the language of its teaching cases."""

import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from logitgate.cases.case import Case
from logitgate.client.targets import Target
from logitgate.errors import InputError, LogitgateError
from logitgate.learning.heads import training_set
from logitgate.learning.validation import Blend, quick_blend
from logitgate.learning.words import teaching_passages
from logitgate.manifest.load import load_models
from logitgate.models.headers import local_header
from logitgate.scoring.features import FeatureReader
from logitgate.scoring.score import Connect
from logitgate.statistics.regression import one_blas_thread
from logitgate_adapter.contract.decisions import NamedDecision
from logitgate_adapter.contract.plain_text import Passages, words_of
from logitgate_build.errors import BuildError

ENGLISH, MULTILINGUAL = "minilm-l6", "multilingual-minilm"
SOURCES = {
    ENGLISH: "hf://sentence-transformers/all-MiniLM-L6-v2",
    MULTILINGUAL: "hf://sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}
SAMPLE_CASES = 400
_FOREIGN_SHARE = 0.1
"""With fewer cases in other languages, the second model is not worth its download and its time."""
_ONLY_ENGLISH = frozenset({"the", "and", "with", "not", "when", "from", "this", "that", "use"})
_FEWEST_WORDS = 3
_CLEAR_GAIN = 0.02


class ModelChoice(NamedTuple):
    model: str
    reason: str
    """The sentence that says why."""


class _Trial(NamedTuple):
    """How a model did on a sample, out of fold and with the words beside it, as in a head."""

    blend: Blend
    accuracy: float

    def clearly_beats(self, other: "_Trial") -> bool:
        is_more_accurate = self.accuracy > other.accuracy + _CLEAR_GAIN
        return is_more_accurate and self.blend.clearly_beats(other.blend)


def default_model(
    target: Target, connect: Connect, decision: NamedDecision, teaching: Sequence[Case]
) -> ModelChoice:
    """If many cases are foreign, the majority's model stays unless a sample favours the other."""
    pinned = load_models(Path(target.manifests))
    if ENGLISH not in pinned and MULTILINGUAL in pinned:
        return ModelChoice(MULTILINGUAL, f"The model is {MULTILINGUAL}, which the manifest has.")
    if ENGLISH not in pinned:
        raise InputError(f"the manifest has no model {ENGLISH}", f"add it with {_pin(ENGLISH)}")
    sample = random.Random(0).sample(teaching, min(len(teaching), SAMPLE_CASES))
    if len({case.label for case in sample}) < 2:  # Lopsided cases must still give a trial.
        sample += {case.label: case for case in teaching if case.label != sample[0].label}.values()
    foreign = _foreign_share(replace(target, model=ENGLISH), sample)
    if foreign < _FOREIGN_SHARE:
        return ModelChoice(ENGLISH, f"The model is {ENGLISH}, as the cases are in English.")
    seen = f"{foreign:.0%} of the cases do not look like English"
    if MULTILINGUAL not in pinned:
        fix = f"add it with {_pin(MULTILINGUAL)}, or give --model {ENGLISH}"
        raise InputError(f"{seen}, and the manifest has no model {MULTILINGUAL}", fix)
    tried = {it: _trial(replace(target, model=it), connect, decision, sample) for it in SOURCES}
    likelier, other = (MULTILINGUAL, ENGLISH) if foreign > 0.5 else (ENGLISH, MULTILINGUAL)
    if tried[other].clearly_beats(tried[likelier]):
        likelier, other = other, likelier
    return ModelChoice(
        likelier,
        f"The model is {likelier}: {seen}, and on {len(sample):,} teaching cases it got "
        f"{tried[likelier].accuracy:.0%} right, where {other} got {tried[other].accuracy:.0%}.",
    )


def _foreign_share(english: Target, cases: Sequence[Case]) -> float:
    """A case is foreign if the English model's vocabulary lacks most of its words.

    It lacks jargon too, so the words that hold an English sentence together count three times.
    """
    gguf = english.local_model().gguf
    tokens = local_header(gguf, ENGLISH).metadata.get("tokenizer.ggml.tokens", ())
    known = {it[1:] for it in tokens if it.startswith("\u2581") and it[1:].isascii()}

    def is_foreign(passages: Passages) -> bool:
        words = [
            word
            for word in words_of(passages.excerpt)
            if word[0].isalpha() and (len(word) > 2 or not word.isascii())
        ]
        enough = len(words) >= _FEWEST_WORDS or not "".join(words).isascii()
        english = sum((word in known) + 2 * (word in _ONLY_ENGLISH) for word in words)
        return enough and 2 * english < len(words)

    return sum(map(is_foreign, teaching_passages(cases)[0])) / max(len(cases), 1)


def _trial(
    target: Target, connect: Connect, decision: NamedDecision, sample: Sequence[Case]
) -> _Trial:
    """The features are cached, so the chosen model need not read these cases again."""
    try:
        with connect(target) as connection:
            training = training_set(FeatureReader(connection), decision, sample)
    except BuildError as error:
        fix = f"{error.fix}, or do without it by giving --model {ENGLISH}"
        raise LogitgateError(f"cannot try {target.model}: {error.cause}", fix) from None
    with one_blas_thread():
        found = quick_blend(training)
    return _Trial(found, float((found.logits.argmax(axis=1) == training.labels).mean()))


def _pin(model: str) -> str:
    return f"logitgate pin {model} {SOURCES[model]}"
