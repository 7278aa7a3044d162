"""Decides offline whether an environment's releases may be deployed, from the stored logits."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from logitgate.cases.case import holds_out, state_hash
from logitgate.certification.certificate import Certificate, assess
from logitgate.certification.certify import look_id
from logitgate.certification.compare import Comparison, compare
from logitgate.errors import InputError, LogitgateError
from logitgate.evidence.conclusion import Conclusion, percent
from logitgate.evidence.heads import seen_by
from logitgate.evidence.looks import Looks, looks_path, visible
from logitgate.evidence.run_file import read_run
from logitgate.evidence.runs import Run
from logitgate.evidence.store import Evidence, baseline_path, shipped_evidence
from logitgate.learning.heads import committed_head
from logitgate.manifest import Decision, Manifest, load_manifest
from logitgate.manifest.discovery import unread_files
from logitgate.manifest.load import known_environment
from logitgate.releases.gaps import GapKind, PoolRequirement, drops, requirements
from logitgate.releases.placement import placement_warnings
from logitgate.statistics.threshold import GRAIN
from logitgate_adapter.contract.decisions import DecisionPolicy
from logitgate_adapter.engine.head import Head


@dataclass(frozen=True, kw_only=True)
class GateResult:
    """The gate's verdict on one decision on one pool."""

    verdict: Conclusion
    status: str
    """The verdict as a word, "advisory", "review only", or the kind of gap in the evidence."""
    causes: Sequence[str] = ()
    hardware: str | None = None
    certificate: Certificate | None = None
    comparison: Comparison | None = None


@dataclass(frozen=True, kw_only=True)
class GateReport:
    """The gate's results for every decision and pool of an environment."""

    environment: str
    rows: Sequence[tuple[PoolRequirement, GateResult]]
    dropped: Sequence[str]
    """The problems with decisions that nothing serves, and which therefore have no row."""
    notes: Sequence[str]

    @property
    def verdict(self) -> Conclusion:
        worst = Conclusion.worst(result.verdict for _, result in self.rows)
        return Conclusion.FAIL if self.dropped else worst

    @property
    def problems(self) -> list[str]:
        """Returns one line for each cause, which names all the pools that share it."""
        places: dict[tuple[str, str, str], list[str]] = {}
        for requirement, result in self.rows:
            for cause in result.causes:
                key = (requirement.decision, requirement.endpoint, cause)
                places.setdefault(key, []).append(requirement.instance_type)
        return [*self.dropped] + [
            f"{decision} on {endpoint} ({', '.join(dict.fromkeys(types))}): {cause}"
            for (decision, endpoint, cause), types in places.items()
        ]


def gate(manifest: Manifest, environment: str) -> GateReport:
    """Checks the committed evidence of every decision on every pool of an environment."""
    endpoints = manifest.environments[known_environment(manifest, environment)].endpoints
    ships = cache(shipped_evidence)  # Endpoints that run the same model ship the same evidence.
    rows, results = [], {}
    for requirement in requirements(manifest, environment):
        if requirement.advisory or requirement.review_only:
            status = "advisory" if requirement.advisory else "review only"
            rows.append((requirement, GateResult(verdict=Conclusion.PASS, status=status)))
        elif requirement.lack:
            rows.append((requirement, _lacking(requirement.lack, requirement.cause)))
        else:
            assert manifest.folder
            name, untested = requirement.decision, endpoints[requirement.endpoint].review_only
            decision = manifest.decisions[name]
            shipped = ships(manifest.folder, name, decision, requirement.fingerprint, untested)
            for evidence in _deciding(requirement, shipped):
                if evidence.path not in results:
                    results[evidence.path] = _judge(manifest.folder, name, decision, evidence)
                rows.append((requirement, results[evidence.path]))
    notes = [
        f"{name} has no baseline, so that check is skipped; certify --accept makes one"
        for name in dict.fromkeys(
            requirement.decision for requirement, result in rows if result.certificate
        )
        if manifest.folder and not baseline_path(manifest.folder, name).exists()
    ]
    found = list(drops(manifest, environment))
    dropped = [drop.message for drop in found if drop.shuts_gate]
    notes += [drop.message for drop in found if not drop.shuts_gate]
    notes += placement_warnings(manifest, environment)
    notes += unread_files(manifest.folder) if manifest.folder else []
    if not (rows or dropped):
        notes.append(f"{environment} serves no named decision, so there is nothing to check")
    return GateReport(environment=environment, rows=rows, dropped=dropped, notes=notes)


def _deciding(requirement: PoolRequirement, shipped: Mapping[str, Evidence]) -> Iterator[Evidence]:
    """Yields the evidence that must pass for a pool.

    That is the pool's own evidence, and also another instance type's if both have the same hardware
    and the release would ship that type's policy.
    """
    for evidence in requirement.evidence:
        yield evidence
        if (served := shipped[evidence.policy.hardware]).policy != evidence.policy:
            yield served


