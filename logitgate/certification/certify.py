"""Certifies one decision through a transport, and keeps the result as evidence."""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from logitgate.cases.case import Case, CaseSet, holds_out, window_dates
from logitgate.cases.profile import profile_of
from logitgate.cases.sets import decision_cases, teaching_cases
from logitgate.certification.certificate import Certificate, assess
from logitgate.errors import InputError, LogitgateError
from logitgate.evidence import store
from logitgate.evidence.bounds import promised
from logitgate.evidence.conclusion import Conclusion, percent
from logitgate.evidence.heads import head_path
from logitgate.evidence.looks import Looks, held_out_states, looks_path
from logitgate.evidence.private import blurred, keyed
from logitgate.evidence.run_file import UnreadableRunError, read_run, write_run
from logitgate.evidence.runs import CertificationTerms, Run, SampleFacts, Scored, ScorerIdentity
from logitgate.files.writing import locked, write_whole
from logitgate.learning.diagnostics import DIAGNOSTIC_FITS, LearningDiagnostics, diagnose
from logitgate.learning.heads import current_head, score_with_head, ticker, training_set
from logitgate.manifest import Decision
from logitgate.scoring.features import FeatureReader
from logitgate.scoring.score import (
    KEY_DIGITS,
    Connection,
    earlier_scores,
    identify,
    keep_scores,
    row_key,
    score,
)
from logitgate.statistics.threshold import rounded_down
from logitgate_adapter.contract.decisions import short_hash
from logitgate_adapter.engine.head import Head


@dataclass(frozen=True, kw_only=True)
class Certification:
    """The result of certifying one decision on one target."""

    run: Run
    """The whole run. Unlike evidence, it has the cases' ids, text and timing, and so a cost."""
    certificate: Certificate
    min_coverage: float
    cases: CaseSet | None = None
    """The cases with their text, or None if the verdict came from earlier evidence alone."""
    head: Head | None = None
    new_head: bytes | None = None
    """The head's file, if it was learned just now."""
    diagnostics: LearningDiagnostics | None = None
    reused: int = 0
    """How many cases were not sent to the target, since their scores or features were at hand."""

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
        """Writes the evidence, any new head, and the look. It returns the evidence's path.

        It does so even if nothing is certified, so that the gate can say why.
        """
        header = self.run.header
        path = store.evidence_path(folder, header.title, header.origin)
        with locked(looks_path(folder, header.title)):
            looks = Looks.at(folder, header.title, held_out_states(self.run))
            self.record(looks, path.stem)
            if looks.looks:
                looks.write(folder, header.title)
        if self.new_head:
            write_whole(self.head_path(folder), self.new_head)
        write_run(path, self._evidence())
        if header.origin.instance_type:  # The gate compares only such evidence with the baseline.
            self._key_baseline(folder)
        return path

    def _key_baseline(self, folder: Path) -> None:
        """Brings a baseline from before the cases were private under their key."""
        path, key = (
            store.baseline_path(folder, self.run.header.title),
            self.cases and self.cases.key,
        )
        if key and (run := whole_run(path)) and run.header.policy and not run.header.hash_key:
            write_run(path, blurred(keyed(run, key)))

    def record(self, looks: Looks, evidence: str) -> None:
        """Counts this look, unless it left the held-out cases unopened."""
        if (look := self.run.header.look) and look.opened:
            looks.record(look, self.run, evidence, passed=self.verdict is Conclusion.PASS)

    def head_path(self, folder: Path) -> Path:
        header = self.run.header
        return head_path(folder, header.title, header.origin.sha256, header.origin.prompt)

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
            replace(self._compact(case), id=None, text=None, seconds=None, flipped=None)
            for case in self.run.cases
        ]
        cases.sort(
            key=lambda case: (case.must_pass, case.hash, case.label, case.group, case.recency)
        )
        run = Run(self.run.header.model_copy(update={"pace": None}), cases)
        return blurred(run) if run.header.hash_key else run

    def _compact(self, case: Scored) -> Scored:
        """Keeps only what the verdict needs of a head's logits, of which there may be 255."""
        if not (self.head and case.logits and (judged := case.judged(self.certificate.policy, ()))):
            return case
        confidence = rounded_down(judged.confidence)
        return replace(case, logits=(), chosen=judged.choice, confidence=confidence)


def certify(
    connection: Connection,
    folder: Path,
    name: str,
    decision: Decision,
    *,
    cases: CaseSet | None = None,
    flip_cases: int = 0,
    rescore: bool = False,
    with_diagnostics: bool = False,
) -> Certification:
    """Scores a decision's cases on a target and derives its policy. Writes nothing to `folder`.

    It sends plain rows, so the target need not serve the decision yet. A caller that already has
    the result of `decision_cases` can pass it as `cases`. Unless `rescore` is set, cases that this
    scorer has read before are not sent. `with_diagnostics` is for a learned decision's report.
    """
    cases = cases or decision_cases(folder, name, decision)
    terms = store.terms_of(folder, decision, cases.checksums)
    tested = tested_cases(cases, learned=decision.learn)
    held = [it for it in cases.drawn if holds_out(it.group_id, learned=decision.learn)]
    looks, added = Looks.before(folder, name, held), _added_options(folder, name, decision)

    def judged(run: Run, head: Head | None = None) -> Certification:
        found = certification_of(
            with_facts(run, tested, cases, added), decision, terms, looks, head
        )
        return replace(found, cases=cases)

    if not decision.learn:
        run, reused = _score_prompted(connection, folder, name, tested, flip_cases, rescore=rescore)
        return replace(judged(run), reused=reused)
    if flip_cases:
        raise InputError("a head is learned for one order of the options", "leave --flip-cases out")
    reader = FeatureReader(connection, fresh=rescore)
    _require_identity(reader.origin)
    named, teaching = decision.named(name), teaching_cases(cases)
    head, file, training = current_head(reader, folder, name, decision, teaching)
    run = score_with_head(reader, head, named, tested)
    _require_one_scorer(reader.origin, run)
    found = judged(run, head)
    if with_diagnostics:
        training = replace(training or training_set(reader, named, teaching), pairs=head.pairs)
        step = "Measuring the learning curve"
        tick = ticker(connection.progress, step, len(teaching), DIAGNOSTIC_FITS)
        limits = promised(found.run.header, terms)
        found = replace(found, diagnostics=diagnose(training, head, limits, tick))
    return replace(found, new_head=file, reused=reader.reused)


