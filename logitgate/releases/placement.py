"""Works out which decisions each endpoint serves."""

from collections.abc import Iterator

from logitgate.evidence.heads import head_path
from logitgate.manifest import Decision, Endpoint, Manifest
from logitgate_adapter.prompts import EMBEDDING_PROMPT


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
            return model.prompt != EMBEDDING_PROMPT
        return bool(folder and head_path(folder, name, model.sha256, model.prompt).exists())

    return {name: it for name, it in manifest.decisions.items() if suits(name, it)}


def needing_evidence(manifest: Manifest, environment: str) -> dict[str, list[str]]:
    """Returns, for each decision, the endpoints of an environment on which it is to be certified.

    They are those that serve it. If none does and it is learned, they are those that would once it
    had a head. Otherwise a roll of their model would drop the decision and still pass the gate.
    """
    endpoints = manifest.environments[environment].endpoints
    served = {key: served_by(manifest, entry) for key, entry in endpoints.items()}
    unlisted = [k for k, it in endpoints.items() if it.kind != "chat" and it.decisions is None]
    return {
        name: [key for key in endpoints if name in served[key]] or unlisted * decision.learn
        for name, decision in manifest.decisions.items()
    }


def placement_warnings(manifest: Manifest, environment: str) -> Iterator[str]:
    """Names each decision that nothing serves, and each fallback that lacks a decision."""
    endpoints = manifest.environments[environment].endpoints
    served = {key: served_by(manifest, entry) for key, entry in endpoints.items()}
    for name, decision in manifest.decisions.items():
        if not any(name in decisions for decisions in served.values()):
            fix = "list it under an endpoint's decisions"
            if decision.learn:
                fix += ", and certify it on that endpoint's model"
            yield f"nothing in {environment} serves {name}; {fix}"
    for key, entry in endpoints.items():
        if entry.fallback and (lacking := served[key].keys() - served[entry.fallback].keys()):
            yield (
                f"{environment}/{key} falls back on {entry.fallback}, which does not serve "
                f"{', '.join(sorted(lacking))}; add that to its decisions"
            )
