"""Finds the machines behind a target, which decide a run's cost and the pool of its evidence."""

import math

from logitgate.aws.instances import check_instance_type
from logitgate.cli.display import note, say
from logitgate.cli.targets import CommandTarget
from logitgate.errors import InputError
from logitgate.scoring.score import InstanceInfo


def fleet_of(
    target: CommandTarget,
    instance_type: str | None,
    hourly_price: float | None,
    *,
    certain: bool = False,
) -> InstanceInfo:
    """Returns the instance type, count and price behind a target, as far as they are known.

    With `certain`, it refuses an endpoint whose answers could come from more than one type.
    """
    try:
        stated = instance_type and check_instance_type(instance_type)
    except ValueError as error:
        raise InputError(str(error)) from None
    if hourly_price and math.isnan(hourly_price):
        raise InputError("--hourly-price is not a number", "write one like 1.20")
    pools = _pools(target, needed=certain and not stated) if target.endpoint else {}
    serving = f"{target.endpoint} runs on {' and '.join(pools)}"
    if len(pools) > 1 and certain:
        raise InputError(f"{serving}, and evidence is for one type", "use certify --each-pool")
    if stated and pools and list(pools) != [stated]:
        raise InputError(serving, "leave --instance-type out")
    return InstanceInfo(
        instance_type=next(iter(pools)) if len(pools) == 1 else stated,
        instances=sum(pools.values()) or 1,
        hourly_price=hourly_price,
    )


def _pools(target: CommandTarget, *, needed: bool) -> dict[str, int]:
    """Counts an endpoint's instances by type. Unless `needed`, a refusal by AWS is only a note."""
    from logitgate.aws.account import AccountError, Aws, AwsError
    from logitgate.aws.live import live_endpoint
    from logitgate.operations.waking import wake

    address = target.address
    try:
        live = live_endpoint(aws := Aws(address.region), address.name)
        if live and live.asleep:  # Only a running instance has a type.
            for failure in wake(aws, [live], say).values():
                raise failure
            live = live_endpoint(aws, address.name)
    except AccountError:
        raise
    except AwsError as error:  # A role may be allowed to invoke an endpoint but not to describe it.
        if needed:
            raise AwsError(error.cause, f"{error.fix}, or give --instance-type") from None
        note(f"{error.cause}, so any cost is that of one instance")
        return {}
    if not live:
        raise InputError(f"there is no endpoint {address.name}", "check the name, or deploy it")
    return dict(live.pools)
