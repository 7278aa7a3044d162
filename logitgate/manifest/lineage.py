"""Which environment each endpoint's model and image come from."""

from collections.abc import Iterator

from logitgate.manifest import Endpoint, Manifest


def counterpart(manifest: Manifest, environment: str, endpoint: str) -> tuple[str, str] | None:
    """The nearest environment upstream that runs this endpoint, and its name there.

    It runs the same model on the same runtime, or else has the same name: an endpoint cannot
    escape promotion by differing from its namesake.
    """
    entry = manifest.environments[environment].endpoints[endpoint]
    for upstream in ancestors(manifest, environment):
        theirs = manifest.environments[upstream].endpoints
        alike = [name for name in sorted(theirs) if same_build(theirs[name], entry)]
        if alike and endpoint not in alike:
            return upstream, alike[0]
        if endpoint in theirs:
            return upstream, endpoint
    return None


def upstream_of(manifest: Manifest, environment: str, endpoint: str) -> str | None:
    """None for an endpoint that this environment builds itself."""
    found = counterpart(manifest, environment, endpoint)
    return found[0] if found else None


def image_upstream_of(manifest: Manifest, environment: str, endpoint: str) -> str | None:
    """Endpoints of one kind and runtime share an image, which is copied if upstream has it."""

    def sharing(name: str) -> list[str]:
        entries = manifest.environments[name].endpoints
        return [key for key, it in sorted(entries.items()) if (it.kind, it.runtime) == image]

    entry = manifest.environments[environment].endpoints[endpoint]
    image = (entry.kind, entry.runtime)
    holders = filter(sharing, ancestors(manifest, environment))
    namesakes = (upstream_of(manifest, environment, key) for key in sharing(environment))
    return next(holders, None) or next(filter(None, namesakes), None)


def downstream_of(manifest: Manifest, environment: str) -> list[str]:
    """The environments that may copy from this one."""
    names = sorted(manifest.environments)
    return [name for name in names if environment in ancestors(manifest, name)]


def same_build(one: Endpoint, other: Endpoint) -> bool:
    return (one.kind, one.model, one.runtime) == (other.kind, other.model, other.runtime)


def ancestors(manifest: Manifest, environment: str) -> Iterator[str]:
    """Those that it is promoted from, nearest first."""
    while upstream := manifest.environments[environment].promote_from:
        yield (environment := upstream)
