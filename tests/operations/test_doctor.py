import json
import re
import socket
import threading

import pytest
from moto.applicationautoscaling.models import applicationautoscaling_backends
from moto.cloudformation.models import cloudformation_backends

from logitgate.aws.account import Aws
from logitgate.operations.checks import capacity, inputs, network, references, stacks
from logitgate.operations.checks.deploy import Deploy
from logitgate.operations.doctor import doctor
from logitgate.operations.findings import exit_status, ok, run_checks
from logitgate.releases import release_of
from logitgate_build import layout
from logitgate_build.artifacts import parse_source, source_id
from tests.support.account import (
    CPU,
    G5,
    G6,
    G6E,
    IMAGE_PATH,
    MODEL,
    MODEL_PATH,
    SHA256,
    create_key,
)
from tests.support.assembly import ACCOUNT
from tests.support.file_server import Answer, FileServer
from tests.support.hub import plausible_gguf
from tests.support.messages import line_with, numbers

GPU = {"runtime": "cuda", "instances": [G6E, G6]}
TOTAL = "Number of instances across active endpoints"


def troubles(findings):
    return [f"{it.state} {it}" for it in findings if it.state != "ok"]


def examine(account, check, *arguments):
    """What one check has to complain of."""
    deploy = Deploy(account.manifest, "dev", Aws())
    return troubles(run_checks({"it": lambda: check(deploy, *arguments)}, seconds=60))


def quota(account, name, value):
    key = name if name == TOTAL else f"{name} for endpoint usage"
    account.quotas.applied["sagemaker"][key] = value


def quota_figures(finding):
    """A finding's state, and then the quota, the instances in use and the instances needed."""
    return finding.split()[0], *numbers(finding)[:3]


def let_scale(endpoint, most):
    """Through moto's backend, since its rules cannot see the endpoint, which our stand-in holds."""
    applicationautoscaling_backends[ACCOUNT]["us-east-1"].register_scalable_target(
        "sagemaker",
        f"endpoint/{endpoint}/variant/AllTraffic",
        "sagemaker:variant:DesiredInstanceCount",
        min_capacity=1,
        max_capacity=most,
        role_arn=None,
        suspended_state=None,
    )


def test_a_ready_account_passes_and_hears_the_cost(account, logitgate):
    account.environment(endpoints={"cpu": {}, "gpu": GPU | {"scaling": {"max": 3}}})
    done = logitgate("doctor", "dev")
    assert (done.returncode, done.stderr) == (0, "") and "fix:" not in done.stdout
    costs = dict(line.strip().split(": ") for line in done.stdout.splitlines() if ": $" in line)
    assert (numbers(costs["cpu"]), numbers(costs["gpu"])) == ([156], [822, 5706])
    assert numbers(costs["together"]) == [979, 5862]


def test_a_failure_exits_1_and_names_its_fix_in_json(account, logitgate, aws):
    aws.client("ssm").delete_parameter(Name="/cdk-bootstrap/hnb659fds/version")
    done = logitgate("doctor", "dev", "--json")
    [finding] = [it for it in json.loads(done.stdout)["findings"] if it["state"] != "ok"]
    assert (done.returncode, finding["check"]) == (1, "bootstrap")
    assert f"npx cdk bootstrap aws://{ACCOUNT}/us-east-1" in finding["fix"]
    typo = logitgate("doctor", "dve")
    assert typo.returncode == 2 and re.search(r'"dve".*\bdev\b', typo.stderr)


def test_another_apps_endpoint_is_examined_by_name_with_no_manifest(account, logitgate, aws):
    account.sagemaker.add("Triage", {G6E: 0, G6: 2}, release="r1")
    done = logitgate("doctor", "Triage", "--manifests", "absent")
    assert done.returncode == 0 and numbers(line_with(done.stdout, "Triage: $")) == [1645, 3804]
    let_scale("Triage", most=5)
    quota(account, G6, 3)
    done = logitgate("doctor", "Triage", "--manifests", "absent")
    assert done.returncode == 1 and numbers(line_with(done.stdout, "Triage: $")) == [822, 9510]
    assert quota_figures(line_with(done.stdout, f"{G6}:")) == ("failed", 3, 2, 4)
    assert quota_figures(line_with(done.stdout, f"{G6E}:")) == ("warning", 8, 0, 10)


