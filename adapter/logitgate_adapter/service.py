"""Turns request bodies into reply bodies, independently of HTTP."""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

from logitgate_adapter import replies
from logitgate_adapter.contract.apis import Parser, parser_for
from logitgate_adapter.contract.errors import Code, RequestError, StartupError, overloaded
from logitgate_adapter.contract.questions import Asked, Json
from logitgate_adapter.contract.served import ServedDecisions
from logitgate_adapter.contract.settings import Settings
from logitgate_adapter.contract.telemetry import Telemetry
from logitgate_adapter.contract.wire import (
    MAX_ROWS,
    NamedRow,
    Request,
    parse_document,
    read_request,
)
from logitgate_adapter.decider import Decider
from logitgate_adapter.engine.embedder import Embedder, ParallelScheduler
from logitgate_adapter.engine.engine import Task
from logitgate_adapter.engine.scheduler import MAX_QUEUED_REQUESTS, Job, Pace, Scheduler, TimeLimit
from logitgate_adapter.engine.scorer import MAX_REQUEST_TOKENS, Scorer
from logitgate_adapter.engine.work import Work, work_for
from logitgate_adapter.prompts.tokens import PROBE

SMALL_BODY_BYTES = 2048
"""For an embedding model, reading a body this small takes less time than handing it to a thread."""
SHORT_BATCH_TOKENS = range(2, 17)
"""A GPU has kernels of its own for these batches, which a driver may compile at their first use."""


@dataclass(frozen=True)
class _Prepared:
    request: Request
    asked: Asked | None
    """The questions, if the body was in a framework's API."""
    work: list[Work]
    """One item for each row, in the caller's order."""
    seconds: float


_Admitted = tuple[_Prepared, Job]


