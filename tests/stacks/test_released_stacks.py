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


def check(record, assembly, stacks):
    released, current = json.loads(record.read_text()), stateful(assembly)
    assert len(released) == stacks
    for stack, resources in released.items():
        if stack == "prod/Storage":  # Its build logs are now retained too, under the same id.
            resources["StorageBuildLogs003C2AEF"]["DeletionPolicy"] = "RetainExceptOnCreate"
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
