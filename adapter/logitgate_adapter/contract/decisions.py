"""Named decisions as a release ships them, and the rule that turns their scores into an action."""

import hashlib
import json
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import MISSING, Field, dataclass, fields, is_dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from logitgate_adapter.contract.guard import GuardReference
from logitgate_adapter.contract.text_profile import TextProfile
from logitgate_adapter.contract.wire import Layout, Option

MIN_LETTER_MASS = 0.5
MAX_UNKNOWN_SHARE = 0.2
"""Certifying applies both limits too, so a change to either needs new evidence."""


class Action(StrEnum):
    """What the caller should do with a decision's answer."""

    AUTOMATE = "automate"
    REVIEW = "review"
    ABSTAIN = "abstain"


class Reason(StrEnum):
    """Why an answer got its action. The first reason that applies, in this order, is given."""

    UNKNOWN_OPTION = "unknown_option"
    ABSTAIN_OPTION = "abstain_option"
    ADVISORY = "advisory"
    NO_EVIDENCE = "no_evidence"
    UNLISTED_HARDWARE = "unlisted_hardware"
    NOT_CERTIFIED = "not_certified"
    LOW_LETTER_MASS = "low_letter_mass"
    UNREADABLE_STATE = "unreadable_state"
    UNFAMILIAR_STATE = "unfamiliar_state"
    UNTESTED_OPTION = "untested_option"
    BELOW_THRESHOLD = "below_threshold"
    TRAFFIC_SHIFTED = "traffic_shifted"
    CERTIFIED = "certified"

    @property
    def action(self) -> Action:
        if self is Reason.CERTIFIED:
            return Action.AUTOMATE
        return Action.ABSTAIN if self is Reason.ABSTAIN_OPTION else Action.REVIEW


AUTOMATABLE = (Reason.BELOW_THRESHOLD, Reason.CERTIFIED)
"""The reasons of the answers that only the threshold decides."""


@dataclass(frozen=True, kw_only=True)
class DecisionPolicy:
    """What one decision's evidence allows on one kind of hardware."""

    hardware: str
    temperature: float
    threshold: float | None
    """The least confidence at which an answer is automated, or None if nothing is certified."""
    tested: tuple[str, ...]
    """The options that had cases."""
    head: str | None = None
    """The checksum of the head that was certified, if the decision is learned."""
    min_familiarity: float | None = None
    """A learned decision reviews a state that is less familiar than this."""
    profile: TextProfile | None = None
    """A state that this does not admit is unfamiliar too."""

    def __post_init__(self) -> None:
        if not 0 < self.temperature < math.inf:
            raise ValueError(f"{self.temperature} is not a temperature")
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise ValueError(f"{self.threshold} is not a threshold")

    @property
    def version(self) -> str:
        return short_hash(json.dumps(stored_form(self), sort_keys=True))

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "DecisionPolicy":
        profile = TextProfile(**fields["profile"]) if fields.get("profile") else None
        return cls(**{**fields, "tested": tuple(fields["tested"]), "profile": profile})

    def reason(
        self,
        choice: str,
        confidence: float,
        letter_mass: float,
        unknown_share: float,
        familiarity: float | None = None,
        unlike_cases: bool = False,
    ) -> Reason:
        """Returns the reason for a choice that is not an abstention. NaN fails every check."""
        if self.threshold is None:
            return Reason.NOT_CERTIFIED
        if not (self.head or letter_mass >= MIN_LETTER_MASS):
            return Reason.LOW_LETTER_MASS
        if not unknown_share <= MAX_UNKNOWN_SHARE:
            return Reason.UNREADABLE_STATE
        least = self.min_familiarity
        if unlike_cases or not (least is None or (familiarity or 0) >= least):
            return Reason.UNFAMILIAR_STATE
        if choice not in self.tested:
            return Reason.UNTESTED_OPTION
        return Reason.CERTIFIED if confidence >= self.threshold else Reason.BELOW_THRESHOLD


