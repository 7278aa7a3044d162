"""Formats a `Report` as text for people, and as JSON for programs."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from logitgate.certification.advice import Advice
from logitgate.evidence.conclusion import percent
from logitgate.evidence.runs import Scored
from logitgate.reports.report import Report, Side
from logitgate.statistics.metrics import Rate, flips, latency_ms
from logitgate.terminal import aligned, screen, shortened

MAX_OPTIONS = 16
"""The most options that a table in the terminal, or a confusion matrix, shows."""
CHANGES_SHOWN = 20
ADVICE_SHOWN = 5
FORECAST_TITLE = "A forecast from the teaching cases, which is no certificate:"
_CANDIDATES = {"model": "the model alone", "words": "the words alone", "both": "both"}


def figure_rows(sides: Sequence[Side]) -> list[list[str]]:
    """Returns a row for each figure that any side has: its name, then each side's value."""
    columns = list(map(_figures, sides))
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    return [[cell or "-" for cell in row] for row in rows if any(row[1:])]


def common_options(side: Side) -> list[str]:
    """Returns the options that are most often the label, in the decision's order."""
    recall = side.metrics.recall
    most = sorted(recall, key=lambda name: -recall[name].total)[:MAX_OPTIONS]
    return [name for name in recall if name in most]


def as_text(findings: Report) -> str:
    sides = findings.sides
    scorers, *rest = figure_rows(sides)
    if sides[1:]:  # Two scorers' names would be wider than a terminal.
        names = ["old run", "new run"]
        blocks = [
            aligned(list(zip(names, scorers[1:], strict=True))),
            aligned([["", *names], *rest]),
        ]
    else:
        blocks = [aligned([scorers, *rest]), _option_table(sides[0])]
    if changed := findings.changed:
        rows = [
            [
                shortened(new.name),
                new.label,
                answer(old),
                answer(new),
                (new.text or old.text or "")[:60],
            ]
            for old, new in changed[:CHANGES_SHOWN]
        ]
        more = len(changed) - len(rows)
        blocks.append(aligned([["changed", "label", "old run", "new run", ""], *rows]))
        blocks[-1] += [f"and {more:,} more, which --json lists"] if more else []
    verdict = f"{findings.verdict}: " if findings.verdict else ""
    if findings.advice and sides[0].run.header.head:
        blocks += _advice_tables(findings.advice)
    remarks = [f"note: {note}" for note in findings.notes]
    remarks += [f"warning: {warning}" for warning in findings.warnings]
    blocks += [remarks, [verdict + findings.sentence]]
    return screen(blocks)


def as_json(findings: Report) -> dict[str, Any]:
    common = {
        "title": findings.title,
        "verdict": findings.verdict,
        "sentence": findings.sentence,
        "notes": findings.notes,
        "warnings": findings.warnings,
        **(_advice_fields(findings.advice) if findings.advice else {}),
        **({"next": "\n\n".join(map(str, findings.next_steps))} if findings.next_steps else {}),
        **findings.fields,
    }
    if len(findings.sides) == 1:
        return common | _fields(findings.sides[0])
    changed = [
        {"id": new.name, "label": new.label, "baseline": old.choice, "candidate": new.choice}
        for old, new in findings.changed
    ]
    return common | {side.name: _fields(side) for side in findings.sides} | {"changed": changed}


def answer(case: Scored) -> str:
    return case.choice or f"failed: {case.error}"


def share(rate: Rate) -> str:
    return f"{rate.share:.1%}" if rate.total else "-"


def weakest_first(side: Side) -> list[str]:
    """Returns every option, from the lowest recall up. Those without cases come last."""
    recall = side.metrics.recall
    return sorted(recall, key=lambda name: (not recall[name].total, recall[name].share or 0))


def candidate_rows(advice: Advice) -> list[list[str]]:
    found = advice.diagnostics.candidates if advice.diagnostics else {}
    rows = [
        [_CANDIDATES[key], f"{it.accuracy:.1%}", f"{it.coverage:.1%}"] for key, it in found.items()
    ]
    return [["reading", "accuracy", "could automate"], *rows]


def forecast_rows(advice: Advice) -> list[list[str]]:
    found = advice.forecasts.values()
    return [
        ["max_error", *map(percent, advice.forecasts)],
        ["would automate", *(f"{it.share:.0%}" if it.share else "none" for it in found)],
        ["chance of a pass", *(f"{round(it.chance, 1):.0%}" for it in found)],
    ]


