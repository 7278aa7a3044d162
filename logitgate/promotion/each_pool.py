"""Certifies decisions on every instance type that they would be served from."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial

from logitgate.cases.sets import decision_cases
from logitgate.certification.certify import certify
from logitgate.certification.compare import compare
from logitgate.certification.pools import PoolResult, from_evidence, scored_evidence
from logitgate.client.sagemaker import SageMakerTransport
from logitgate.errors import InputError, LogitgateError, suggest
from logitgate.evidence.heads import HEADS_FOLDER, UnreadableHeadError, read_head
from logitgate.evidence.runs import Run
from logitgate.evidence.store import Evidence
from logitgate.manifest import Manifest
from logitgate.manifest.lineage import downstream_of
from logitgate.manifest.load import known_environment
from logitgate.operations.instances import InstanceInfo
from logitgate.operations.selection import connect
from logitgate.promotion import candidates
from logitgate.releases import release_without_decisions
from logitgate.releases.candidate import Candidate
from logitgate.releases.placement import needing_evidence
from logitgate.scoring.score import Connection
from logitgate.terminal import Say, printable
from logitgate_build.progress import Progress, silent


def plan_candidates(
    manifest: Manifest, host: str, environments: Sequence[str] = ()
) -> list[Candidate]:
    """Plans one candidate for each distinct fingerprint and instance type in `environments`.

    These default to `host`, where the candidates run, and the gated environments downstream of it.
    """
    downstream = downstream_of(manifest, known_environment(manifest, host))
    gated = [name for name in downstream if manifest.environments[name].gate]
    found: dict[tuple[str, str], Candidate] = {}
    for name in environments or [host, *gated]:
        endpoints = manifest.environments[known_environment(manifest, name)].endpoints
        placed = needing_evidence(manifest, name)
        for key, entry in endpoints.items():
            tested = [it for it in entry.instances if it not in entry.review_only]
            for instance_type in tested if entry.kind == "decision" else ():
                candidate = Candidate(
                    id=secrets.token_hex(4),
                    host=host,
                    environment=name,
                    endpoint=key,
                    instance_type=instance_type,
                )
                fingerprint = release_without_decisions(manifest, entry).fingerprint("")
                first = found.get((fingerprint, instance_type), candidate)
                decisions = {*(first.decisions or ()), *(it for it in placed if key in placed[it])}
                change = {"decisions": tuple(sorted(decisions))}
                found[fingerprint, instance_type] = first.model_copy(update=change)
    if not found:
        raise InputError(f"{', '.join(environments) or host} has no decision endpoint", "add one")
    return list(found.values())


def pools_serving(
    manifest: Manifest, name: str | None, host: str, environments: Sequence[str]
) -> tuple[list[str], list[Candidate]]:
    """Returns the named decision, or else every one, and the candidates that serve any of them."""
    if not (decisions := [name] if name else list(manifest.decisions)):
        raise InputError("there are no decisions yet", "make one with logitgate new")
    if decisions[0] not in manifest.decisions:
        raise InputError("there is no such decision", suggest(name or "", manifest.decisions))
    pools = [it for it in plan_candidates(manifest, host, environments) if it.serving(decisions)]
    if not pools:
        raise InputError(
            f"no endpoint of those environments serves {name or 'a decision'}",
            "list it under an endpoint's decisions",
        )
    return decisions, pools


def certify_each_pool(
    manifest: Manifest,
    decisions: Sequence[str],
    pools: Sequence[Candidate],
    say: Say,
    *,
    concurrency: int = 1,
    progress: Progress = silent,
    rescore: bool = False,
) -> Iterator[PoolResult]:
    """Certifies the decisions on each candidate that serves them, and saves the evidence at once.

    Unless `rescore` is set, a candidate is deployed only if its pool's evidence lacks scores.
    It runs one candidate at a time, so a quota of one instance is enough.

    Among several decisions, an advisory one has no result, so it cannot fail the others. It is
    scored only if it has lost its head, since each attempt would use up one of its looks.
    """
    folder, host = manifest.folder, pools[0].host
    assert folder
    aside = [name for name in decisions if decisions[1:] and manifest.decisions[name].advisory]
    decisions = [name for name in decisions if name not in aside]
    if aside:
        say(f"Advisory, and so judged only if you name one: {', '.join(aside)}")
    scored = {
        (pool.id, name): [] if rescore else _evidence_for(manifest, pool, name)
        for pool in pools
        for name in pool.serving(decisions)
    }
    # Read the cases first, so that a bad file fails before any instance is paid for.
    unscored = dict.fromkeys(name for (_, name), evidence in scored.items() if not evidence)
    cases = {name: decision_cases(folder, name, manifest.decisions[name]) for name in unscored}
    for name in dict.fromkeys(name for pool in pools for name in _headless(manifest, pool, aside)):
        with _tolerating(name, say):
            cases[name] = decision_cases(folder, name, manifest.decisions[name])
    if cases:
        aws = connect(host, manifest.environments[host])
        candidates.sweep(aws, host, say)
    first: dict[tuple[str, str], Run] = {}

    def compared(result: PoolResult) -> PoolResult:
        assert result.certification
        run, margin = result.certification.run, manifest.decisions[result.decision].max_regression
        reference = first.setdefault((result.decision, result.model), run)
        return (
            result
            if reference is run
            else replace(result, comparison=compare(reference, run, margin))
        )

    def score(pool: Candidate, model: str, name: str) -> PoolResult:
        with closing(SageMakerTransport(pool.name, aws.region)) as transport:
            instances = InstanceInfo(instance_type=pool.instance_type)
            connection = Connection(transport, instances, concurrency, progress)
            decision = manifest.decisions[name]
            certification = certify(
                connection, folder, name, decision, cases=cases[name], rescore=rescore
            )
        return PoolResult(
            decision=name,
            model=model,
            instance_type=pool.instance_type,
            certification=certification,
            path=certification.save(folder),
        )

    for pool in pools:
        model = manifest.environments[pool.environment].endpoints[pool.endpoint].model
        for name in pool.serving(decisions):
            for evidence in scored[pool.id, name]:
                say(f"{name} is scored on {pool.instance_type} already, so its evidence is reused")
                found = from_evidence(folder, name, manifest.decisions[name], evidence)
                yield compared(replace(found, model=model))
        due = [name for name in pool.serving(decisions) if not scored[pool.id, name]]
        headless = [name for name in _headless(manifest, pool, aside) if name in cases]
        if not (due or headless):
            continue
        try:
            with candidates.deployed(aws, folder, pool, say):
                results = [compared(score(pool, model, name)) for name in due]
                for name in headless:
                    with _tolerating(name, say):
                        score(pool, model, name)
                        say(f"{name} has a new head for {model}, and stays advisory")
        except candidates.NoCapacityError as error:
            for name in headless:
                say(f"{name} is still without a head for {model}: {error}")
            result = partial(PoolResult, model=model, instance_type=pool.instance_type)
            results = [result(decision=name, untested=str(error)) for name in due]
        yield from results


def _headless(manifest: Manifest, pool: Candidate, names: Sequence[str]) -> Iterator[str]:
    """Yields the decisions that were learned before, but have no head that the pool can serve."""
    folder = manifest.folder
    assert folder
    model = manifest.models[manifest.endpoints[f"{pool.environment}/{pool.endpoint}"].model]
    for name in pool.serving(names):
        decision, head = manifest.decisions[name], None
        with suppress(UnreadableHeadError):
            head = read_head(folder, name, decision, model.sha256, model.prompt)
        if decision.learn and not head and (folder / HEADS_FOLDER / name).is_dir():
            yield name


@contextmanager
def _tolerating(name: str, say: Say) -> Iterator[None]:
    try:
        yield
    except LogitgateError as error:
        say(printable(f"{name} is advisory, so the others go on without its head: {error}"))


def _evidence_for(manifest: Manifest, pool: Candidate, name: str) -> list[Evidence]:
    """Returns the pool's evidence that holds all the scores that the decision needs."""
    assert manifest.folder
    endpoint = manifest.environments[pool.environment].endpoints[pool.endpoint]
    wanted = (release_without_decisions(manifest, endpoint).fingerprint(""), pool.instance_type)
    decision = manifest.decisions[name]
    return [
        evidence
        for evidence in scored_evidence(manifest.folder, name, decision)
        if (evidence.origin.fingerprint, evidence.origin.instance_type) == wanted
        # Pools are compared with each other, for which their hashes need the same key.
        and bool(evidence.header.hash_key) == decision.private
        and decision.hash_key in (None, evidence.header.hash_key)
    ]
