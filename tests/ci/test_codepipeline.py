"""What CodePipeline's stack holds. tests/rehearsal/test_promote.py runs its builds."""

import json
import os
import re

import pytest
import yaml

from logitgate.ci.workflows import write_workflows
from logitgate.manifest import load_manifest
from logitgate.manifest.pipeline import load_pipeline
from tests.ci.test_roles import EVERYTHING, PROD, synth
from tests.rehearsal.cloud.codepipeline import run_buildspec
from tests.support.assembly import ACCOUNT
from tests.support.aws_rules import enforce
from tests.support.deployment import CHAIN, deployment
from tests.support.manual import Page
from tests.support.pipeline_role import PipelineRole
from tests.support.processes import ROOT, logitgate_here
from tests.support.templates import lint

STACK, TOOLS = "Pipeline/CodePipeline", "333333333333"
CONNECTION = f"arn:aws:codeconnections:us-west-2:{TOOLS}:connection/1"
TOPIC = f"arn:aws:sns:us-west-2:{TOOLS}:approvals"
SIMPLE = {"repository": "acme/ml", "codepipeline": {"connection": CONNECTION}}


@pytest.fixture(scope="module")
def simple(tmp_path_factory):
    """No environment names its account or its region."""
    return synth(tmp_path_factory.mktemp("simple"), CHAIN, **SIMPLE)


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    """The pipelines have an account of their own, and `qa` does not depend on `prod`."""
    settings = {"connection": CONNECTION, "approval_topic": TOPIC, "manifests": "infra/ml"}
    settings |= {"permissions_boundary": "tools", "tags": {"team": "ci"}}
    environments = EVERYTHING | {"qa": EVERYTHING["dev-eu"] | {"promote_from": "dev"}}
    keys = {"repository": "acme/team/ml", "branch": "release/1.x", "codepipeline": settings}
    return synth(tmp_path_factory.mktemp("full"), environments, **keys)


def pipeline(assembly, job):
    return assembly.properties(STACK, f"Pipeline{job}")


def buildspec(assembly, project):
    return yaml.safe_load(assembly.properties(STACK, project)["Source"]["BuildSpec"])


def test_cfn_lint_and_the_rules_of_aws_pass(full):
    assert (len(full.paths), lint(full.paths.values())) == (3, "")
    for kind in ("AWS::CodePipeline::Pipeline", "AWS::CodeBuild::Project", "AWS::IAM::Role"):
        resources = full.resources(STACK, kind)
        assert resources
        for resource in resources.values():
            enforce(kind, resource["Properties"], None)


def test_merges_queue_and_only_the_gated_environment_waits_for_approval(full):
    promote = pipeline(full, "promote")
    stages = [
        (stage["Name"], {it["Name"]: it["RunOrder"] for it in stage["Actions"]})
        for stage in promote["Stages"]
    ]
    assert stages == [
        ("Source", {"Source": 1}),
        ("Check", {"Validate": 1}),
        *((f"Promote-{name}", {"Promote": 1}) for name in ("dev", "dev-eu", "qa")),
        ("Promote-prod", {"Plan": 1, "Approve": 2, "Promote": 3}),
    ]
    assert (promote["PipelineType"], promote["ExecutionMode"]) == ("V2", "QUEUED")
    assert promote["Stages"][-1]["Actions"][1]["Configuration"]["NotificationArn"] == TOPIC
    assert promote["Stages"][0]["Actions"][0]["Configuration"]["FullRepositoryId"] == "acme/team/ml"
    assert full.properties(STACK, "Promoteprod")["TimeoutInMinutes"] == 360


def test_a_pull_request_checks_a_tag_certifies_and_a_merge_promotes(full):
    branch = {"Branches": {"Includes": ["release/1.x"]}}
    for job, event in {
        "check": {"PullRequest": [branch | {"Events": ["OPEN", "UPDATED"]}]},
        "certify": {"Push": [{"Tags": {"Includes": ["certify-*"]}}]},
        "promote": {"Push": [branch]},
    }.items():
        [trigger] = pipeline(full, job)["Triggers"]
        assert trigger["GitConfiguration"] == {"SourceActionName": "Source", **event}


def test_an_environments_role_trusts_only_its_own_builds(full):
    for name, jobs in {"prod": ["promote"], "dev": ["promote", "certify"]}.items():
        trust = PipelineRole(full, name).properties["AssumeRolePolicyDocument"]["Statement"]
        assert {it["Condition"]["ArnEquals"]["aws:PrincipalArn"] for it in trust} == {
            f"arn:aws:iam::{TOOLS}:role/logitgate-{name}-{job}-build" for job in jobs
        }
    assert "OIDC" not in str(full.templates)


def test_a_branchs_build_reaches_neither_prod_nor_a_merges_source_nor_the_repository(full):
    role, bucket = PipelineRole(full, "dev", "certify-build"), "arn:aws:s3:::Artifacts"
    assert role.may("sts:AssumeRole", f"arn:aws:iam::{ACCOUNT}:role/logitgate-dev-pipeline")
    assert not role.may("sts:AssumeRole", f"arn:aws:iam::{PROD}:role/logitgate-prod-pipeline")
    assert role.may("s3:PutObject", f"{bucket}/evidence/a.patch")
    assert not role.may("s3:PutObject", f"{bucket}/logitgate-promote/Source/a")
    assert "UseConnection" not in str(role.statements)
    for project in ("Validate", "Gate"):
        granted = {action for action, _ in full.grants(STACK, f"{project}RoleDefaultPolicy")}
        assert all(re.match("logs:|s3:(Get|List)", action) for action in granted)


