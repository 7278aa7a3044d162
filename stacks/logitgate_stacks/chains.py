"""Orders resources that CloudFormation would otherwise all create at once."""

from aws_cdk import CfnResource

ALARM_CHAINS = 8
"""CloudWatch takes three new alarms a second, and CloudFormation spends some seconds on each."""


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