def test_an_endpoint_on_a_type_that_we_do_not_know_is_examined_too(account, logitgate):
    account.sagemaker.add("Old", {"ml.t2.large": 1}, EndpointStatus="Updating")
    done = logitgate("doctor", "Old")
    assert done.returncode == 1 and line_with(done.stdout, "Updating").startswith("failed")
    assert line_with(done.stdout, "ml.t2.large:").split()[:2] == ["unknown", "quota"]
    assert "no price" in line_with(done.stdout, "Old:")


def test_the_bootstrap_is_sought_under_the_apps_qualifier(account, aws, tmp_path, monkeypatch):
    (tmp_path / "cdk.json").write_text('{"context": {"@aws-cdk/core:bootstrapQualifier": "ours"}}')
    monkeypatch.chdir(tmp_path)
    aws.client("ssm").put_parameter(Name="/cdk-bootstrap/ours/version", Value="5", Type="String")
    [trouble] = examine(account, stacks.check_bootstrap)
    assert trouble.startswith("failed") and numbers(trouble) == [5, stacks.BOOTSTRAP_VERSION]


def test_another_accounts_credentials_stop_every_other_check(account):
    account.environment(account="111111111111")
    assert [(it.check, it.state) for it in doctor(account.manifest, "dev")] == [
        ("credentials", "failed")
    ]


def test_nothing_that_aws_refuses_to_tell_is_ok(account, monkeypatch, moto_url):
    account.environment(
        vpc={"subnets": ["subnet-0000000a", "subnet-0000000b"], "security_groups": ["sg-0000000a"]},
        kms_key=f"arn:aws:kms:us-east-1:{ACCOUNT}:key/k",
        alarm_topic=f"arn:aws:sns:us-east-1:{ACCOUNT}:t",
        permissions_boundary="limits",
        hub_token_secret="hub",
    )
    with FileServer() as refuser:
        refuser.answer = lambda request: Answer(status=403)
        for service in (account.sagemaker, account.quotas, account.prices):
            monkeypatch.delenv(service.variable)
        monkeypatch.setenv("AWS_ENDPOINT_URL", refuser.url)
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", moto_url)
        findings = doctor(account.manifest, "dev")
    passed = [it.check for it in findings if it.state == "ok" and it.check != "build host"]
    assert passed == ["credentials", "disk", "runtime cpu", "model m"]
    assert (len({it.check for it in findings}), exit_status(findings)) == (18, 3)
    assert all(it.fix for it in findings if it.state != "ok")


def test_a_check_that_hangs_is_unknown_and_holds_up_no_other():
    release = threading.Event()

    def hangs():
        release.wait()
        yield ok("too late")

    findings = run_checks({"slow": hangs, "quick": lambda: [ok("fine")]}, seconds=1)
    release.set()
    assert [(it.check, it.state) for it in findings] == [
        ("slow", "unknown"),
        ("quick", "ok"),
    ]


def test_every_pool_needs_quota_and_the_fix_names_a_type_that_has_it(account):
    account.environment(endpoints={"gpu": GPU})
    quota(account, G6, 0)
    quota(account, "ml.g4dn.xlarge", 8)  # Cheaper, but smaller than any type that is listed.
    [trouble] = examine(account, capacity.check_instance_quotas)
    assert f"{G6}:" in trouble and quota_figures(trouble) == ("failed", 0, 0, 1)
    assert "out of instances" in trouble and re.findall(r"ml\.\w+\.\w+", trouble) == [G6, G5]
    assert trouble.endswith("--service-code sagemaker --quota-code L-D470D954 --desired-value 2")
    quota(account, G5, 0)
    [trouble] = examine(account, capacity.check_instance_quotas)
    assert "out of instances" in trouble and re.findall(r"ml\.\w+\.\w+", trouble) == [G6]
    quota(account, G6E, 0)
    assert "needs 1; run aws" in examine(account, capacity.check_instance_quotas)[0]


