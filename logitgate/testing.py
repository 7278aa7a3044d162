"""A decision server for an application's own tests. It needs no model, network or account."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from logitgate.client.transports import Reply, UnreachableError, WakingError
from logitgate.errors import suggest
from logitgate_adapter.contract.decisions import Action, Reason
from logitgate_adapter.contract.errors import RequestError, overloaded
from logitgate_adapter.contract.wire import NamedRow, Row, State, parse_request

__all__ = ["Action", "FakeServer", "When"]

_REASONS = {
    Action.AUTOMATE: Reason.CERTIFIED,
    Action.REVIEW: Reason.BELOW_THRESHOLD,
    Action.ABSTAIN: Reason.ABSTAIN_OPTION,
}

When = Callable[[State], object]
_Rule = tuple[str, When | None, dict[str, Any]]


class FakeServer:
    """A fake transport for `Client` or `AsyncClient`, which answers by the rules given to `on`.

    It refuses malformed rows as the real server does. The latest rule that fits a row answers it,
    and a row that no rule fits raises `AssertionError`.
    """

    def __init__(self, name: str = "fake") -> None:
        self.name = name
        self.rows: list[Row | NamedRow] = []
        """The rows that have been answered, in order."""
        self.busy = False
        """While true, each request is refused as overloaded."""
        self.down = False
        """While true, no request is answered."""
        self.asleep = False
        """While true, each request finds an endpoint that has scaled to zero."""
        self._rules: list[_Rule] = []

    def on(
        self,
        decision: str,
        choice: str,
        *,
        action: Action | str = Action.AUTOMATE,
        confidence: float = 0.99,
        spot_check: bool = False,
        when: When | None = None,
        advisory: bool = False,
    ) -> None:
        """Adds a rule that answers `decision` with `choice`.

        `decision` is a decision's name, or the text of a question. If `when` is given, the rule
        applies only to the states for which it returns true. An `advisory` decision goes to review
        unless `action` is to abstain.
        """
        if not 0.5 < confidence <= 1:
            raise ValueError("confidence must be above 0.5 and at most 1")
        fields = {
            "choice": choice,
            "reason": _REASONS[Action(action)],
            "confidence": confidence,
            "spot_check": spot_check,
        }
        if advisory:
            reason = Reason.ABSTAIN_OPTION if action == Action.ABSTAIN else Reason.ADVISORY
            fields |= {"reason": reason, "spot_check": False, "advisory": True}
        self._rules.append((decision, when, fields))

    def send(self, body: bytes) -> Reply:
        if self.down:
            raise UnreachableError(f"no answer from {self.name}", "set its down attribute to False")
        if self.asleep:
            raise WakingError(f"{self.name} is waking", "set its asleep attribute to False")
        try:
            if self.busy:
                raise overloaded()
            request = parse_request(body)
        except RequestError as error:
            return Reply.refusing(error)
        results = [self._result(row) for row in request.rows]
        self.rows += request.rows
        return Reply.of({"results": results} if request.grouped else {"result": results[0]})

    def close(self) -> None:
        """Does nothing, so that a test can share the fake between clients."""

    def _result(self, row: Row | NamedRow) -> dict[str, Any]:
        asked = row.name if isinstance(row, NamedRow) else row.question
        rules = [(when, fields) for decision, when, fields in self._rules if decision == asked]
        fitting = [fields for when, fields in rules if when is None or when(row.state)]
        if not fitting:
            raise AssertionError(
                f"no rule answers {asked!r} about {row.state!r}; add one with on()"
            )
        rule = fitting[-1]
        if isinstance(row, Row):
            return _scores(row.id, [option.id for option in row.options], rule)
        # The fake has no manifest, so it offers only the options that the test has named.
        named = {fields["choice"] for _, fields in rules} | (row.known_options or set())
        ids = sorted(named if len(named) > 1 else named | {f"not-{rule['choice']}"})
        known = row.known_options is None or rule["choice"] in row.known_options
        reason = rule["reason"] if known else Reason.UNKNOWN_OPTION
        verdict = {"name": row.name, "action": reason.action, "reason": reason}
        return _scores(row.id, ids, rule) | rule | verdict


def _scores(id: str, option_ids: Sequence[str], rule: Mapping[str, Any]) -> dict[str, Any]:
    choice, confidence = rule["choice"], rule["confidence"]
    if choice not in option_ids:
        raise AssertionError(f"{choice!r} is not an option; {suggest(choice, option_ids)}")
    rest = (1 - confidence) / (len(option_ids) - 1)
    shares = [confidence if name == choice else rest for name in option_ids]
    return {"id": id, "option_ids": list(option_ids), "probabilities": shares}
