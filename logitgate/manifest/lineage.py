"""Works out which environment each endpoint's model and image come from."""

from collections.abc import Iterator

from logitgate.manifest import Endpoint, Manifest


def counterpart(manifest: Manifest, environment: str, endpoint: str) -> tuple[str, str] | None:
    """Returns the nearest upstream environment that runs this endpoint, and its name there.

    An upstream endpoint matches if it has the same kind, model and runtime. Failing that, one with
    the same name matches, so that changing the model here alone cannot skip the upstream
    environment. Returns None if nothing matches.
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
    """Returns the environment that an endpoint is promoted from, or None if it is built here."""
    found = counterpart(manifest, environment, endpoint)
    return found[0] if found else None


def image_upstream_of(manifest: Manifest, environment: str, endpoint: str) -> str | None:
    """Returns the environment to copy an endpoint's image from, or None if it is built here.

    Endpoints of the same kind and runtime share an image, so this is the nearest upstream
    environment with such an endpoint. Failing that, it is the upstream of any endpoint here that
    shares the image.
    """

    def sharing(name: str) -> list[str]:
        entries = manifest.environments[name].endpoints
        return [key for key, it in sorted(entries.items()) if (it.kind, it.runtime) == image]

    entry = manifest.environments[environment].endpoints[endpoint]
    image = (entry.kind, entry.runtime)
    holders = filter(sharing, ancestors(manifest, environment))
    namesakes = (upstream_of(manifest, environment, key) for key in sharing(environment))
    return next(holders, None) or next(filter(None, namesakes), None)


def downstream_of(manifest: Manifest, environment: str) -> list[str]:
    """Returns the environments that may copy from this one, directly or through others."""
    names = sorted(manifest.environments)
    return [name for name in names if environment in ancestors(manifest, name)]


def same_build(one: Endpoint, other: Endpoint) -> bool:
    return (one.kind, one.model, one.runtime) == (other.kind, other.model, other.runtime)


def ancestors(manifest: Manifest, environment: str) -> Iterator[str]:
    """Yields the environments upstream of this one, nearest first."""
    while upstream := manifest.environments[environment].promote_from:
        yield (environment := upstream)