@pytest.mark.parametrize(
    ("change", "state"),
    [
        ({}, "warning"),
        ({"release": "older"}, "failed"),
        ({"environment": {"LOGITGATE_SETTINGS": "{}"}}, "failed"),
        (None, "warning"),
    ],
    ids=["unchanged", "new release", "new settings", "first deploy"],
)
def test_a_quota_of_one_fails_only_a_deploy_that_needs_a_second_fleet(account, change, state):
    quota(account, CPU, 1)
    if change is not None:
        account.deploy("cpu", {CPU: 1}, **change)
    [trouble] = examine(account, capacity.check_instance_quotas)
    assert trouble.startswith(state) and "needs 2" in trouble


def test_quota_counts_a_scaled_fleet_its_neighbours_and_other_teams(account):
    account.environment(endpoints={"a": {"scaling": {"max": 4}}, "b": {}})
    account.deploy("a", {CPU: 3}, release="older")
    account.sagemaker.add("theirs", {G5: 1, CPU: 2})
    quota(account, TOTAL, 10)
    one_type, total = examine(account, capacity.check_instance_quotas)
    assert quota_figures(one_type) == ("failed", 8, 5, 9)
    assert "all types" in total and quota_figures(total) == ("warning", 10, 6, 13)


def test_a_quota_is_unknown_if_unlisted_or_if_other_endpoints_are_hidden(account):
    account.environment(endpoints={"cpu": {}, "gpu": GPU})
    account.sagemaker.denied = {"ListEndpoints"}
    del account.quotas.applied["sagemaker"][f"{G6E} for endpoint usage"]
    quota(account, G6, 0)
    cpu, g6e, g6, _ = examine(account, capacity.check_instance_quotas)
    assert cpu.startswith("unknown") and "list-endpoints" in cpu
    assert g6e.startswith("unknown") and g6.startswith("failed")


def test_a_type_that_the_region_lacks_fails_and_one_listed_nowhere_is_unknown(account):
    account.environment(endpoints={"gpu": GPU})
    account.prices.regions |= {G6E: ["eu-central-1", "us-west-2"], G6: []}
    lacking, unlisted = examine(account, capacity.check_region)
    assert lacking.startswith("failed") and G6E in lacking
    assert re.findall(r"\w+-\w+-\d", lacking) == ["us-east-1", "us-west-2"]
    assert unlisted.startswith("unknown")


def test_graviton_needs_the_quota_of_arm_builds(account):
    account.quotas.applied["codebuild"]["Concurrently running builds for ARM/Small environment"] = 0
    assert examine(account, capacity.check_build_quotas) == []
    account.environment(endpoints={"arm": {"runtime": "graviton", "instances": ["ml.c7g.xlarge"]}})
    [trouble] = examine(account, capacity.check_build_quotas)
    assert trouble.startswith("failed") and "ARM/Small" in trouble


@pytest.mark.parametrize("instances", [[G5], [G6E], [G6, G6E]])
def test_a_change_of_types_while_scaling_is_explained_as_two_deploys(account, aws, instances):
    account.environment(endpoints={"gpu": GPU | {"instances": instances}})
    account.deploy("gpu", {G6E: 1, G6: 0})
    assert examine(account, stacks.check_endpoints) == []
    let_scale("logitgate-dev-gpu", most=2)
    [trouble] = examine(account, stacks.check_endpoints)
    assert re.match(rf"failed.*twice.*without scaling\.max.*\[{G6E}, {G6}\]", trouble)
    account.environment(endpoints={"gpu": GPU})
    assert examine(account, stacks.check_endpoints) == []


@pytest.mark.parametrize(("status", "fix"), [("RollingBack", "wait"), ("Failed", "no capacity")])
def test_an_endpoint_that_takes_no_update_fails(account, status, fix):
    account.deploy("cpu", {CPU: 1}, EndpointStatus=status, FailureReason="no capacity")
    [trouble] = examine(account, stacks.check_endpoints)
    assert trouble.startswith(f"failed it: cpu is {status}") and fix in trouble


