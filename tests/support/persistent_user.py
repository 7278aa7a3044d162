"""Simulates users who add the labels that `certify` asks for, and try again.

The model is right on every case, and 5.05% of the labels are then flipped at random. No threshold
can meet a max_error of 5%, so every certificate is false.
"""

from dataclasses import dataclass

import numpy as np

from logitgate.cases.read import Case
from logitgate.cases.split import holds_out
from logitgate.certification.certify import Certification, certification_of
from logitgate.certification.learning.course import Course
from logitgate.certification.learning.feature_cache import Sensed
from logitgate.certification.learning.teaching import teach
from logitgate.certification.statistics.regression import one_blas_thread
from logitgate.evidence.looks import Looks
from logitgate.evidence.runs import CertificationTerms, Run, RunHeader, Scored, ScorerIdentity
from logitgate.evidence.verdict import Conclusion
from logitgate.manifest import Decision, DecisionOption
from logitgate_adapter.features import to_features
from logitgate_adapter.head import Head
from logitgate_adapter.head_file import unpack
from logitgate_adapter.wire import Row

TRUE_ERROR = 0.0505
TRIES = 8
MOST_NEW_LABELS = 300
"""A user labels what is asked for, but no more than this for one try."""
_IDS = ("a", "b")
_DECISION = Decision(question="?", options=tuple(DecisionOption(id=i, description=i) for i in _IDS))
_TERMS = CertificationTerms(
    decision_version="", cases="", must_pass="", abstain=(), max_error=0.05, max_miss={}
)
_HEADER = RunHeader(title="", origin=ScorerIdentity(sha256="0", hardware="any"), option_ids=_IDS)
_ROW = Row(id="", state="", question="", options=())


@dataclass(frozen=True)
class _Drawn:
    hash: str
    label: str
    sensed: Sensed


def false_certificates(users: int, *, learned: bool, counting: bool = True) -> float:
    """The share of users who end with a certificate. Without `counting`, every try is a first."""
    return sum(_ends_certified(user, learned, counting) for user in range(users)) / users


def _ends_certified(seed: int, learned: bool, counting: bool) -> bool:
    random, looks = np.random.default_rng([seed, learned]), Looks()
    cases = _draw(random, 450 if learned else 150)
    for _ in range(TRIES):
        found = _certify(cases, looks, learned)
        if found.verdict is Conclusion.PASS:
            return True
        if counting:
            found.record(looks, "pool")
        cases += _draw(random, min(found.certificate.labels_needed or 1 << 30, MOST_NEW_LABELS))
    return False


def _draw(random: np.random.Generator, count: int) -> list[_Drawn]:
    drawn = []
    for truth, flipped in zip(
        random.random(count) < 0.5, random.random(count) < TRUE_ERROR, strict=True
    ):
        lean = (2 * truth - 1) * random.uniform(2, 4)
        sensed = Sensed(to_features([lean, *random.normal(size=2), 5]), (0.0, float(lean)), 0)
        drawn.append(_Drawn(random.bytes(16).hex(), _IDS[int(truth != flipped)], sensed))
    return drawn


def _certify(cases: list[_Drawn], looks: Looks, learned: bool) -> Certification:
    head = None
    if learned:
        teaching = [it for it in cases if not holds_out(it.hash, learned=True)]
        cases = [it for it in cases if holds_out(it.hash, learned=True)]
        course = Course(
            _DECISION.named(""),
            [Case(row=_ROW, hash=it.hash, label=it.label) for it in teaching],
            [it.sensed._replace(letters=()) for it in teaching],
        )
        with one_blas_thread():
            head = Head(unpack(teach(course, _HEADER.origin, "")))
    scored = []
    for case in cases:
        logits, familiarity = (
            head.read(case.sensed.features) if head else (case.sensed.letters, None)
        )
        scored.append(
            Scored(
                hash=case.hash,
                label=case.label,
                option_ids=_IDS,
                logits=tuple(logits),
                familiarity=familiarity,
            )
        )
    header = _HEADER.model_copy(update={"head": head.sha256 if head else None})
    return certification_of(Run(header, scored), _DECISION, _TERMS, looks, head)
