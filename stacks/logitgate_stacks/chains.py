"""What the resources of one scope share: an order of creation, and helpers that are made once."""

from collections.abc import Callable
from typing import TypeVar, cast

from aws_cdk import CfnResource
from constructs import Construct

ALARM_CHAINS = 8
"""CloudWatch takes three new alarms a second, and CloudFormation spends some seconds on each."""

T = TypeVar("T", bound=Construct)


class Chains:
    """Has resources wait for one another, as a stack fails if AWS throttles it for too long."""

    def __init__(self, count: int = 1) -> None:
        self._ends: list[CfnResource | None] = [None] * count

    def add(self, *resources: CfnResource) -> None:
        """Puts the resources, in order, at the end of the chain whose turn it is."""
        end = self._ends.pop(0)
        for resource in resources:
            if end:
                resource.node.add_dependency(end)
            end = resource
        self._ends.append(end)


def shared(endpoint: Construct, id: str, make: Callable[..., T], *arguments: object) -> T:
    """Returns the construct beside an endpoint that has this id, and makes it on first use."""
    scope = endpoint.node.scope
    assert isinstance(scope, Construct)
    return cast(T, scope.node.try_find_child(id)) or make(scope, id, *arguments)
