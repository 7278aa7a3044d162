"""The geometry of the reports' charts. plot.html draws them as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from logitgate.certification.choose import Choice
from logitgate.evidence.conclusion import percent
from logitgate.reports.report import Side
from logitgate.statistics.metrics import Curve
from logitgate.terminal import shortened

MAX_POINTS = 400
_RISK_CEILINGS = (0.02, 0.04, 0.08, 0.2, 0.4, 0.6, 0.8, 1)
_LETTER, _LINE, _GAP = 0.02, 0.06, 0.03
"""The width of a label's letter, its height and its distance from its dot, as shares of a plot."""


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
