"""What the endpoints of a manifest cost."""

from collections.abc import Iterable

from logitgate.aws.prices import Range, monthly_fleet
from logitgate.manifest import Endpoint


def monthly_range(endpoints: Iterable[Endpoint]) -> Range | None:
    """Returns the endpoints' least and greatest total cost, or None if a price is not on record."""
    low = high = 0.0
    for entry in endpoints:
        if not (cost := monthly_fleet(entry.instances, entry.scaling.min, entry.scaling.most)):
            return None
        low, high = low + cost[0], high + cost[1]
    return round(low, 2), round(high, 2)
