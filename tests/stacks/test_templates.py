import copy
import json
import os
import shutil
import sys

import aws_cdk as cdk
import pytest
from aws_cdk.assertions import Template

from logitgate.manifest import Environment
from logitgate_stacks import Host
from logitgate_stacks.handler import log_groups
from tests.stacks.settings import KEY
from tests.support.assembly import ACCOUNT, Assembly
from tests.support.processes import ROOT
from tests.support.templates import lint, validate

BUCKET = f"arn:aws:s3:::logitgate-prod-{ACCOUNT}-us-east-1"


def test_cfn_lint_passes_every_template(shipped, everything):
    paths = [*shipped.paths.values(), *everything.paths.values()]
    assert (len(paths), lint([*paths, *everything.nested])) == (13, "")


def test_cloudformation_validate_passes_every_template(shipped, everything):
    for name, template in [*shipped.templates.items(), *everything.templates.items()]:
        assert validate(template) == [], name


@pytest.mark.parametrize(
    ("key", "value"), [("InitialInstanceCount", "many"), ("InstanceKind", "ml.g6.xlarge")]
)
def test_cloudformation_validate_finds_a_fault_in_a_variant(shipped, key, value):
    template = copy.deepcopy(shipped.templates["dev/Endpoints"])
    [config, *_] = shipped.resources("dev/Endpoints", "AWS::SageMaker::EndpointConfig")
    template["Resources"][config]["Properties"]["ProductionVariants"][0][key] = value
    assert any(key in fault for fault in validate(template))


@pytest.mark.parametrize("stack", ["staging/Endpoints", "prod/Endpoints"])
def test_the_gpu_variant_lists_the_four_pools_in_order_on_the_cuda_13_host(shipped, stack):
    [gpu] = shipped.properties(stack, "EndpointgpuConfig")["ProductionVariants"]
    assert gpu["InstancePools"] == [
        {"InstanceType": f"ml.{family}.xlarge", "Priority": priority}
        for priority, family in enumerate(["g6e", "g6", "g5", "g4dn"], start=1)
    ]
    assert gpu["InferenceAmiVersion"] == "al2023-ami-sagemaker-inference-gpu-4-1"
    assert not gpu.keys() & {"InstanceType", "VolumeSizeInGB"}
    [cpu] = shipped.properties(stack, "EndpointcpuConfig")["ProductionVariants"]
    assert not cpu.keys() & {"InstancePools", "InferenceAmiVersion"}


def test_a_model_takes_its_image_by_digest_and_its_release_uncompressed(shipped):
    model = shipped.properties("prod/Endpoints", "EndpointgpuModel")
    staging = shipped.properties("prod/Endpoints", "ReleasegpuBuild")
    container = model["PrimaryContainer"]
    assert container["Image"].endswith("/logitgate/prod/cuda@ImagecudaBuild.Digest")
    prefix = staging["Output"]["Keys"][0].removesuffix("model.gguf")
    assert container["ModelDataSource"]["S3DataSource"] == {
        "S3Uri": f"s3://{staging['Output']['Bucket']}/{prefix}",
        "S3DataType": "S3Prefix",
        "CompressionType": "None",
    }
    assert model["EnableNetworkIsolation"] is True and "ModelName" not in model
    files = shipped.release_files("prod/Endpoints", "ReleasegpuBuild")
    assert json.loads((files / "release.json").read_bytes())["device"] == "cuda"
    assert "Which team" not in json.dumps(shipped.templates) and "base64" not in staging["Job"]


def test_builds_run_in_turn_after_their_grants_and_before_the_models(shipped):
    def waits_for(name):
        return {other[:-8] for other in shipped.resource("prod/Endpoints", name)["DependsOn"]}

    assert {"BuildsCopyRoleDefaultPolicy", "ImagecpuBuild"} <= waits_for("ImagecudaBuild")
    assert "ImagecudaBuild" in waits_for("ReleasecpuBuild")
    assert {"ReleasecpuBuild", "BuildsCopyRoleDefaultPolicy"} <= waits_for("ReleasegpuBuild")
    assert "EndpointgpuRoleDefaultPolicy" in waits_for("ReleasegpuBuild")
    assert {"ReleasegpuBuild", "EndpointgpuRoleDefaultPolicy"} <= waits_for("EndpointgpuModel")


def test_an_endpoints_role_reads_releases_and_its_image_and_writes_its_own_log(shipped):
    actions = {}
    for action, resource in shipped.grants("prod/Endpoints", "EndpointgpuRoleDefaultPolicy"):
        actions.setdefault(resource.removesuffix(":*"), set()).add(action.partition(":")[2])
    log = f"arn:aws:logs:us-east-1:{ACCOUNT}:log-group:/aws/sagemaker/Endpoints/logitgate-prod-gpu"
    logging = {"CreateLogGroup", "CreateLogStream", "DescribeLogStreams", "PutLogEvents"}
    assert actions == {
        "*": {"GetAuthorizationToken", "PutMetricData"},
        BUCKET: {"ListBucket"},
        f"{BUCKET}/releases/*": {"GetObject"},
        f"{BUCKET}/batch/*": {"AbortMultipartUpload", "GetObject", "PutObject"},
        f"arn:aws:cloudwatch:us-east-1:{ACCOUNT}:alarm:logitgate-prod-gpu-rollback-*": {
            "DescribeAlarms"
        },
        log.replace("Endpoints/logitgate-prod-gpu", "TransformJobs"): logging,
        f"arn:aws:ecr:us-east-1:{ACCOUNT}:repository/logitgate/prod/cuda": {
            "BatchCheckLayerAvailability",
            "BatchGetImage",
            "GetDownloadUrlForLayer",
        },
        log: logging,
    }


