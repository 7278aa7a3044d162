"""Finds where an environment serves each decision, and hands each request to that endpoint."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

from logitgate.aws.names import endpoint_name
from logitgate.aws.route_pages import DecisionRoute, pages_path, read_pages
from logitgate.client.bodies import NumberedRows
from logitgate.client.concurrency import LOCK, PerProcess, Steps, T, Wait, in_background
from logitgate.client.errors import refusal
from logitgate.client.routing import Policy, Route, Router
from logitgate.client.sagemaker import SageMakerTransport, aws_client
from logitgate.client.transports import CONNECT_SECONDS, Reply, UnreachableError
from logitgate.errors import InputError, LogitgateError, suggest
from logitgate_adapter.contract.errors import Code, RequestError, quoted
from logitgate_adapter.contract.wire import is_named

REST_SECONDS = 5
"""The least time between two readings of the routes, and the longest that a call waits for one."""
REFRESH_SECONDS = 300
"""The age at which the routes are read again in the background, although no call has failed."""

_MOVED = (Code.UNKNOWN_DECISION, "ValidationError")  # SageMaker's code for a deleted endpoint.
_LOG = logging.getLogger("logitgate.client")


class ManifestRoutes:
    """The routes that an environment has once the manifests in a folder are deployed."""

    def __init__(self, environment: str, folder: Path) -> None:
        self.environment, self._folder = environment, folder.absolute()
        self.region: str | None = None
        """The environment's region, if the manifests that were last read give one."""

    def read(self) -> dict[str, DecisionRoute]:
        from logitgate.manifest.load import known_environment, load_manifest
        from logitgate.releases.placement import decision_routes

        manifest = load_manifest(self._folder)
        self.region = manifest.environments[known_environment(manifest, self.environment)].region
        return decision_routes(manifest, self.environment)

    def close(self) -> None:
        """Does nothing, since no file stays open."""


class PublishedRoutes:
    """The routes that an environment's last deploy put in SSM Parameter Store."""

    def __init__(self, environment: str, region: str | None, session: Any) -> None:
        self.environment, self._path = environment, pages_path(environment)
        retries = {"mode": "standard", "total_max_attempts": 3}
        config = {"read_timeout": CONNECT_SECONDS, "retries": retries}
        self._client = PerProcess(partial(aws_client, "ssm", region, session, **config))
        self.region: str | None = self._client.get().meta.region_name

    def read(self) -> dict[str, DecisionRoute]:
        values = {it["Name"].rpartition("/")[2]: it["Value"] for it in self._parameters()}
        if not (numbers := sorted(filter(str.isdecimal, values), key=int)):
            raise InputError(
                f'"{self.environment}" has published no routes under {self._path} in {self.region}',
                "check the name, the account and the region, and that it is deployed with a "
                "named decision",
                "no_routes",
            )
        try:
            return read_pages(values[number] for number in numbers)
        except ValueError as error:
            raise LogitgateError(
                f"cannot understand the routes under {self._path} ({error})",
                f"install the version of logitgate that deployed {self.environment}",
            ) from None

    def close(self) -> None:
        self._client.get().close()

    def _parameters(self) -> list[dict[str, Any]]:
        from logitgate.aws.account import AwsError, aws_errors

        try:
            with aws_errors(f"read the routes of {self.environment} in {self.region}"):
                paginator = self._client.get().get_paginator("get_parameters_by_path")
                pages = paginator.paginate(Path=self._path)
                return [parameter for page in pages for parameter in page["Parameters"]]
        except AwsError as error:
            grant = f"allow ssm:GetParametersByPath on the parameter {self._path}"
            fix = grant if error.code == "AccessDeniedException" else error.fix
            raise UnreachableError(error.cause, fix, error.code) from None


Routes = ManifestRoutes | PublishedRoutes


def routes_of(
    environment: str, manifests: Path | str | None, region: str | None, session: Any
) -> Routes:
    """Chooses the manifests if the folder holds logitgate's, and otherwise Parameter Store."""
    if manifests is not None and any(Path(manifests).glob("models.y*ml")):
        return ManifestRoutes(environment, Path(manifests))
    return PublishedRoutes(environment, region, session)