def _judge(folder: Path, name: str, decision: Decision, evidence: Evidence) -> GateResult:
    """Recomputes the policy from the stored logits, then checks its coverage and the baseline."""
    baseline = baseline_path(folder, name)
    try:
        run, looks = read_run(evidence.path), Looks.read(folder, name)
        head = committed_head(folder, name, decision, evidence.origin)
        accepted = read_run(baseline) if baseline.exists() else None
    except InputError as error:
        return _lacking(GapKind.INCONSISTENT, str(error))
    if fault := _mismatch(run, decision) or _leak(run, head):
        return _lacking(GapKind.INCONSISTENT, f"{evidence.path} {fault}; certify again")
    temperature = evidence.policy.temperature
    look = run.header.look
    opened = not look or look.opened
    certificate = assess(
        run, evidence.terms, stored_temperature=temperature, head=head, opened=opened
    )
    counted = look and looks.holds(look) and look.id == look_id(run, evidence.terms)
    if look and certificate.verdict is Conclusion.PASS and not counted:
        cause = f"{looks_path(folder, name)} does not hold the look of {evidence.path.name}"
        return _lacking(GapKind.INCONSISTENT, f"{cause}; commit that file too, or certify again")
    if not _same(certificate.policy, evidence.policy):
        cause = f"the policy in {evidence.path} does not follow from its logits; certify again"
        return _lacking(GapKind.INCONSISTENT, cause)
    faults = []
    if certificate.verdict is not Conclusion.PASS:
        faults.append((certificate.verdict, certificate.sentence))
    elif certificate.falls_short_of(decision.min_coverage):
        least = f"less than min_coverage, {percent(decision.min_coverage)}"
        faults.append(
            (Conclusion.FAIL, f"It automates {certificate.coverage:.1%} of cases, {least}.")
        )
    margin = decision.max_regression
    comparison = None
    if accepted and accepted.header.hash_key != run.header.hash_key:
        cause = "Its cases are hashed under another key than the baseline's, so none can be paired."
        fix = "Run certify --each-pool, with --accept if the baseline's key is lost."
        faults.append((Conclusion.INCONCLUSIVE, f"{cause} {fix}"))
    elif accepted and (shown := visible(run)).sample:
        comparison = compare(accepted, shown, margin, shared_only=True)
        # With few cases, the test could not pass even the run that is the baseline.
        if look and accepted.header.look == look and not comparison.changed:
            comparison = replace(comparison, verdict=Conclusion.PASS)
    if comparison and comparison.verdict is not Conclusion.PASS:
        fix = "If that is acceptable, certify --accept makes it the baseline."
        faults.append((comparison.verdict, f"{comparison.sentence} {fix}"))
    verdict = Conclusion.worst(verdict for verdict, _ in faults)
    return GateResult(
        verdict=verdict,
        status=verdict.value,
        causes=[cause for _, cause in faults],
        hardware=evidence.origin.hardware,
        certificate=certificate,
        comparison=comparison,
    )


def _mismatch(run: Run, decision: Decision) -> str | None:
    """Returns how the run's options or cases are wrong for the decision, or None if they fit."""
    option_ids = tuple(option.id for option in decision.options)
    if {run.header.option_ids, *(case.option_ids for case in run.cases)} != {option_ids}:
        return "has other options than the decision"
    wanted = {(state_hash(case.state), case.label) for case in decision.must_pass}
    if {(case.hash, case.label) for case in run.cases if case.must_pass} != wanted:
        return "has other must-pass cases than the decision"
    sample = [case for case in run.cases if not (case.must_pass or case.frequent)]
    # A state may repeat within its group, where the test allows for that. Earlier formats had none.
    times = len({(it.hash, it.group_id) for it in sample}) if run.header.facts else len(sample)
    return "holds a case twice" if len({case.hash for case in sample}) < times else None


def _leak(run: Run, head: Head | None) -> str | None:
    """Returns how the run's cases are not apart from those that taught its head, or None."""
    if run.header.head != (head.sha256 if head else None):
        return "does not name the decision's head"
    if not head:
        return None
    if seen := sum(seen_by(head.file, [case for case in run.cases if not case.must_pass])):
        return f"is tested on {seen:,} cases that its head learned from"
    if not all(holds_out(case.group_id, learned=True) for case in run.sample):
        return "is tested on cases that are not held out"
    return None


def _same(found: DecisionPolicy, stored: DecisionPolicy) -> bool:
    """Compares two policies, allowing for machines that round an exponential differently."""
    ours, theirs = found.threshold, stored.threshold
    if ours and theirs and abs(ours - theirs) < 2 * GRAIN:
        found = replace(found, threshold=theirs)
    return found == stored


def _lacking(kind: GapKind, cause: str) -> GateResult:
    return GateResult(verdict=Conclusion.FAIL, status=kind.value, causes=[cause])


def main(folder: str, environment: str) -> int | str:
    """Is run by CDK synthesis, which loads no scipy. Prints the first problem as JSON, if any."""
    try:
        report = gate(load_manifest(folder), environment)
    except LogitgateError as error:
        return str(error)
    print(json.dumps(next(iter(report.problems), None)))
    return report.verdict.exit_status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