@dataclass(frozen=True, kw_only=True)
class NamedDecision:
    """A decision as a release ships it, with a policy for each kind of hardware with evidence."""

    ALWAYS_STORED = ("layout", "abstain", "spot_check", "policies")

    name: str
    question: str
    options: tuple[Option, ...]
    layout: Layout = Layout.STATE_FIRST
    abstain: tuple[str, ...] = ()
    spot_check: float = 0
    """The share of automated answers that is marked for a person to check."""
    policies: tuple[DecisionPolicy, ...] = ()
    head: str | None = None
    """The checksum of its head for the release's model, if it has learned one."""
    advisory: bool = False
    """Whether it is never automated. A release gives such a decision no policies."""
    fields: tuple[str, ...] = ()
    """The keys of its states, if its cases' states are made of several columns."""
    guards: tuple[GuardReference, ...] = ()
    """What the traffic guard compares with, on each kind of hardware that automates."""

    @property
    def version(self) -> str:
        options = [[option.id, option.description] for option in self.options]
        return short_hash(json.dumps([self.question, options, self.layout, *self.fields]))

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "NamedDecision":
        return cls(
            **{
                **fields,
                "options": tuple(Option(**option) for option in fields["options"]),
                "layout": Layout(fields["layout"]),
                "abstain": tuple(fields["abstain"]),
                "fields": tuple(fields.get("fields", ())),
                "policies": tuple(map(DecisionPolicy.from_json, fields["policies"])),
                "guards": tuple(map(GuardReference.from_json, fields.get("guards", ()))),
            }
        )


class Judgement(NamedTuple):
    """A named decision's answer for one row. The action is `reason.action`."""

    choice: str
    confidence: float
    """The probability of the choice, at the policy's temperature if there is a policy."""
    margin: float
    """How far the confidence lies above the probability of the second best option."""
    reason: Reason


def judge(
    option_ids: Sequence[str],
    logits: Sequence[float],
    policy: DecisionPolicy | None,
    *,
    abstain: Collection[str],
    letter_mass: float,
    unknown_share: float,
    without_policy: Reason = Reason.NO_EVIDENCE,
    familiarity: float | None = None,
    unlike_cases: bool = False,
    temperature: float = 1,
) -> Judgement:
    """Turns logits into an action. `temperature` is the model's own, which a policy's replaces.

    The server, certification, the gate and the audit all call this one function, so a certificate
    describes exactly what the server does.
    """
    choice = best_option(option_ids, logits)
    shares = calibrate(logits, policy.temperature if policy else temperature)
    *_, second, confidence = sorted(shares)
    reason = reason_for(
        choice,
        confidence,
        policy or without_policy,
        abstain=abstain,
        letter_mass=letter_mass,
        unknown_share=unknown_share,
        familiarity=familiarity,
        unlike_cases=unlike_cases,
    )
    return Judgement(choice, confidence, confidence - second, reason)


def reason_for(
    choice: str,
    confidence: float,
    policy: DecisionPolicy | Reason,
    *,
    abstain: Collection[str],
    letter_mass: float,
    unknown_share: float,
    familiarity: float | None,
    unlike_cases: bool,
) -> Reason:
    """The second half of `judge`, for evidence that keeps a choice and confidence but no logits.

    If there is no policy, pass the reason why not in its place.
    """
    if choice in abstain:
        return Reason.ABSTAIN_OPTION
    if isinstance(policy, Reason):
        return policy
    return policy.reason(choice, confidence, letter_mass, unknown_share, familiarity, unlike_cases)


def best_option(option_ids: Sequence[str], logits: Sequence[float]) -> str:
    """Returns the option with the highest logit, and the first of them in a tie."""
    return option_ids[logits.index(max(logits))]


def calibrate(logits: Sequence[float], temperature: float) -> list[float]:
    """Returns the probabilities that these logits have at this temperature."""
    peak = max(logits)
    weights = [math.exp((logit - peak) / temperature) for logit in logits]
    total = math.fsum(weights)
    return [weight / total for weight in weights]


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def stored_form(value: Any) -> Any:
    """Returns a dataclass as JSON data, without the fields that still have their default.

    A new optional field therefore changes no file and no id until someone sets it. A class names in
    `ALWAYS_STORED` the optional fields that were released as part of its stored form. That list
    never grows, and a default never changes.
    """
    if isinstance(value, list | tuple):
        return [stored_form(item) for item in value]
    if not is_dataclass(value):
        return value
    named = getattr(value, "ALWAYS_STORED", ())
    return {
        field.name: stored_form(getattr(value, field.name))
        for field in fields(value)
        if field.name in named or getattr(value, field.name) != _default(field)
    }


def _default(field: Field[Any]) -> Any:
    return field.default if field.default_factory is MISSING else field.default_factory()
