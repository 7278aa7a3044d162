"""`logitgate doctor`"""

from typing import TYPE_CHECKING, Annotated

import typer

from logitgate.cli import options
from logitgate.cli.display import findings_json, show_findings
from logitgate.terminal import DEFAULT_MANIFESTS

if TYPE_CHECKING:
    from logitgate.aws.instances import Range
    from logitgate.operations.costs import MonthlyCosts


def doctor(
    target: Annotated[str, typer.Argument(help="ENV, or an endpoint's SageMaker name.")],
    manifests: options.Manifests = DEFAULT_MANIFESTS,
    as_json: options.Json = False,
) -> None:
    """Find what would fail the next deploy, and say what it costs."""
    from logitgate.aws.instances import PRICE_NOTE
    from logitgate.operations.doctor import examine
    from logitgate.operations.findings import exit_status

    findings, costs = examine(manifests, target)
    if as_json:
        figures = {
            "usd_per_month": costs.instances,
            "shadows_usd_per_month": costs.shadows,
            "monitoring_usd_per_month": costs.monitoring,
        }
        print(findings_json(findings, **figures, prices=PRICE_NOTE))
    else:
        show_findings(findings)
        _show_costs(costs, PRICE_NOTE)
    raise typer.Exit(exit_status(findings))


def _show_costs(costs: "MonthlyCosts", prices: str) -> None:
    if costs.endpoints:
        print(f"\nInstances, at {prices}:")
    for name, cost in costs.endpoints.items():
        print(f"  {name}: {_per_month(cost)}")
        if name in costs.shadows:
            print(f"  {name}'s shadow: {_per_month(costs.shadows[name])}")
    if costs.instances and len(costs.endpoints) + len(costs.shadows) > 1:
        print(f"  together: {_per_month(costs.instances)}")
    if costs.monitoring:
        print(
            f"The decisions' metrics, alarms and dashboard: up to ${costs.monitoring:,.2f} a month"
        )


def _per_month(cost: "Range | None") -> str:
    from logitgate.aws.instances import describe_range

    if not cost:
        return "no price is on record for one of its types"
    return f"{describe_range(cost)} a month"
