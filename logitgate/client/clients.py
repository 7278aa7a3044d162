"""The two clients. Make one for the life of a program: it holds the budget and the breaker."""

import asyncio
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from functools import cached_property
from pathlib import Path
from typing import Any, Self, cast

from logitgate.client import calls
from logitgate.client.answers import Answer, Verdict
from logitgate.client.calls import Outcome
from logitgate.client.routing import Policy, Router
from logitgate.client.targets import LOCAL_SETTINGS, Target
from logitgate.client.transports import Transport
from logitgate.client.waiting import Steps, T, in_background, run, run_async
from logitgate_adapter.settings import Settings
from logitgate_adapter.wire import State

MAX_IN_FLIGHT = 256
"""Of an async client's calls, each of which holds a thread. The rest wait for their turn."""


class _BaseClient:
    def __init__(
        self,
        transport: Transport,
        *,
        fallback: Transport | None = None,
        policy: Policy | None = None,
    ) -> None:
        """Takes over the transports."""
        self._router = Router(transport, fallback, policy or Policy())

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
        """By SageMaker name, or by `ENV/NAME`, which brings the manifest's region and fallback.

        `session` is a `boto3.Session`, for other credentials than the default ones.
        """
        target = Target(
            endpoint=endpoint, region=region, manifests=Path(manifests), session=session
        )
        first, second = target.connect_with_fallback(fallback)
        return cls(first, fallback=second, policy=policy)

    @classmethod
    def for_url(
        cls, url: str, *, fallback: str | None = None, policy: Policy | None = None
    ) -> Self:
        """A URL that ends in /v1/systemone is asked in that API."""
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
        """Fetches a model of the manifest, and runs it in this process."""
        return cls(Target(model=name, manifests=Path(manifests)).connect(settings), policy=policy)

    def close(self) -> None:
        self._router.close()


class Client(_BaseClient):
    """Safe to share between threads."""

    def decide(
        self,
        name: str,
        state: State,
        *,
        id: str | None = None,
        known_options: Iterable[str] | None = None,
    ) -> Verdict:
        """A decision of the manifest. A choice outside `known_options` comes back for review."""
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
        """A question of your own. `options` maps each id to its description."""
        row = calls.question_row(state, question, options, id, layout)
        return run(calls.answer_one(self._router, row))

    def decide_many(self, rows: Iterable[Mapping[str, Any]]) -> list[Outcome]:
        """For each row, in order, its answer or its error. A row without an id gets its number."""
        return list(self.stream(rows))

    def stream(self, rows: Iterable[Mapping[str, Any]]) -> Iterator[Outcome]:
        """`decide_many` for any number of rows, in constant memory."""
        ready: dict[int, Outcome] = {}
        place = 0
        for outcomes in self._each(calls.plan(self._router, rows)):
            ready |= outcomes
            while place in ready:
                yield ready.pop(place)
                place += 1

    def _each(self, work: Iterable[Steps[T]]) -> Iterator[T]:
        running: deque[Future[T]] = deque()
        for steps in work:
            running.append(in_background(run, steps))
            if len(running) == self._router.policy.concurrency:
                yield running.popleft().result()
        yield from (future.result() for future in running)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_BaseClient):
    """`Client` for asyncio. A cancelled call sends nothing more."""

    async def decide(
        self,
        name: str,
        state: State,
        *,
        id: str | None = None,
        known_options: Iterable[str] | None = None,
    ) -> Verdict:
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
        row = calls.question_row(state, question, options, id, layout)
        return await self._run(calls.answer_one(self._router, row))

    async def decide_many(self, rows: Iterable[Mapping[str, Any]]) -> list[Outcome]:
        work = calls.plan(self._router, rows)
        outcomes: dict[int, Outcome] = {}

        async def worker() -> None:
            for steps in work:
                outcomes.update(await self._run(steps))

        await asyncio.gather(*(worker() for _ in range(self._router.policy.concurrency)))
        return [outcomes[place] for place in range(len(outcomes))]

    @cached_property
    def _turns(self) -> asyncio.Semaphore:
        return asyncio.Semaphore(MAX_IN_FLIGHT)

    async def _run(self, steps: Steps[T]) -> T:
        async with self._turns:
            return await run_async(steps)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)
