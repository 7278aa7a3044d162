"""The constructs in another team's app, and cdk-nag."""

import re

import aws_cdk as cdk
import pytest
from aws_cdk import aws_iam as iam
from aws_cdk.assertions import Template
from cdk_nag import AwsSolutionsChecks

from logitgate.manifest import load_manifest
from logitgate_stacks import (
    AdapterImage,
    Builds,
    DecisionEndpoint,
    Host,
    StagedRelease,
    Storage,
    add_environments,
)
from tests.support.assembly import Assembly
from tests.support.processes import ROOT
from tests.support.templates import validate

MANIFEST = load_manifest(ROOT / "manifests")
MODEL, RUNTIME = MANIFEST.models["qwen3.5-4b"], MANIFEST.runtimes["cpu"]


def findings(app):
    return [found.rule_name for found in AwsSolutionsChecks(app).validate_scope(app).violations]


def test_the_shipped_environments_pass_cdk_nag_and_one_more_wildcard_does_not():
    app = cdk.App(context={**Assembly.CONTEXT, "manifests": str(ROOT / "manifests")})
    role = add_environments(app)["dev"].endpoints["cpu"].role
    role.add_to_policy(
        iam.PolicyStatement(actions=["s3:GetObject"], resources=["arn:aws:s3:::a/*"])
    )
    app.synth()
    assert findings(app) == ["AwsSolutions-IAM5[Resource::arn:aws:s3:::a/*]"]


@pytest.mark.parametrize(
    "snippet",
    re.findall(r"```python\n(.*?)```", (ROOT / "docs/constructs.md").read_text(), re.S),
    ids=lambda _: "",
)
def test_the_manuals_apps_grant_a_caller_one_endpoint_and_pass_cdk_nag(snippet, monkeypatch):
    monkeypatch.chdir(ROOT)
    exec(snippet, scope := {})
    policies = Template.from_stack(scope["stack"]).find_resources("AWS::IAM::Policy")
    [policy] = [it["Properties"] for name, it in policies.items() if name.startswith("Caller")]
    [statement] = policy["PolicyDocument"]["Statement"]
    assert statement["Action"] == "sagemaker:InvokeEndpoint"
    assert re.search(r":endpoint/logitgate-\w+-cpu'", str(statement["Resource"]))
    assert findings(scope["app"]) == []
    assert validate(Template.from_stack(scope["stack"]).to_json()) == []


def test_the_parts_make_an_endpoint_in_one_stack():
    stack = cdk.Stack(cdk.App(), "Own")
    storage = Storage(stack, "Storage", environment="own", retain=False)
    builds = Builds(stack, "Builds", storage=storage)
    hardware = MANIFEST.hardware("cpu")
    image = AdapterImage(stack, "Image", builds=builds, runtime=RUNTIME, hardware=hardware)
    release = StagedRelease(
        stack, "Release", builds=builds, image=image, model_name="m", model=MODEL
    )
    DecisionEndpoint(stack, "E", endpoint_name="own", release=release, instances=["ml.c7i.xlarge"])
    Template.from_stack(stack).has_resource_properties(
        "AWS::SageMaker::Endpoint", {"EndpointName": "own"}
    )


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        ({"instances": ["ml.g6.xlarge"]}, "cannot run this endpoint's cpu image"),
        ({"instances": []}, "has no instances"),
        ({"update": {"strategy": "canary"}}, "set scaling.min to 2"),
        ({"scaling": {"maximum": 2}}, "maximum"),
        ({"model": MODEL.model_copy(update={"bytes": 70 * 10**9})}, "a build has room for 50"),
    ],
)
def test_a_construct_refuses_what_a_manifest_would(keys, fault):
    host = Host(cdk.Stack(cdk.App(), "Own"), "Host", name="own")
    with pytest.raises(ValueError, match=fault):
        host.add_endpoint(
            "cpu", runtime=RUNTIME, **{"model": MODEL, "instances": ["ml.c7i.xlarge"], **keys}
        )
