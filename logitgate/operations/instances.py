"""Finds the instances behind a target, which decide a run's cost and the pool of its evidence."""

import math
from dataclasses import dataclass, replace
from typing import Self

from logitgate.aws.account import AccountError, Aws, AwsError
from logitgate.aws.instances import check_instance_type, hourly_price
from logitgate.aws.live import live_endpoint
from logitgate.client.targets import Target
from logitgate.errors import InputError
from logitgate.operations.waking import wake
from logitgate.terminal import Say


@dataclass(frozen=True, kw_only=True)
class InstanceInfo:
    """What is known of the instances behind a target."""

    instance_type: str | None = None
    count: int = 1
    hourly_price: float | None = None
    """The dollars for one instance, in place of the price on record."""

    @classmethod
    def stated(cls, instance_type: str | None, hourly_price: float | None) -> Self:
        """Checks what a user says of them."""
        if hourly_price and math.isnan(hourly_price):
            raise InputError("--hourly-price is not a number", "write one like 1.20")
        try:
            checked = instance_type and check_instance_type(instance_type)
        except ValueError as error:
            raise InputError(str(error)) from None
        return cls(instance_type=checked, hourly_price=hourly_price)

    @property
    def price(self) -> float | None:
        if self.hourly_price is None and self.instance_type:
            return hourly_price(self.instance_type)
        return self.hourly_price


UNKNOWN = InstanceInfo()


def instances_of(
    target: Target, stated: InstanceInfo, say: Say, *, certain: bool = False
) -> InstanceInfo:
    """Returns an endpoint's instances as SageMaker describes them, or else the stated ones.

    With `certain`, it refuses an endpoint whose answers could come from more than one type.
    """
    kind = stated.instance_type
    if not (pools := _pools(target, say, needed=certain and not kind) if target.endpoint else {}):
        return stated
    serving = f"{target.endpoint} runs on {' and '.join(pools)}"
    if len(pools) > 1 and certain:
        raise InputError(f"{serving}, and evidence is for one type", "use certify --each-pool")
    if kind and list(pools) != [kind]:
        raise InputError(serving, "leave --instance-type out")
    only = next(iter(pools)) if len(pools) == 1 else None
    return replace(stated, instance_type=only, count=sum(pools.values()) or 1)


def _pools(target: Target, say: Say, *, needed: bool) -> dict[str, int]:
    """Counts an endpoint's instances by type. Unless `needed`, a refusal by AWS is only a note."""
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
        say(f"note: {error.cause}, so any cost is that of one instance")
        return {}
    if not live:
        raise InputError(f"there is no endpoint {address.name}", "check the name, or deploy it")
    return dict(live.pools)