def test_each_state_of_a_stack_gets_its_own_fix(account):
    account.deploy("cpu", {CPU: 1})
    stack = cloudformation_backends[ACCOUNT]["us-east-1"].get_stack("logitgate-dev-endpoints")
    for stack.status, expected in {
        "UPDATE_ROLLBACK_COMPLETE": "",
        "UPDATE_COMPLETE_CLEANUP_IN_PROGRESS": "wait",
        "UPDATE_ROLLBACK_FAILED": "logitgate promote dev",
        "DELETE_FAILED": "events.*delete the stack",
        "ROLLBACK_COMPLETE": "events.*deploy deletes",
    }.items():
        fix = "".join(examine(account, stacks.check_stacks)).partition("; ")[2]
        assert re.search(expected, fix) and bool(fix) == bool(expected)


@pytest.mark.parametrize("made_with_key", [False, True])
def test_the_repositories_key_cannot_change(account, aws, made_with_key):
    key = f"arn:aws:kms:us-east-1:{ACCOUNT}:key/k"
    kms = {"encryptionConfiguration": {"encryptionType": "KMS", "kmsKey": key}}
    aws.client("ecr").create_repository(
        repositoryName="logitgate/dev/cpu", **kms if made_with_key else {}
    )
    for keys in ({}, {"kms_key": key}):
        account.environment(**keys)
        found = "".join(examine(account, stacks.check_encryption))
        assert found.startswith("failed") == (bool(keys) != made_with_key)


def test_what_a_destroyed_environment_left_fails_until_a_stack_owns_it(account, aws):
    aws.client("s3").create_bucket(Bucket=f"logitgate-dev-{ACCOUNT}-us-east-1")
    aws.client("ecr").create_repository(repositoryName="logitgate/dev/cuda")
    account.sagemaker.add("logitgate-dev-cpu", {CPU: 1})
    storage, endpoint = examine(account, stacks.check_leftovers)
    left = [f"logitgate-dev-{ACCOUNT}-us-east-1", "logitgate/dev/cuda"]
    assert re.findall(r"logitgate[-/][\w/-]+", storage) == left
    assert "--import-existing-resources" in storage
    assert endpoint.startswith("failed") and "logitgate-dev-cpu" in endpoint
    account.deploy("cpu", {CPU: 1})
    assert examine(account, stacks.check_leftovers) == []


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (Answer(status=404), "^failed.*hf://org/repo@"),
        (Answer(status=401), "hub_token_secret"),
        (Answer(status=503), "unknown"),
        (Answer(MODEL + b"!"), r"\b22 bytes.*\b21\b"),
        (Answer(b"<html>sign in</html>."), "web page"),
        (
            Answer(status=302, headers={"Location": "/cdn", "X-Linked-Etag": f'"{"b" * 64}"'}),
            f"{'b' * 64}.*{SHA256}",
        ),
    ],
)
def test_a_model_source_that_would_fail_the_build(account, answer, expected):
    account.web.routes |= {MODEL_PATH: answer, "/cdn": Answer(MODEL)}
    [trouble] = examine(account, inputs.check_model, "m")
    assert re.search(expected, trouble)


@pytest.mark.parametrize(
    ("keys", "prompt", "expected"),
    [
        ({}, "direct-options-v1", ""),
        ({"llama.decision.type": "kev"}, "native-v1", "failed.*'kev'"),
        ({"tokenizer.chat_template": None}, "direct-options-v1", "warning.*no chat template"),
        ({"general.type": "adapter", "adapter.type": "lora"}, "plain-v1", "failed.*LoRA"),
    ],
)
def test_an_entry_that_was_written_by_hand_meets_the_rules_of_pin(account, keys, prompt, expected):
    account.web.routes[MODEL_PATH] = Answer(model := plausible_gguf(keys=keys))
    account.pin(bytes=len(model), prompt=prompt)
    found = "".join(examine(account, inputs.check_model, "m"))
    assert re.match(expected, found) and bool(found) == bool(expected)


