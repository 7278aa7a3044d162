"""Deploys a candidate's stack for one use, and removes it whatever happens."""

import re
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from logitgate.aws import names
from logitgate.aws.account import Aws
from logitgate.aws.cdk import Assembly, CdkError
from logitgate.aws.cloudformation import NO_CAPACITY, NO_QUOTA, Stack
from logitgate.errors import LogitgateError
from logitgate.releases.candidate import CONTEXT_KEY, LIFETIME, Candidate
from logitgate.terminal import Say

_NO_ROOM = re.compile(f"{NO_CAPACITY}|{NO_QUOTA}")
_SIGNALS = [getattr(signal, it) for it in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, it)]


class NoCapacityError(LogitgateError):
    """SageMaker has no instance of the type, or the account no quota for one."""

    code = "no_capacity"


@contextmanager
def deployed(aws: Aws, manifests: Path, candidate: Candidate, say: Say) -> Iterator[None]:
    """Keeps a candidate deployed for the block, and removes it even after an error or a signal."""
    stack, host = Stack(aws, candidate.name, say), candidate.host
    with _on_signals(signal.default_int_handler), tempfile.TemporaryDirectory() as folder:
        assembly = Assembly(manifests, Path(folder), {CONTEXT_KEY: candidate.model_dump_json()})
        # A storage stack that exists is left alone, since a branch may have edited it.
        if not Stack(aws, names.stack_name(host, "storage")).snapshot():
            assembly.deploy(f"{host}/Storage")
        try:
            say(f"Deploying {candidate.name} on {candidate.instance_type}")
            try:
                assembly.deploy(f"{host}/Candidate")
            except CdkError:
                cause = stack.failure()
                kind = NoCapacityError if _NO_ROOM.search(cause) else LogitgateError
                raise kind(cause) from None
            yield
        finally:
            _remove(stack, say)


def sweep(aws: Aws, host: str, say: Say) -> None:
    """Removes the candidates that killed runs left: old ones, and those whose delete failed."""
    ours = re.compile(names.stack_name(host, names.candidate("[0-9a-f]{8}")))
    for summary in aws.pages("cloudformation", "list_stacks", "StackSummaries"):
        name = summary["StackName"]
        if ours.fullmatch(name) and summary["StackStatus"] != "DELETE_COMPLETE":
            # A younger one may belong to another run.
            old = datetime.now(UTC) - summary["CreationTime"] > LIFETIME
            if old or summary["StackStatus"] == "DELETE_FAILED":
                _remove(Stack(aws, name, say), say)
            else:
                say(f"{name} is another run's. If that run is dead, delete the stack: it bills.")


def _remove(stack: Stack, say: Say) -> None:
    # Ignore signals until the request is sent. CloudFormation then finishes without this process.
    with _on_signals(signal.SIG_IGN):
        stack.start_delete()
    say(f"Removing {stack.name}")
    if status := stack.finish_delete():
        raise LogitgateError(f"{stack.name} is {status} and may still bill", "delete the stack")
    stack.aws.find("logs", "delete_log_group", logGroupName=names.endpoint_log_group(stack.name))


@contextmanager
def _on_signals(handler: Any) -> Iterator[None]:
    main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in _SIGNALS if main}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)
