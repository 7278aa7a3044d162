"""Takes labels back from production: revises a decision with them, and certifies it again."""

import difflib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from logitgate.cases.case import SKIPPED, Case, asking, holds_out
from logitgate.cases.groups import grouped
from logitgate.cases.private import is_public, pin_private_files
from logitgate.cases.read import discreetly
from logitgate.cases.revision import Revision
from logitgate.cases.sets import read_file, refuse_if_threaded
from logitgate.certification.certify import Certification, certify
from logitgate.certification.default_model import default_model
from logitgate.certification.new import give_idle_endpoints
from logitgate.client.targets import Target
from logitgate.errors import InputError, listed
from logitgate.evidence.store import read_evidence
from logitgate.files.columns import FileOptions
from logitgate.files.git import keep_out_of_git
from logitgate.files.writing import locked
from logitgate.learning.changes import Changes, find_changes
from logitgate.manifest import Decision, load_decision
from logitgate.manifest.decision import NONE
from logitgate.manifest.discovery import decision_path
from logitgate.manifest.load import load_models
from logitgate.scoring.features import FeatureReader
from logitgate.scoring.score import Connect
from logitgate.terminal import Say
from logitgate.traffic.log import LogSource
from logitgate.traffic.outcomes import meaning_of
from logitgate.traffic.recheck import Recheck, recheck
from logitgate.traffic.samples import (
    Returned,
    new_labels,
    read_examples,
    read_returned,
)


@dataclass(kw_only=True)
class LearnResult:
    """What a decision has made of some labels."""

    found: str
    """A sentence about what the file is."""
    model: str = ""
    sampled: int = 0
    """How many rows of a random sample were new to the decision."""
    skipped: int = 0
    recheck: Recheck | None = None
    options: Sequence[str] = ()
    """The options that were added."""
    kept: int = 0
    retired: int = 0
    """How many earlier cases are still cases, and how many are not."""
    reason: str | None = None
    """Why they are not."""
    relabelled: Counter[tuple[str, str]] = field(default_factory=Counter)
    examples: int = 0
    notes: list[str] = field(default_factory=list)
    diff: Sequence[str] = ()
    files: dict[str, Path] = field(default_factory=dict)


def learn(
    name: str,
    file: str,
    examples: str | None,
    reading: FileOptions,
    log: LogSource | None,
    *,
    target: Target,
    connect: Connect,
    say: Say,
) -> tuple[LearnResult, Certification]:
    """The decision's file and its evidence change only at the end, when the verdict is known."""
    folder = Path(target.manifests)
    load_decision(folder, name)
    path = decision_path(folder, name)
    with locked(path.with_suffix(".learning")):  # A second run would lose this one's labels.
        before = path.read_bytes()
        pin_private_files(folder, name, say)
        decision = load_decision(folder, name)
        for given in map(Path, filter(None, [file, examples])):
            if not is_public(folder, given):
                keep_out_of_git(given, folder.parent, lambda it: say(f"note: {it}"))
        with discreetly():
            returned = read_returned(folder, name, decision, file, reading, log)
            more = read_examples(name, decision, examples, reading) if examples else []
            reviser = _Reviser(folder, name, decision, returned, more)
        reviser.take_examples(examples or file, related=reading.columns.get("group") != NONE)
        lesson = reviser.lesson
        lesson.model = target.model or reviser.usual_model(target, connect)
        with connect(replace(target, model=lesson.model)) as connection:
            if lesson.sampled:
                reviser.take_sample(FeatureReader(connection))
            revised = reviser.revised()
            result = certify(connection, folder, name, revised, with_diagnostics=revised.learn)
        reviser.revision.write()
        lesson.files = {"decision": path, "evidence": result.save(folder)}
    if result.head:
        lesson.files["head"] = result.head_path(folder)
        lesson.notes += give_idle_endpoints(folder, lesson.model, name)
    old, new = (it.decode(errors="replace").splitlines() for it in (before, path.read_bytes()))
    lesson.diff = [it for it in difflib.ndiff(old, new) if it[0] in "+-"]
    return lesson, result