@pytest.mark.parametrize("role", ["BuildsStaging", "BuildsImageX86", "BuildsCopy", "BuildsHandler"])
def test_no_build_role_can_delete_or_reach_everything(shipped, role):
    grants = shipped.grants("staging/Endpoints", f"{role}RoleDefaultPolicy")
    assert grants and not [action for action, _ in grants if "Delete" in action]
    assert {action for action, resource in grants if resource == "*"} <= {
        "ecr:GetAuthorizationToken"
    }


def test_storage_is_private_encrypted_versioned_immutable_and_scanned(shipped):
    bucket = shipped.properties("dev/Storage", "StorageBucket")
    assert list(bucket["PublicAccessBlockConfiguration"].values()) == [True] * 4
    assert bucket["BucketEncryption"] and bucket["VersioningConfiguration"]["Status"] == "Enabled"
    for repository in shipped.resources("dev/Storage", "AWS::ECR::Repository").values():
        assert repository["Properties"]["ImageTagMutability"] == "IMMUTABLE"
        assert repository["Properties"]["ImageScanningConfiguration"] == {"ScanOnPush": True}


def test_destroying_dev_leaves_nothing_and_destroying_prod_leaves_models_and_images(shipped):
    def survivors(environment):
        return sorted(
            name
            for part in ("Storage", "Endpoints")
            for name, resource in shipped.templates[f"{environment}/{part}"]["Resources"].items()
            if resource.get("DeletionPolicy", "Delete") != "Delete"
        )

    assert survivors("dev") == []
    assert shipped.resources("dev/Storage", "Custom::S3AutoDeleteObjects")
    assert shipped.properties("dev/Storage", "StorageCpuRepository")["EmptyOnDelete"] is True
    # A new logical id would replace the resource, so these never change.
    assert survivors("prod") == [
        "StorageBucket5CB7C8EA",
        "StorageBuildLogs003C2AEF",
        "StorageCpuRepositoryEA71C2A9",
        "StorageCudaRepositoryDCBD6D03",
        "StorageGravitonRepository64C5C480",
    ]
    assert not shipped.resources("prod/Storage", "Custom::S3AutoDeleteObjects")
    assert list(shipped.resources("prod/Endpoints", "AWS::SageMaker::Endpoint")) == [
        "EndpointcpuEndpointF6DF3763",
        "EndpointgpuEndpoint7154A7FE",
    ]


def test_a_deployed_custom_resource_keeps_its_provider(shipped):
    """CloudFormation refuses an update that changes a service token."""
    for stack, resource, provider in (
        ("dev/Endpoints", "ImagecpuBuild9B1960B8", "BuildsProviderframeworkonEventA04EC158"),
        (
            "dev/Storage",
            "StorageEndpointLogs7B3C1FC8",
            "StorageLogsProviderframeworkonEventAF5EA83E",
        ),
    ):
        token = shipped.templates[stack]["Resources"][resource]["Properties"]["ServiceToken"]
        assert token == {"Fn::GetAtt": [provider, "Arn"]}


@pytest.mark.parametrize(("environment", "left"), [("staging", 0), ("prod", 2)])
def test_endpoint_logs_expire_and_go_with_the_stack_unless_retained(
    aws, shipped, environment, left
):
    logs, stack = aws.client("logs"), f"{environment}/Storage"
    properties = shipped.properties(stack, "StorageEndpointLogs")
    logs.create_log_group(logGroupName=f"/aws/sagemaker/Endpoints/logitgate-{environment}-gpu")
    log_groups.on_event({"RequestType": "Create", "ResourceProperties": properties})
    assert [group["retentionInDays"] for group in logs.describe_log_groups()["logGroups"]] == [
        30,
        30,
    ]
    for _ in range(2):
        log_groups.on_event({"RequestType": "Delete", "ResourceProperties": properties})
    assert len(logs.describe_log_groups()["logGroups"]) == left


