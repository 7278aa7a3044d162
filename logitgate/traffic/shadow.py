"""Sets a shadow's live answers beside production's, for each decision and for all together."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from logitgate.errors import InputError, suggest
from logitgate.evidence.conclusion import Conclusion
from logitgate.files.columns import FileOptions
from logitgate.manifest import Decision, Manifest, Shadow
from logitgate.manifest.load import known_endpoint
from logitgate.releases import release_of, shadow_release_of
from logitgate.releases.placement import served_by
from logitgate.statistics.metrics import Rate
from logitgate.terminal import printable
from logitgate.traffic.outcomes import option_of, read_outcomes, with_counts
from logitgate.traffic.shadow_accuracy import (
    RequestKind,
    ShadowAccuracy,
    ShadowSampling,
    count,
    judge_accuracy,
)
from logitgate.traffic.shadow_log import JoinedLog, JoinedRequest, LeftOut, LoggedModel, joined
from logitgate_adapter.contract.decisions import Action
from logitgate_adapter.contract.telemetry import Variant

MOST_LISTED = 10_000
"""How many of a decision's disagreements are listed. All of them are counted."""


class Disagreement(NamedTuple):
    id: str
    production: str
    production_action: str
    shadow: str
    shadow_action: str
    outcome: str | None


@dataclass(kw_only=True)
class SideBySide:
    """The figures of one decision, or of several together."""

    kinds: Counter[RequestKind] = field(default_factory=Counter)
    seconds: dict[Variant, "array[float]"] = field(
        default_factory=lambda: {variant: array("f") for variant in Variant}
    )
    automated: Counter[Variant] = field(default_factory=Counter)
    lacks_evidence: bool = False
    """Whether the shadow answered without a policy, so that it could not have automated."""
    advisory: bool = False
    unanswered: int = 0
    disagreements: list[Disagreement] = field(default_factory=list)
    new_labels: Counter[str] = field(default_factory=Counter)
    """The labels that are no option. They settle nothing, since they may be misspelt."""
    accuracy: ShadowAccuracy | None = None

    @property
    def agreement(self) -> Rate:
        return Rate(count(self.kinds, agreed=True), count(self.kinds, paired=True))

    @property
    def unanswered_share(self) -> float:
        return self.unanswered / max(self.unanswered + self.agreement.total, 1)

    def automation(self, variant: Variant) -> float | None:
        """Returns the share of the compared requests that a variant automates, if it is known."""
        unknown = variant is Variant.SHADOW and self.lacks_evidence
        compared = self.agreement.total
        return self.automated[variant] / compared if compared and not unknown else None

    def latency_ms(self, variant: Variant, percentile: int) -> float | None:
        seconds = self.seconds[variant]
        return round(1000 * float(np.percentile(seconds, percentile)), 1) if seconds else None

    def add(self, request: JoinedRequest, label: str | None, outcome: str | None) -> None:
        """Counts a request, with its `label` in the file of outcomes and the option that means."""
        _, id, ours, theirs = request
        known, in_file = outcome is not None, label is not None
        if label and not known:
            self.new_labels[label] += 1
        if not theirs:
            self.kinds[RequestKind(known, listed=in_file)] += 1
            return
        agreed = ours.choice == theirs.choice
        lost, gained = (not agreed and it.choice == outcome for it in (ours, theirs))
        self.kinds[RequestKind(known, True, agreed, lost, gained, in_file)] += 1
        self.lacks_evidence |= not (theirs.has_policy or self.advisory)
        for variant, answer in ((Variant.PRODUCTION, ours), (Variant.SHADOW, theirs)):
            self.seconds[variant].append(answer.seconds)
            self.automated[variant] += answer.action == Action.AUTOMATE
        if not agreed and len(self.disagreements) < MOST_LISTED:
            self.disagreements.append(Disagreement(id, *ours[:2], *theirs[:2], outcome))

    def absorb(self, other: "SideBySide") -> None:
        self.kinds += other.kinds
        self.automated += other.automated
        self.lacks_evidence |= other.lacks_evidence
        self.unanswered += other.unanswered
        for variant, seconds in other.seconds.items():
            self.seconds[variant] += seconds


@dataclass(frozen=True, kw_only=True)
class ShadowComparison:
    endpoint: str
    percent: int
    start: datetime
    models: Mapping[Variant, LoggedModel]
    decisions: Mapping[str, SideBySide]
    overall: SideBySide
    failures: Mapping[Variant, Counter[str]]
    left_out: Mapping[LeftOut, int]
    notes: Sequence[str]

    @property
    def verdicts(self) -> dict[str, Conclusion]:
        """The verdicts that count. An advisory decision's does only if there is no other."""
        binding = {name: it for name, it in self.decisions.items() if not it.advisory}
        counted = (binding or self.decisions).items()
        return {name: it.accuracy.verdict for name, it in counted if it.accuracy}

    @property
    def verdict(self) -> Conclusion:
        return Conclusion.worst(self.verdicts.values() or [Conclusion.INCONCLUSIVE])