class Service:
    """Answers requests with a scorer, which it warms up when constructed and frees on `close`."""

    def __init__(self, scorer: Scorer, settings: Settings, telemetry: Telemetry) -> None:
        self.scorer = scorer
        self.telemetry = telemetry
        engine, max_wait = scorer.engine, settings.max_wait_ms / 1000
        self._embeds = isinstance(engine, Embedder)
        self.scheduler = (
            ParallelScheduler(engine, max_wait=max_wait)
            if isinstance(engine, Embedder)
            else Scheduler(engine, max_wait=max_wait)
        )
        hardware, repacked = scorer.identity["hardware"], scorer.identity["weights_repacked"]
        self._decider = Decider(
            scorer.release.decisions, hardware, repacked=repacked, telemetry=telemetry
        )
        taught = {name: head.info.fields for name, head in scorer.heads.items()}
        self._served = ServedDecisions(scorer.release.decisions, taught)
        self._time_limit_ms = settings.time_limit_ms
        # Parsing, tokenizing and admission run off the event loop, which must stay free for /ping.
        self._reader = ThreadPoolExecutor(1, thread_name_prefix="reader")
        self._unread = threading.Semaphore(MAX_QUEUED_REQUESTS)
        try:
            self._warm_up()
        # This includes Ctrl-C, because Metal aborts at exit if anything was not freed.
        except BaseException:
            self.close()
            raise
        for warning in self.warnings:
            telemetry.event("warning", warning=warning, prompt_version=scorer.release.prompt)

    @property
    def warnings(self) -> tuple[str, ...]:
        """The reasons to doubt this release's scores, each with its fix."""
        return (self.scorer.warning,) if self.scorer.warning else ()

    async def answer(self, body: bytes, parse: Parser | None = None) -> Json:
        """Returns the reply to a body, or raises `RequestError`. Cancelling it drops the work.

        Without `parse`, the body's shape tells its API.
        """
        done = Future[None]()
        try:
            admit = partial(self._admit, body, parse, time.monotonic(), done)
            prepared, job = admit() if self._is_quick(body) else await self._on_reader(admit)
            if job.tasks:
                await self._scored(job)
        finally:
            done.cancel()  # The caller may leave while the reader is admitting its job.
        return self._features(prepared) if prepared.request.features else self._reply(prepared, job)

    def metrics(self) -> str:
        cache = self.scorer.engine.cache
        gauges = {"queued_requests": self.scheduler.queued, "cache_bytes": cache.used_bytes}
        guards = {name: it.threshold or 0 for name, it in self._decider.guards.items()}
        return self.telemetry.metrics(gauges, guards)

    def close(self) -> None:
        self.scheduler.abort()
        self._reader.shutdown(cancel_futures=True)
        if self.scheduler.join():  # Freeing a context in use would crash.
            self.scorer.close()

    def _warm_up(self) -> None:
        """Scores two sample rows, to page the weights in and compile the GPU kernels.

        On a GPU, it also runs a batch of each short length. The last row gives the scheduler its
        first estimate of the pace.
        """
        build = partial(self.scorer.prompts.build, features=self._embeds)
        identity = self.scorer.identity
        try:
            room = identity["max_prompt_tokens"] - len(build(PROBE).tokens)
            count = min(identity["decode_chunk"], room // 2)
            first, last = (
                build(replace(PROBE, state=PROBE.question + word * count))
                for word in (" a", " the")
            )
            short = [
                replace(first, tokens=first.tokens[:length], boundaries=(), cuts=(length,))
                for length in SHORT_BATCH_TOKENS
                if identity["gpu_offload_requested"] and length < first.cuts[-1]
            ]
            for prompt in [first, *short, last]:
                self.scheduler.pace = Pace()
                job = Job(tasks=[Task(prompt)], time_limit=TimeLimit(arrived=0, deadline=math.inf))
                self.scheduler.submit(job)
                job.done.result()
        except RequestError as error:
            raise StartupError(
                f"the model fails on a sample row: {error.cause}",
                error.fix or "use another model or runtime",
            ) from None

    def _is_quick(self, body: bytes) -> bool:
        """Admission weighs every queued row, so a long queue makes even a small body slow."""
        small = self._embeds and len(body) <= SMALL_BODY_BYTES
        return small and self.scheduler.queued_rows <= MAX_ROWS

    async def _on_reader(self, admit: Callable[[], _Admitted]) -> _Admitted:
        if not self._unread.acquire(blocking=False):
            raise overloaded()
        try:
            return await asyncio.wrap_future(self._reader.submit(admit))
        finally:
            self._unread.release()

    def _admit(
        self, body: bytes, parse: Parser | None, arrived: float, done: Future[None]
    ) -> _Admitted:
        """Reads a body, and queues the rows that need the model as a job that settles `done`."""
        prepared = self._prepare(body, parse)
        limit_ms = min(prepared.request.deadline_ms or math.inf, self._time_limit_ms)
        tasks = (it.task for it in prepared.work if not it.from_words)
        job = Job(
            # Rows that share a prefix run back to back, so that even a small cache serves them.
            tasks=sorted(tasks, key=lambda task: task.prompt.tokens),
            time_limit=TimeLimit(arrived=arrived, deadline=arrived + limit_ms / 1000),
            done=done,
        )
        if job.tasks:
            self.scheduler.submit(job)
        return prepared, job

    def _prepare(self, body: bytes, parse: Parser | None) -> _Prepared:
        started = time.monotonic()
        document = parse_document(body)
        parse = parse or parser_for(document)
        asked = parse(document, self._served) if parse else None
        request = asked.request if asked else read_request(document)
        work, tokens = [], 0
        for row in request.rows:
            whole = self._decider.expand(row)
            work.append(work_for(self.scorer, row, whole, features=request.features))
            tokens += len(work[-1].task.prompt.tokens)
            if tokens > MAX_REQUEST_TOKENS:
                cause = f"the rows exceed {MAX_REQUEST_TOKENS} tokens in all"
                raise RequestError(Code.TOO_MANY_TOKENS, cause, "send fewer at once")
        return _Prepared(request, asked, work, time.monotonic() - started)

    async def _scored(self, job: Job) -> None:
        try:
            async with asyncio.timeout(job.time_limit.deadline - time.monotonic()):
                await asyncio.wrap_future(job.done)
        except TimeoutError:
            raise self.scheduler.overdue(job) from None

    def _features(self, prepared: _Prepared) -> Json:
        rows = [replies.features(it.task) for it in prepared.work]
        tokens = sum(row["input_tokens"] for row in rows)
        self.telemetry.event("features", id=rows[0]["id"], rows=len(rows), input_tokens=tokens)
        return {
            "features": rows,
            "model": self.scorer.identity,
            "prompt_version": self.scorer.release.prompt,
            "learned": sorted(heads := self.scorer.heads),
            "fields": {name: head.info.fields for name, head in heads.items()}
            | {it.name: it.fields for it in self.scorer.release.decisions if it.fields},
        }

    def _reply(self, prepared: _Prepared, job: Job) -> Json:
        seconds = time.monotonic() - job.time_limit.arrived
        waited = job.started - job.time_limit.arrived - prepared.seconds if job.started else 0.0
        results = [self._result(it, prepared.request, seconds, waited) for it in prepared.work]
        if prepared.asked:
            return prepared.asked.reply(results, self.scorer.release.model)
        if not prepared.request.grouped:
            return {"result": results[0]}
        timing = {
            "total_seconds": seconds,
            "encode_seconds": prepared.seconds,
            "queue_seconds": waited,
            **replies.work_timing([it.task for it in prepared.work]),
            "max_request_tokens": MAX_REQUEST_TOKENS,
            "max_tokens_per_decision": self.scorer.identity["max_prompt_tokens"],
        }
        return {"results": results, "timing": timing}

    def _result(self, work: Work, request: Request, seconds: float, waited: float) -> Json:
        """Returns one row's result, and logs it."""
        result = replies.result(
            work,
            prompt_version=self.scorer.release.prompt,
            model=self.scorer.identity,
            seconds=seconds,
            grouped=request.grouped,
        )
        logged: dict[str, object] = {"request_rows": len(request.rows)}
        if isinstance(work.row, NamedRow):
            result |= self._decider.judge(work.row, result)
            logged |= self._decider.logged(work.row, result)
        self.telemetry.decision(work.task.prompt.row, result, queue_seconds=waited, **logged)
        return result
