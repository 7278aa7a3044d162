"""The rules for how an environment's endpoints are run and promoted.

As in `rules`, an endpoint's faulty values are None. An environment's own values are passed as
they were written, so they may be faulty.
"""

from collections.abc import Mapping
from contextlib import suppress

from pydantic import TypeAdapter, ValidationError

from logitgate.errors import suggest
from logitgate.manifest.decision import Decision
from logitgate.manifest.environment import Chat, Update
from logitgate.manifest.rules import Entries, Entry, Faults
from logitgate.manifest.scaling import Scaling
from logitgate_adapter.contract.prompts import EMBEDDING_PROMPTS

_NOT_AT_ZERO = ("shadow", "update")


def check_environment(environment: Entry, endpoints: Entries) -> Faults:
    for name, endpoint in endpoints.items():
        for check in (_check_kind, _check_update, _check_review_only):
            for location, message in check(endpoint):
                yield ("endpoints", name, *location), message
        for location, message in _check_zero(endpoint, gated=_is_gated(environment)):
            yield ("endpoints", name, *location), message
        if fault := _fallback_fault(name, endpoints):
            yield ("endpoints", name, "fallback"), fault
    topic, region = environment.get("alarm_topic"), environment.get("region")
    for key, arn in (("alarm_topic", topic), ("kms_key", environment.get("kms_key"))):
        parts = str(arn).split(":")
        if region and len(parts) > 5 and parts[3] != region:
            yield (key,), f"this is in {parts[3]}; use one in the environment's region, {region}"
    if topic and environment.get("alarm_emails"):
        yield ("alarm_emails",), "alarm_topic is yours to manage; subscribe these there"


def check_placement(
    endpoint: Entry, models: Entries | None, decisions: Mapping[str, Decision | None]
) -> Faults:
    """Checks that an endpoint can serve the decisions that it lists. A faulty one is None."""
    model, names = endpoint.get("model") or "", endpoint.get("decisions") or []
    embeds = str((models or {}).get(model, {}).get("prompt")).lower() in EMBEDDING_PROMPTS
    for index, name in enumerate(names):
        if name and name not in decisions:
            yield ("decisions", index), f'"{name}" is not a decision; {suggest(name, decisions)}'
        elif name and name in names[:index]:
            yield ("decisions", index), f"{name} is listed twice; remove one"
        elif embeds and (decision := decisions.get(name)) and not decision.learn:
            fix = f"give {name} learn: true, or serve it with a model that takes prompts"
            yield ("decisions", index), f"{model} answers learned decisions only; {fix}"


def check_promotion(name: str, environments: Mapping[str, Entry]) -> Faults:
    """Checks that `promote_from` names an environment and forms no cycle.

    The two environments must also both state their account or both omit it, and likewise their
    region.
    """
    upstream = environments[name].get("promote_from")
    if not isinstance(upstream, str):
        return
    if upstream not in environments:
        others = [other for other in environments if other != name]
        yield ("promote_from",), f'"{upstream}" is not an environment; {suggest(upstream, others)}'
        return
    chain, step = [name], upstream
    while step in environments and step not in chain:
        chain.append(step)
        step = str(environments[step].get("promote_from"))
    if step == name:
        yield (
            ("promote_from",),
            f"{' <- '.join([*chain, name])} is a circle; remove one promote_from",
        )
    for key in ("account", "region"):
        here, there = environments[name].get(key), environments[upstream].get(key)
        if bool(here) != bool(there):
            lacking = upstream if here else name
            yield (
                ("promote_from",),
                f"only one of {name} and {upstream} names its {key}; name {lacking}'s too",
            )


def canary_fault(update: Update, scaling: Scaling) -> str | None:
    """Returns a message if the fleet is too small for a canary update, or else None."""
    if update.strategy == "canary" and scaling.min < 2:
        return (
            "a canary is at most half of a fleet; set scaling.min to 2 or more, or use blue-green"
        )
    return None


def _is_gated(environment: Entry) -> bool:
    with suppress(ValidationError):  # A faulty value has its own message.
        return TypeAdapter(bool).validate_python(environment.get("gate", False))
    return False


def _scales_to_zero(endpoint: Entry) -> bool:
    least = (endpoint.get("scaling") or {}).get("min")
    return least is not None and Scaling(min=least).to_zero


def _check_zero(endpoint: Entry, *, gated: bool) -> Faults:
    if not _scales_to_zero(endpoint):
        return
    if gated:
        why = "it takes minutes to wake, and no alarm can undo a bad update of it"
        yield (
            ("scaling", "min"),
            f"a gated endpoint cannot scale to zero, as {why}; write 1 or more",
        )
    for key in _NOT_AT_ZERO:
        if key in endpoint:
            yield (
                (key,),
                "an endpoint that scales to zero cannot have this; remove it, or raise min",
            )


def _kind(endpoint: Entry) -> str:
    return str(endpoint.get("kind") or "decision").lower()


def _check_kind(endpoint: Entry) -> Faults:
    if "kind" in endpoint and endpoint["kind"] is None:
        return
    adapters = ("server", "review_only", "decisions", "shadow")
    foreign = adapters if _kind(endpoint) == "chat" else ("chat",)
    for key in foreign:
        if key in endpoint:
            yield (
                (key,),
                f"a {_kind(endpoint)} endpoint has no use for this; remove it, or change kind",
            )
    for flag in (endpoint.get("chat") or {}).get("flags") or {}:
        if (key := flag.lower().lstrip("-").replace("-", "_")) in Chat.model_fields:
            yield ("chat", "flags", flag), f"this has a key of its own; write chat.{key}"


def _check_update(endpoint: Entry) -> Faults:
    if _scales_to_zero(endpoint):
        return
    update, scaling = endpoint.get("update") or {}, endpoint.get("scaling", {})
    if None in update.values() or scaling is None or None in scaling.values():
        return
    strategy = Update(strategy=update.get("strategy", "blue-green"))
    if fault := canary_fault(strategy, Scaling(min=scaling.get("min", 1))):
        yield ("update", "strategy"), fault
    if "canary_percent" in update and strategy.strategy != "canary":
        yield ("update", "canary_percent"), "only a canary has this; add strategy: canary"


def _check_review_only(endpoint: Entry) -> Faults:
    pools, marked = endpoint.get("instances"), endpoint.get("review_only") or []
    if not pools or None in pools:
        return
    for index, name in enumerate(marked):
        if name and name not in pools:
            yield ("review_only", index), f"{name} is not among the instances; remove it"
    if set(pools) <= set(marked):
        yield ("review_only",), "no type is left to be tested; take one off this list"


def _fallback_fault(name: str, endpoints: Entries) -> str | None:
    if not (fallback := endpoints[name].get("fallback")):
        return None
    others = [other for other in endpoints if other != name]
    if fallback not in others:
        return f'"{fallback}" is not another endpoint here; {suggest(fallback, others)}'
    if _kind(endpoints[fallback]) != _kind(endpoints[name]):
        return (
            f"{fallback} is a {_kind(endpoints[fallback])} endpoint; choose one of this one's kind"
        )
    return None
