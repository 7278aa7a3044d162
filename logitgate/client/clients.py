"""The sync and async clients.

Keep one for the life of a program, because it holds the retry budget and the circuit breaker.
"""

import asyncio
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self, cast

from logitgate.client import calls
from logitgate.client.answers import Answer, Verdict
from logitgate.client.calls import Outcome
from logitgate.client.concurrency import Steps, T, concurrently, run, run_async
from logitgate.client.environment import EnvironmentRouter, routes_of
from logitgate.client.routing import Policy, Router
from logitgate.client.targets import LOCAL_SETTINGS, Target
from logitgate.client.transports import Transport
from logitgate_adapter.contract.settings import Settings
from logitgate_adapter.contract.wire import State

MAX_IN_FLIGHT = 256
"""The most calls that an async client runs at once in a loop, since each holds a thread."""


class _BaseClient:
    def __init__(
        self,
        transport: Transport | EnvironmentRouter,
        *,
        fallback: Transport | None = None,
        policy: Policy | None = None,
    ) -> None:
        """Takes ownership of the transports, and closes them when the client is closed."""
        self._router: calls.Sender = (
            transport
            if isinstance(transport, EnvironmentRouter)
            else Router(transport, fallback, policy or Policy())
        )
        self._per_thread = threading.local()

    @classmethod
    def for_environment(
        cls,
        environment: str,
        *,
        region: str | None = None,
        manifests: Path | str | None = "manifests",
        session: Any = None,
        policy: Policy | None = None,
    ) -> Self:
        """Returns a client that sends each named decision to the endpoint that serves it.

        It takes the routes and the region from `manifests` if they are there. Otherwise, or if
        that is None, it reads the routes that the environment has published in Parameter Store.
        """
        source = routes_of(environment, manifests, region, session)
        return cls(EnvironmentRouter(source, region, session, policy or Policy()))

    @classmethod
    def for_endpoint(
        cls,
        endpoint: str,
        *,
        fallback: str | None = None,
        region: str | None = None,
        manifests: Path | str = "manifests",
        session: Any = None,
        policy: Policy | None = None,
    ) -> Self:
        """Returns a client for an endpoint, given as a SageMaker name or as `ENV/NAME`.

        With `ENV/NAME`, the region and the fallback default to the manifest's. `session` is a
        `boto3.Session` to use in place of the default credentials.
        """
        target = Target(endpoint=endpoint, region=region, manifests=manifests, session=session)
        first, second = target.connect_with_fallback(fallback)
        return cls(first, fallback=second, policy=policy)

    @classmethod
    def for_url(
        cls, url: str, *, fallback: str | None = None, policy: Policy | None = None
    ) -> Self:
        """Returns a client for a URL. One that ends in /v1/systemone uses the System One API."""
        first, second = Target(url=url).connect_with_fallback(fallback)
        return cls(first, fallback=second, policy=policy)

    @classmethod
    def for_model(
        cls,
        name: str,
        *,
        manifests: Path | str = "manifests",
        settings: Settings = LOCAL_SETTINGS,
        policy: Policy | None = None,
    ) -> Self:
        """Returns a client that downloads a model of the manifest and runs it in this process."""
        return cls(Target(model=name, manifests=manifests).connect(settings), policy=policy)

    def close(self) -> None:
        self._router.close()


class Client(_BaseClient):
    """Asks a server for decisions, with retries and an optional fallback.

    Make one with `for_environment`, `for_endpoint`, `for_url` or `for_model`. Threads can share
    it, and so can forked workers, unless it runs its model in this process.
    """

    def decide(
        self,
        name: str,
        state: State,
        *,
        id: str | None = None,
        known_options: Iterable[str] | None = None,
    ) -> Verdict:
        """Asks for a named decision about a state.

        If the choice is not among `known_options`, the action is to review it.
        """
        row = calls.named_row(name, state, id, known_options)
        return cast(Verdict, run(calls.answer_one(self._router, row)))

    def ask(
        self,
        state: State,
        question: str,
        options: Mapping[str, str],
        *,
        id: str | None = None,
        layout: str | None = None,
    ) -> Answer:
        """Asks a question of your own. `options` maps each option's id to its description."""
        row = calls.question_row(state, question, options, id, layout)
        return run(calls.answer_one(self._router, row))

    def decide_many(self, rows: Iterable[Mapping[str, Any]]) -> list[Outcome]:
        """Returns each row's answer or error, in order. A row without an id gets its number."""
        return list(self.stream(rows))

    def stream(self, rows: Iterable[Mapping[str, Any]]) -> Iterator[Outcome]:
        """Yields what `decide_many` returns, in constant memory however many rows there are."""
        ready: dict[int, Outcome] = {}
        place, work = 0, calls.plan(self._router, rows)
        for outcomes in concurrently(run, work, self._router.policy.concurrency, in_order=True):
            ready |= outcomes
            while place in ready:
                yield ready.pop(place)
                place += 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_BaseClient):
    """The asyncio counterpart of `Client`, for any number of event loops.

    A cancelled call hangs up, and sends no further requests.
    """

    async def decide(
        self,
        name: str,
        state: State,
        *,
        id: str | None = None,
        known_options: Iterable[str] | None = None,
    ) -> Verdict:
        """Asks for a named decision about a state, as `Client.decide` does."""
        row = calls.named_row(name, state, id, known_options)
        return cast(Verdict, await self._run(calls.answer_one(self._router, row)))

    async def ask(
        self,
        state: State,
        question: str,
        options: Mapping[str, str],
        *,
        id: str | None = None,
        layout: str | None = None,
    ) -> Answer:
        """Asks a question of your own, as `Client.ask` does."""
        row = calls.question_row(state, question, options, id, layout)
        return await self._run(calls.answer_one(self._router, row))

    async def decide_many(self, rows: Iterable[Mapping[str, Any]]) -> list[Outcome]:
        """Returns each row's answer or error, in order, as `Client.decide_many` does."""
        work = calls.plan(self._router, rows)
        outcomes: dict[int, Outcome] = {}

        async def worker() -> None:
            for steps in work:
                outcomes.update(await self._run(steps))

        await asyncio.gather(*(worker() for _ in range(self._router.policy.concurrency)))
        return [outcomes[place] for place in range(len(outcomes))]

    async def _run(self, steps: Steps[T]) -> T:
        # A semaphore belongs to one event loop, and a thread runs one loop at a time.
        local, loop = self._per_thread, asyncio.get_running_loop()
        if getattr(local, "loop", None) is not loop:
            local.loop, local.turns = loop, asyncio.Semaphore(MAX_IN_FLIGHT)
        async with local.turns:
            return await run_async(steps)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)
