"""Certifies one decision through a transport, and keeps the result as evidence."""

from dataclasses import dataclass, replace
from pathlib import Path

from logitgate.certification.cases import CaseSet, decision_cases
from logitgate.certification.certificate import Certificate, assess
from logitgate.certification.scoring import Machines, identify, score
from logitgate.client.transports import Transport
from logitgate.errors import InputError, LogitgateError
from logitgate.evidence import store
from logitgate.evidence.runs import Run, write_run
from logitgate.evidence.verdict import Conclusion, percent
from logitgate.manifest import Decision
from logitgate_build.progress import Progress, silent


@dataclass(frozen=True, kw_only=True)
class Certification:
    """The result of certifying one decision on one target."""

    run: Run
    """The whole run. Unlike evidence, it has the cases' ids, text and timing, and so a cost."""
    certificate: Certificate
    min_coverage: float
    repeats: int

    @property
    def verdict(self) -> Conclusion:
        return Conclusion.FAIL if self._falls_short else self.certificate.verdict

    @property
    def sentence(self) -> str:
        short = f" That is less than min_coverage, {percent(self.min_coverage)}."
        return self.certificate.sentence + (short if self._falls_short else "")

    @property
    def _falls_short(self) -> bool:
        return self.certificate.falls_short_of(self.min_coverage)

    def save(self, folder: Path) -> Path:
        """Writes the evidence file, even if nothing is certified, so that the gate can say why."""
        header = self.run.header
        path = store.evidence_path(folder, header.title, header.origin)
        write_run(path, self._evidence())
        return path

    def accept(self, folder: Path) -> Path:
        """Writes this run as the baseline, against which the gate compares later evidence."""
        if self.verdict is not Conclusion.PASS:
            raise LogitgateError(
                "this run does not pass, so the baseline stays as it was",
                "accept only a run that passes",
            )
        path = store.baseline_path(folder, self.run.header.title)
        write_run(path, self._evidence())
        return path

    def _evidence(self) -> Run:
        """Returns the run without the cases' ids and text, and without what varies between runs."""
        cases = [
            replace(case, id=None, text=None, seconds=None, flipped=None) for case in self.run.cases
        ]
        cases.sort(key=lambda case: (case.must_pass, case.hash))
        return Run(self.run.header.model_copy(update={"pace": None}), cases)


def certify(
    transport: Transport,
    folder: Path,
    name: str,
    decision: Decision,
    *,
    instance_type: str | None = None,
    instances: int = 1,
    hourly_price: float | None = None,
    concurrency: int = 1,
    flip_cases: int = 0,
    cases: CaseSet | None = None,
    progress: Progress = silent,
) -> Certification:
    """Scores a decision's cases on a target and derives its policy. Writes nothing to `folder`.

    It sends plain rows, so the target need not serve the decision yet. A caller that already has
    the result of `decision_cases` can pass it as `cases`.
    """
    terms = store.terms_of(folder, decision)
    cases = cases or decision_cases(folder, name, decision)
    machines = Machines(instance_type=instance_type, instances=instances, hourly_price=hourly_price)
    header = identify(transport, name, machines)
    if not (header.origin.fingerprint and header.origin.hardware):
        raise InputError(
            "this target reports no fingerprint and hardware, to which evidence is bound",
            "certify on logitgate's own /invocations, or measure this target with logitgate eval",
        )
    scoring = score(
        transport,
        header,
        cases.cases,
        machines,
        concurrency=concurrency,
        flip_cases=flip_cases,
        progress=progress,
    )
    run = scoring.run
    if (seen := run.header.origin) != header.origin:
        raise LogitgateError(
            f"the answers came from more than one scorer (hardware {seen.hardware}, fingerprint "
            f"{seen.fingerprint})",
            "wait for any update to end, or use certify --each-pool",
        )
    scoring.require_settled()
    certificate = assess(run, terms)
    header = run.header.model_copy(update={"terms": terms, "policy": certificate.policy})
    return Certification(
        run=Run(header, run.cases),
        certificate=certificate,
        min_coverage=decision.min_coverage,
        repeats=cases.repeats,
    )
