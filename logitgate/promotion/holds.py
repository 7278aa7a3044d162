"""What a rollback took out of service, so that the next merge does not bring it back."""

from typing import Self

from logitgate.releases.served import DeployedRelease, Endpoints, StoredRecord


class Hold(StoredRecord):
    endpoint: str
    marks: dict[str, str]
    """A release that has all of these is held."""

    @classmethod
    def against(cls, endpoint: str, bad: DeployedRelease, good: DeployedRelease | None) -> Self:
        """On the model or image that came in, since any edit to a decision makes a new release."""
        keys = [
            key
            for key in ("sha256", "prompt", "image_tag")
            if not good or getattr(bad, key) != getattr(good, key)
        ]
        return cls(endpoint=endpoint, marks={key: getattr(bad, key) for key in keys or ["release"]})

    def covers(self, endpoints: Endpoints) -> bool:
        served = endpoints.get(self.endpoint)
        return bool(served) and all(getattr(served, key) == it for key, it in self.marks.items())


def holds_for(bad: Endpoints, good: Endpoints) -> tuple[Hold, ...]:
    return tuple(
        Hold.against(name, served, good.get(name))
        for name, served in bad.items()
        if name not in good or good[name].release != served.release
    )
