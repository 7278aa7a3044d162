"""Renders findings as one HTML file of bounded size, with no script and nothing to fetch."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import jinja2
import numpy as np

from logitgate.certification.advice import Advice
from logitgate.certification.choose import Choice
from logitgate.evidence.runs import Scored
from logitgate.evidence.verdict import percent
from logitgate.reports import choice as choice_figures
from logitgate.reports import text
from logitgate.reports.findings import Report, Side
from logitgate.statistics.metrics import Curve
from logitgate.statistics.threshold import NEVER
from logitgate.terminal import shortened

MAX_POINTS = 400
_RISK_CEILINGS = (0.02, 0.04, 0.08, 0.2, 0.4, 0.6, 0.8, 1)
_LETTER, _LINE, _GAP = 0.02, 0.06, 0.03
"""The width of a label's letter, its height and its distance from its dot, as shares of a plot."""

MAX_MISTAKES = 25
MAX_CHANGES = 200


@dataclass(frozen=True)
class Point:
    """A point of a chart. `x` runs from 0 to 1 across the plot, and `y` from 0 to 1 up it."""

    x: float
    y: float
    size: float = 0
    caption: str = ""


@dataclass(frozen=True, kw_only=True)
class Mark:
    """A dot with a range through it, and a label beside it."""

    at: Point
    span: Sequence[Point]
    label: Point
    tone: str


@dataclass(frozen=True, kw_only=True)
class Chart:
    """The geometry of a chart, which plot.html draws as SVG."""

    lines: Sequence[Sequence[Point]]
    """One line for each side of the report. A point that has a size is also drawn as a dot."""
    guide: Sequence[Point] = ()
    y_most: float = 1
    x_ticks: Sequence[str] = ("0%", "25%", "50%", "75%", "100%")
    marks: Sequence[Mark] = ()

    @property
    def y_ticks(self) -> list[str]:
        return [percent(self.y_most * step / 4) for step in range(5)]


def reliability_chart(sides: Sequence[Side]) -> Chart:
    """Plots accuracy against confidence. A calibrated model lies on the diagonal."""
    lines = [
        [
            Point(
                item.confidence,
                item.accuracy,
                2.5 + 7 * (item.cases / len(side.cases)) ** 0.5,
                f"{item.cases:,} cases: {item.confidence:.1%} confident, {item.accuracy:.1%} right",
            )
            for item in side.metrics.bins
        ]
        for side in sides
    ]
    return Chart(lines=lines, guide=[Point(0, 0), Point(1, 1)])


def risk_chart(sides: Sequence[Side]) -> Chart:
    """Plots the error rate of the automated cases against the share of cases that are automated."""
    terms = sides[-1].run.header.terms
    bound = terms.max_error if terms else 0
    # The scale ignores coverage under 10%, where a single mistake can be a risk of 100%.
    risks = [side.curve.risk[side.curve.coverage >= 0.1].max(initial=0) for side in sides]
    most = next(top for top in _RISK_CEILINGS if top >= min(1, 1.1 * max(bound, *risks)))
    return Chart(
        lines=[_risk_line(side, most) for side in sides],
        guide=[Point(0, bound / most), Point(1, bound / most)] if bound else [],
        y_most=most,
    )


def choice_chart(choice: Choice) -> Chart:
    """Plots the share certified against cost, or against latency if some model has no price."""
    placed = [
        (it, figures, figures.cost_per_thousand if choice.priced else figures.latency_ms["p50"])
        for it in choice.contenders
        if (figures := it.evaluation)
    ]
    ticks = _log_ticks([value for *_, value in placed if value] or [1])
    marks: list[Mark] = []
    for contender, figures, value in placed:
        x = math.log((value or ticks[0]) / ticks[0]) / math.log(ticks[-1] / ticks[0])
        forecast = figures.forecast
        caption = f"{contender.name}: {forecast.share:.0%} certified, {forecast.chance:.0%} to pass"
        at = Point(x, forecast.share, 7 if contender is choice.chosen else 4.5, caption)
        label = _label(at, shortened(contender.name, 22), marks)
        span = [Point(x, forecast.low), Point(x, forecast.high)]
        marks.append(Mark(at=at, span=span, label=label, tone=contender.verdict))
    least, numbers = choice.plan.decision.min_coverage, map(_plain, ticks)
    return Chart(
        lines=[],
        guide=[Point(0, least), Point(1, least)] if least else [],
        x_ticks=[f"${it}" if choice.priced else it for it in numbers],
        marks=marks,
    )


def _log_ticks(values: Sequence[float]) -> list[float]:
    """Returns five round numbers, each the same multiple of the last, that enclose the values."""
    first = 10.0 ** math.floor(math.log10(min(values)))
    steps = (step * 10**power for power in count() for step in (2, 5, 10))
    step = next(step for step in steps if first * step**4 >= max(values))
    return [first * step**place for place in range(5)]


def _plain(number: float) -> str:
    return np.format_float_positional(number, 4, fractional=False, trim="-")


def _label(at: Point, text: str, others: Sequence[Mark]) -> Point:
    """Puts a label on the roomier side of its dot, and moves it up or down until it is clear."""

    def extent(dot: Point, letters: int) -> tuple[float, float]:
        reach = _GAP + _LETTER * letters
        return (dot.x - reach, dot.x) if dot.x > 0.5 else (dot.x, dot.x + reach)

    left, right = extent(at, len(text))
    taken = [
        other.label.y
        for other in others
        for start, end in [extent(other.at, len(other.label.caption))]
        if start <= right and left <= end
    ]
    start, step = max(at.y, _LINE / 2), -_LINE if at.y > 0.5 else _LINE
    y = next(y for y in count(start, step) if all(abs(y - it) > 0.9 * _LINE for it in taken))
    return Point(at.x - _GAP if at.x > 0.5 else at.x + _GAP, y, caption=text)


def _risk_line(side: Side, most: float) -> list[Point]:
    curve, certificate = side.curve, side.certificate
    points = [Point(curve.coverage[at], min(1, curve.risk[at] / most)) for at in _thinned(curve)]
    if certificate and certificate.coverage:
        tally = certificate.step.automated
        risk = tally.errors / tally.cases
        caption = f"The threshold: {certificate.coverage:.1%} automated, {risk:.1%} of them wrong"
        points.append(Point(certificate.coverage, risk / most, 5.5, caption))
    return sorted(points, key=lambda point: point.x)


def _thinned(curve: Curve) -> list[int]:
    count = len(curve.risk)
    return sorted({round(at) for at in np.linspace(0, count - 1, min(count, MAX_POINTS))})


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
        figures=text.figure_rows(sides, findings.advice),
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