@pytest.mark.parametrize(
    ("name", "keys", "kept"),
    [
        ("live", {"gate": "true"}, True),
        ("eu-prod", {"gate": "true"}, True),
        ("prod-eu", {}, True),
        ("live", {"gate": "true", "retain": "false"}, False),
        ("live", {}, False),
    ],
)
def test_whatever_is_gated_is_retained(name, keys, kept):
    endpoints = {"cpu": {"model": "m", "runtime": "cpu", "instances": ["ml.c6i.large"]}}
    entry = Environment(version=1, endpoints=endpoints, **keys)
    stack = cdk.Stack(cdk.App(), "Own")
    Host(stack, "Decisions", name=name, hosting=entry)
    resources = Template.from_stack(stack).to_json()["Resources"].values()
    stateful = ("AWS::ECR::Repository", "AWS::Logs::LogGroup", "AWS::S3::Bucket")
    policies = [it["DeletionPolicy"] for it in resources if it["Type"] in stateful]
    assert policies == ["RetainExceptOnCreate" if kept else "Delete"] * 5
    for deleting in ("AutoDeleteObjects", "'EmptyOnDelete': True"):
        assert (deleting in str(resources)) is not kept
    assert ("'Retain': 'true'" in str(resources)) is kept


def test_a_named_account_and_region_give_the_literal_names_that_an_import_needs(everything):
    bucket = everything.resource("all/Storage", "StorageBucket")["Properties"]
    assert bucket["BucketName"] == f"logitgate-all-{ACCOUNT}-us-east-1"


def test_a_failed_deploy_cannot_take_its_logs_along(shipped):
    for kind in ("AWS::Logs::LogGroup", "Custom::LogitgateLogs"):
        assert shipped.resources("dev/Storage", kind) and not shipped.resources(
            "dev/Endpoints", kind
        )
    group = shipped.properties("dev/Endpoints", "BuildsStaging")["LogsConfig"]["CloudWatchLogs"]
    assert group["GroupName"] == "StorageBuildLogs"


def test_sources_tokens_and_private_base_images_get_their_grants(everything):
    stack = "all/Endpoints"
    assert everything.grants(stack, "BuildsStagingRoleDefaultPolicy") >= {
        ("s3:GetObject", "arn:aws:s3:::weights/team/model.tar.gz"),
        ("kms:Decrypt", KEY),
    }
    [token] = everything.properties(stack, "BuildsStaging")["Environment"]["EnvironmentVariables"]
    assert token == {"Name": "HF_TOKEN", "Type": "SECRETS_MANAGER", "Value": "team/hub"}
    secret = f"arn:aws:secretsmanager:us-east-1:{ACCOUNT}:secret:team/hub-??????"
    staging = everything.grants(stack, "BuildsStagingRoleDefaultPolicy")
    assert ("secretsmanager:GetSecretValue", secret) in staging
    base = "arn:aws:ecr:us-east-1:763104351884:repository/llama-cpp-arm64"
    assert ("ecr:BatchGetImage", base) in everything.grants(
        stack, "BuildsImageArmRoleDefaultPolicy"
    )
    assert everything.properties(stack, "BuildsImageArm")["Environment"]["Type"] == "ARM_CONTAINER"


def test_scaling_and_server_settings_reach_the_endpoint(everything, shipped):
    stack = "all/Endpoints"
    target = everything.properties(stack, "EndpointarmScalableTarget")
    assert (target["MinCapacity"], target["MaxCapacity"]) == (2, 4)
    assert target["ResourceId"] == "endpoint/EndpointarmEndpoint.EndpointName/variant/AllTraffic"
    assert everything.properties(stack, "EndpointarmEndpoint")["RetainAllVariantProperties"] is True
    kind = "AWS::ApplicationAutoScaling::ScalableTarget"
    scaled = [len(shipped.resources(f"{name}/Endpoints", kind)) for name in ("staging", "prod")]
    assert scaled == [0, 2]
    variables = everything.properties(stack, "EndpointarmModel")["PrimaryContainer"]["Environment"]
    settings = json.loads(variables["LOGITGATE_SETTINGS"])
    assert (settings["cache_mb"], settings["log_text"]) == (64, True)


@pytest.mark.rehearsal
def test_another_checkout_gives_identical_templates(shipped, tmp_path):
    other = tmp_path / "another checkout"
    for folder in ("adapter", "codebuild", "logitgate", "manifests", "stacks"):
        shutil.copytree(ROOT / folder, other / folder, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "cdk.json", other)
    check = (
        "import sys, logitgate_adapter, logitgate_build, logitgate_stacks as stacks\n"
        "modules = (logitgate_adapter, logitgate_build, stacks)\n"
        "assert all('another checkout' in module.__file__ for module in modules)\n"
        "assert not {'cffi', 'llama_cpp', 'numpy', 'scipy'} & set(sys.modules)\n"
    )
    (other / "app.py").write_text((ROOT / "app.py").read_text() + check)
    roots = os.pathsep.join(str(other / folder) for folder in ("adapter", "codebuild", "stacks"))
    app = ["--app", f'"{sys.executable}" app.py']
    again = Assembly.from_cli(other, tmp_path / "out", *app, env=os.environ | {"PYTHONPATH": roots})
    assert {name: path.read_bytes() for name, path in again.paths.items()} == {
        name: path.read_bytes() for name, path in shipped.paths.items()
    }


def test_a_faulty_manifest_ends_synthesis_with_its_problems(synth, manifests):
    (manifests / "environments/dev.yaml").write_text("version: 1\nendpoint: {}\n")
    with pytest.raises(SystemExit, match=r'dev\.yaml:2: unknown key "endpoint"'):
        synth(manifests)
