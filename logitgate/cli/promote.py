"""`logitgate promote`"""

import json
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from logitgate.cli import options
from logitgate.cli.display import say
from logitgate.errors import InputError
from logitgate.terminal import DEFAULT_MANIFESTS


def promote(
    environment: Annotated[str, Argument(metavar="ENV")],
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would change.")] = False,
    override: Annotated[
        str | None,
        Option(metavar="RELEASES", help="Let the releases with this id past a shut gate."),
    ] = None,
    reason: Annotated[
        str, Option(metavar="TEXT", help="The override's reason, for the history.")
    ] = "",
    again: Annotated[
        bool, Option("--again", help="Deploy a release even if it was rolled back.")
    ] = False,
    upstream_profile: Annotated[
        str | None, Option(metavar="PROFILE", help="Read upstream's history with this profile.")
    ] = None,
    manifests: options.Manifests = DEFAULT_MANIFESTS,
    as_json: options.Json = False,
) -> None:
    """Check, deploy and verify ENV. A failed verification rolls back."""
    if bool(override) != bool(reason := reason.strip()):
        raise InputError("an override needs both --override and --reason")
    from logitgate.aws.instances import PRICE_NOTE, describe_range
    from logitgate.manifest import load_manifest
    from logitgate.operations.costs import monthly_range
    from logitgate.promotion.preconditions import Override
    from logitgate.promotion.promote import Promotion

    manifest = load_manifest(manifests)
    promotion = Promotion(
        manifest,
        environment,
        say,
        override=Override(override, reason) if override else None,
        again=again,
        upstream_profile=upstream_profile,
    )
    result = promotion.dry_run() if dry_run else promotion.run()
    cost = monthly_range(manifest.environments[environment].endpoints.values())
    if as_json:
        report = {
            "releases": result.releases,
            "changes": [asdict(change) for change in result.changes],
            "usd_per_month": cost,
            "entry": result.entry and result.entry.model_dump(mode="json"),
        }
        print(json.dumps(report))
        return
    for change in result.changes:
        print(f"{change.kind:<14}  {change.where}: {change.what}")
    state = "would serve" if dry_run else "serves"
    print(f"{environment} {state} {result.releases}{'' if result.changes else ', as before'}.")
    if dry_run and cost:
        print(f"Instances: {describe_range(cost)} a month at {PRICE_NOTE}.")
    elif dry_run:
        print("The cost is unknown, as an instance type has no price on record.")
