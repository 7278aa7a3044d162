"""Checks, deploys and verifies one environment. It can be killed at any point and run again."""

import hashlib
import os
import subprocess
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from logitgate.aws import names
from logitgate.aws.cdk import Assembly, CdkError
from logitgate.aws.cloudformation import TRIES, Snapshot, Stack, UpdateError
from logitgate.aws.s3 import Bucket
from logitgate.errors import LogitgateError
from logitgate.manifest import Manifest
from logitgate.manifest.load import known_environment
from logitgate.operations.selection import connect
from logitgate.promotion import preconditions, rollback
from logitgate.promotion.fleets import wait_until_updatable
from logitgate.promotion.history import History, HistoryEntry, Pending
from logitgate.promotion.lock import Lock
from logitgate.promotion.preconditions import Override
from logitgate.promotion.verify import probing, verify
from logitgate.releases.changes import Change, release_changes, resource_changes
from logitgate.releases.gaps import requirements
from logitgate.releases.served import deployment_id, planned
from logitgate.terminal import Say


@dataclass(frozen=True, kw_only=True)
class Result:
    """The deployment id that a promotion leads to, and what it changes."""

    releases: str
    changes: list[Change]
    entry: HistoryEntry | None = None
    """The promotion's entry in the history, or None after a dry run."""


