"""Records a release: `python -m tests.released.record COMMIT` writes tests/released/COMMIT.

The files are written by that commit's own code, in a process that imports nothing newer. This
script therefore uses the names of the latest release, and a new release may need them updated.
"""

import json
import os
import random
import shutil
import string
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
ENVIRONMENT = "live"
ENDPOINTS = {
    "gpu": {
        "model": "qwen3.5-4b",
        "runtime": "cuda",
        "instances": ["ml.g6.xlarge"],
        "fallback": "cpu",
        "shadow": {"model": "qwen3.5-0.8b", "percent": 20},
    },
    "cpu": {"model": "qwen3.5-4b", "runtime": "cpu", "instances": ["ml.c6i.4xlarge"]},
    "router": {
        "model": "minilm-l6",
        "runtime": "cpu",
        "instances": ["ml.c6i.xlarge"],
        "decisions": ["agree", "hint", "intent"],
        "scaling": {"min": 0},
    },
}
"""One has a shadow and a fallback, and one serves the learned decisions and sleeps."""
ROWS = '{"id": "a", "state": "I was charged twice."}\n{"id": "b", \n{"state": "Où est le colis?"}\n'


def main(commit):
    with tempfile.TemporaryDirectory() as scratch:
        archive = subprocess.run(["git", "archive", commit], capture_output=True, check=True)
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=scratch, check=True)
        for script in HERE.glob("*.py"):
            Path(scratch, "tests/released").mkdir(exist_ok=True)
            shutil.copy(script, Path(scratch, "tests/released"))
        roots = [str(Path(scratch, root)) for root in (".", "adapter", "codebuild", "stacks")]
        variables = {key: it for key, it in os.environ.items() if not key.startswith("AWS_")} | {
            "PYTHONPATH": os.pathsep.join(roots),
            "LOGITGATE_CACHE": scratch,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_DEFAULT_REGION": "us-east-1",
        }
        code = "import sys, tests.released.record as it; it.write(sys.argv[1])"
        command = [sys.executable, "-c", code, str(HERE.absolute() / commit)]
        subprocess.run(command, cwd=scratch, env=variables, check=True)


def write(name):
    from moto import mock_aws

    (folder := Path(name)).mkdir()
    _write_manifests(folder / "manifests")
    _write_evidence(folder)
    _write_heads(folder)
    _write_results(folder)
    template = _write_stacks(folder)
    _write_routes(folder / "routes", template)
    with mock_aws():
        _write_bucket(folder, template)


def _write_manifests(folder):
    """The shipped manifests, with small decisions and with environments that use every key."""
    from logitgate.manifest.edit import apply_changes
    from tests.stacks.settings import FILES
    from tests.support.assembly import ACCOUNT
    from tests.support.scripted import OPTIONS, write_decision
    from tests.support.word_counter import LABELS, write_rows

    shutil.copytree("manifests", folder, ignore=shutil.ignore_patterns("schemas"))
    write_decision(folder, 0, "must_pass:\n  - {state: billing by card, label: billing}\n")
    write_rows(folder / "decisions/route.csv", _cases(160, {it: it for it in OPTIONS}))
    plain = {f"{it} {it}": it for it in LABELS}
    # No sum of the words' weights tells whether two words agree, so this needs pair terms.
    paired = {f"said-{a} got-{b}": LABELS[a == b] for a in ("yes", "no") for b in ("yes", "no")}
    for name, count, clues in (("intent", 180, plain), ("agree", 800, paired), ("hint", 0, plain)):
        options = [{"id": it, "description": it} for it in dict.fromkeys(clues.values())]
        keys = {"version": 1, "question": "Which?", "options": options, "learn": True}
        keys |= {"cases": f"{name}.csv"} if count else {"cases": "intent.csv", "advisory": True}
        (folder / f"decisions/{name}.yaml").write_text(json.dumps(keys | {"max_error": 0.1}) + "\n")
        if count:
            write_rows(folder / f"decisions/{name}.csv", _cases(count, clues))
    files = {**FILES, "pipeline.yaml": {"repository": "example/decisions", "certify_in": "staging"}}
    for name in ("dev", "staging", "prod", "nap", ENVIRONMENT):
        path = f"environments/{name}.yaml"
        files[path] = {**files.get(path, {}), "account": ACCOUNT}
    files[f"environments/{ENVIRONMENT}.yaml"] |= {"endpoints": ENDPOINTS}
    for name, changes in files.items():
        apply_changes(folder / name, changes)


