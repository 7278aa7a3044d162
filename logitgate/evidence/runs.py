"""A run: the scores that one target gave to some labelled cases.

Evidence is a run that also has certification terms and a policy.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import (
    BaseModel,
    ConfigDict,
    PositiveInt,
)

from logitgate.aws.instances import hourly_price
from logitgate_adapter.contract.decisions import (
    DecisionPolicy,
    Judgement,
    best_option,
    judge,
    reason_for,
    short_hash,
)
from logitgate_adapter.contract.text_profile import TextProfile


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class ScorerIdentity(_Record):
    """The model and hardware that gave the scores.

    A server other than logitgate's adapter reports few of these fields.
    """

    model: str | None = None
    sha256: str | None = None
    prompt: str | None = None
    fingerprint: str | None = None
    hardware: str | None = None
    instance_type: str | None = None

    @property
    def key(self) -> str:
        """A hash that two scorers share if they give the same logits. Files are named by it."""
        return short_hash(json.dumps([self.fingerprint, self.hardware]))

    def __str__(self) -> str:
        place = self.instance_type or self.hardware
        return (self.model or "an unnamed model") + (f" on {place}" if place else "")


class CertificationTerms(_Record):
    """Everything that a certificate depends on, apart from the model and hardware that scored."""

    decision_version: str
    cases: str
    """A hash of the files of cases and of the settings for reading them."""
    must_pass: str
    """A hash of the must-pass cases."""
    abstain: tuple[str, ...]
    max_error: float
    max_miss: dict[str, float]
    teaching: str | None = None
    """A hash of the files of examples if the decision is learned, and otherwise None."""
    max_rare_miss: float | None = None
    """It is None if the decision leaves it to the default, and 1 if the decision declines it."""

    @property
    def bounds(self) -> dict[str, Any]:
        """The terms that can change without any case being scored again."""
        return self.model_dump(include={"max_error", "max_miss", "max_rare_miss"})


class SampleFacts(_Record):
    """What the files of cases showed that their scores do not."""

    labels: dict[str, int]
    """How many drawn rows each option has, on both sides of the split."""
    profile: TextProfile | None = None
    newest: tuple[str, ...] = ()
    """The day on which each window of newest rows starts, from the widest. See `cases.split`."""
    unsampled: tuple[str, ...] = ()
    """The options that are known to be in the traffic, but that no case has."""


class Look(_Record):
    """One attempt to certify a decision. See `looks`."""

    id: str
    """A hash of the wording, the model, the head and the cases."""
    number: PositiveInt
    """Its place among the looks since the last pass, from 1."""
    opened: bool = True
    """Whether the held-out cases were tested. If not, the look is not spent."""


class Throughput(_Record):
    """How fast a run was scored, from which its cost is estimated."""

    per_second: float
    """The successful decisions per second, over all of the target's instances."""
    concurrency: int
    instances: int = 1
    hourly_price: float | None = None
    """The price of one instance, if the caller stated it."""


class RunHeader(_Record):
    """What a run records besides its cases. Only evidence has `terms` and a `policy`."""

    title: str
    origin: ScorerIdentity
    option_ids: tuple[str, ...] = ()
    """The options that all cases share. It is empty if each case has its own."""
    probes: dict[str, tuple[float, ...]] = {}
    """The logits of a few fixed rows, by id. They are used to match an endpoint to this run."""
    terms: CertificationTerms | None = None
    policy: DecisionPolicy | None = None
    pace: Throughput | None = None
    head: str | None = None
    """The checksum of the head that gave the logits. The run lacks the cases that taught it."""
    look: Look | None = None
    """Evidence in format 1 has none, and is judged with all of the 5%."""
    facts: SampleFacts | None = None
    """Evidence in formats 1 and 2 has none, and keeps the rules under which it was judged."""
    hash_key: str | None = None
    """The id of the key of the cases' hashes, if the cases are private."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Scored:
    """One case with its label and the scores that it got."""

    hash: str
    """A hash of the case's state."""
    label: str
    option_ids: tuple[str, ...] = ()
    logits: tuple[float, ...] = ()
    """The score of each option. It is empty if the row failed."""
    error: str | None = None
    letter_mass: float = 1
    unknown_share: float = 0
    must_pass: bool = False
    own_sample: bool = False
    """Whether it is from one option's own sample, which counts only toward its max_miss."""
    example: bool = False
    group: str = ""
    frequent: bool = False
    burst: bool = False
    recency: int = 0
    """This and the three fields above it are those of its `Case`."""
    unlike_cases: bool = False
    """Whether the profile of the teaching cases does not admit its state."""
    familiarity: float | None = None
    chosen: str | None = None
    confidence: float | None = None
    """Learned and private evidence keep this and `chosen` in place of the logits."""
    key: str | None = None
    """A hash of the exact row, by which a later run finds that it need not score this again."""
    # Evidence leaves out the fields below.
    id: str | None = None
    text: str | None = None
    seconds: float | None = None
    flipped: bool | None = None
    """Whether reordering the options changed the choice, or None if that was not tried."""

    @property
    def choice(self) -> str | None:
        return best_option(self.option_ids, self.logits) if self.logits else self.chosen

    @property
    def answered(self) -> bool:
        return bool(self.logits or self.chosen)

    def judged(self, policy: DecisionPolicy, abstain: Sequence[str]) -> Judgement | None:
        """Returns what a server with this policy would answer, or None if the row failed."""
        guards: dict[str, Any] = {
            "abstain": abstain,
            "letter_mass": self.letter_mass,
            "unknown_share": self.unknown_share,
            "familiarity": self.familiarity,
            "unlike_cases": self.unlike_cases,
        }
        if self.logits:
            return judge(self.option_ids, self.logits, policy, **guards)
        if not (self.chosen and self.confidence):
            return None
        reason = reason_for(self.chosen, self.confidence, policy, **guards)
        return Judgement(self.chosen, self.confidence, math.nan, reason)

    @property
    def group_id(self) -> str:
        return self.group or self.hash

    @property
    def right(self) -> bool:
        return self.choice == self.label

    @property
    def name(self) -> str:
        return self.id or self.hash[:12]


@dataclass(frozen=True)
class Run:
    """The scores that one target gave to a set of labelled cases."""

    header: RunHeader
    cases: Sequence[Scored]

    @property
    def sample(self) -> list[Scored]:
        """The cases that statistics count.

        Must-pass cases and options' own samples are left out, as they are no draw from all traffic.
        """
        return [case for case in self.cases if not (case.must_pass or case.own_sample)]

    @property
    def cost_per_thousand(self) -> float | None:
        """The US dollars that 1,000 decisions cost if the target is kept as busy as in this run."""
        pace, instance_type = self.header.pace, self.header.origin.instance_type
        if not pace or not pace.per_second:
            return None
        price = pace.hourly_price or (hourly_price(instance_type) if instance_type else None)
        return price and 1000 * pace.instances * price / (3600 * pace.per_second)
