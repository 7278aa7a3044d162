"""Finds evidence files, and works out which are current and which ship with a release.

The folder evidence/DECISION/ holds the decision's baseline, its looks, and one file for each
combination of fingerprint, instance type and hardware.
"""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from logitgate.cases.storage import cases_checksum
from logitgate.evidence.earlier import flaw_of
from logitgate.evidence.heads import head_checksum, head_path
from logitgate.evidence.runs import (
    CertificationTerms,
    RunHeader,
    ScorerIdentity,
    UnreadableRunError,
    read_header,
)
from logitgate.manifest import Cases, Decision
from logitgate.manifest.decision import DECISIONS_FOLDER
from logitgate_adapter.decisions import DecisionPolicy, short_hash

EVIDENCE_FOLDER = "evidence"
_BASELINE = "baseline.jsonl"
_CHANGES = {
    "decision_version": "question, options or layout",
    "cases": "cases",
    "must_pass": "must_pass",
    "abstain": "abstain options",
    "max_error": "max_error",
    "max_miss": "max_miss",
    "max_rare_miss": "max_rare_miss",
    "teaching": "learn or examples",
}


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """The header of one evidence file. Its cases are not loaded."""

    path: Path
    origin: ScorerIdentity
    terms: CertificationTerms
    policy: DecisionPolicy
    header: RunHeader
    head_changed: bool = False
    """Whether the head that was certified is no longer the one in the manifest's folder."""
    flaw: str | None = None
    """Why a certificate in an earlier format may be false."""

    def stale(self, terms: CertificationTerms) -> str | None:
        """Says why this does not count for a decision with these terms, or returns None."""
        changed = [
            what
            for key, what in _CHANGES.items()
            if getattr(self.terms, key) != getattr(terms, key)
        ]
        if self.head_changed and not changed:
            return "the head that it certifies was changed or not committed"
        return f"the decision's {' and '.join(changed)} changed" if changed else self.flaw

    def is_scored_for(self, terms: CertificationTerms) -> bool:
        """Says whether its scores are all that these terms need, since at most a bound changed."""
        return not self.head_changed and terms.model_copy(update=self.terms.bounds) == self.terms


def evidence_path(folder: Path, name: str, origin: ScorerIdentity) -> Path:
    stem = f"{origin.instance_type or 'local'}-{origin.key[:12]}"
    return folder / EVIDENCE_FOLDER / name / f"{stem}.jsonl"


def baseline_path(folder: Path, name: str) -> Path:
    return folder / EVIDENCE_FOLDER / name / _BASELINE


def read_evidence(
    folder: Path, name: str, decision: Decision | None = None
) -> tuple[list[Evidence], list[UnreadableRunError]]:
    """Returns a decision's evidence, current or not, and an error for each other file there.

    Give the `decision` if you will ask whether the evidence is stale.
    """
    found, faults = [], []
    for path in sorted((folder / EVIDENCE_FOLDER / name).glob("[!.]*.jsonl")):
        if path.name == _BASELINE:
            continue
        try:
            header = read_header(path)
        except UnreadableRunError as error:
            faults.append(error)
            continue
        if not (header.terms and header.policy):
            cause = "is a run of logitgate eval, not evidence"
            faults.append(UnreadableRunError(path, cause, "move it elsewhere"))
            continue
        head = head_path(folder, name, header.origin.sha256, header.origin.prompt)
        evidence = Evidence(
            path=path,
            origin=header.origin,
            terms=header.terms,
            policy=header.policy,
            header=header,
            head_changed=bool(header.head) and header.head != head_checksum(head),
        )
        is_earlier_pass = not header.facts and header.policy.threshold is not None
        if decision and is_earlier_pass and not evidence.stale(terms_of(folder, decision)):
            evidence = replace(evidence, flaw=flaw_of(folder, name, decision, path, header))
        found.append(evidence)
    return found, faults


def shipped_evidence(
    folder: Path, name: str, decision: Decision, fingerprint: str, review_only: Collection[str] = ()
) -> dict[str, Evidence]:
    """Returns the current evidence whose policies a release ships, keyed by hardware.

    If two instance types have the same hardware and only one was certified, the other's evidence is
    chosen, so that nothing is automated there. An advisory decision ships none.
    """
    if decision.advisory:
        return {}
    candidates = [
        evidence
        for evidence in read_evidence(folder, name, decision)[0]
        if evidence.origin.fingerprint == fingerprint
        and evidence.origin.instance_type not in review_only
    ]
    if not candidates:  # Return early, because `terms_of` reads the file of cases.
        return {}
    terms = terms_of(folder, decision)
    shipped: dict[str, Evidence] = {}
    for evidence in sorted(candidates, key=lambda item: item.policy.threshold is not None):
        if not evidence.stale(terms):
            shipped.setdefault(evidence.policy.hardware, evidence)
    return shipped


def terms_of(folder: Path, decision: Decision, checksums: Sequence[str] = ()) -> CertificationTerms:
    """Returns the terms that evidence must have to be current for this decision.

    Private cases are not read, because their pinned checksum stands for their content. Give
    the `checksums` of files that have been read already, since they may have changed on disk.
    """
    read = dict(zip((it.source for it in decision.files), checksums, strict=False))

    def content(cases: Cases) -> list[object]:
        path = folder / DECISIONS_FOLDER / cases.source
        checksum = (
            read.get(cases.source) or cases.sha256 or cases_checksum(cases, path.read_bytes())
        )
        settings = cases.model_dump(exclude={"source", "sha256", "cache"}, exclude_defaults=True)
        return [checksum, settings]

    named, source = decision.named(""), content(decision.cases) if decision.cases else []
    source += [[option.id, content(option.cases)] for option in decision.options if option.cases]
    source += sorted(decision.folded_labels.items())
    examples = short_hash(json.dumps(list(map(content, decision.examples))))
    must_pass = sorted([case.state, case.label] for case in decision.must_pass)
    return CertificationTerms(
        decision_version=named.version,
        cases=short_hash(json.dumps(source)),
        must_pass=short_hash(json.dumps(must_pass)),
        abstain=named.abstain,
        max_error=decision.max_error,
        max_miss={option.id: option.max_miss for option in decision.options if option.max_miss},
        max_rare_miss=1 if isinstance(rare := decision.max_rare_miss, str) else rare,
        teaching=examples if decision.learn else None,
    )