def _cases(count, labels):
    """Rows whose state is a clue to its label and four random words.

    The labels are balanced, and no two states are alike, so that a certificate on them is sound.
    """
    draw, clues = random.Random(count), list(labels)
    rows = []
    for clue in (clues[number % len(clues)] for number in range(count)):
        words = ["".join(draw.choices(string.ascii_lowercase, k=6)) for _ in range(4)]
        rows.append((" ".join([clue, *words]), labels[clue]))
    return rows


def _certify(manifests, name, endpoint, scorer, *flags, status=0):
    from tests.support.processes import logitgate
    from tests.support.scripted import served

    with served(scorer) as url:
        target = ["--url", url, "--instance-type", ENDPOINTS[endpoint]["instances"][0]]
        ran = logitgate("certify", name, *target, "--manifests", manifests, *flags)
    assert ran.returncode == status, ran.stdout + ran.stderr


def _write_evidence(folder):
    """The prompted decision fails its first look, on another model, and passes its second."""
    from logitgate.manifest import load_manifest
    from logitgate.releases import release_of, shadow_release_of
    from tests.support.scripted import ScriptedScorer

    manifest = load_manifest(manifests := folder / "manifests")
    gpu, cpu = (release_of(manifest, ENVIRONMENT, name) for name in ("gpu", "cpu"))
    for endpoint, release, hardware, skill, flags in (
        ("gpu", shadow_release_of(manifest, ENVIRONMENT, "gpu"), "L4", 0, []),
        ("gpu", gpu, "L4", 4, ["--accept"]),
        ("cpu", cpu, "x86", 4, []),
    ):
        scorer = ScriptedScorer(skill, fingerprint=release.fingerprint(""), hardware=hardware)
        scorer.model |= {"name": release.model, "gguf": {"sha256": release.sha256}}
        _certify(manifests, "route", endpoint, scorer, *flags, status=0 if skill else 1)


def _write_heads(folder):
    """Learns the heads, and notes how each scores the features of a few states."""
    from logitgate_adapter.features import to_base64
    from logitgate_adapter.head import Head
    from logitgate_adapter.head_file import unpack

    from logitgate.evidence.heads import head_path
    from tests.support.word_counter import WordCounter

    class Counter(WordCounter):
        def features_of(self, state):
            """The first two words, which hold the clue, outweigh the random ones."""
            return super().features_of(" ".join([*str(state).split()[:2] * 3, str(state)]))

    counter, scores = Counter(manifests := folder / "manifests"), {}
    for name in ENDPOINTS["router"]["decisions"]:
        _certify(manifests, name, "router", counter)
        path = head_path(manifests, name, counter.release.sha256, counter.release.prompt)
        head = Head(unpack(path.read_bytes()))
        states = ("access access today", "said-no got-no again", "said-yes got-no")
        scores[name] = [
            {"features": to_base64(it), **head.read(it)._asdict()}
            for it in map(counter.features_of, states)
        ]
    (folder / "scores.json").write_text(json.dumps(scores, indent=1) + "\n")


def _write_results(folder):
    from logitgate.bulk.decide import fill
    from logitgate.bulk.results import result_file
    from logitgate.bulk.rows import RowFile
    from logitgate.client import Client
    from logitgate.testing import FakeServer

    (folder / "rows.jsonl").write_text(ROWS, encoding="utf-8")
    (server := FakeServer()).on("route", "billing")
    for name in ("results.jsonl", "results.csv"):
        rows = RowFile(folder / "rows.jsonl", {"name": "route"}, "rows.jsonl").rows()
        with result_file(folder / name, "prod/gpu") as results:
            results.resume(rows)
            list(fill(results, Client(server), rows))


