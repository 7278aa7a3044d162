"""Manifests with many endpoints and many certified decisions, in folders of ten for each team."""

import json
import shutil
from pathlib import Path

import yaml

from logitgate.certification.certify import certify
from logitgate.manifest import load_manifest
from logitgate.operations.instances import InstanceInfo
from logitgate.releases import release_without_decisions
from logitgate.scoring.score import Connection
from tests.support.processes import ROOT
from tests.support.scripted import DECISION, OPTIONS, ScriptedScorer

POOL = "ml.c6i.2xlarge"


def write_crowd(folder: Path, endpoints, decisions, *, cases=120, placed=False, width=0, **keys):
    """Writes the gated environment `live`, whose other keys are in `keys`.

    Unless they are `placed`, every endpoint serves every decision. `width` pads the names.
    """
    shutil.copytree(ROOT / "manifests", folder, ignore=shutil.ignore_patterns("deci*", "envir*"))
    names = [f"decision-{number}-".ljust(width, "d") + "d" for number in range(decisions)]
    for number, name in enumerate(names):
        (team := folder / f"decisions/team-{number // 10}").mkdir(parents=True, exist_ok=True)
        labels = [OPTIONS[row % len(OPTIONS)] for row in range(cases)]
        rows = [f"{label} ticket {number}.{row},{label}\n" for row, label in enumerate(labels)]
        (team / f"{name}.csv").write_text("".join(["state,label\n", *rows]))
        text = DECISION.replace("route.csv", f"{name}.csv")
        (team / f"{name}.yaml").write_text(text.replace("team?", f"team of {number}?"))
    entry = {"model": "qwen3.5-4b", "runtime": "cpu", "instances": [POOL], **keys.pop("each", {})}
    entries = {
        f"e{number}".ljust(width // 2, "e"): entry
        | ({"decisions": names[number::endpoints] or names[:1]} if placed else {})
        for number in range(endpoints)
    }
    # The round trip through JSON copies what the entries share, which YAML would write as aliases.
    live = json.loads(json.dumps({"version": 1, "gate": True, "endpoints": entries, **keys}))
    (folder / "environments").mkdir()
    (folder / "environments/live.yaml").write_text(yaml.safe_dump(live, sort_keys=False))
    return folder


def certify_crowd(folder: Path, skill=5):
    manifest = load_manifest(folder)
    [entry, *_] = manifest.endpoints.values()
    fingerprint = release_without_decisions(manifest, entry).fingerprint("")
    for name, decision in manifest.decisions.items():
        scorer = ScriptedScorer(skill, fingerprint=fingerprint, hardware="x86-avx512")
        certify(Connection(scorer, InstanceInfo(instance_type=POOL)), folder, name, decision).save(
            folder
        )