def _check_usable(name: str, decision: Decision, returned: Returned, more: Sequence[Case]) -> None:
    headless = f"{name} has no head that rows could teach"
    if more and not decision.learn:
        raise InputError(headless, "add learn: true to its file, or leave --examples out")
    if not (returned.sample or decision.learn):
        fix = "add learn: true to its file, or give it a sheet from logitgate sample"
        raise InputError(f"{returned.found} {headless}", fix)
    if not (returned.sample or decision.cases):
        fix = f"draw one with logitgate sample {name}, and give these rows as --examples then"
        raise InputError(f"{returned.found} {name} has no random sample to certify on yet", fix)


class _Reviser:
    """One run of `learn`, which collects its changes in a revision and its findings in a lesson."""

    def __init__(
        self, folder: Path, name: str, decision: Decision, returned: Returned, more: Sequence[Case]
    ) -> None:
        self._folder, self._name, self._decision = folder, name, decision
        self._files = [read_file(folder, name, decision, it).cases for it in decision.examples]
        cases = read_file(folder, name, decision, decision.cases).cases if decision.cases else []
        files = zip(decision.examples, self._files, strict=True)
        self._older = [case for file, rows in files if file.older for case in rows]
        returned = returned.beside(decision, cases, self._older)
        _check_usable(name, decision, returned, more)
        offered = [*returned.examples, *more] if decision.learn else []
        options = new_labels(returned.sample or offered, decision)
        self.lesson = LearnResult(found=returned.found, options=options)
        self.revision = Revision(folder, name, decision)
        self.revision.add_options(options)
        self._worded = self.revision.decision
        named = self._worded.named(name)
        self._files = [asking(rows, named) for rows in self._files]
        self._earlier = asking((it for it in cases if not returned.includes(it)), named)
        self._merge(returned.sample, asking(filter(returned.includes, cases), named))
        self._offered = self._labelled(offered, "examples are left out")
        self._new_examples, self._are_related = list[Case](), True

    def take_examples(self, file: str, *, related: bool) -> None:
        """A row that is older than the cases keeps its label, which a sample may have changed."""
        known = {case.hash: case.label for rows in self._files for case in rows}
        latest = {it.hash: it for it in self._offered if it.label != SKIPPED}
        for case in self._older:
            latest.pop(case.hash, None)
        self._new_examples = [it for it in latest.values() if known.get(it.hash) != it.label]
        self.lesson.examples, self._are_related = len(self._new_examples), related
        if related and self._new_examples and not any(it.tickets for it in self._new_examples):
            fix = "pass --group-column none"
            refuse_if_threaded(self._sample or self._earlier, file, "of ticket ids", fix)

    def usual_model(self, target: Target, connect: Connect) -> str:
        """Returns the model of the decision's evidence, or picks one for a first head."""
        pinned = load_models(self._folder)
        evidence = [it.origin for it in read_evidence(self._folder, self._name)[0]]
        served = [it for it in evidence if it.instance_type] or evidence
        models = sorted({it.model for it in served if it.model and it.model in pinned})
        if len(models) == 1:
            return models[0]
        if models or not self._decision.learn:
            has = f"evidence for {' and '.join(models)}" if models else "no evidence"
            raise InputError(f"{self._name} has {has}", "choose a model with --model")
        teaching = self._teaching(grouped(self._sample or self._earlier))
        labelled = [case for case in teaching if case.label != SKIPPED]
        model, reason = default_model(target, connect, self._worded.named(self._name), labelled)
        self.lesson.notes.append(reason)
        return model

    def take_sample(self, reader: FeatureReader) -> None:
        """Splits the sample, and then lets its teaching rows decide on the earlier cases."""
        lesson, decision, count = self.lesson, self._decision, len(self._earlier)
        alone = grouped(self._sample)
        together = grouped([*self._earlier, *self._sample]) if count else alone
        # A row's group, and so its side, may depend on whether the earlier cases are kept.
        either_way = {case.row.id for case in self._teaching(alone)}
        teaching = [it for it in self._teaching(together[count:]) if it.row.id in either_way]
        unseen = [case for case in alone if case.row.id in self._unseen]
        lesson.recheck = recheck(reader, self._folder, self._name, decision, unseen, teaching)
        changes = self._changes(reader, together[:count], teaching)
        for place, rows in enumerate(self._files):
            self.revision.outdate_examples(place, self._relabelled(rows, changes))
        if not changes.reason:
            self.revision.set_cases([*self._earlier, *self._sample])
            lesson.kept = count
            return
        self.revision.set_cases(self._sample)
        lesson.retired, lesson.reason = count, changes.reason
        if decision.learn and decision.cases:
            # A committed file is copied, as all files of a decision with a key are private.
            as_they_are = decision.cases if decision.cases.private else self._earlier
            retired = self._relabelled(self._earlier, changes) or as_they_are
            self.revision.add_examples(retired, older=True, related=True)

    def revised(self) -> Decision:
        if rows := self._new_examples:  # They come last, as the later of two labels is taken.
            self.revision.add_examples(rows, older=bool(self._sample), related=self._are_related)
        self.revision.write(only_check=True)
        return self.revision.decision

    def _merge(self, given: Sequence[Case], stored: Sequence[Case]) -> None:
        """Adds to the sample's stored rows. A copy of a sheet may have gaps that another filled."""
        known = {case.row.id: case for case in stored}
        unseen = {
            it.row.id: it
            for it in self._labelled(given, "rows count as skipped")
            if it.row.id not in known or it.label not in (known[it.row.id].label, SKIPPED)
        }
        self._sample, self._unseen = [*(known | unseen).values()], unseen.keys()
        self.lesson.sampled = len(unseen)
        self.lesson.skipped = sum(case.label == SKIPPED for case in self._sample)

    def _changes(
        self, reader: FeatureReader, earlier: Sequence[Case], teaching: Sequence[Case]
    ) -> Changes:
        decision, key = self._decision, self.revision.key
        examples = [replace(case, example=True) for rows in self._files for case in rows]
        rows = [*earlier, *examples] if decision.learn else self._teaching(earlier)
        return find_changes(
            reader,
            self._worded.named(self._name),
            *([replace(case, key=key) for case in it] for it in (rows, teaching)),
            max_error=decision.max_error,
            learned=decision.learn,
        )

    def _relabelled(self, rows: Sequence[Case], changes: Changes) -> list[Case] | None:
        """Returns the rows with their new labels, or None if none has one."""
        labels = [changes.relabelled.get((it.hash, it.label), it.label) for it in rows]
        pairs = list(zip(rows, labels, strict=True))
        moved = Counter((case.label, label) for case, label in pairs if case.label != label)
        self.lesson.relabelled += moved
        return [replace(case, label=label) for case, label in pairs] if moved else None

    def _labelled(self, rows: Sequence[Case], fate: str) -> list[Case]:
        """Gives each row the option that its label means, and `SKIPPED` if there is none.

        Such a label may be a customer's words, so the note gives only its place.
        """
        options = {it: meaning_of(it, self._worded) for it in {case.label for case in rows}}
        if strays := [case.place for case in rows if not options[case.label]]:
            self.lesson.notes.append(
                f"{len(strays):,} {fate}, as their label is no option, and is too rare in the "
                f"sample, or too like a customer's text, to become one: {listed(strays)}."
            )
        known = (replace(case, label=options[case.label] or SKIPPED) for case in rows)
        return asking(known, self._worded.named(self._name))

    def _teaching(self, rows: Sequence[Case]) -> list[Case]:
        return [it for it in rows if not holds_out(it.group_id, learned=self._decision.learn)]
