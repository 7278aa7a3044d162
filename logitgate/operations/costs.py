"""What the endpoints of a manifest cost."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from logitgate.aws.instances import Range, monthly_fleet, total_range
from logitgate.manifest import Endpoint, Manifest
from logitgate.releases.monitoring import monthly_monitoring


@dataclass(frozen=True)
class MonthlyCosts:
    """US dollars a month, by endpoint. A cost is None if a price is not on record."""

    endpoints: Mapping[str, Range | None] = field(default_factory=dict)
    shadows: Mapping[str, Range | None] = field(default_factory=dict)
    monitoring: float | None = None
    """The most that watching the decisions costs, if a manifest says which there are."""

    @property
    def instances(self) -> Range | None:
        """The total of the endpoints and their shadows."""
        costs = [*self.endpoints.values(), *self.shadows.values()]
        return total_range(costs) if costs else None


def monthly_costs(manifest: Manifest, environment: str) -> MonthlyCosts:
    entries = manifest.environments[environment].endpoints.items()
    return MonthlyCosts(
        {name: _fleet(it) for name, it in entries},
        {name: _fleet(it.shadow_fleet) for name, it in entries if it.shadow_fleet},
        monthly_monitoring(manifest, environment),
    )


def monthly_range(endpoints: Iterable[Endpoint]) -> Range | None:
    """Returns the least and greatest cost of the endpoints with their shadows, if it is known."""
    return total_range(_fleet(fleet) for entry in endpoints for fleet in entry.fleets)


def _fleet(entry: Endpoint) -> Range | None:
    return monthly_fleet(entry.instances, entry.scaling.mean_minimum, entry.scaling.most)