def test_your_hub_token_counts_only_if_codebuild_gets_one_too(account, monkeypatch):
    account.web.routes[MODEL_PATH] = lambda request: Answer(
        MODEL, 200 if request.headers["Authorization"] else 401
    )
    monkeypatch.setenv("HF_TOKEN", "mine")
    assert examine(account, inputs.check_model, "m")[0].startswith("failed")
    account.environment(hub_token_secret="hub")
    assert examine(account, inputs.check_model, "m") == []
    monkeypatch.delenv("HF_TOKEN")
    assert examine(account, inputs.check_model, "m")[0].startswith("unknown")


def test_an_s3_source_must_exist_and_an_archive_has_a_size_of_its_own(account, aws):
    s3 = aws.client("s3")
    s3.create_bucket(Bucket="models")
    found = {}
    for key in ("absent.gguf", "short.gguf", "packed.tar.gz"):
        if key != "absent.gguf":
            s3.put_object(Bucket="models", Key=key, Body=b"GGUF")
        account.pin(source=f"s3://models/{key}")
        found[key] = "".join(examine(account, inputs.check_model, "m"))
    assert "does not exist" in found["absent.gguf"] and "has 4 bytes" in found["short.gguf"]
    assert found["packed.tar.gz"] == ""


def test_every_input_of_a_conversion_is_asked_for(account):
    files = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")
    pins = {name: {"sha256": SHA256, "bytes": len(MODEL)} for name in files}
    account.pin(source=f"hf://org/repo@{'1' * 40}", convert={"inputs": pins})
    account.web.routes |= {MODEL_PATH.replace("m.gguf", name): Answer(MODEL) for name in files[1:]}
    [trouble] = examine(account, inputs.check_model, "m")
    assert "config.json" in trouble and "HTTP 404" in trouble


def test_a_missing_digest_fails_and_a_registry_that_cannot_tell_is_unknown(account, monkeypatch):
    account.web.routes[IMAGE_PATH] = [Answer(status=404), Answer(status=429)]
    assert examine(account, inputs.check_runtime, "cpu")[0].endswith("logitgate pin cpu")
    assert examine(account, inputs.check_runtime, "cpu")[0].startswith("unknown")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{closed.getsockname()[1]}")
        assert re.match("unknown.*reach", examine(account, inputs.check_model, "m")[0])


def test_a_tag_that_has_moved_is_a_warning_before_an_image_is_built(account):
    pinned = account.web.routes["/v2/dlc/manifests/v1"] = account.web.routes[IMAGE_PATH]
    assert examine(account, inputs.check_runtime, "cpu") == []
    account.web.routes["/v2/dlc/manifests/v1"] = Answer(b"newer", headers=pinned.headers)
    [found] = examine(account, inputs.check_runtime, "cpu")
    assert re.match(r"warning.*\bv1\b", found) and "logitgate pin cpu" in found


def test_no_source_is_asked_for_what_is_promoted_or_built_already(account, aws):
    account.environment("prod", promote_from="dev")
    assert troubles(doctor(account.manifest, "prod")) == []
    account.deploy("cpu", {CPU: 1})
    bucket, release = (
        f"logitgate-dev-{ACCOUNT}-us-east-1",
        release_of(account.manifest, "dev", "cpu"),
    )
    record = layout.source_key(SHA256, source_id(parse_source(release.source)))
    aws.client("s3").create_bucket(Bucket=bucket)
    aws.client("s3").put_object(Bucket=bucket, Key=record)
    repository = {"repositoryName": "logitgate/dev/cpu"}
    aws.client("ecr").create_repository(**repository)
    image = {"mediaType": "application/vnd.docker.distribution.manifest.v2+json", "layers": []}
    aws.client("ecr").put_image(
        **repository, imageManifest=json.dumps(image), imageTag=release.image_tag
    )
    assert (troubles(doctor(account.manifest, "dev")), account.web.requests) == ([], [])