def test_every_role_of_the_pipelines_has_their_boundary_and_tags(full):
    for name in full.resources(STACK, "AWS::IAM::Role"):
        role = full.properties(STACK, name[:-8])
        assert role["PermissionsBoundary"] == f"arn:aws:iam::{TOOLS}:policy/tools"
        assert role["Tags"] == [{"Key": "team", "Value": "ci"}]


def test_an_environment_that_names_no_place_is_in_the_connections(simple):
    commands = str(buildspec(simple, "Promoteprod"))
    assert f"iam::{TOOLS}:role/logitgate-prod-pipeline" in commands
    assert "AWS_REGION=us-west-2" in commands
    endpoint = f"arn:aws:sagemaker:us-west-2:{TOOLS}:endpoint/logitgate-prod-cpu"
    assert PipelineRole(simple, "prod").may("sagemaker:InvokeEndpoint", endpoint)


def test_a_build_installs_as_githubs_jobs_do(simple, tmp_path):
    write_workflows(deployment(tmp_path / "manifests"), tmp_path / ".github/workflows")
    workflow = yaml.safe_load((tmp_path / ".github/workflows/logitgate-promote.yml").read_text())
    _, python, node, install, *_ = workflow["jobs"]["promote-dev"]["steps"]
    versions = {"python": python["with"]["python-version"], "nodejs": node["with"]["node-version"]}
    expected = {"runtime-versions": versions, "commands": install["run"].splitlines()[:-1]}
    assert buildspec(simple, "Promotedev")["phases"]["install"] == expected


def test_a_shut_gate_fails_a_pull_requests_check(simple, manifests):
    done = run_buildspec(buildspec(simple, "Gate"), manifests.parent, os.environ)
    assert done.returncode == 1 and "evidence is missing" in done.stdout


def test_a_certification_that_fails_still_hands_back_what_it_changed(aws, full, tmp_path):
    """A function takes the place of logitgate, which changes one file of each kind and fails."""
    folder, spec = tmp_path / "build/infra/ml", buildspec(full, "Certify")
    (folder / "heads").mkdir(parents=True)
    (folder / "heads/old").write_bytes(b"\0old")
    edits = "mkdir evidence; echo a > evidence/a; printf '\\0' > heads/new; rm heads/old; echo > b"
    spec["phases"]["pre_build"]["commands"].append(f"logitgate() ( cd infra/ml; {edits}; exit 3 )")
    aws.client("s3").create_bucket(Bucket="patches")
    variables = {"PATCH_BUCKET": "patches", "CODEBUILD_RESOLVED_SOURCE_VERSION": "abc"}
    done = run_buildspec(spec, tmp_path / "build", os.environ | variables)
    assert done.returncode == 3 and "s3://patches/evidence/abc.patch" in done.stdout
    patch = aws.client("s3").get_object(Bucket="patches", Key="evidence/abc.patch")["Body"].read()
    changed = re.findall(r"b/infra/ml/(\S+)\n(new|deleted|similarity)", patch.decode())
    assert changed == [("evidence/a", "new"), ("heads/new", "new"), ("heads/old", "deleted")]


def test_the_check_stops_a_pipeline_that_would_skip_a_new_approval(
    simple, tmp_path, monkeypatch, capsys
):
    [check] = pipeline(simple, "promote")["Stages"][1]["Actions"]
    [variable] = json.loads(check["Configuration"]["EnvironmentVariables"])
    monkeypatch.setenv(variable["name"], variable["value"])
    monkeypatch.chdir(tmp_path)
    for staging, status in (({"alarm_emails": ["a@example.com"]}, 0), ({"gate": True}, 1)):
        environments = CHAIN | {"staging": CHAIN["staging"] | staging}
        deployment(tmp_path / "manifests", environments, **SIMPLE)
        done = logitgate_here(capsys, "workflows", "--check")
        assert done.returncode == status
    assert "Pipeline stacks" in done.stderr


def test_init_chooses_either_kind_of_pipeline(tmp_path, capsys):
    for name, flags in {"github": (), "aws": ("--codepipeline", CONNECTION)}.items():
        done = logitgate_here(capsys, "init", tmp_path / name, "--repository=acme/ml", *flags)
        settings = load_pipeline(load_manifest(tmp_path / name / "manifests"))
        assert (done.returncode, settings.repository) == (0, "acme/ml")
        assert (tmp_path / name / ".github").exists() != bool(settings.codepipeline) == bool(flags)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--codepipeline", CONNECTION], "add --repository"),
        (["--codepipeline=github", "--repository=acme/ml"], "not a connection's ARN"),
        (["--repository=ml"], "write OWNER/NAME"),
    ],
)
def test_init_writes_nothing_for_a_faulty_pipeline(tmp_path, capsys, flags, message):
    done = logitgate_here(capsys, "init", tmp_path / "new", *flags)
    assert done.returncode == 2 and message in done.stderr and not (tmp_path / "new").exists()


def test_the_manuals_example_is_sound(tmp_path):
    [example] = [it for it in Page(ROOT / "docs/ci.md").blocks("yaml") if "codepipeline:" in it]
    assert load_pipeline(deployment(tmp_path, **yaml.safe_load(example))).codepipeline
