"""Tests a decision's present certificate on a fresh sample, which it scores on this machine."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from logitgate.cases.case import Case, asking
from logitgate.certification.certificate import split_of
from logitgate.evidence.bounds import Limit, automated, promised
from logitgate.evidence.conclusion import Conclusion
from logitgate.evidence.store import read_evidence, terms_of
from logitgate.learning.heads import committed_head, score_with_head
from logitgate.manifest import Decision
from logitgate.scoring.features import FeatureReader
from logitgate.scoring.score import identify, score
from logitgate.statistics.exact_tests import Tally


@dataclass(frozen=True)
class Recheck:
    """How the certified threshold did on a sample, without the traffic guard."""

    tallies: Mapping[Limit, Tally]
    rows: int
    errors: Counter[tuple[str, str]]
    """The automated errors by label and choice, among the rows that will teach."""

    @property
    def verdict(self) -> Conclusion:
        if any(it.refuted for it in self.tallies.values()):
            return Conclusion.FAIL
        passes = all(it.passes for it in self.tallies.values())
        return Conclusion.PASS if passes else Conclusion.INCONCLUSIVE


def recheck(
    reader: FeatureReader,
    folder: Path,
    name: str,
    decision: Decision,
    sample: Sequence[Case],
    teaching: Sequence[Case],
) -> Recheck | None:
    """Returns None if no current evidence certifies a threshold for the reader's model.

    An endpoint's policy comes before this machine's, since that is the one which was served.
    """
    origin, named, terms = reader.origin, decision.named(name), terms_of(folder, decision)
    passing = [
        it
        for it in read_evidence(folder, name, decision)[0]
        if (it.origin.sha256, it.origin.prompt) == (origin.sha256, origin.prompt)
        and it.policy.threshold is not None
        and not it.stale(terms)
    ]
    if not (passing and sample):
        return None
    evidence = max(passing, key=lambda it: bool(it.origin.instance_type))
    policy, asked = evidence.policy, asking(sample, named)
    if head := committed_head(folder, name, decision, origin):
        run = score_with_head(reader, head, named, asked)
    else:
        scoring = score(reader.connection, identify(reader.connection, name), asked)
        scoring.require_settled()
        run = scoring.run
    rows = [
        replace(row, unlike_cases=bool(policy.profile and not policy.profile.admits(case.text)))
        for case, row in zip(sample, run.cases, strict=True)
    ]
    split, shown = split_of(rows, policy, terms.abstain), {case.row.id for case in teaching}
    return Recheck(
        {it: split.under(it).tally(0, it) for it in promised(evidence.header, terms)},
        len(rows),
        Counter(
            (row.label, row.choice or "")
            for case, row in zip(sample, rows, strict=True)
            if case.row.id in shown and not row.right and automated(row, policy, terms.abstain)
        ),
    )