def _write_stacks(folder):
    """Notes the shipped stacks and our environment's, and returns the template of its endpoints."""
    import aws_cdk as cdk

    from logitgate.manifest import load_manifest
    from logitgate_stacks import EnvironmentStage, add_environments
    from tests.support.assembly import Assembly

    shipped, own = (cdk.App(outdir=it, context=Assembly.CONTEXT) for it in ("shipped", "own"))
    add_environments(shipped)
    EnvironmentStage(own, ENVIRONMENT, manifest=load_manifest(folder / "manifests"))
    for app, name in ((shipped, "stacks.json"), (own, f"stacks-{ENVIRONMENT}.json")):
        app.synth()
        _write_stateful(folder / name, assembly := Assembly(Path(app.outdir)))
    return assembly.templates[f"{ENVIRONMENT}/Endpoints"]


def _write_stateful(path, assembly):
    from tests.released.stateful import stateful

    stacks = [
        f" {json.dumps(stack)}: {{\n"
        + ",\n".join(f"  {json.dumps(key)}: {json.dumps(it)}" for key, it in found.items())
        + "\n }"
        for stack, found in stateful(assembly).items()
    ]
    path.write_text("{\n" + ",\n".join(stacks) + "\n}\n")


def _write_routes(folder, template):
    folder.mkdir()
    for name, resource in template["Resources"].items():
        if name.startswith("Routes"):
            page = resource["Properties"]
            (folder / f"{page['Name'].rpartition('/')[2]}.json").write_text(page["Value"])


def _write_bucket(folder, template):
    """A promotion, a second one that is rolled back, and a third that has not finished.

    The first one's template is the real one, cut down to SageMaker's resources.
    """
    import boto3

    from logitgate.aws.account import Aws
    from logitgate.aws.cloudformation import Snapshot
    from logitgate.aws.s3 import Bucket
    from logitgate.manifest import load_manifest
    from logitgate.promotion.history import History, Pending, holds_for
    from logitgate.promotion.lock import Lock
    from logitgate.releases import release_of, shadow_release_of
    from logitgate.releases.served import DeployedRelease, planned
    from logitgate_build import image, layout
    from logitgate_stacks.handler import record_deploy

    manifest = load_manifest(folder / "manifests")
    bucket, s3 = Bucket.of(Aws(), ENVIRONMENT), boto3.client("s3")
    s3.create_bucket(Bucket=bucket.name)
    shadow = shadow_release_of(manifest, ENVIRONMENT, "gpu")
    for release in (shadow, *(release_of(manifest, ENVIRONMENT, name) for name in ENDPOINTS)):
        bucket.write_text(layout.release_keys(release.id)[1], release.to_json())
    history, by = History(bucket), {"by": bucket.aws.caller}
    due = planned(manifest, ENVIRONMENT)
    rolled = {"gpu": DeployedRelease.of(shadow, "decision", due["gpu"].instances)}
    good, bad = (
        {name: it.model_copy(update={"digest": "sha256:" + "d" * 64}) for name, it in one.items()}
        for one in (due, due | rolled)
    )
    fleets = {k: it for k, it in template["Resources"].items() if "::SageMaker::" in it["Type"]}
    with Lock(bucket, "promote", print):
        for kept, endpoints in (({"Resources": fleets}, good), ({"Description": "café"}, bad)):
            snapshot = Snapshot(kept, {"GateReason": "a test"})
            history.append(action="promote", endpoints=endpoints, **by, **history.archive(snapshot))
        rollback = {"action": "rollback", "reason": "worse", "holds": holds_for(bad, good)}
        history.append(**dict(history.entries[0]) | rollback)
        history.begin(Pending(action="promote", endpoints=bad, **by))
    served = {name: it.model_dump(mode="json") for name, it in good.items()}
    served["router"]["scales_to_zero"] = "true"  # CloudFormation hands a handler only strings.
    properties = {"Bucket": bucket.name, "Endpoints": served}
    record_deploy.on_event({"RequestType": "Create", "ResourceProperties": properties})
    base = f"example/llama-cpp@{shadow.runtime}"
    image._record(bucket.name, "stock-example", base=base, flags=["model", "temp"])
    for key in bucket.keys(""):
        if not key.startswith("history/deploys/"):  # Nothing reads these, and Windows bars colons.
            (path := folder / "bucket" / key).parent.mkdir(parents=True, exist_ok=True)
            s3.download_file(bucket.name, key, str(path))


if __name__ == "__main__":
    main(sys.argv[1])
