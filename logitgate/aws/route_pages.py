"""The format in which an environment tells applications where each of its decisions is served.

The routes are a few numbered SSM parameters, called pages. One parameter for each decision would
use up the 500 resources of a stack.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

FORMAT_VERSION = 1
PAGE_BYTES = 4096
"""The most that a standard SSM parameter holds. Such a parameter costs nothing."""


@dataclass(frozen=True)
class DecisionRoute:
    """Where a decision is served. Each endpoint has the name that the manifest gives it."""

    endpoint: str
    fallback: str | None = None
    spare: str | None = None
    """Another endpoint that serves it, to be asked if a deploy has taken it off `endpoint`.

    The pages change only after the endpoints, which is minutes after the new fleet takes traffic.
    """


def pages_path(environment: str) -> str:
    """Returns the path above an environment's pages. No endpoint's name has an underscore."""
    return f"/logitgate/{environment}/_routes"


def write_pages(routes: Mapping[str, DecisionRoute]) -> list[str]:
    """Packs the route of each decision into pages, in which decisions are grouped by route."""
    pages: list[dict[DecisionRoute, list[str]]] = []
    for name, route in sorted(routes.items(), key=lambda it: (str(it[1]), it[0])):
        grown = {**pages[-1], route: [*pages[-1].get(route, []), name]} if pages else None
        if grown and len(_text(grown)) <= PAGE_BYTES:
            pages[-1] = grown
        else:
            pages.append({route: [name]})
    return list(map(_text, pages))


def read_pages(pages: Iterable[str]) -> dict[str, DecisionRoute]:
    """Returns the route of each decision, or raises `ValueError` if a page is not in this format.

    The earlier page wins, because a last page that a deploy no longer needs outlives the update.
    """
    routes: dict[str, DecisionRoute] = {}
    for page in map(json.loads, pages):
        try:
            if page["version"] != FORMAT_VERSION:
                raise ValueError(f"a page is in format {page['version']}, not {FORMAT_VERSION}")
            for item in page["routes"]:
                route = DecisionRoute(item["endpoint"], item.get("fallback"), item.get("spare"))
                routes = dict.fromkeys(item["decisions"], route) | routes
        except (KeyError, TypeError):
            raise ValueError("a page is not a list of routes") from None
    return routes


def _text(page: Mapping[DecisionRoute, list[str]]) -> str:
    routes = [
        {key: value for key, value in vars(route).items() if value} | {"decisions": names}
        for route, names in page.items()
    ]
    return json.dumps({"version": FORMAT_VERSION, "routes": routes}, separators=(",", ":"))