def look_id(run: Run, terms: CertificationTerms) -> str:
    """Hashes what makes a look new. Pools share it, and so do other values of the bounds."""
    origin = run.header.origin
    cases = sorted(
        [it.hash, it.label, it.own_sample, *filter(None, [it.group])]
        for it in run.cases
        if not it.must_pass
    )
    model = [origin.sha256 or origin.fingerprint, origin.prompt, run.header.head]
    return short_hash(json.dumps([terms.decision_version, terms.abstain, model, cases]))


def certification_of(
    run: Run, decision: Decision, terms: CertificationTerms, looks: Looks, head: Head | None
) -> Certification:
    """Judges a scored run as the next of these looks, or as the earlier one that it repeats."""
    earlier, look = run.header.policy, looks.look(look_id(run, terms), terms)
    header = run.header.model_copy(update={"terms": terms, "look": look})
    certificate = assess(
        Run(header, run.cases),
        terms,
        stored_temperature=earlier.temperature if earlier else None,
        head=head,
        opened=True if looks.entry(look.id, terms) else None,  # Another pool has spent the look.
    )
    look = look.model_copy(update={"opened": certificate.opened})
    return Certification(
        run=Run(header.model_copy(update={"policy": certificate.policy, "look": look}), run.cases),
        certificate=certificate,
        min_coverage=decision.min_coverage,
        head=head,
    )


def tested_cases(cases: CaseSet, *, learned: bool) -> Sequence[Case]:
    """Returns the cases that evidence holds. Those that teach a head are in the head's file."""
    return [
        case
        for case in cases.cases
        if not (learned and case.drawn) or holds_out(case.group_id, learned=True)
    ]


def with_facts(run: Run, scored: Sequence[Case], cases: CaseSet, added: Collection[str]) -> Run:
    """Adds to a run what its files of cases show, so that the gate can do without them.

    `scored` has the case of each of the run's rows, and `added` the options that are new.
    """
    teaching = teaching_cases(cases, learned=bool(run.header.head))
    # Examples may be of any form, and only the drawn cases show which forms the test has seen.
    profile = profile_of([case for case in teaching if case.drawn])
    known = {*added, *cases.announced}
    known -= {case.label for case in cases.cases if not case.must_pass}
    facts = SampleFacts(
        labels=dict(sorted(cases.labels.items())),
        profile=profile,
        newest=window_dates(cases.drawn),
        unsampled=tuple(option for option in run.header.option_ids if option in known),
    )
    rows = [
        replace(row, unlike_cases=True) if profile and not profile.admits(case.text) else row
        for case, row in zip(scored, run.cases, strict=True)
    ]
    return Run(run.header.model_copy(update={"facts": facts}), rows)


def _score_prompted(
    connection: Connection,
    folder: Path,
    name: str,
    cases: Sequence[Case],
    flip_cases: int,
    *,
    rescore: bool,
) -> tuple[Run, int]:
    """Returns the run, and how many of its scores were at hand."""
    header, known = identify(connection, name), {}
    _require_identity(header.origin)
    if not rescore:
        earlier = whole_run(store.evidence_path(folder, name, header.origin))
        known = earlier_scores(connection.transport, header.origin, cases, earlier)
    scoring = score(connection, header, cases, flip_cases=flip_cases, known=known)
    _require_one_scorer(header.origin, scoring.run)
    scoring.require_settled()
    if scoring.run.header.hash_key:  # Private evidence has no logits for the next run to reuse.
        keep_scores(cases, scoring.run)
    rows = [
        replace(scored, key=row_key(case.row)[:KEY_DIGITS])
        for case, scored in zip(cases, scoring.run.cases, strict=True)
    ]
    return Run(scoring.run.header, rows), len(known)


def _added_options(folder: Path, name: str, decision: Decision) -> Collection[str]:
    """Returns the options that are newer than some evidence, and that no sample has shown since."""
    ids, added = {it.id for it in decision.options if not it.abstain}, set[str]()
    for evidence in store.read_evidence(folder, name)[0]:
        facts = evidence.header.facts
        added |= ids.intersection(facts.unsampled if facts else ())
        added |= ids.difference(evidence.header.option_ids)
    return added


def whole_run(path: Path) -> Run | None:
    with suppress(UnreadableRunError):
        return read_run(path)
    return None


def _require_identity(origin: ScorerIdentity) -> None:
    if not (origin.fingerprint and origin.hardware):
        raise InputError(
            "this target reports no fingerprint and hardware, to which evidence is bound",
            "certify on logitgate's own /invocations, or measure this target with logitgate eval",
        )


def _require_one_scorer(origin: ScorerIdentity, run: Run) -> None:
    if (seen := run.header.origin) != origin:
        raise LogitgateError(
            f"the answers came from more than one scorer (hardware {seen.hardware}, fingerprint "
            f"{seen.fingerprint})",
            "wait for any update to end, or use certify --each-pool",
        )
