"""`logitgate status`"""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from logitgate.cli import options
from logitgate.terminal import DEFAULT_MANIFESTS, aligned, one_line

if TYPE_CHECKING:
    from logitgate.operations.status import EndpointStatus, ShadowStatus


def status(
    target: Annotated[
        str | None,
        typer.Argument(help="ENV, ENV/NAME, or a SageMaker name. Without it, every environment."),
    ] = None,
    manifests: options.Manifests = DEFAULT_MANIFESTS,
    as_json: options.Json = False,
) -> None:
    """Show each endpoint's release, the instances that it got, and its cost per day."""
    from logitgate.aws.instances import PRICE_NOTE
    from logitgate.operations.status import UNKNOWN, status

    rows = status(manifests, target)
    if as_json:
        print(json.dumps({"endpoints": [asdict(row) for row in rows], "prices": PRICE_NOTE}))
    else:
        _show_table(rows)
        if any(it and it.usd_per_day for row in rows for it in (row, row.shadow)):
            print(f"\nCosts are at {PRICE_NOTE}.")
    if any(row.broken for row in rows):
        raise typer.Exit(1)
    raise typer.Exit(3 if any(row.status == UNKNOWN for row in rows) else 0)


def _show_table(rows: Sequence["EndpointStatus"]) -> None:
    table = [("endpoint", "status", "release", "instances", "per day")]
    notes = {}
    for row in rows:
        table.append((row.endpoint, row.status, *_fleet_cells(row)))
        if row.shadow:
            table.append(("  shadow", f"{row.shadow.percent}% copied", *_fleet_cells(row.shadow)))
        notes[len(table)] = row.notes
    for number, line in enumerate(aligned(table), 1):
        print(line)
        for note in notes.get(number, ()):
            print(f"  {one_line(note, 1000)}")


def _fleet_cells(fleet: "EndpointStatus | ShadowStatus") -> tuple[str, str, str]:
    from logitgate.aws.live import describe_pools

    cost = f"${fleet.usd_per_day:,.2f}" if fleet.usd_per_day else "no price"
    return fleet.release or "", describe_pools(fleet.pools or {}), cost if fleet.pools else ""
