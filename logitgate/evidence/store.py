"""Finds evidence files, and works out which are current and which ship with a release.

The folder evidence/DECISION/ holds the decision's baseline, its looks, and one file for each
combination of fingerprint, instance type and hardware.
"""

import json
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from logitgate.cases.case import holds_out
from logitgate.cases.sets import decision_cases
from logitgate.cases.storage import cases_checksum
from logitgate.errors import InputError
from logitgate.evidence.bounds import automated, design_effect, late_change, promised, rare_limit
from logitgate.evidence.heads import HASH_DIGITS, head_checksum, head_path, read_head, taught
from logitgate.evidence.run_file import UnreadableRunError, read_header, read_run
from logitgate.evidence.runs import CertificationTerms, RunHeader, Scored, ScorerIdentity
from logitgate.manifest import Cases, Decision
from logitgate.manifest.decision import DECISIONS_FOLDER
from logitgate_adapter.contract.decisions import Action, DecisionPolicy, short_hash
from logitgate_adapter.contract.prompts import state_text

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

_NEGLIGIBLE = 0.01
"""So small a share of rows may repeat another, since any large file has a few by chance."""
_CHANCE_LIKENESS, _CHANCE_EFFECT = 0.25, 2.5
"""Separate questions are sometimes worded alike: a sixth of Banking77's, for an effect of 1.9."""
_flaws: dict[tuple[Path, int, str], str | None] = {}
"""Synthesis asks about a file once for each endpoint, and the answer takes reading the cases."""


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
    must_pass = sorted([state_text(case.state), case.label] for case in decision.must_pass)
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


def flaw_of(
    folder: Path, name: str, decision: Decision, path: Path, header: RunHeader
) -> str | None:
    """Says what is wrong with passing evidence that is otherwise current, or returns None.

    Formats 1 and 2 took every row to be distinct, independent and timeless, and bounded no rare
    option, so a certificate in them may be false.
    """
    key = (path.resolve(), path.stat().st_mtime_ns, header.model_dump_json())
    if key not in _flaws:
        _flaws[key] = _flaw(folder, name, decision, path, header)
    return _flaws[key]


def _flaw(folder: Path, name: str, decision: Decision, path: Path, header: RunHeader) -> str | None:
    assert header.terms
    try:
        scored = read_run(path).sample
        head = read_head(folder, name, decision, header.origin.sha256, header.origin.prompt)
    except InputError:
        return None  # The gate reports the damage.
    scored += [case for case in taught(head, header.option_ids) if not case.example] if head else []
    if rare := rare_limit(header.terms, header.option_ids, Counter(case.label for case in scored)):
        return f"the decision is lopsided, and nothing bounded its misses of {rare.options[0]}"
    if not decision.cases or decision.cases.private:
        return None
    return _flaw_in_cases(folder, name, decision, header, scored)


def _flaw_in_cases(
    folder: Path, name: str, decision: Decision, header: RunHeader, scored: Sequence[Scored]
) -> str | None:
    assert header.terms and header.policy
    options = tuple(option.model_copy(update={"cases": None}) for option in decision.options)
    try:
        alone = decision.model_copy(update={"options": options, "examples": (), "hash_key": None})
        cases = decision_cases(folder, name, alone)
    except InputError as error:
        return f"its cases cannot be checked for a late change ({error})"
    drawn = cases.drawn
    if cases.repeats > _NEGLIGIBLE * len(drawn):
        return f"it left out {cases.repeats:,} rows that repeat a state"
    tickets = [case.tickets[0] for case in drawn if case.tickets]
    if (shared := len(tickets) - len(set(tickets))) > _NEGLIGIBLE * len(drawn):
        return f"it ignored that {shared:,} rows share a ticket with another"
    marks = {case.hash[:HASH_DIGITS]: case for case in drawn}
    dated = [
        replace(row, group=case.group_id, frequent=case.frequent, recency=case.recency)
        for row in scored
        if (case := marks.get(row.hash[:HASH_DIGITS]))
    ]
    if _rests_on_likeness(header, dated, [case.group_id for case in drawn]):
        related = sum(bool(case.group) for case in drawn)
        return f"it ignored that {related:,} rows have nearly the text of another"
    if late_change(dated, header.policy, header.terms.abstain, promised(header, header.terms)):
        return f'the newest rows, by the column "{cases.time_column}", refute its bound'
    return None


def _rests_on_likeness(header: RunHeader, rows: Sequence[Scored], groups: Sequence[str]) -> bool:
    """Says whether rows are more alike than by chance, or the unrelated ones miss the bound."""
    assert header.terms and header.policy
    learned = bool(header.head)
    if len(set(groups)) == len(groups):
        return False
    if (
        len(set(groups)) < (1 - _CHANCE_LIKENESS) * len(groups)
        or design_effect(groups) > _CHANCE_EFFECT
    ):
        return True
    # Those formats split by the whole of each state's hash, of which a head keeps only the start.
    held = [row for row in rows if row.hash[HASH_DIGITS:] and holds_out(row.hash, learned=learned)]
    seen = {row.group_id for row in rows if not row.hash[HASH_DIGITS:]}
    apart = {row.group_id: row for row in held if row.group_id not in seen}.values()
    wrong = [not row.right for row in apart if automated(row, header.policy, header.terms.abstain)]
    return sum(wrong) > header.terms.max_error * len(wrong)


def predicted_shares(evidence: Evidence) -> dict[Action, float]:
    """Returns the share of the evidence's cases that its policy gives each action.

    A case whose row failed counts as reviewed, which is how a caller must treat an error.
    """
    sample = read_run(evidence.path).sample
    judged = (case.judged(evidence.policy, evidence.terms.abstain) for case in sample)
    counts = Counter(it.reason.action if it else Action.REVIEW for it in judged)
    return {action: counts[action] / max(len(sample), 1) for action in Action}
