import json
import re

import aws_cdk as cdk
import pytest
from cdk_nag import AwsSolutionsChecks

from logitgate_stacks.pipeline import add_pipeline
from tests.support.assembly import ACCOUNT, Assembly
from tests.support.deployment import CHAIN, deployment
from tests.support.pipeline_role import PipelineRole
from tests.support.templates import lint, validate

PROD = "222222222222"
GITHUB = "token.actions.githubusercontent.com"
KEY = f"arn:aws:kms:eu-west-1:{PROD}:key/12345678-1234-1234-1234-123456789012"
UPSTREAM_KEY = f"arn:aws:kms:us-east-1:{ACCOUNT}:key/87654321-1234-1234-1234-123456789012"
EVERYTHING = {
    "dev": {"account": ACCOUNT, "region": "us-east-1", "kms_key": UPSTREAM_KEY},
    "dev-eu": {"account": ACCOUNT, "region": "us-east-1"},
    "prod": {
        "account": PROD,
        "region": "eu-west-1",
        "promote_from": "dev",
        "gate": True,
        "kms_key": KEY,
        "alarm_topic": f"arn:aws:sns:eu-west-1:{PROD}:alarms",
        "hub_token_secret": "team/hub:token",
        "permissions_boundary": "limits",
        "vpc": {
            "subnets": ["subnet-0000000a", "subnet-0000000b"],
            "security_groups": ["sg-0000000a"],
        },
        "tags": {"team": "ml"},
    },
}


def synth(folder, environments, **pipeline):
    """Raises if cdk-nag or cloudformation-validate finds anything."""
    app = cdk.App(outdir=str(folder / "cdk.out"), context=Assembly.CONTEXT)
    add_pipeline(app, deployment(folder / "manifests", environments, **pipeline))
    cdk.Validations.of(app).add_plugins(AwsSolutionsChecks(app))
    app.synth()
    assembly = Assembly(folder / "cdk.out")
    assert [fault for it in assembly.templates.values() for fault in validate(it)] == []
    return assembly


@pytest.fixture(scope="module")
def one_account(tmp_path_factory):
    return synth(tmp_path_factory.mktemp("one"), CHAIN, repository="acme/ml")


@pytest.fixture(scope="module")
def two_accounts(tmp_path_factory):
    providers = [f"arn:aws:iam::{PROD}:oidc-provider/{GITHUB}"]
    keys = {"repository": "acme/ml", "owner_id": 1, "repository_id": 2, "providers": providers}
    return synth(tmp_path_factory.mktemp("two"), EVERYTHING, **keys)


def test_cfn_lint_passes(one_account, two_accounts):
    paths = [*one_account.paths.values(), *two_accounts.paths.values()]
    assert (len(paths), lint(paths)) == (3, "")


def test_a_role_trusts_its_environment_of_one_repository_and_no_pull_request(two_accounts):
    role = PipelineRole(two_accounts, "prod").properties
    [trust] = role["AssumeRolePolicyDocument"]["Statement"]
    assert trust["Principal"] == {"Federated": f"arn:aws:iam::{PROD}:oidc-provider/{GITHUB}"}
    assert trust["Condition"] == {
        "StringEquals": {f"{GITHUB}:aud": "sts.amazonaws.com"},
        "StringLike": {f"{GITHUB}:sub": ["repo:acme@1/ml@2:environment:prod"]},
    }
    assert role["PermissionsBoundary"] == f"arn:aws:iam::{PROD}:policy/limits"
    assert {"Key": "team", "Value": "ml"} in role["Tags"]


def test_a_provider_is_made_only_where_the_account_has_none(two_accounts):
    made = {
        stack: len(two_accounts.resources(stack, "AWS::IAM::OIDCProvider"))
        for stack in two_accounts.templates
    }
    assert made == {f"Pipeline/{ACCOUNT}": 1, f"Pipeline/{PROD}": 0}


def test_another_issuer_gets_roles_only_for_the_environments_that_it_lists(tmp_path):
    subject = "project_path:acme/ml:ref_type:branch:ref:main"
    issuer = {"url": "https://gitlab.com", "audience": "ours", "subjects": {"dev": [subject]}}
    assembly = synth(tmp_path, CHAIN, issuer=issuer)
    [role] = assembly.resources("Pipeline/Roles", "AWS::IAM::Role").values()
    [provider] = assembly.resources("Pipeline/Roles", "AWS::IAM::OIDCProvider").values()
    [trust] = role["Properties"]["AssumeRolePolicyDocument"]["Statement"]
    assert provider["Properties"] == {"Url": "https://gitlab.com", "ClientIdList": ["ours"]}
    assert trust["Condition"]["StringLike"] == {"gitlab.com:sub": [subject]}


def test_without_a_pipeline_file_there_is_no_stage(tmp_path):
    app = cdk.App(outdir=str(tmp_path / "cdk.out"))
    assert add_pipeline(app, deployment(tmp_path / "manifests")) == []
    assert app.node.try_find_child("Pipeline") is None


def arn(service, resource, account=PROD, region="eu-west-1"):
    return f"arn:aws:{service}:{region}:{account}:{resource}"