class EnvironmentRouter:
    """Stands in for a `Router` in a client of a whole environment, and follows its deploys."""

    def __init__(self, source: Routes, region: str | None, session: Any, policy: Policy) -> None:
        """Reads the routes at once, so that a program that cannot do so fails as it starts."""
        self.policy = policy
        self._source, self._routes = source, source.read()
        self._read_at = time.monotonic()
        self._reading: Future[None] | None = None
        self._routers: dict[tuple[str, str | None], Router] = {}
        self._runtime = SageMakerTransport("", region or source.region, session=session)

    def divide(self, rows: NumberedRows) -> list[NumberedRows]:
        """Splits rows into the parts that may share a request."""
        parts: dict[DecisionRoute | str | None, dict[int, Mapping[str, Any]]] = {}
        for place, row in rows.items():
            key = self._routes.get(row["name"], row["name"]) if is_named(row) else None
            parts.setdefault(key, {})[place] = row
        return list(parts.values())

    def exchange(
        self, document: Mapping[str, Any], read: Callable[[Reply], T]
    ) -> Steps[tuple[T, Route]]:
        """Works like `Router.exchange`, on rows of one part. If they have moved, it tries twice."""
        deadline = time.monotonic() + self.policy.timeout_seconds
        names = self._names(document.get("decisions") or [document["decision"]])
        route = yield from self._route(names[0])
        try:
            return (yield from self._router(route).exchange(document, read, _until(deadline)))
        except LogitgateError as error:
            if error.code not in _MOVED:
                raise
            yield from self._reloaded()
            if not (other := self._instead_of(route, names)):
                raise
            _LOG.info("%s failed (%s); asking %s", route.endpoint, error, other.endpoint)
        return (yield from self._router(other).exchange(document, read, _until(deadline)))

    def close(self) -> None:
        self._runtime.close()
        self._source.close()

    def _names(self, rows: Sequence[Mapping[str, Any]]) -> list[str]:
        if not all(map(is_named, rows)):
            raise InputError(
                f"a question of your own has no name by which to find its endpoint in "
                f"{self._source.environment}",
                "ask it through Client.for_endpoint",
            )
        return list(dict.fromkeys(row["name"] for row in rows))

    def _route(self, name: str) -> Steps[DecisionRoute]:
        self._reload_after(REFRESH_SECONDS)
        failure = None if name in self._routes else (yield from self._reloaded())
        if name in self._routes:
            return self._routes[name]
        if failure:
            raise failure.with_traceback(None)
        environment = self._source.environment
        cause = f"no endpoint of {environment} serves a decision named {quoted(name)}"
        fix = suggest(name, self._routes, otherwise=f"add it, and deploy {environment}")
        raise refusal(Reply.refusing(RequestError(Code.UNKNOWN_DECISION, cause, fix)))

    def _instead_of(self, tried: DecisionRoute, names: Sequence[str]) -> DecisionRoute | None:
        """Returns another place that should serve all of these decisions, if there is one."""
        route, *others = {self._routes.get(name, tried) for name in names}
        if not others and route.endpoint != tried.endpoint:
            return route
        return DecisionRoute(route.spare) if route.spare and len(names) == 1 else None

    def _router(self, route: DecisionRoute) -> Router:
        """Keeps a router for each route, so that its breaker and budget outlive a reading."""

        def transport(endpoint: str) -> SageMakerTransport:
            return self._runtime.sibling(endpoint_name(self._source.environment, endpoint))

        with LOCK:
            if (key := (route.endpoint, route.fallback)) not in self._routers:
                fallback = transport(route.fallback) if route.fallback else None
                self._routers[key] = Router(transport(route.endpoint), fallback, self.policy)
            return self._routers[key]

    def _reloaded(self) -> Steps[BaseException | None]:
        """Waits for routes that are as fresh as they may be. Returns any error in reading them."""
        if not (reading := self._reload_after(REST_SECONDS)):
            return None
        yield Wait(min(REST_SECONDS, self.policy.timeout_seconds), until=reading)
        return reading.exception() if reading.done() else None

    def _reload_after(self, seconds: float) -> Future[None] | None:
        """Starts a reading if the last began this long ago, and returns the latest."""
        with LOCK:
            if time.monotonic() - self._read_at >= seconds:
                self._read_at, self._reading = time.monotonic(), in_background(self._reload)
            return self._reading

    def _reload(self) -> None:
        try:
            found = self._source.read()
        except LogitgateError as error:
            _LOG.warning("the routes stay as they were: %s", error)
            raise
        # A deploy writes the pages one by one, so a decision can be on none of them for a moment.
        self._routes = self._routes | found


def _until(deadline: float) -> float:
    return deadline - time.monotonic()
