"""Formats the comparison of a shadow with its endpoint, as text and as JSON."""

from dataclasses import asdict
from typing import Any

from logitgate.evidence.conclusion import Conclusion
from logitgate.releases.served import SHORT
from logitgate.terminal import aligned, screen, shortened
from logitgate.traffic.shadow import MOST_LISTED, Disagreement, ShadowComparison, SideBySide
from logitgate.traffic.shadow_accuracy import count
from logitgate.traffic.shadow_log import LeftOut
from logitgate_adapter.contract.decisions import Action
from logitgate_adapter.contract.telemetry import Variant

DISAGREEMENTS_SHOWN = 10
_PERCENTILES = (50, 95)
_LEFT_OUT = {
    LeftOut.REPEATED_IDS: "Ids left out, as they are repeated",
    LeftOut.EARLIER: "Answers left out, as they came before these two releases ran side by side",
    LeftOut.UNNAMED: "Answers left out, as their rows name no decision",
    LeftOut.PROBES: "Answers left out, as they are to the probes of promote and smoke",
    LeftOut.SHADOW_ONLY: "Requests left out, as only the shadow answered them",
    LeftOut.OTHER_DECISIONS: "Requests left out, as they are of other decisions",
    LeftOut.OUTCOMES: "Outcomes left out, as no request that was kept has their id",
}


def as_text(found: ShadowComparison) -> str:
    several = len(found.decisions) > 1
    figures = [*found.decisions.items(), *[("all", found.overall)] * several]
    header = ["decision", "compared", "agree", "automated", "p50 ms", "p95 ms", "unanswered"]
    verdicts = [
        f"{name}{' (advisory)' * it.advisory}: {it.accuracy.verdict}: {it.accuracy.sentence}"
        for name, it in found.decisions.items()
        if it.accuracy and several
    ]
    blocks = [
        _heading(found),
        aligned([header, *([name, *_cells(it)] for name, it in figures)]),
        _disagreements(found),
        [f"note: {note}" for note in _notes(found)],
        verdicts,
        [f"{found.verdict}: {_sentence(found)}"],
    ]
    return screen(blocks)


def as_json(found: ShadowComparison) -> dict[str, Any]:
    return {
        "verdict": found.verdict,
        "sentence": _sentence(found),
        "endpoint": found.endpoint,
        "percent": found.percent,
        "start": found.start.isoformat(),
        **{
            variant: {**model.model_dump(), "failures": found.failures[variant]}
            for variant, model in found.models.items()
        },
        "overall": _fields(found.overall),
        "decisions": {
            name: _fields(it)
            | {
                "advisory": it.advisory,
                "accuracy": it.accuracy
                and asdict(it.accuracy) | {"sentence": it.accuracy.sentence},
                "disagreements": [item._asdict() for item in it.disagreements],
            }
            for name, it in found.decisions.items()
        },
        "left_out": found.left_out,
        "notes": _notes(found),
    }


def _fields(it: SideBySide) -> dict[str, Any]:
    before, after = map(it.automation, Variant)
    change = None if before is None or after is None else after - before
    return {
        "agreement": it.agreement.as_json(),
        "automated": {"production": before, "shadow": after, "change": change},
        "latency_ms": {by: {f"p{n}": it.latency_ms(by, n) for n in _PERCENTILES} for by in Variant},
        "unanswered": {"count": it.unanswered, "share": it.unanswered_share},
        "outcomes": count(it.kinds, paired=True, known=True),
    }


def _heading(found: ShadowComparison) -> list[str]:
    rows = []
    for variant, model in found.models.items():
        codes = ", ".join(f"{n:,} {code}" for code, n in found.failures[variant].most_common())
        rows.append([variant, model.name, model.release[:SHORT], f"failures: {codes or 'none'}"])
    since = f"{found.start:%Y-%m-%d %H:%M} UTC"
    return [f"{found.endpoint} since {since}, with {found.percent}% copied", *aligned(rows)]


def _cells(it: SideBySide) -> list[str]:
    unanswered = f"{it.unanswered_share:.1%}"
    if not it.agreement.total:
        return ["0", "-", "-", "-", "-", unanswered]
    before, after = map(it.automation, Variant)
    automated = "never (advisory)" if it.advisory else f"{before:.1%} -> unknown"
    if not it.advisory and before is not None and after is not None:
        automated = f"{before:.1%} -> {after:.1%} ({100 * (after - before):+.1f})"
    times = [" -> ".join(f"{it.latency_ms(by, n):,.0f}" for by in Variant) for n in _PERCENTILES]
    return [f"{it.agreement.total:,}", f"{it.agreement.share:.1%}", automated, *times, unanswered]


def _disagreements(found: ShadowComparison) -> list[str]:
    """Lists a few, starting with those on which both variants would act without a person."""
    listed = [(name, item) for name, it in found.decisions.items() for item in it.disagreements]
    listed.sort(key=lambda pair: -_automating(pair[1]))
    rows = [
        [
            name,
            shortened(it.id, 64),
            f"{shortened(it.production)} ({it.production_action})",
            f"{shortened(it.shadow)} ({it.shadow_action})",
            shortened(it.outcome or ""),
        ]
        for name, it in listed[:DISAGREEMENTS_SHOWN]
    ]
    if not rows:
        return []
    more = found.overall.agreement.total - found.overall.agreement.count - len(rows)
    table = aligned([["disagree on", "id", "production", "shadow", "outcome"], *rows])
    rest = f"and {more:,} more; --json lists up to {MOST_LISTED:,} for each decision"
    return table + [rest] * bool(more)


def _automating(it: Disagreement) -> int:
    return [it.production_action, it.shadow_action].count(Action.AUTOMATE)


def _notes(found: ShadowComparison) -> list[str]:
    counted = [f"{_LEFT_OUT[why]}: {n:,}." for why, n in found.left_out.items() if n]
    estimate = "No log says which requests were copied, so the unanswered share is an estimate."
    return [*counted, *found.notes, *[estimate] * (found.percent < 100)]


def _sentence(found: ShadowComparison) -> str:
    judged = [it.accuracy for it in found.decisions.values() if it.accuracy]
    if not judged:
        return "Agreement does not say which is right. Give --outcomes for a verdict on accuracy."
    if len(judged) == 1:
        return judged[0].sentence
    names = ", ".join(name for name, it in found.verdicts.items() if it is found.verdict)
    return {
        Conclusion.PASS: f"The shadow is within the margin on {names}.",
        Conclusion.FAIL: f"The shadow is worse than production on {names}.",
        Conclusion.INCONCLUSIVE: f"These requests cannot tell if the shadow is worse on {names}.",
    }[found.verdict]