def test_what_the_file_names_must_exist_and_be_usable(account, aws):
    absent = {
        "kms_key": f"arn:aws:kms:us-east-1:{ACCOUNT}:key/12345678-1234-1234-1234-123456789012",
        "alarm_topic": f"arn:aws:sns:us-east-1:{ACCOUNT}:alarms",
        "permissions_boundary": "limits",
        "hub_token_secret": "team/hub:token",
    }

    def failing():
        return [it.check for it in doctor(account.manifest, "dev") if it.state == "failed"]

    account.environment(**absent)
    assert failing() == list(absent)
    key = create_key(aws.client("kms"))
    aws.client("sns").create_topic(Name="alarms")
    statement = {"Effect": "Allow", "Action": "*", "Resource": "*"}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
    aws.client("iam").create_policy(PolicyName="limits", PolicyDocument=policy)
    aws.client("secretsmanager").create_secret(Name="team/hub", SecretString="{}")
    account.environment(**absent | {"kms_key": key})
    assert troubles(doctor(account.manifest, "dev")) == []
    aws.client("kms").disable_key(KeyId=key)
    aws.client("secretsmanager").delete_secret(SecretId="team/hub")
    assert failing() == ["kms_key", "hub_token_secret"]


@pytest.mark.parametrize(
    ("services", "state"),
    [
        (["logs.us-east-1", "cloudwatch"], ""),
        (["logs.us-east-1"], "warning"),
        (["logs.eu-west-1", "cloudwatch"], "failed"),
        ([], "failed"),
    ],
)
def test_a_keys_policy_must_allow_the_services_that_use_it(account, aws, services, state):
    account.environment(kms_key=create_key(aws.client("kms"), services))
    assert "".join(examine(account, references.check_kms_key)).partition(" ")[0] == state


def test_a_vpc_needs_two_zones_and_a_way_to_s3_from_each_subnet(account, aws):
    ec2 = aws.client("ec2")
    vpc = {"VpcId": ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]}
    a, twin, b = (
        ec2.create_subnet(**vpc, CidrBlock=f"10.0.{n}.0/24", AvailabilityZone=f"us-east-1{zone}")[
            "Subnet"
        ]["SubnetId"]
        for n, zone in enumerate("aab")
    )
    group = ec2.create_security_group(**vpc, GroupName="g", Description="g")["GroupId"]

    def found(*subnets):
        account.environment(vpc={"subnets": list(subnets), "security_groups": [group]})
        return "\n".join(examine(account, network.check_vpc))

    assert re.fullmatch("failed.*us-east-1.*subnet-0000000a.*", found(a, "subnet-0000000a"))
    assert re.match("failed.*us-east-1a", found(a, twin))
    assert re.findall(r"failed.*(subnet-\w+).*no route", found(a, b)) == [a, b]
    [main] = ec2.describe_route_tables(Filters=[{"Name": "vpc-id", "Values": [*vpc.values()]}])[
        "RouteTables"
    ]
    ec2.create_vpc_endpoint(
        **vpc, ServiceName="com.amazonaws.us-east-1.s3", RouteTableIds=[main["RouteTableId"]]
    )
    assert found(a, b) == ""
    own = {"RouteTableId": ec2.create_route_table(**vpc)["RouteTable"]["RouteTableId"]}
    ec2.associate_route_table(**own, SubnetId=b)
    default = {**own, "DestinationCidrBlock": "0.0.0.0/0"}
    gateway = ec2.create_internet_gateway()["InternetGateway"]["InternetGatewayId"]
    ec2.create_route(**default, GatewayId=gateway)
    assert re.match(f"failed.*{b}.*internet gateway", found(a, b))
    ec2.delete_route(**default)
    nat = ec2.create_nat_gateway(SubnetId=a)["NatGateway"]["NatGatewayId"]
    ec2.create_route(**default, NatGatewayId=nat)
    assert found(a, b) == ""
    everything = {"IpProtocol": "-1", "IpRanges": [{"CidrIp": "0.0.0.0/0"}]}
    ec2.revoke_security_group_egress(GroupId=group, IpPermissions=[everything])
    assert re.match("failed.*security group.*443", found(a, b))
