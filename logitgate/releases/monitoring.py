"""Works out what to expect of each decision in an environment, and what watching it costs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from logitgate.aws import instances
from logitgate.evidence.run_file import UnreadableRunError
from logitgate.evidence.store import Evidence, predicted_shares, shipped_evidence
from logitgate.manifest import Manifest
from logitgate.releases import release_without_decisions
from logitgate.releases.placement import served_by
from logitgate_adapter.contract.decisions import Action


@dataclass(frozen=True, kw_only=True)
class WatchedDecision:
    """A decision that an environment serves, on any number of its endpoints."""

    name: str
    abstains: bool
    evidence: Sequence[Evidence]
    """The evidence under which some endpoint automates it. It may be empty."""
    guarded: bool
    """Whether a traffic guard watches it. The answers that it holds back have their own metric."""

    @property
    def actions(self) -> list[Action]:
        """The actions that have a metric each. Without evidence, one metric counts all answers."""
        return [it for it in Action if self.evidence and (self.abstains or it != Action.ABSTAIN)]

    @property
    def alarmed(self) -> list[Action]:
        """The actions whose share has an alarm."""
        return [it for it in self.actions if it is not Action.AUTOMATE]

    def expected(self) -> Mapping[Action, float]:
        """Returns the highest share that any of its evidence predicts for each alarmed action.

        Any mix of the certified pools then stays below it. Damaged evidence predicts nothing, and
        is for the gate to refuse.
        """
        shares = []
        for evidence in self.evidence:
            with suppress(UnreadableRunError):
                shares.append(predicted_shares(evidence))
        return {action: max(it[action] for it in shares) for action in self.alarmed if shares}


def watched(manifest: Manifest, environment: str) -> Iterator[WatchedDecision]:
    """Yields each decision that an environment serves, in the order of the manifest's folders."""
    scorers: dict[str, set[tuple[str, tuple[str, ...]]]] = {}
    for entry in manifest.environments[environment].endpoints.values():
        fingerprint = release_without_decisions(manifest, entry).fingerprint("")
        for name in served_by(manifest, entry):
            scorers.setdefault(name, set()).add((fingerprint, entry.review_only))
    for name, decision in manifest.decisions.items():
        automating = {
            evidence.path: evidence
            for scorer in scorers.get(name, ())
            if manifest.folder
            for evidence in shipped_evidence(manifest.folder, name, decision, *scorer).values()
            if evidence.policy.threshold is not None
        }
        if name in scorers:
            abstains = any(option.abstain for option in decision.options)
            evidence, guarded = [*automating.values()], decision.traffic_guard and bool(automating)
            yield WatchedDecision(name=name, abstains=abstains, evidence=evidence, guarded=guarded)


def monthly_monitoring(manifest: Manifest, environment: str) -> float:
    """Returns the most US dollars a month that the decisions' metrics, alarms and dashboard cost.

    A metric is billed only for the hours in which it has data.
    """
    costs = [
        (len(it.actions) or 1)
        * (instances.METRIC_MONTH + len(it.alarmed) * instances.ALARM_METRIC_MONTH)
        + it.guarded * (instances.METRIC_MONTH + 2 * instances.ALARM_METRIC_MONTH)
        for it in watched(manifest, environment)
    ]
    return round(sum(costs) + instances.DASHBOARD_MONTH, 2) if costs else 0
