"""Answers rows that name a decision: fills in the question, and adds an action to the scores."""

import random
import threading
from collections.abc import Iterable, Mapping
from typing import Any

from logitgate_adapter.contract.decisions import AUTOMATABLE, Action, NamedDecision, Reason, judge
from logitgate_adapter.contract.errors import Code, RequestError, quoted
from logitgate_adapter.contract.fields import in_fields, is_blank, readable_text
from logitgate_adapter.contract.guard import TrafficGuard
from logitgate_adapter.contract.telemetry import Telemetry
from logitgate_adapter.contract.wire import NamedRow, Row, State
from logitgate_adapter.llama.cpu import former_policy

UNCERTIFIED = "uncertified"
_NAMES_SHOWN = 12


class Decider:
    """A release's named decisions, with their policies for the hardware that it runs on."""

    def __init__(
        self,
        decisions: Iterable[NamedDecision],
        hardware: str,
        *,
        repacked: bool = True,
        telemetry: Telemetry | None = None,
    ) -> None:
        """Evidence under AMX's former name comes from `repacked` weights, and holds only so."""
        self._decisions = {decision.name: decision for decision in decisions}
        self._versions = {name: decision.version for name, decision in self._decisions.items()}
        self._policies = {
            name: policy
            for name, decision in self._decisions.items()
            for policy in decision.policies
            if policy.hardware == hardware
            or (repacked and policy is former_policy(decision, hardware))
        }
        self._certified = {
            name
            for name, decision in self._decisions.items()
            if any(policy.threshold is not None for policy in decision.policies)
        }
        self._policy_versions = {name: policy.version for name, policy in self._policies.items()}
        self._telemetry = telemetry or Telemetry(None)
        self._guarding = threading.Lock()  # A model in the caller's process answers on its threads.
        self.guards = {
            name: TrafficGuard(reference)
            for name, policy in self._policies.items()
            for reference in self._decisions[name].guards
            if reference.hardware == policy.hardware
        }

    def expand(self, row: Row | NamedRow) -> Row:
        """Fills in a named row's question, options and layout. Any other row passes unchanged."""
        if isinstance(row, Row):
            return row
        if not (decision := self._decisions.get(row.name)):
            names = ", ".join(sorted(self._decisions)[:_NAMES_SHOWN]) or "none"
            cause = f"no decision is named {quoted(row.name)}"
            raise RequestError(Code.UNKNOWN_DECISION, cause, f"this release has {names}")
        state = _state_of(row, decision)
        if decision.fields and is_blank(state):
            raise RequestError(Code.INVALID_ROW, "every field of the state is empty")
        return Row(
            id=row.id,
            state=state,
            question=decision.question,
            options=decision.options,
            layout=decision.layout,
        )

    def logged(self, row: NamedRow, result: Mapping[str, Any]) -> dict[str, object]:
        """Returns what the log adds to a result, such as the word under which metrics count it.

        Until some hardware has a threshold, nothing predicts a decision's actions. Counting those
        answers apart keeps them from tripping its alarms in the hour after it is certified.
        """
        word = result["reason" if result["reason"] == Reason.TRAFFIC_SHIFTED else "action"]
        fields = {"counted_as": word if row.name in self._certified else UNCERTIFIED}
        if (guard := self.guards.get(row.name)) and guard.threshold:
            fields["guard_threshold"] = guard.threshold
        return fields | ({"synthetic": True} if row.synthetic else {})

    def judge(self, row: NamedRow, result: Mapping[str, Any]) -> dict[str, Any]:
        """Returns what a named row's result adds, such as its action."""
        decision, policy = self._decisions[row.name], self._policies.get(row.name)
        unjudged = Reason.UNLISTED_HARDWARE if decision.policies else Reason.NO_EVIDENCE
        profile = policy.profile if policy else None
        text = readable_text(_state_of(row, decision))
        choice, confidence, margin, reason = judge(
            result["option_ids"],
            result["option_logits"],
            policy,
            abstain=decision.abstain,
            letter_mass=result["allowed_token_mass"],
            unknown_share=result["unknown_share"],
            familiarity=result.get("familiarity"),
            unlike_cases=bool(profile and not profile.admits(text)),
            temperature=result.get("temperature", 1),
            without_policy=Reason.ADVISORY if decision.advisory else unjudged,
        )
        if row.name in self.guards and reason is not Reason.ABSTAIN_OPTION:
            with self._guarding:
                reason = self._guarded(row, text, confidence, reason)
        if row.known_options is not None and choice not in row.known_options:
            reason = Reason.UNKNOWN_OPTION
        return {
            "name": row.name,
            "choice": choice,
            "confidence": confidence,
            "margin": margin,
            "calibrated": policy is not None,
            "action": reason.action.value,
            "reason": reason.value,
            # This is drawn at random, because a caller's ids may repeat or be unevenly spread.
            "spot_check": reason.action is Action.AUTOMATE
            and random.random() < decision.spot_check,
            "decision_version": self._versions[row.name],
            "policy_version": self._policy_versions.get(row.name),
            **({"advisory": True} if decision.advisory else {}),
        }

    def _guarded(self, row: NamedRow, text: str, confidence: float, reason: Reason) -> Reason:
        """A synthetic row feels the guard too, or else any caller could evade it."""
        guard = self.guards[row.name]
        was_tightened = bool(guard.threshold)
        if not row.synthetic:
            guard.observe(text, confidence if reason in AUTOMATABLE else 0)
        if bool(guard.threshold) != was_tightened:
            self._telemetry.event("traffic_guard", name=row.name, tightened=not was_tightened)
        is_held_back = reason is Reason.CERTIFIED and confidence < (guard.threshold or 0)
        return Reason.TRAFFIC_SHIFTED if is_held_back else reason


def _state_of(row: NamedRow, decision: NamedDecision) -> State:
    return in_fields(row.state, decision.fields) if decision.fields else row.state
