"""Holds, which keep the next promotion from bringing back what a rollback took out of service."""

from typing import Self

from logitgate.releases.served import DeployedRelease, Endpoints, StoredRecord


class Hold(StoredRecord):
    endpoint: str
    marks: dict[str, str]
    """Values of `DeployedRelease` fields. A release that matches all of them is held."""

    @classmethod
    def against(cls, endpoint: str, bad: DeployedRelease, good: DeployedRelease | None) -> Self:
        """Returns a hold on the model, prompt or image that `bad` changed, or else on its id.

        A hold on the id alone is easily escaped, since any edit to a decision makes a new release.
        """
        keys = [
            key
            for key in ("sha256", "prompt", "image_tag")
            if not good or getattr(bad, key) != getattr(good, key)
        ]
        return cls(endpoint=endpoint, marks={key: getattr(bad, key) for key in keys or ["release"]})

    def covers(self, endpoints: Endpoints) -> bool:
        """Says whether these endpoints include a release that is held."""
        served = endpoints.get(self.endpoint)
        return bool(served) and all(getattr(served, key) == it for key, it in self.marks.items())


def holds_for(bad: Endpoints, good: Endpoints) -> tuple[Hold, ...]:
    """Returns a hold for each endpoint whose release a rollback from `bad` to `good` removes."""
    return tuple(
        Hold.against(name, served, good.get(name))
        for name, served in bad.items()
        if name not in good or good[name].release != served.release
    )
