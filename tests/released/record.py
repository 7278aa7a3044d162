"""Records a release: `python -m tests.released.record COMMIT` writes tests/released/COMMIT.

The files are written by that commit's own code, in a process that imports nothing newer. This
script therefore keeps to the names of the oldest release that it records.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
ENVIRONMENT, ENDPOINT = "prod", "gpu"
POOLS = {"ml.g6e.xlarge": ("L40S", 3.1), "ml.g6.xlarge": ("L4", 2.2), "ml.g5.xlarge": ("A10G", 0)}
"""The hardware and the scorer's skill on three of the four pools. One passes, and two do not."""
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

    from tests.released import listing

    (folder := Path(name)).mkdir()
    (folder / "names.txt").write_text(listing.write())
    _write_stacks(folder / "stacks.json")
    _write_manifests(folder / "manifests")
    _write_evidence(folder)
    _write_results(folder)
    with mock_aws():
        _write_bucket(folder)


def _write_stacks(path):
    import aws_cdk as cdk

    from logitgate_stacks import add_environments
    from tests.released.stateful import stateful
    from tests.support.assembly import Assembly

    add_environments(app := cdk.App(outdir="cdk.out", context=Assembly.CONTEXT))
    app.synth()
    stacks = [
        f" {json.dumps(stack)}: {{\n"
        + ",\n".join(f"  {json.dumps(key)}: {json.dumps(it)}" for key, it in found.items())
        + "\n }"
        for stack, found in stateful(Assembly(Path("cdk.out"))).items()
    ]
    path.write_text("{\n" + ",\n".join(stacks) + "\n}\n")


def _write_manifests(folder):
    """The shipped manifests, with a small decision and with environments that use every key."""
    from logitgate.manifest.edit import apply_changes
    from tests.stacks.settings import FILES
    from tests.support.assembly import ACCOUNT
    from tests.support.scripted import write_decision

    shutil.copytree("manifests", folder, ignore=shutil.ignore_patterns("schemas"))
    write_decision(folder, 120, "must_pass:\n  - {state: billing by card, label: billing}\n")
    files = {**FILES, "pipeline.yaml": {"repository": "example/decisions", "certify_in": "staging"}}
    for name in ("dev", "staging", "prod"):
        files[f"environments/{name}.yaml"] = {"account": ACCOUNT}
    for name, changes in files.items():
        apply_changes(folder / name, changes)


def _write_evidence(folder):
    from logitgate.manifest import load_manifest
    from logitgate.releases import release_of
    from tests.support.processes import logitgate
    from tests.support.scripted import ScriptedScorer, served

    manifests = folder / "manifests"
    fingerprint = release_of(load_manifest(manifests), ENVIRONMENT, ENDPOINT).fingerprint("")
    for number, (pool, (hardware, skill)) in enumerate(POOLS.items()):
        with served(ScriptedScorer(skill, fingerprint=fingerprint, hardware=hardware)) as url:
            flags = ["--url", url, "--instance-type", pool, "--manifests", manifests]
            first = ["--accept", "--out", folder / "run.jsonl"] if number == 0 else []
            print(logitgate("certify", "route", *flags, *first).stdout)


def _write_results(folder):
    from logitgate.result_files import result_file
    from logitgate.row_files import RowFile

    from logitgate.bulk import fill
    from logitgate.client import Client
    from logitgate.testing import FakeServer

    (folder / "rows.jsonl").write_text(ROWS, encoding="utf-8")
    (server := FakeServer()).on("route", "billing")
    for name in ("results.jsonl", "results.csv"):
        rows = RowFile(folder / "rows.jsonl", {"name": "route"}, "rows.jsonl").rows()
        with result_file(folder / name, "prod/gpu") as results:
            results.resume(rows)
            list(fill(results, Client(server), rows))


def _write_bucket(folder):
    """A promotion, a second one that is rolled back, and a third that has not finished."""
    import boto3
    from logitgate.operations.aws import Aws
    from logitgate.promotion.bucket import Bucket
    from logitgate.promotion.served import Served
    from logitgate.promotion.stack import Snapshot

    from logitgate.manifest import load_manifest
    from logitgate.promotion.history import History, Pending
    from logitgate.promotion.holds import holds_for
    from logitgate.promotion.lock import Lock
    from logitgate.releases import bare_release, release_of
    from logitgate_build import image, layout
    from logitgate_stacks.handler import record_deploy

    manifest = load_manifest(folder / "manifests")
    entry = manifest.environments[ENVIRONMENT].endpoints[ENDPOINT]
    releases = [release_of(manifest, ENVIRONMENT, ENDPOINT)]
    releases.append(bare_release(manifest, entry.model_copy(update={"model": "qwen3.5-0.8b"})))
    bucket, s3 = Bucket.of(Aws(), ENVIRONMENT), boto3.client("s3")
    s3.create_bucket(Bucket=bucket.name)
    history, by, digest = (
        History(bucket),
        {"by": bucket.aws.caller},
        {"digest": "sha256:" + "d" * 64},
    )
    good, bad = (
        {ENDPOINT: Served.of(it, entry.kind, entry.instances).model_copy(update=digest)}
        for it in releases
    )
    with Lock(bucket, "promote", print):
        for release, endpoints in zip(releases, (good, bad), strict=True):
            bucket.write_text(layout.release_keys(release.id)[1], release.to_json())
            snapshot = Snapshot({"Description": f"café {release.model}"}, {"GateReason": "a test"})
            history.append(action="promote", endpoints=endpoints, **by, **history.archive(snapshot))
        rollback = {"action": "rollback", "reason": "worse", "holds": holds_for(bad, good)}
        history.append(**dict(history.entries[0]) | rollback)
        history.begin(Pending(action="promote", endpoints=bad, **by))
    served = {name: it.model_dump(mode="json") for name, it in good.items()}
    properties = {"Bucket": bucket.name, "Endpoints": served}
    record_deploy.on_event({"RequestType": "Create", "ResourceProperties": properties})
    base = f"example/llama-cpp@{releases[0].runtime}"
    image._record(bucket.name, "stock-example", base=base, flags=["model", "temp"])
    for key in bucket.keys(""):
        if not key.startswith("history/deploys/"):  # Nothing reads these, and Windows bars colons.
            (path := folder / "bucket" / key).parent.mkdir(parents=True, exist_ok=True)
            s3.download_file(bucket.name, key, str(path))


if __name__ == "__main__":
    main(sys.argv[1])
