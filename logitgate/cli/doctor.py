"""`logitgate doctor`"""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from logitgate.cli import options
from logitgate.cli.findings import findings_json, show_findings

if TYPE_CHECKING:
    from logitgate.aws.instances import Range
    from logitgate.operations.costs import MonthlyCosts
    from logitgate.operations.findings import Finding

    Examined = tuple[list[Finding], MonthlyCosts]


def doctor(
    target: Annotated[str, typer.Argument(help="ENV, or an endpoint's SageMaker name.")],
    manifests: options.Manifests = options.DEFAULT_MANIFESTS,
    as_json: options.Json = False,
) -> None:
    """Find what would fail the next deploy, and say what it costs."""
    from logitgate.aws.instances import PRICE_NOTE
    from logitgate.operations.findings import exit_status
    from logitgate.operations.selection import in_manifest

    examine = _environment if in_manifest(manifests, target) else _endpoint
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


def _environment(folder: Path, name: str) -> "Examined":
    from logitgate.manifest import load_manifest
    from logitgate.manifest.load import known_environment
    from logitgate.operations.costs import monthly_costs
    from logitgate.operations.doctor import doctor

    manifest = load_manifest(folder)
    costs = monthly_costs(manifest, known_environment(manifest, name))
    return doctor(manifest, name), costs


def _endpoint(folder: Path, name: str) -> "Examined":
    from logitgate.aws.account import AwsError
    from logitgate.aws.instances import monthly_fleet
    from logitgate.operations.costs import MonthlyCosts
    from logitgate.operations.doctor import doctor_endpoint, fleet_limits
    from logitgate.operations.selection import select_by_name

    aws, live = select_by_name(folder, name)
    shadows = {name: monthly_fleet(live.shadow.instances, 1, 1)} if live.shadow else {}
    costs = MonthlyCosts()
    with suppress(AwsError):  # The quota check reports the same error.
        own = monthly_fleet(live.instances, *fleet_limits(aws, live))
        costs = MonthlyCosts({name: own}, shadows)
    return doctor_endpoint(aws, live), costs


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
