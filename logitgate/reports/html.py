"""Renders findings as one HTML file of bounded size, with no script and nothing to fetch."""

from collections import Counter
from dataclasses import dataclass

import jinja2
import numpy as np

from logitgate.certification.advice import Advice
from logitgate.certification.choose import Choice
from logitgate.evidence.runs import Scored
from logitgate.reports import choice as choice_figures
from logitgate.reports import text
from logitgate.reports.charts import choice_chart, reliability_chart, risk_chart
from logitgate.reports.report import Report, Side
from logitgate.statistics.threshold import NEVER

MAX_MISTAKES = 25
MAX_CHANGES = 200


@dataclass(frozen=True)
class Mistake:
    case: Scored
    confidence: float
    automated: bool


def render(findings: Report) -> str:
    template = _template("report.html")
    sides, judged = findings.sides, findings.sides[-1]
    options = text.common_options(judged)
    columns, confusion = _confusion(judged, options)
    return template.render(
        findings=findings,
        judged=judged,
        figures=text.figure_rows(sides),
        forecasts=findings.advice and text.forecast_rows(findings.advice),
        candidates=findings.advice and text.candidate_rows(findings.advice),
        every_option=text.weakest_first(judged),
        reliability=reliability_chart(sides),
        risk=risk_chart(sides),
        options=options,
        columns=columns,
        confusion=confusion,
        mistakes=_suspects(findings.advice) if findings.advice else _mistakes(judged),
        changed=findings.changed[:MAX_CHANGES],
        failures=[case for case in judged.run.cases if _is_alarming(case)][:MAX_MISTAKES],
    ).lstrip()


def render_choice(choice: Choice) -> str:
    page = _template("choice.html").render(
        findings=choice, table=choice_figures.table(choice), chart=choice_chart(choice)
    )
    return page.lstrip()


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"share": text.share, "answer": text.answer, "show": format}
    return environment.get_template(name)


def _confusion(side: Side, options: list[str]) -> tuple[list[str], list[list[int]]]:
    """Returns the confusion matrix's column headings, and a row of counts for each of `options`."""
    places = {option: at for at, option in enumerate(options)}
    counts: Counter[tuple[str, int]] = Counter()
    for (label, choice), cases in side.metrics.confusion.items():
        counts[label, places.get(choice, len(options)) if choice else len(options) + 1] += cases
    headings = [*options, "(another)", "(failed)"]
    used = [
        at
        for at in range(len(headings))
        if at < len(options) or any(counts[label, at] for label in options)
    ]
    return [headings[at] for at in used], [[counts[label, at] for at in used] for label in options]


def _suspects(advice: Advice) -> list[Mistake]:
    return [Mistake(it.case, it.confidence, automated=False) for it in advice.suspects]


def _mistakes(side: Side) -> list[Mistake]:
    """Returns the wrong answers of which the model was most confident."""
    confidence, certificate = side.metrics.confidence, side.certificate
    automated = set()
    if certificate and (threshold := certificate.policy.threshold) is not None:
        over = np.flatnonzero(certificate.shown_part.confidence >= threshold).tolist()
        automated = {certificate.shown[at].hash for at in over}
    wrong = np.flatnonzero(side.metrics.wrong & (confidence > NEVER))
    worst = wrong[np.argsort(-confidence[wrong], kind="stable")[:MAX_MISTAKES]]
    return [
        Mistake(side.cases[at], confidence[at], side.cases[at].hash in automated) for at in worst
    ]


def _is_alarming(case: Scored) -> bool:
    return not case.answered or (case.must_pass and not case.right)
