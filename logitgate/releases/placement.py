"""Works out which decisions each endpoint serves, and to which one applications send each."""

from collections.abc import Iterator, Mapping

from logitgate.aws.route_pages import DecisionRoute, write_pages
from logitgate.evidence.heads import head_path
from logitgate.evidence.store import read_evidence
from logitgate.manifest import Decision, Endpoint, Manifest
from logitgate_adapter.contract.prompts import EMBEDDING_PROMPTS


def served_by(manifest: Manifest, endpoint: Endpoint) -> dict[str, Decision]:
    """Returns the decisions in an endpoint's release.

    Unless it lists them, they are the prompted ones if its model takes prompts, and the learned
    ones that have a head for its model.
    """
    if endpoint.kind == "chat":
        return {}
    if endpoint.decisions is not None:
        return {name: manifest.decisions[name] for name in endpoint.decisions}
    model, folder = manifest.models[endpoint.model], manifest.folder

    def suits(name: str, decision: Decision) -> bool:
        if not decision.learn:
            return model.prompt not in EMBEDDING_PROMPTS
        return bool(folder and head_path(folder, name, model.sha256, model.prompt).exists())

    return {name: it for name, it in manifest.decisions.items() if suits(name, it)}


def unserved(manifest: Manifest, environment: str) -> list[str]:
    """Returns the decisions that no endpoint of an environment serves."""
    endpoints = manifest.environments[environment].endpoints.values()
    served = {name for entry in endpoints for name in served_by(manifest, entry)}
    return [name for name in manifest.decisions if name not in served]


def needing_evidence(manifest: Manifest, environment: str) -> dict[str, list[str]]:
    """Returns, for each decision, the endpoints of an environment on which it is to be certified.

    They are those that serve it, and those that await its head, as they do after a roll. Nothing
    awaits the head of a decision under `not_served`.
    """
    settings = manifest.environments[environment]
    served = {key: served_by(manifest, entry) for key, entry in settings.endpoints.items()}
    placed = {}
    for name in manifest.decisions:
        homeless = not any(name in decisions for decisions in served.values())
        wanted = name not in settings.not_served
        placed[name] = [
            key
            for key, entry in settings.endpoints.items()
            if name in served[key]
            or (wanted and _awaits_head(manifest, entry, name, homeless=homeless))
        ]
    return placed


def _awaits_head(manifest: Manifest, endpoint: Endpoint, name: str, *, homeless: bool) -> bool:
    """Says whether an endpoint without a list is to serve a learned decision once it has a head.

    It is if the decision was certified on an earlier pin of its model. If nothing else in the
    environment serves the decision, it also is if the decision was certified on one of its
    instance types, or nowhere yet.
    """
    unlisted = endpoint.kind != "chat" and endpoint.decisions is None
    if not (unlisted and manifest.decisions[name].learn and manifest.folder):
        return False
    origins = [evidence.origin for evidence in read_evidence(manifest.folder, name)[0]]
    if any(origin.model == endpoint.model for origin in origins):
        return True
    same_type = any(origin.instance_type in endpoint.instances for origin in origins)
    return homeless and (same_type or not origins)


def idle_endpoints(manifest: Manifest, environment: str, model: str, decision: str) -> list[str]:
    """Returns the endpoints that could run a new decision's embedding model, and lose nothing.

    There are none if an endpoint has that model already. A model that takes prompts answers
    questions without any decision, so its endpoint is never idle.
    """
    endpoints = manifest.environments[environment].endpoints
    embeds = {name for name, it in manifest.models.items() if it.prompt in EMBEDDING_PROMPTS}
    if model not in embeds or any(it.model == model for it in endpoints.values()):
        return []
    placed = needing_evidence(manifest, environment)
    busy = {key for name, keys in placed.items() if name != decision for key in keys}
    return [
        key
        for key, it in endpoints.items()
        if it.model in embeds and it.kind != "chat" and it.decisions is None
        if not (key in busy or it.shadow)
    ]


def placement_warnings(manifest: Manifest, environment: str) -> Iterator[str]:
    """Names each fallback or shadow that lacks a decision of its endpoint."""
    endpoints = manifest.environments[environment].endpoints
    served = {key: served_by(manifest, entry) for key, entry in endpoints.items()}
    for key, entry in endpoints.items():
        yield from _shadow_warnings(manifest, f"{environment}/{key}", entry)
        if entry.fallback and (lacking := served[key].keys() - served[entry.fallback].keys()):
            yield (
                f"{environment}/{key} falls back on {entry.fallback}, which does not serve "
                f"{', '.join(sorted(lacking))}; add that to its decisions"
            )


def _shadow_warnings(manifest: Manifest, label: str, entry: Endpoint) -> Iterator[str]:
    if not entry.shadow:
        return
    if not (shadow := entry.shadow_fleet):
        yield f"{label} now serves its shadow's model, so no shadow runs; remove the key shadow"
        return
    suited = served_by(manifest, shadow.model_copy(update={"decisions": None}))
    if lacking := sorted(served_by(manifest, entry).keys() - suited.keys()):
        yield (
            f"the shadow of {label} has no head for {', '.join(lacking)}; give each learn: true, "
            f"and run logitgate certify NAME --model {shadow.model}"
        )


def decision_routes(manifest: Manifest, environment: str) -> dict[str, DecisionRoute]:
    """Returns the route of each decision that the environment serves."""
    serving: dict[str, dict[str, Endpoint]] = {}
    for key, entry in manifest.environments[environment].endpoints.items():
        for name in served_by(manifest, entry):
            serving.setdefault(name, {})[key] = entry
    return {name: _route(endpoints) for name, endpoints in serving.items()}


def route_pages(manifest: Manifest, environment: str) -> list[str]:
    """Returns the value of each SSM parameter that publishes the environment's routes."""
    return write_pages(decision_routes(manifest, environment))


def _route(serving: Mapping[str, Endpoint]) -> DecisionRoute:
    """Chooses among the endpoints that serve one decision.

    One on which none of the others falls back comes first, then one that lists it, and then the
    first by name.
    """
    fallbacks = {entry.fallback for entry in serving.values()}
    best, *others = sorted(
        serving, key=lambda key: (key in fallbacks, serving[key].decisions is None, key)
    )
    fallback = serving[best].fallback
    return DecisionRoute(
        best, fallback if fallback in serving else None, others[0] if others else None
    )
