"""The geometry of the report's two charts. The template draws them as SVG."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from logitgate.certification.report.findings import Side
from logitgate.certification.statistics.metrics import Curve
from logitgate.evidence.verdict import percent

MAX_POINTS = 400
_RISK_CEILINGS = (0.02, 0.04, 0.08, 0.2, 0.4, 0.6, 0.8, 1)


@dataclass(frozen=True)
class Point:
    """A point of a chart. `x` runs from 0 to 1 across the plot, and `y` from 0 to 1 up it."""

    x: float
    y: float
    size: float = 0
    caption: str = ""


@dataclass(frozen=True, kw_only=True)
class Chart:
    lines: Sequence[Sequence[Point]]
    """One line for each side of the report. A point that has a size is also drawn as a dot."""
    guide: Sequence[Point] = ()
    y_most: float = 1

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
