"""`logitgate wake`"""

from typing import Annotated

import typer

from logitgate.cli import options
from logitgate.cli.display import say
from logitgate.terminal import DEFAULT_MANIFESTS, one_line


def wake(
    target: Annotated[str, typer.Argument(help="ENV, ENV/NAME, or an endpoint's SageMaker name.")],
    wait: Annotated[
        int,
        typer.Option(
            metavar="SECONDS", min=0, max=14_400, help="How long to wait. With 0, it only starts."
        ),
    ] = 2700,
    manifests: options.Manifests = DEFAULT_MANIFESTS,
) -> None:
    """Wake the endpoints that have scaled to zero, and wait until they serve."""
    from logitgate.client import WakingError
    from logitgate.operations import waking
    from logitgate.operations.selection import select

    aws, selected = select(manifests, target)
    failures = waking.wake(aws, [it.live for it in selected], say, wait)
    statuses = {0}
    for item in selected:
        if not (live := item.live):
            state, status = "is not deployed; deploy it, or check AWS_PROFILE and the region", 1
        elif isinstance(error := failures.get(live.name), WakingError):
            state, status = "is waking", 3 if wait else 0
        elif error:
            state, status = f"failed: {error}", 1
        elif not (live.in_service or live.changing):
            state, status = f"is {live.status}; see logitgate status", 1
        else:
            state, status = "is awake" if live.component else "never sleeps", 0
        print(one_line(f"{item.label} {state}", 1000))
        statuses.add(status)
    raise typer.Exit(1 if 1 in statuses else max(statuses))
