"""The results of checks, and a runner that runs checks side by side."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum

from logitgate.aws.account import AwsError


class CheckStatus(StrEnum):
    OK = "ok"
    WARNING = "warning"
    """Nothing fails now, but something will later."""
    FAILED = "failed"
    UNKNOWN = "unknown"
    """The check could not run."""


@dataclass(frozen=True)
class CheckResult:
    """One result that a check yields."""

    state: CheckStatus
    message: str
    fix: str | None = None


@dataclass(frozen=True)
class Finding:
    """A `CheckResult` together with the name of the check that gave it."""

    check: str
    state: CheckStatus
    message: str
    fix: str | None = None
    """What to do about it. Every finding has a fix unless its state is `ok`."""

    def __str__(self) -> str:
        return f"{self.check}: {self.message}" + (f"; {self.fix}" if self.fix else "")


Check = Callable[[], Iterable[CheckResult]]


def ok(message: str) -> CheckResult:
    return CheckResult(CheckStatus.OK, message)


def warning(message: str, fix: str) -> CheckResult:
    return CheckResult(CheckStatus.WARNING, message, fix)


def failed(message: str, fix: str) -> CheckResult:
    return CheckResult(CheckStatus.FAILED, message, fix)


def unknown(message: str, fix: str) -> CheckResult:
    return CheckResult(CheckStatus.UNKNOWN, message, fix)


def exit_status(findings: Iterable[Finding]) -> int:
    """Returns 1 if any check failed, 3 if none did but one is unknown, and otherwise 0."""
    states = {finding.state for finding in findings}
    return 1 if CheckStatus.FAILED in states else 3 if CheckStatus.UNKNOWN in states else 0


def run_checks(checks: Mapping[str, Check], *, seconds: float) -> list[Finding]:
    """Runs the checks side by side, and returns their findings in the order given.

    A check that AWS refuses, or that takes longer than `seconds`, is unknown.
    """
    runs = {name: _Run(check) for name, check in checks.items()}
    deadline = time.monotonic() + seconds
    findings = []
    for name, run in runs.items():
        run.join(max(0, deadline - time.monotonic()))
        late = [unknown(f"no answer in {seconds:g} s", "check the network")] * run.is_alive()
        if run.crash:
            raise run.crash
        findings += [Finding(name, it.state, it.message, it.fix) for it in run.outcomes + late]
    return findings


class _Run(threading.Thread):
    """A daemon thread for one check. Unlike an executor's thread, it cannot hold up the exit."""

    def __init__(self, check: Check) -> None:
        super().__init__(daemon=True)
        self._check = check
        self.outcomes: list[CheckResult] = []
        self.crash: Exception | None = None
        self.start()

    def run(self) -> None:
        try:
            for result in self._check():
                self.outcomes.append(result)
        except AwsError as error:
            self.outcomes.append(unknown(error.cause, error.fix))
        except Exception as error:
            self.crash = error
