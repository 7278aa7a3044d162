"""Checks a decision's logged answers against its evidence and against their known outcomes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from operator import attrgetter
from pathlib import Path

from logitgate.errors import InputError
from logitgate.evidence.bounds import DEFAULT_MAX_RARE_MISS, promised
from logitgate.evidence.run_file import read_run
from logitgate.evidence.runs import CertificationTerms
from logitgate.evidence.store import Evidence, read_evidence
from logitgate.files.columns import FileOptions
from logitgate.manifest import Decision, load_decision, load_decisions
from logitgate.statistics.drift import mix_shift, value_shift
from logitgate.statistics.metrics import Rate
from logitgate.traffic.audit_result import Audit, Drift, Overturned, PolicyAudit, Stratum
from logitgate.traffic.filled_sheet import Sheet, outcomes_of, read_sheet
from logitgate.traffic.log import Logged, LogSource, last_answers
from logitgate.traffic.outcomes import option_of, read_outcomes
from logitgate.traffic.spot_checks import NO_OPTION, Check, check_bounds
from logitgate_adapter.contract.decisions import Action, Reason

_Key = tuple[str, str | None]
"""The versions of a wording and of a policy. Two wordings may have the same policy."""


def audit(
    folder: Path, name: str, log: LogSource, files: Sequence[Path], reading: FileOptions
) -> Audit:
    """Tests each certificate on the answers logged under it, against outcomes or sheets."""
    decision = load_decision(folder, name)
    sheets, outcomes = _read(folder, name, decision, files, reading)
    version, evidence = decision.named(name).version, _evidence(folder, name)
    wordings = {key[0]: it.header.option_ids for key, it in evidence.items()} | {version: ()}
    logged, drawn, unlogged = last_answers(log, name), None, 0
    if sheets:
        outcomes, unlogged = outcomes_of(sheets, logged, decision)
        drawn = outcomes.keys()
        logged = [it._replace(spot_check=it.id in drawn) for it in logged]
    served: dict[_Key, list[Logged]] = defaultdict(list)
    for item in logged:
        served[item.decision_version, item.policy_version].append(item)
    own = {
        key: items
        for key, items in served.items()
        if key in evidence or (key[0] in wordings and key[1] is None)
    }
    if not own:
        raise InputError(
            f"the log's {len(logged):,} answers are of another wording or policy of {name} than "
            f"{folder} holds",
            "check out the commit that is deployed, and audit before you run learn",
        )
    answers = [item for items in own.values() for item in items]
    labels, absent, shared = _join(logged, outcomes)
    given = {it.id: (labels[it.id], it.decision_version) for it in answers if it.id in labels}
    options = {it: option_of(it[0], decision, wordings[it[1]]) for it in set(given.values())}
    known = {id: options[it] or NO_OPTION for id, it in given.items()}

    certified = {key: items for key, items in own.items() if key in evidence}
    policies = _test(certified, evidence, known, version, drawn_only=bool(sheets))
    untested = sum(
        len(_with(Action.AUTOMATE, items))
        for key, items in served.items()
        if key not in evidence and not any(_replaces(it, items) for it in certified.values())
    )
    actions = {it: Overturned([_stratum(_with(it, answers), known, drawn)]) for it in Action}
    settled = actions[Action.AUTOMATE].known.total
    errors = [(it.automated, it.checks[0][0]) for it in policies]
    actions[Action.AUTOMATE] = Overturned(
        [Stratum(n, Rate(it.errors, it.known), len(it.missing)) for n, it in errors]
    )
    counts = {
        "Answers left out, as they are of another wording or policy": len(logged) - len(answers),
        "Outcomes whose id is not in the log": absent,
        "Rows of the sheet that are not in the log": unlogged,
        "Answers that the traffic guard sent to review": sum(
            it.reason == Reason.TRAFFIC_SHIFTED for it in answers
        ),
        "Outcomes left out, as several states share their id": shared,
        "Outcomes of automated answers left out, as they are not spot checks": (
            settled - actions[Action.AUTOMATE].known.total
        ),
    }
    checks = [it for _, bound in errors for it in bound.checks if it.answer.id in known]
    return Audit(
        name=name,
        from_sheet=bool(sheets),
        by_week=_rates(checks, _monday),
        by_option=_rates(checks, attrgetter("choice")),
        policies=policies,
        untested=untested,
        actions=actions,
        drift=[_drift(evidence[key], items) for key, items in certified.items()],
        new_labels=Counter(it[0] for it in given.values() if not options[it]),
        shared_ids=shared,
        notes=[f"{what}: {count:,}." for what, count in counts.items() if count],
    )


def _read(
    folder: Path, name: str, decision: Decision, files: Sequence[Path], reading: FileOptions
) -> tuple[list[Sheet], dict[str, str]]:
    """Returns the sheets, or else the labels of one file of outcomes by their ids."""
    sheets = [it for file in files if (it := read_sheet(folder, name, file, reading))]
    if len(sheets) == len(files):
        return sheets, {}
    if files[1:]:
        raise InputError("only sheets from logitgate sample add up", "give one file of outcomes")
    others = load_decisions(folder).keys() - {name}
    return [], read_outcomes(files[0], reading, {name: decision}, others)[name]


def _evidence(folder: Path, name: str) -> dict[_Key, Evidence]:
    """Different bounds may give the same policy, which then answers for the strictest of each."""
    found: dict[_Key, Evidence] = {}
    for item in read_evidence(folder, name)[0]:
        key = item.terms.decision_version, item.policy.version
        both = item.terms, found.get(key, item).terms
        misses = sorted((pair for it in both for pair in it.max_miss.items()), reverse=True)
        bounds: dict[str, object] = {
            "max_error": min(it.max_error for it in both),
            "max_miss": dict(misses),
        }
        bounds["max_rare_miss"] = min(both, key=_rare_bound).max_rare_miss
        found[key] = replace(item, terms=item.terms.model_copy(update=bounds))
    return found


def _rare_bound(terms: CertificationTerms) -> float:
    return terms.max_rare_miss or DEFAULT_MAX_RARE_MISS


def _rates(checks: Sequence[Check], key: Callable[[Logged], str]) -> dict[str, Rate]:
    totals = Counter(key(it.answer) for it in checks)
    wrong = Counter(key(it.answer) for it in checks if it.wrong)
    return {name: Rate(wrong[name], total) for name, total in sorted(totals.items())}


def _monday(answer: Logged) -> str:
    day = answer.time.astimezone(UTC).date()
    return str(day - timedelta(day.weekday()))


def _join(logged: Sequence[Logged], outcomes: Mapping[str, str]) -> tuple[dict[str, str], int, int]:
    """Returns the labels that belong to one answer each, and how many have none or several."""
    uses, labels = Counter(item.id for item in logged), defaultdict(set)
    for id, label in outcomes.items():
        if label:  # A data frame writes the id 12 as 12.0 if its column has an empty cell.
            labels[id if uses[id] else id.removesuffix(".0")].add(label)
    joined = {id: min(it) for id, it in labels.items() if uses[id] == len(it) == 1}
    absent = sum(not uses[id] for id in labels)
    return joined, absent, len(labels) - len(joined) - absent


def _test(
    served: Mapping[_Key, Sequence[Logged]],
    evidence: Mapping[_Key, Evidence],
    outcomes: Mapping[str, str],
    version: str,
    *,
    drawn_only: bool,
) -> list[PolicyAudit]:
    """With `drawn_only`, the answers of every action are sampled, and marked as spot checks."""
    checks = {}
    for key, items in served.items():
        tested = [it for it in items if it.spot_check or not drawn_only]
        if automated := _with(Action.AUTOMATE, items):
            limits = promised(evidence[key].header, evidence[key].terms)
            tested = tested if _with(Action.AUTOMATE, tested) else automated
            checks[key] = check_bounds(limits, tested, outcomes)
    tests = max(sum(it.can_fail for own in checks.values() for it in own), 1)

    def replaced_at(key: _Key) -> datetime | None:
        hardware = evidence[key].policy.hardware
        rivals = (it for other, it in served.items() if evidence[other].policy.hardware == hardware)
        return served[key][-1].time if any(_replaces(it, served[key]) for it in rivals) else None

    return [
        PolicyAudit(
            evidence=evidence[key],
            earlier_wording=key[0] != version,
            automated=len(_with(Action.AUTOMATE, served[key])),
            replaced_at=replaced_at(key),
            checks=[(it, it.verdict(tests)) for it in own],
        )
        for key, own in checks.items()
    ]


def _replaces(new: Sequence[Logged], old: Sequence[Logged]) -> bool:
    """Says whether most of `new` came after all of `old`. The two overlap while a release rolls."""
    return new[(len(new) - 1) // 2].time > old[-1].time


def _with(action: Action, answers: Sequence[Logged]) -> list[Logged]:
    return [item for item in answers if item.action is action]


def _stratum(
    answers: Sequence[Logged], outcomes: Mapping[str, str], drawn: Collection[str] | None
) -> Stratum:
    due = [item for item in answers if drawn is None or item.id in drawn]
    wrong = [item.choice != outcomes[item.id] for item in due if item.id in outcomes]
    return Stratum(len(answers), Rate(sum(wrong), len(wrong)), len(due) - len(wrong))


def _drift(evidence: Evidence, answers: Sequence[Logged]) -> Drift:
    policy = evidence.policy
    judged = [
        case.judged(policy, evidence.terms.abstain) for case in read_run(evidence.path).sample
    ]
    before = [item for item in judged if item]
    actions = [item.reason.action for item in before]
    now = [item.action for item in answers]
    shifts = {}
    if before:
        shifts = {
            "actions": mix_shift(actions, now),
            "choices": mix_shift([it.choice for it in before], [item.choice for item in answers]),
            "confidence": value_shift(
                [it.confidence for it in before], [item.confidence for item in answers]
            ),
        }
    return Drift(
        hardware=policy.hardware,
        policy_version=policy.version,
        answers=len(answers),
        automated_before=actions.count(Action.AUTOMATE) / max(len(actions), 1),
        automated_now=now.count(Action.AUTOMATE) / len(now),
        shifts=shifts,
    )