def _advice_tables(advice: Advice) -> list[list[str]]:
    confused = [
        [*map(shortened, it.options), f"{it.errors:,} of {it.cases:,}"]
        for it in advice.confusions[:ADVICE_SHOWN]
    ]
    suspects = [
        [
            shortened(it.case.name, 20),
            *(shortened(name, 32) for name in (it.case.label, answer(it.case))),
            (it.case.text or "")[:50],
        ]
        for it in advice.suspects[:ADVICE_SHOWN]
    ]
    blocks = [
        aligned([["often confused", "with", "teaching cases"], *confused]) if confused else [],
        aligned([["check case", "labelled", "looks like", ""], *suspects]) if suspects else [],
    ]
    if advice.diagnostics and advice.outlook:
        steps = [
            [f"{step.cases:,}", f"{step.accuracy:.1%}", f"{step.coverage:.1%}"]
            for step in advice.diagnostics.curve
        ]
        table = aligned([["learning from", "accuracy", "could automate"], *steps])
        blocks += [[*table, advice.outlook], aligned(candidate_rows(advice))]
        blocks.append([FORECAST_TITLE, *aligned(forecast_rows(advice))])
    return blocks


def _advice_fields(advice: Advice) -> dict[str, Any]:
    diagnostics = advice.diagnostics
    return {
        "confusions": list(map(asdict, advice.confusions)),
        "suspect_labels": [
            {"id": it.case.name, "label": it.case.label, "choice": it.case.choice}
            for it in advice.suspects
        ],
        "learning_curve": diagnostics and list(map(asdict, diagnostics.curve)),
        "candidates": diagnostics and asdict(diagnostics)["candidates"],
        "forecasts": [{"max_error": bound, **asdict(it)} for bound, it in advice.forecasts.items()],
    }


def _option_table(side: Side) -> list[str]:
    precision, recall = side.metrics.precision, side.metrics.recall
    many = len(recall) > MAX_OPTIONS
    rows = [
        [shortened(name), f"{recall[name].total:,}", share(precision[name]), share(recall[name])]
        for name in (weakest_first(side)[: 2 * ADVICE_SHOWN] if many else recall)
    ]
    more = len(recall) - len(rows)
    table = aligned([["option", "cases", "precision", "recall"], *rows])
    return table + (
        [f"and {more:,} options with a recall as high or no cases, which --json lists"]
        if more
        else []
    )


def _figures(side: Side) -> dict[str, str]:
    metrics, certificate, pace = side.metrics, side.certificate, side.run.header.pace
    latency, cost = latency_ms(side.run.cases), side.run.cost_per_thousand
    threshold = certificate.policy.threshold if certificate else None
    coverage = certificate.coverage if certificate else None
    tally = certificate.step.automated if certificate and threshold is not None else None

    def number(value: float | None, form: str = ".3f") -> str:
        return "" if value is None else format(value, form)

    def rate(value: Rate) -> str:
        return str(value) if value.total else ""

    return {
        "scorer": str(side.run.header.origin),
        "accuracy": str(metrics.accuracy),
        "failed rows": number(sum(metrics.failed.values()) or None, ","),
        "temperature": number(certificate.policy.temperature if certificate else None),
        "threshold": number(threshold),
        "automates": number(coverage, ".1%"),
        "automated and wrong": f"{tally.errors:,} of {tally.cases:,}" if tally else "",
        "unfamiliar states": rate(side.unfamiliar),
        "NLL": number(metrics.nll),
        "Brier": number(metrics.brier),
        "ECE": number(metrics.ece),
        "flips on reordering": rate(flips(side.run.cases)),
        "flips when automated": rate(side.automated_flips),
        "latency": ", ".join(f"{name} {value:,.0f} ms" for name, value in latency.items()),
        "throughput": f"{pace.per_second:,.1f}/s, {pace.concurrency} in flight" if pace else "",
        "cost per thousand": f"${cost:.4f}" if cost else "",
        "per thousand automated": f"${cost / coverage:.4f}" if cost and coverage else "",
    }


def _fields(side: Side) -> dict[str, Any]:
    metrics, certificate, header = side.metrics, side.certificate, side.run.header
    fields = {
        "origin": header.origin.model_dump(),
        "accuracy": metrics.accuracy.as_json(),
        "failed": dict(metrics.failed),
        "options": {
            name: {
                "cases": recall.total,
                "precision": metrics.precision[name].share,
                "recall": recall.share,
            }
            for name, recall in metrics.recall.items()
        },
        "nll": metrics.nll,
        "brier": metrics.brier,
        "ece": metrics.ece,
        "aurc": side.curve.area,
        "flips": flips(side.run.cases).as_json(),
        "latency_ms": latency_ms(side.run.cases),
        "per_second": header.pace and header.pace.per_second,
        "cost_per_thousand": side.run.cost_per_thousand,
    }
    if not certificate:
        return fields
    tallies = certificate.step.tallies.items()
    return fields | {
        "temperature": certificate.policy.temperature,
        "threshold": certificate.policy.threshold,
        "policy_version": certificate.policy.version,
        "coverage": certificate.coverage,
        "automated": asdict(certificate.step.automated),
        "misses": {it.options[0]: asdict(tally) for it, tally in tallies if it.key == "max_miss"},
        "rare_misses": next(
            (asdict(tally) for it, tally in tallies if it.key == "max_rare_miss"), None
        ),
        "automated_flips": side.automated_flips.as_json(),
    }
