"""The keys of the manifest whose values change. An edit that is made in many places counts once."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from logitgate.manifest import Decision
from logitgate.releases.snapshot import ManifestSnapshot

DECISION, ENDPOINTS, FILE, HEAD, IMAGE = "decision", "endpoints", "file", "head", "image"
"""The keys of edits that are no keys of a manifest."""
_CHECKSUM_CHARS = 8
_EXPLAIN_AN_IMAGE = ("runtime", "prebuilt")
_TOLD_ELSEWHERE = {"model", "runtime", "shadow", "decisions"}

_Values = Mapping[str, Any]
_Found = Iterator[tuple[str, str, Any, Any]]
"""The place, the key, and the values before and after."""


@dataclass(frozen=True, kw_only=True)
class Edit:
    """A key's value before and after. Both are None if what changes is too large to show."""

    key: str
    before: Any
    after: Any
    where: list[str]
    """The decisions, endpoints or environments in which it changes."""


def model_edits(base: ManifestSnapshot, head: ManifestSnapshot) -> list[Edit]:
    """Returns the changes to what each endpoint runs: its model, prompt, runtime and shadow."""

    def found() -> _Found:
        old = _running(base)
        for place, new in _running(head).items():
            if place not in old:
                yield from _differences(place, {}, {it: new[it] for it in ("model", "shadow")})
            elif any(old[place][it] != new[it] for it in _EXPLAIN_AN_IMAGE):
                yield from _differences(place, old[place], new | {IMAGE: old[place][IMAGE]})
            else:
                yield from _differences(place, old[place], new)

    return _grouped(found())


def decision_edits(base: ManifestSnapshot, head: ManifestSnapshot) -> list[Edit]:
    """Returns the changes to each decision's file, cases, heads and endpoints."""

    def found() -> _Found:
        had, has = _heads(base), _heads(head)
        for name in sorted(base.decisions | head.decisions):
            old, new = base.decisions.get(name), head.decisions.get(name)
            if not (old and new):
                yield name, DECISION, bool(old), bool(new)
                continue
            yield from _decision_keys(name, old.settings, new.settings)
            for source in sorted(old.files.keys() & new.files.keys()):
                if old.files[source] != new.files[source]:
                    yield name, FILE, None, source
            if set(has[name].values()) - {None, *had[name].values()}:
                yield name, HEAD, None, None
            left, joined = had[name].keys() - has[name], has[name].keys() - had[name]
            if left or joined:
                yield name, ENDPOINTS, sorted(left), sorted(joined)

    # A short summary shows only the first few, so decisions that come or go lead.
    return sorted(_grouped(found()), key=lambda edit: edit.key != DECISION)


def setting_edits(base: ManifestSnapshot, head: ManifestSnapshot) -> list[Edit]:
    """Returns the changes to the other keys of the environments and endpoints on both sides."""
    old, new = _settings(base), _settings(head)
    shared = (place for place in new if place in old)
    return _grouped(it for place in shared for it in _differences(place, old[place], new[place]))


def _running(snapshot: ManifestSnapshot) -> dict[str, dict[str, str | None]]:
    def pin(name: str) -> str:
        return f"{name}@{snapshot.models[name].sha256[:_CHECKSUM_CHARS]}"

    found = {}
    for name, environment in snapshot.environments.items():
        for key, entry in environment.settings.endpoints.items():
            digest = snapshot.runtimes[entry.runtime].digest.removeprefix("sha256:")
            own = snapshot.runtimes[entry.runtime].prebuilt if entry.kind != "chat" else None
            shadow = None
            if entry.shadow and (fleet := entry.shadow_fleet):
                shadow = f"{pin(fleet.model)} ({entry.shadow.percent}%, {fleet.instances[0]})"
            found[f"{name}/{key}"] = {
                "model": pin(entry.model),
                "prompt": snapshot.models[entry.model].prompt,
                "runtime": f"{entry.runtime}@{digest[:_CHECKSUM_CHARS]}",
                "prebuilt": own.digest.removeprefix("sha256:")[:_CHECKSUM_CHARS] if own else None,
                IMAGE: (environment.endpoints[key].image_tag or "")[:_CHECKSUM_CHARS],
                "shadow": shadow,
            }
    return found


def _heads(snapshot: ManifestSnapshot) -> dict[str, dict[str, str | None]]:
    """Returns, for each decision, the head on each endpoint that serves it."""
    found: dict[str, dict[str, str | None]] = defaultdict(dict)
    for name, environment in snapshot.environments.items():
        for key, endpoint in environment.endpoints.items():
            for decision, served in endpoint.decisions.items():
                found[decision][f"{name}/{key}"] = served.head
    return found


def _settings(snapshot: ManifestSnapshot) -> dict[str, _Values]:
    found: dict[str, _Values] = {}
    for name, environment in snapshot.environments.items():
        found[name] = environment.settings.model_dump(mode="json", exclude={"endpoints"})
        for key, entry in environment.settings.endpoints.items():
            keys = entry.model_dump(mode="json", exclude=_TOLD_ELSEWHERE)
            found[f"{name}/{key}"] = keys
    return found


def _decision_keys(name: str, old: Decision, new: Decision) -> _Found:
    before, after = (it.model_dump(mode="json", exclude={"must_pass"}) for it in (old, new))
    had, has = ({it["id"]: it for it in side.pop("options")} for side in (before, after))
    yield from _differences(name, before, after)
    for id in had | has:
        if id in had and id in has:
            yield from _differences(name, had[id], has[id], f"options.{id}.")
        else:
            descriptions = (side.get(id, {}).get("description") for side in (had, has))
            yield name, f"options.{id}", next(descriptions), next(descriptions)
    order, new_order = [id for id in had if id in has], [id for id in has if id in had]
    if order != new_order:
        yield name, "options", order, new_order
    if old.must_pass != new.must_pass:
        yield name, "must_pass", None, None


def _differences(place: str, old: _Values, new: _Values, prefix: str = "") -> _Found:
    for key in {**old, **new}:
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from _differences(place, before, after, f"{prefix}{key}.")
        elif before != after:
            yield place, prefix + key, before, after


def _grouped(found: Iterable[tuple[str, str, Any, Any]]) -> list[Edit]:
    edits: dict[str, Edit] = {}
    for place, key, before, after in found:
        edit = Edit(key=key, before=before, after=after, where=[])
        edits.setdefault(json.dumps([key, before, after]), edit).where.append(place)
    return list(edits.values())
