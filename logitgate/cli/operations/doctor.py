"""`logitgate doctor`"""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from logitgate.cli import options
from logitgate.cli.operations.report import findings_json, show_findings

if TYPE_CHECKING:
    from logitgate.aws.prices import Range
    from logitgate.operations.findings import Finding

    Examined = tuple[list[Finding], dict[str, Range | None], Range | None]
    """The findings, each endpoint's monthly cost, and the total monthly cost."""


def doctor(
    target: Annotated[str, typer.Argument(help="ENV, or an endpoint's SageMaker name.")],
    manifests: options.Manifests = options.DEFAULT_MANIFESTS,
    as_json: options.Json = False,
) -> None:
    """Find what would fail the next deploy, and say what it costs."""
    from logitgate.aws.prices import PRICE_NOTE
    from logitgate.operations.findings import exit_status
    from logitgate.operations.selection import in_manifest

    examine = _environment if in_manifest(manifests, target) else _endpoint
    findings, costs, total = examine(manifests, target)
    if as_json:
        print(findings_json(findings, usd_per_month=total, prices=PRICE_NOTE))
    else:
        show_findings(findings)
        if costs:
            print(f"\nInstances, at {PRICE_NOTE}:")
        for name, cost in costs.items():
            print(f"  {name}: {_per_month(cost)}")
        if total and len(costs) > 1:
            print(f"  together: {_per_month(total)}")
    raise typer.Exit(exit_status(findings))


def _environment(folder: Path, name: str) -> "Examined":
    from logitgate.manifest import load_manifest
    from logitgate.manifest.load import known_environment
    from logitgate.operations.costs import monthly_range
    from logitgate.operations.doctor import doctor

    manifest = load_manifest(folder)
    endpoints = manifest.environments[known_environment(manifest, name)].endpoints
    costs = {key: monthly_range([entry]) for key, entry in endpoints.items()}
    return doctor(manifest, name), costs, monthly_range(endpoints.values())


def _endpoint(folder: Path, name: str) -> "Examined":
    from logitgate.aws.account import AwsError
    from logitgate.aws.prices import monthly_fleet
    from logitgate.operations.doctor import doctor_endpoint, fleet_limits
    from logitgate.operations.selection import select_by_name

    aws, live = select_by_name(folder, name)
    costs = {}
    with suppress(AwsError):  # The quota check reports the same error.
        costs[name] = monthly_fleet(live.instances, *fleet_limits(aws, live))
    return doctor_endpoint(aws, live), costs, costs.get(name)


def _per_month(cost: "Range | None") -> str:
    from logitgate.aws.prices import describe_range

    if not cost:
        return "no price is on record for one of its types"
    return f"{describe_range(cost)} a month"
