"""A stack that a release deployed is updated in place by this code."""

import json

import aws_cdk as cdk
import pytest

from logitgate.manifest import load_manifest
from logitgate_stacks import EnvironmentStage
from tests.released.stateful import stateful
from tests.support.assembly import Assembly
from tests.support.processes import ROOT

RECORDS = sorted(ROOT.glob("tests/released/*/stacks.json"))


def retained(resources):
    """Whatever is gated is now kept whole, which changes no name and no id."""
    kept = ("AWS::ECR::Repository", "AWS::Logs::LogGroup", "AWS::S3::Bucket")
    return {
        key: it | {"DeletionPolicy": "RetainExceptOnCreate"}
        if isinstance(it, dict) and it.get("Type") in kept
        else it
        for key, it in resources.items()
        if "AutoDeleteObjects" not in key
    }


def check(record, assembly, stacks):
    released, current = json.loads(record.read_text()), stateful(assembly)
    assert len(released) == stacks
    for stack, resources in released.items():
        if stack.endswith("Storage") and stack.startswith(("prod", "live")):
            resources = retained(resources)
        assert {key: current[stack].get(key) for key in resources} == resources, stack


@pytest.mark.parametrize("record", RECORDS, ids=lambda path: path.parent.name)
def test_the_shipped_environments_keep_their_logical_ids_names_and_exports(shipped, record):
    check(record, shipped, stacks=6)


def test_so_does_an_environment_with_heads_a_shadow_and_a_sleeping_endpoint(tmp_path):
    folder = ROOT / "tests/released/68d429d"
    app = cdk.App(outdir=str(tmp_path), context=Assembly.CONTEXT)
    EnvironmentStage(app, "live", manifest=load_manifest(folder / "manifests"))
    app.synth()
    check(folder / "stacks-live.json", Assembly(tmp_path), stacks=2)