@dataclass(frozen=True)
class Shadowed:
    """An endpoint of the manifest that has a shadow, and the decisions to compare on it."""

    manifest: Manifest
    reference: str
    shadow: Shadow
    decisions: Mapping[str, Decision]

    @classmethod
    def find(cls, manifest: Manifest, reference: str, only: str | None = None) -> "Shadowed":
        known_endpoint(manifest, reference)
        entry = manifest.endpoints[reference]
        if not entry.shadow:
            fix = "give it one, or check out the commit that is deployed"
            raise InputError(f"{reference} has no shadow in the manifest", fix)
        if not (served := served_by(manifest, entry)):
            fix = "only named decisions are compared, so add one"
            raise InputError(f"{reference} serves no named decision", fix)
        if only and only not in served:
            raise InputError(f'{reference} does not serve "{only}"', suggest(only, served))
        return cls(manifest, reference, entry.shadow, {only: served[only]} if only else served)

    def outcomes(self, file: Path, reading: FileOptions) -> dict[str, dict[str, str]]:
        others = self.manifest.decisions.keys() - self.decisions.keys()
        return read_outcomes(file, reading, self.decisions, others)


def compare_shadow(
    target: Shadowed,
    lines: Iterable[str],
    since: datetime,
    outcomes: Mapping[str, Mapping[str, str]] | None = None,
    margin: float | None = None,
    *,
    sampled: bool = False,
) -> ShadowComparison:
    """Compares the variants in a log. `outcomes` gives the labels, by decision and id.

    Without a `margin`, each decision is judged by its own `max_regression`. `sampled` says that
    the outcomes are of requests that were drawn at random.
    """
    with joined(lines, since) as log:
        _check_model(target, log.models[Variant.SHADOW])
        decisions = _tally(target, log, outcomes or {})
        failures = {variant: log.failures(variant) for variant in Variant}
        share = target.shadow.percent / 100
        excess = failures[Variant.SHADOW].total() - share * failures[Variant.PRODUCTION].total()
        per_answer = max(excess, 0) / max(log.answers(Variant.SHADOW), 1)
        sampling = ShadowSampling(share, per_answer, log.rows_together)
    if not decisions:
        raise InputError(
            "the present releases have no request to compare" + _counted(log.left_out),
            "send rows that name a decision, each with an id of its own",
        )
    overall = SideBySide(advisory=all(it.advisory for it in decisions.values()))
    for name, it in decisions.items():
        it.unanswered = sampling.unanswered(it.kinds)
        if outcomes is not None:
            own = target.decisions[name].max_regression
            it.accuracy = judge_accuracy(
                it.kinds, sampling, margin or own, ambiguous=log.ambiguous[name], sampled=sampled
            )
        overall.absorb(it)
    given = sum(bool(label) for it in (outcomes or {}).values() for label in it.values())
    given -= sum(it.new_labels.total() for it in decisions.values())
    log.left_out[LeftOut.OUTCOMES] = max(given - count(overall.kinds, known=True), 0)
    return ShadowComparison(
        endpoint=target.reference,
        percent=target.shadow.percent,
        start=datetime.fromtimestamp(log.start, UTC),
        models=log.models,
        decisions=decisions,
        overall=overall,
        failures=failures,
        left_out={why: log.left_out[why] for why in LeftOut},
        notes=list(_notes(target, log.models, decisions)),
    )


def _tally(
    target: Shadowed, log: JoinedLog, outcomes: Mapping[str, Mapping[str, str]]
) -> dict[str, SideBySide]:
    found = {name: SideBySide(advisory=it.advisory) for name, it in target.decisions.items()}
    option = cache(lambda name, label: option_of(label, target.decisions[name]))
    for request in log.requests():
        if request.decision not in found:
            log.left_out[LeftOut.OTHER_DECISIONS] += 1
            continue
        labels = outcomes.get(request.decision, {})
        # A data frame writes the id 12 as 12.0 if its column has an empty cell.
        label = labels.get(request.id) or labels.get(f"{request.id}.0", labels.get(request.id))
        outcome = option(request.decision, label) if label else None
        found[request.decision].add(request, label, outcome)
    return {name: it for name, it in sorted(found.items()) if it.kinds}


def _check_model(target: Shadowed, logged: LoggedModel) -> None:
    """Refuses to report on another model than the one that would be promoted."""
    name = target.shadow.model
    if (logged.name, logged.sha256) != (name, target.manifest.models[name].sha256):
        shown = printable(f"{logged.name} with sha256 {logged.sha256}")
        raise InputError(
            f"the log's newest shadow is {shown}, and not the manifest's {name}",
            "deploy the shadow and wait for requests, or check out the commit that is deployed",
        )


def _counted(left_out: Mapping[LeftOut, int]) -> str:
    counts = ", ".join(f"{why.replace('_', ' ')}: {n:,}" for why, n in left_out.items() if n)
    return f" (left out are {counts})" if counts else ""


def _notes(
    target: Shadowed, models: Mapping[Variant, LoggedModel], decisions: Mapping[str, SideBySide]
) -> Iterator[str]:
    place = (target.manifest, *known_endpoint(target.manifest, target.reference))
    releases = {Variant.PRODUCTION: release_of(*place), Variant.SHADOW: shadow_release_of(*place)}
    for variant, release in releases.items():
        if release and release.id != models[variant].release:
            yield (
                f"The manifest has another release for the {variant} variant, {release.id}, whose "
                "answers may differ."
            )
    for name, it in decisions.items():
        if it.new_labels:
            labels = with_counts(it.new_labels)
            yield f"Labels that are no option of {name}, and so settle nothing: {labels}."
    if idle := target.decisions.keys() - decisions.keys():
        yield f"Nothing is known of {', '.join(sorted(idle))}, which had no request to compare."
    if unproven := [name for name, it in decisions.items() if it.lacks_evidence]:
        yield (
            f"The shadow has no evidence for {', '.join(unproven)} on its hardware, so what it "
            "would automate is unknown."
        )