SHARED = f"logitgate-{PROD}-eu-west-1-cases"
OWN, UPSTREAM = f"logitgate-prod-{PROD}-eu-west-1", f"logitgate-dev-{ACCOUNT}-us-east-1"
STACK, CANDIDATE = "stack/logitgate-prod-endpoints/id", "stack/logitgate-prod-candidate-1/id"
LOGS = "log-group:/aws/sagemaker/Endpoints/logitgate-prod"
BOOTSTRAP = f"arn:aws:iam::{PROD}:role/cdk-hnb659fds-{{}}-role-{PROD}-eu-west-1"


@pytest.mark.parametrize(
    ("actions", "allowed", "refused"),
    [
        ("s3:GetObject s3:PutObject s3:DeleteObject", f"{OWN}/history/lock", f"{OWN}/models/x"),
        ("s3:GetObject", f"{UPSTREAM}/history/served.json", f"{UPSTREAM}/releases/x"),
        ("s3:PutObject", f"{OWN}/history/served.json", f"{UPSTREAM}/history/served.json"),
        ("s3:GetObject", f"{SHARED}/intent-0a1b.csv", f"{SHARED}-2/intent-0a1b.csv"),
        ("kms:GenerateDataKey", KEY, UPSTREAM_KEY),
        ("kms:Decrypt", UPSTREAM_KEY, arn("kms", "key/other")),
        ("sts:AssumeRole", BOOTSTRAP.format("deploy"), BOOTSTRAP.format("cfn-exec")),
        ("iam:PassRole", BOOTSTRAP.format("cfn-exec"), BOOTSTRAP.format("deploy")),
        (
            "cloudformation:DescribeStacks cloudformation:DescribeStackEvents "
            "cloudformation:GetTemplate cloudformation:UpdateStack "
            "cloudformation:CancelUpdateStack cloudformation:ContinueUpdateRollback",
            arn("cloudformation", STACK),
            arn("cloudformation", "stack/logitgate-pipeline/id"),
        ),
        (
            "cloudformation:DeleteStack",
            arn("cloudformation", CANDIDATE),
            arn("cloudformation", "stack/logitgate-prod-storage/id"),
        ),
        (
            "cloudformation:DeleteStack",
            arn("cloudformation", STACK),
            arn("cloudformation", "stack/logitgate-dev-endpoints/id"),
        ),
        (
            "sagemaker:DeleteEndpoint",
            arn("sagemaker", "endpoint/logitgate-prod-cpu"),
            arn("sagemaker", "endpoint/logitgate-dev-cpu"),
        ),
        ("logs:DeleteLogGroup", arn("logs", f"{LOGS}-candidate-1:*"), arn("logs", f"{LOGS}-cpu:*")),
        (
            "sagemaker:InvokeEndpoint",
            arn("sagemaker", "endpoint/logitgate-prod-candidate-1"),
            arn("sagemaker", "endpoint/logitgate-dev-cpu"),
        ),
    ],
    ids=lambda value: value.split()[0][-24:],
)
def test_a_release_may_touch_its_own_things_and_not_their_neighbours(
    two_accounts, actions, allowed, refused
):
    role = PipelineRole(two_accounts, "prod")
    s3 = "arn:aws:s3:::" * actions.startswith("s3")
    for action in actions.split():
        assert role.may(action, s3 + allowed) and not role.may(action, s3 + refused), action


def test_a_role_cannot_reach_an_environment_whose_name_extends_its_own(two_accounts):
    role = PipelineRole(two_accounts, "dev")
    for action, resource in {
        "cloudformation:UpdateStack": "stack/logitgate-{}-endpoints/id",
        "sagemaker:InvokeEndpoint": "endpoint/logitgate-{}-cpu",
        "logs:FilterLogEvents": "log-group:/aws/sagemaker/Endpoints/logitgate-{}-cpu:*",
    }.items():
        name = arn(action.partition(":")[0], resource, ACCOUNT, "us-east-1")
        assert role.may(action, name.format("dev")) and not role.may(action, name.format("dev-eu"))


def test_a_neighbour_with_30_endpoints_spreads_the_denials_over_several_policies(tmp_path):
    entry = {"model": "qwen3.5-4b", "runtime": "cpu", "instances": ["ml.c6i.2xlarge"]}
    endpoints = {f"e{number}".ljust(32, "e"): entry for number in range(30)}
    neighbours = {"dev": {}, "dev-eu": {"endpoints": endpoints}}
    [template] = synth(tmp_path, neighbours, repository="acme/ml").templates.values()
    limits = {"AWS::IAM::Policy": 10_240, "AWS::IAM::ManagedPolicy": 6144}
    policies = [it for it in template["Resources"].values() if it["Type"] in limits]
    assert all(f"endpoint/logitgate-dev-eu-{name}" in str(policies) for name in endpoints)
    for policy in policies:
        text = json.dumps(policy["Properties"]["PolicyDocument"], separators=(",", ":"))
        resolved = re.sub(r'",\{"Ref":"AWS::\w+"\},"', "us-east-1-aws", text)
        assert len(resolved) <= limits[policy["Type"]]


def test_the_fullest_policy_fits_iams_limit(two_accounts):
    statements = PipelineRole(two_accounts, "prod").statements
    assert len(json.dumps(statements, separators=(",", ":"))) < 10_000