class Promotion:
    """One promotion of an environment. With `again`, it may deploy a release that is on hold."""

    def __init__(
        self,
        manifest: Manifest,
        environment: str,
        say: Say,
        *,
        override: Override | None = None,
        again: bool = False,
        upstream_profile: str | None = None,
    ) -> None:
        assert manifest.folder
        self._manifest, self._folder, self._say = manifest, manifest.folder, say
        self._name = name = known_environment(manifest, environment)
        self._override, self._again, self._profile = override, again, upstream_profile
        self._wanted = planned(manifest, name)
        self._aws = connect(name, manifest.environments[name])
        self._history = History(Bucket.of(self._aws, name))
        self._stacks = {
            f"{name}/{part.title()}": Stack(self._aws, names.stack_name(name, part), say)
            for part in ("storage", "endpoints")
        }
        self._storage, self._endpoints = self._stacks

    def dry_run(self) -> Result:
        """Runs the checks and lists the changes. It writes nothing to AWS, not even the lock."""
        self._check()
        with tempfile.TemporaryDirectory() as folder:
            changes = self._changes(Assembly(self._folder, Path(folder)))
        return Result(releases=deployment_id(self._wanted), changes=changes)

    def run(self) -> Result:
        """Checks, deploys and verifies the environment, and rolls back if verification fails."""
        history, lock = self._history, Lock(self._history.bucket, "promote", self._say)
        with ExitStack() as held:
            # Until the first deploy has made the bucket, CloudFormation alone keeps two runs apart.
            if locked := history.bucket.exists():
                held.enter_context(lock)
            self._resume(lock)
            override = self._check()
            assembly = Assembly(
                self._folder, Path(held.enter_context(tempfile.TemporaryDirectory()))
            )
            changes = self._changes(assembly)
            if locked:
                lock.confirm()
            self._deploy(assembly, self._storage, lock)
            if not locked:
                held.enter_context(lock)
            entry = self._release(assembly, override, lock)
        return Result(releases=entry.releases, changes=changes, entry=entry)

    def _resume(self, lock: Lock) -> None:
        """Mends any stack that a killed run left, and finishes an interrupted rollback."""
        for stack in self._stacks.values():
            if stack.busy():
                self._say(f"Waiting for {stack.name}, which is {stack.status()}")
                stack.wait()
        (stack := self._stacks[self._endpoints]).mend()
        if (pending := self._history.pending()) and pending.action == "rollback":
            rollback.restore(self._history, stack, lock, self._name, pending, self._say)

    def _check(self) -> Override | None:
        manifest, name, wanted, say = self._manifest, self._name, self._wanted, self._say
        live = self._history.live()
        preconditions.check_doctor(manifest, name, say)
        override = preconditions.check_gate(manifest, name, wanted, live, self._override, say)
        preconditions.check_drops(manifest, name, self._history)
        if not self._again and self._history.bucket.exists():
            preconditions.check_holds(self._history.holds(), wanted)
        if manifest.environments[name].promote_from:
            preconditions.check_upstream(
                self._aws, manifest, name, wanted, live, self._profile, say
            )
        return override

    def _changes(self, assembly: Assembly) -> list[Change]:
        live = self._history.live().endpoints
        changes = list(release_changes(live, self._wanted))
        for path, stack in self._stacks.items():
            deployed = snapshot.template if (snapshot := stack.snapshot()) else None
            changes += resource_changes(path, deployed, assembly.template(path), live, self._wanted)
        return changes

    def _release(self, assembly: Assembly, override: Override | None, lock: Lock) -> HistoryEntry:
        """Deploys the endpoints stack, verifies the endpoints, and records them in the history."""
        history, stack = self._history, self._stacks[self._endpoints]
        template = assembly.template(self._endpoints)
        parameters = {}
        if override:
            parameters = {
                names.GATE_OVERRIDE: override.releases,
                names.GATE_REASON: override.reason,
            }
        lock.confirm()
        if not history.pending():
            history.adopt(stack.snapshot())
        if not _is_deployed(stack, template, parameters):
            history.begin(Pending(action="promote", by=self._aws.caller, endpoints=self._wanted))
            try:
                with probing(self._aws, self._name, history.live().endpoints):
                    self._deploy_endpoints(assembly, lock, parameters)
            except (CdkError, UpdateError):
                self._abandon(lock)
                raise
        live = history.live()
        digests = {served.image_tag: served.digest for served in live.endpoints.values()}
        due = {
            name: served.model_copy(update={"digest": digests.get(served.image_tag)})
            for name, served in self._wanted.items()
        }
        fault = verify(self._aws, self._manifest, self._name, due, self._say)
        lock.confirm()
        if fault:
            raise self._undo(fault, lock)
        deployed = stack.snapshot()
        assert deployed
        snapshot, entry = Snapshot(template, deployed.parameters), history.last
        if not (entry and entry.is_of(snapshot) and entry.action in ("promote", "rollback")):
            entry = history.append(
                action="promote",
                by=self._aws.caller,
                endpoints=due,
                evidence=self._evidence(),
                commit=_commit(self._folder),
                override=live.override,
                **history.archive(snapshot),
            )
        if history.pending():
            history.end()
        return entry

    def _deploy_endpoints(self, assembly: Assembly, lock: Lock, parameters: dict[str, str]) -> None:
        """Deploys and mends the stack, and tries again if an endpoint had just begun to scale."""
        stack = self._stacks[self._endpoints]
        for retries in reversed(range(TRIES)):
            wait_until_updatable(self._aws, self._name, self._wanted, self._say)
            lock.confirm()
            mark = stack.latest_event()
            try:
                self._deploy(assembly, self._endpoints, lock, parameters)
                break
            except CdkError:
                lock.confirm()
                stack.mend()
                if not (retries and stack.met_busy_endpoint(mark)):
                    raise
        stack.mend()

    def _deploy(
        self, assembly: Assembly, path: str, lock: Lock, parameters: dict[str, str] | None = None
    ) -> None:
        stack = self._stacks[path]
        if _is_deployed(stack, assembly.template(path), parameters or {}):
            return
        self._say(f"deploy: {path}")
        mark = stack.latest_event()
        try:
            assembly.deploy(path, parameters or {}, stop=lambda: lock.lost)
        except CdkError:
            raise CdkError(f"the deploy of {path} failed: {stack.failure(mark)}") from None

    def _abandon(self, lock: Lock) -> None:
        """Clears the pending promotion if a failed deploy left the stack empty or on record."""
        lock.confirm()
        stack = self._stacks[self._endpoints]
        if stack.empty() or self._history.ends_with(stack.snapshot()):
            self._history.end()

    def _undo(self, fault: str, lock: Lock) -> LogitgateError:
        """Rolls back after a failed verification, if it can, and returns the error to raise."""
        history, cause = self._history, f"verification failed: {fault}"
        if not history.pending():
            return LogitgateError(f"{cause}. This run changed nothing", "see logitgate rollback")
        if not (last := history.last):
            return LogitgateError(
                f"{cause}. {self._name} has no earlier release to go back to",
                "fix the cause, and promote again",
            )
        pending = rollback.plan(self._aws, self._wanted, last, cause)
        self._say(cause)
        rollback.restore(
            history, self._stacks[self._endpoints], lock, self._name, pending, self._say
        )
        return LogitgateError(f"{cause}. {self._name} is back on {last.releases}")

    def _evidence(self) -> dict[str, str]:
        paths = {
            it.path
            for requirement in requirements(self._manifest, self._name)
            for it in requirement.evidence
        }
        return {
            path.relative_to(self._folder).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
            for path in sorted(paths)
        }


def _is_deployed(stack: Stack, template: dict[str, object], parameters: dict[str, str]) -> bool:
    live = stack.snapshot()
    same = live and live.template_id == Snapshot(template, {}).template_id
    return bool(live and same and parameters.items() <= live.parameters.items())


def _commit(folder: Path) -> str | None:
    """Returns the checkout's git commit, followed by -dirty if it has changes, or else None."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    except OSError:
        return None
    # CodePipeline hands a build the files of a commit without .git, and names the commit here.
    return done.stdout.strip() or os.getenv("CODEBUILD_RESOLVED_SOURCE_VERSION")
