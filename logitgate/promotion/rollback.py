"""Rolls back by deploying an archived template. It needs no manifest, no CDK and no build."""

import re
from pathlib import Path

from logitgate.aws import names
from logitgate.aws.account import Aws
from logitgate.aws.cloudformation import TRIES, Stack, UpdateError
from logitgate.aws.s3 import Bucket
from logitgate.errors import InputError, LogitgateError
from logitgate.files.text import decode
from logitgate.promotion.fleets import description_fault, stop_update, wait_until_updatable
from logitgate.promotion.history import History, HistoryEntry, Pending, holds_for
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
    """Restores the releases that `to` names, and returns the new history entry.

    Without `to`, it restores the latest releases that differ from the live ones and are not held.
    """
    bucket = open_history(aws, environment).bucket
    if to:  # Check it before taking the lock, so that a typing mistake stops no promotion.
        _named(History(bucket), to)
    stack = Stack(aws, names.stack_name(environment, "endpoints"), say)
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
            undone = stop_update(stack)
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
    """Returns the record of a rollback to `target`, with holds on what it removes."""
    holds = holds_for(bad, target.endpoints)
    return Pending(
        action="rollback", by=aws.caller, target=target.number, reason=reason, holds=holds
    )


def restore(
    history: History, stack: Stack, lock: Lock, environment: str, pending: Pending, say: Say
) -> HistoryEntry:
    """Carries out a pending rollback. It is safe to call again after any interruption."""
    [target] = [entry for entry in history.entries if entry.number == pending.target]
    say(f"Rolling {environment} back to {target.releases}, of {target.time}")
    lock.confirm()
    history.begin(pending)
    try:
        stop_update(stack)
        if not (stack.snapshot() or stack.empty()):
            raise UpdateError(
                f"{stack.name} is {stack.status()}: {stack.latest_operation().obstacle}",
                "put that right, and run this again",
            )
        for retries in reversed(range(TRIES)):
            wait_until_updatable(stack.aws, environment, target.endpoints, say)
            mark = stack.latest_event()
            try:
                stack.update(history.template_url(target), target.parameters)
                break
            except UpdateError:
                if not (retries and stack.met_busy_endpoint(mark)):
                    raise
        for name, due in target.endpoints.items():
            if fault := description_fault(stack.aws, environment, name, due):
                raise UpdateError(fault, f"see logitgate status {environment}")
    except UpdateError:
        lock.confirm()
        _give_up(history, stack, pending)
        raise
    lock.confirm()
    _record(history, target, pending)
    history.end()
    return history.entries[-1]


def _give_up(history: History, stack: Stack, pending: Pending) -> None:
    """Drops a failed rollback but keeps its holds, so that only a fix can be promoted.

    While the stack is broken, the rollback stays pending. A state that was never verified stays
    marked as a pending promotion, so that no downstream environment promotes from it.
    """
    if not ((snapshot := stack.snapshot()) or stack.empty()):
        return
    if pending.holds and history.last:
        _record(history, history.last, pending.model_copy(update={"action": "hold"}))
    if not snapshot or history.ends_with(snapshot):
        history.end()
    else:
        history.begin(Pending(action="promote", by=pending.by, endpoints=history.live().endpoints))


def _record(history: History, state: HistoryEntry, pending: Pending) -> None:
    ours = {key: getattr(pending, key) for key in ("action", "by", "reason", "holds")}
    entry = state.model_copy(update=ours)
    if not (history.last and history.last.repeats(entry)):
        history.append(**dict(entry))


def _previous(history: History, live: Endpoints) -> HistoryEntry | None:
    """Returns the latest entry whose releases are neither the live ones nor held."""

    def releases(endpoints: Endpoints) -> dict[str, str]:
        return {name: served.release for name, served in endpoints.items()}

    holds = [hold for _, hold in history.holds()]
    for entry in reversed(history.entries):
        held = any(hold.covers(entry.endpoints) for hold in holds)
        if releases(entry.endpoints) != releases(live) and not held:
            return entry
    return None


def _named(history: History, start: str) -> HistoryEntry:
    """Returns the latest entry with a deployment id or release id that begins with `start`."""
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


def connect_to(environment: str, region: str | None, manifests: Path) -> Aws:
    """Connects to `region`, or else to the one in the environment's file.

    It searches the file for that one line, so the rest of the file may be broken.
    """
    if not re.fullmatch("[a-z0-9-]+", environment):
        raise InputError(f'"{environment}" is not an environment\'s name', "write one such as prod")
    for path in manifests.glob(f"environments/{environment}.[yY]*[lL]"):
        text = decode(path.read_bytes(), str(path), errors="replace")
        if stated := re.search(r"(?m)^region: *['\"]?([a-zA-Z]+(?:-[a-zA-Z]+)+-\d+)", text):
            region = region or stated[1].lower()
    return Aws(region)
