"""Puts an archived template back. It needs no manifest, no CDK and no build."""

from logitgate.aws import names
from logitgate.aws.account import Aws
from logitgate.aws.bucket import Bucket
from logitgate.aws.cloudformation import Stack, UpdateError
from logitgate.errors import InputError, LogitgateError
from logitgate.promotion.fleets import description_fault, wait_until_updatable
from logitgate.promotion.history import History, HistoryEntry, Pending
from logitgate.promotion.holds import holds_for
from logitgate.promotion.lock import Lock
from logitgate.releases.served import Endpoints
from logitgate.terminal import Say

_SHORTEST_ID = 6


def open_history(aws: Aws, environment: str) -> History:
    if not (bucket := Bucket.of(aws, environment)).exists():
        raise InputError(
            f'"{environment}" is not deployed in account {aws.account}, {aws.region}',
            "check the name, AWS_PROFILE and --region",
        )
    return History(bucket)


def rollback(
    aws: Aws, environment: str, say: Say, *, to: str | None = None, reason: str | None = None
) -> HistoryEntry:
    """Without `to`, it goes to the last other releases that were not themselves rolled back."""
    bucket = open_history(aws, environment).bucket
    if to:  # A slip of the finger must not stop a promotion.
        _named(History(bucket), to)
    stack = Stack(aws, names.stack_name(environment, "endpoints"))
    with Lock(bucket, "rollback", say) as lock:
        history = History(bucket)
        pending, last = history.pending(), history.last
        named = _named(history, to) if to else None
        if stack.busy():
            say(f"{stack.name} is {stack.status()}. That has to end first")
        if pending and pending.action == "rollback" and not named:
            stack.wait()  # It may be this rollback's own update.
        elif (
            pending
            and pending.action == "promote"
            and last
            and not history.ends_with(stack.snapshot())
        ):
            pending = plan(aws, pending.endpoints, named or last, reason)
        else:
            undone = stack.halt()
            history.adopt(stack.snapshot())
            live = history.live().endpoints
            if not (target := named or (history.last if undone else _previous(history, live))):
                raise LogitgateError(
                    f"the history of {environment} has no earlier release",
                    "revert the manifest and deploy. logitgate promote keeps what a rollback needs",
                )
            pending = plan(aws, live, target, reason)
        return restore(history, stack, lock, environment, pending, say)


def plan(aws: Aws, bad: Endpoints, target: HistoryEntry, reason: str | None) -> Pending:
    holds = holds_for(bad, target.endpoints)
    return Pending(
        action="rollback", by=aws.caller, target=target.number, reason=reason, holds=holds
    )


def restore(
    history: History, stack: Stack, lock: Lock, environment: str, pending: Pending, say: Say
) -> HistoryEntry:
    """Safe to repeat from any point."""
    [target] = [entry for entry in history.entries if entry.number == pending.target]
    say(f"Rolling {environment} back to {target.releases}, of {target.time}")
    lock.confirm()
    history.begin(pending)
    try:
        stack.halt()
        wait_until_updatable(stack.aws, environment, target.endpoints, say)
        stack.update(history.template_url(target), target.parameters)
        for name, due in target.endpoints.items():
            if fault := description_fault(stack.aws, environment, name, due):
                raise UpdateError(f"{fault}", f"see logitgate status {environment}")
    except UpdateError:
        lock.confirm()
        _give_up(history, stack, pending)
        raise
    ours = {key: getattr(pending, key) for key in ("action", "by", "reason", "holds")}
    entry = target.model_copy(update=ours)
    lock.confirm()
    if not (history.last and history.last.repeats(entry)):
        history.append(**dict(entry))
    history.end()
    return history.entries[-1]


def _give_up(history: History, stack: Stack, pending: Pending) -> None:
    """So that a fix can be promoted. What was never verified stays marked, for downstream."""
    if stack.empty() or history.ends_with(stack.snapshot()):
        history.end()
    else:
        history.begin(Pending(action="promote", by=pending.by, endpoints=history.live().endpoints))


def _previous(history: History, live: Endpoints) -> HistoryEntry | None:
    def releases(endpoints: Endpoints) -> dict[str, str]:
        return {name: served.release for name, served in endpoints.items()}

    holds = [hold for _, hold in history.holds()]
    for entry in reversed(history.entries):
        held = any(hold.covers(entry.endpoints) for hold in holds)
        if releases(entry.endpoints) != releases(live) and not held:
            return entry
    return None


def _named(history: History, start: str) -> HistoryEntry:
    """The latest entry with those releases, or in which an endpoint had that release."""
    found = {
        name: entry
        for entry in history.entries
        for name in (entry.releases, *(served.release for served in entry.endpoints.values()))
        if name.startswith(start.strip().lower())
    }
    if len(start.strip()) < _SHORTEST_ID or len(found) != 1:
        raise InputError(
            f'"{start}" names {"several releases" if len(found) > 1 else "no release"}',
            f"take {_SHORTEST_ID} or more characters of an id from logitgate history",
        )
    return found.popitem()[1]
