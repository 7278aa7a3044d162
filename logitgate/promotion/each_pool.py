"""Certifies decisions on every instance type that they would be served from."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from logitgate.certification.cases import decision_cases
from logitgate.certification.certify import Certification, certify
from logitgate.certification.comparison import Comparison, compare
from logitgate.client.transports import SageMakerTransport
from logitgate.errors import InputError
from logitgate.evidence.runs import Run
from logitgate.evidence.verdict import Conclusion
from logitgate.manifest import Manifest
from logitgate.manifest.lineage import downstream_of
from logitgate.manifest.load import known_environment
from logitgate.operations.credentials import connect
from logitgate.promotion import throwaway
from logitgate.releases import release_without_decisions
from logitgate.releases.candidate import Candidate
from logitgate.terminal import Say
from logitgate_build.progress import Progress, silent


@dataclass(frozen=True, kw_only=True)
class PoolResult:
    """The result of certifying one decision on one instance type."""

    decision: str
    model: str
    instance_type: str
    certification: Certification | None = None
    path: Path | None = None
    comparison: Comparison | None = None
    """The comparison with the first instance type that ran the same model."""
    untested: str | None = None
    """Why the instance type could not be tested, if it could not."""

    @property
    def verdict(self) -> Conclusion:
        return self.certification.verdict if self.certification else Conclusion.INCONCLUSIVE


def candidates(manifest: Manifest, host: str, environments: Sequence[str] = ()) -> list[Candidate]:
    """Plans one candidate for each distinct fingerprint and instance type in `environments`.

    These default to `host`, where the candidates run, and the gated environments downstream of it.
    """
    downstream = downstream_of(manifest, known_environment(manifest, host))
    gated = [name for name in downstream if manifest.environments[name].gate]
    found: dict[tuple[str, str], Candidate] = {}
    for name in environments or [host, *gated]:
        endpoints = manifest.environments[known_environment(manifest, name)].endpoints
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
                found.setdefault((fingerprint, instance_type), candidate)
    if not found:
        raise InputError(f"{', '.join(environments) or host} has no decision endpoint", "add one")
    return list(found.values())


def certify_each_pool(
    manifest: Manifest,
    decisions: Sequence[str],
    pools: Sequence[Candidate],
    say: Say,
    *,
    concurrency: int = 1,
    progress: Progress = silent,
) -> Iterator[PoolResult]:
    """Deploys each candidate, certifies the decisions on it, and saves the evidence at once.

    It runs one candidate at a time, so a quota of one instance is enough.
    """
    folder, host = manifest.folder, pools[0].host
    assert folder
    # Read the cases first, so that a bad file fails before any instance is paid for.
    cases = {name: decision_cases(folder, name, manifest.decisions[name]) for name in decisions}
    aws = connect(host, manifest.environments[host])
    throwaway.sweep(aws, host, say)
    first: dict[tuple[str, str], Run] = {}

    def score(pool: Candidate, model: str, name: str) -> PoolResult:
        with closing(SageMakerTransport(pool.name, aws.region)) as transport:
            certification = certify(
                transport,
                folder,
                name,
                manifest.decisions[name],
                instance_type=pool.instance_type,
                concurrency=concurrency,
                cases=cases[name],
                progress=progress,
            )
        run = certification.run
        reference = first.setdefault((name, model), run)
        margin = manifest.decisions[name].max_regression
        return PoolResult(
            decision=name,
            model=model,
            instance_type=pool.instance_type,
            certification=certification,
            path=certification.save(folder),
            comparison=None if reference is run else compare(reference, run, margin),
        )

    for pool in pools:
        model = manifest.environments[pool.environment].endpoints[pool.endpoint].model
        try:
            with throwaway.deployed(aws, folder, pool, say):
                results = [score(pool, model, name) for name in decisions]
        except throwaway.NoCapacityError as error:
            result = partial(PoolResult, model=model, instance_type=pool.instance_type)
            results = [result(decision=name, untested=str(error)) for name in decisions]
        yield from results
