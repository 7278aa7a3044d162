"""What doctor says of builds that use mirrors, a VPC or a prebuilt image."""

import hashlib
import json

import pytest
from botocore.config import Config

from logitgate.aws.account import Aws
from logitgate.operations.checks import build_network, inputs
from logitgate.operations.checks.build_network import build_hosts
from logitgate.operations.checks.deploy import Deploy
from logitgate.operations.doctor import doctor
from logitgate.releases import runtime_image_tag
from tests.stacks.settings import BUILDS
from tests.support.account import DIGEST, G6, IMAGE_PATH, MODEL, SHA256
from tests.support.assembly import ACCOUNT
from tests.support.file_server import Answer

AWS = {f"{it}.amazonaws.com" for it in ("s3", "logs.us-east-1", "api.ecr.us-east-1")}
OWN = f"{ACCOUNT}.dkr.ecr.us-east-1.amazonaws.com"
MIRRORS = {
    "registry": f"{OWN}/gallery",
    "python_index": "https://index.example.com/simple/",
    "system_packages": "https://packages.example.com/al2023/",
    "sources": "s3://approved",
}


def hosts(account, name="dev"):
    return {it.name: it for it in build_hosts(account.manifest, name, ACCOUNT, "us-east-1")}


def examine(account, check, *arguments):
    results = check(Deploy(account.manifest, "dev", Aws()), *arguments)
    return [f"{it.state} {it.message}; {it.fix}" for it in results if it.state != "ok"]


def test_each_mirror_takes_the_hosts_off_the_list_that_name_it(account):
    path = account.folder / "runtimes.yaml"
    entry = {"repository": "public.ecr.aws/dlc/llama-cpp", "tag": "v1", "digest": DIGEST}
    path.write_text(json.dumps({"version": 1, "runtimes": {"cuda": entry}}))
    endpoints = {"gpu": {"runtime": "cuda", "instances": [G6]}}
    account.environment(endpoints=endpoints)
    before = hosts(account)
    keys = sorted(it.mirror_key for name, it in before.items() if name not in {*AWS, OWN})
    assert keys == ["python_index", "registry", "sources", "sources", *["system_packages"] * 2]
    for key, address in MIRRORS.items():
        account.environment(endpoints=endpoints, builds={key: address})
        gone = before.keys() - hosts(account)
        assert gone == {name for name, it in before.items() if it.mirror_key == key}
    account.environment(endpoints=endpoints, builds=MIRRORS)
    assert hosts(account).keys() == {*AWS, OWN, "index.example.com", "packages.example.com"}


@pytest.mark.parametrize("region", ["us-east-1", "eu-west-1", "cn-north-1"])
def test_the_hosts_of_aws_are_those_that_boto3_would_call(account, aws, region):
    account.environment(builds={"sources": "s3://approved"}, hub_token_secret="hub")
    found = build_hosts(account.manifest, "dev", ACCOUNT, region)
    real = Config(ignore_configured_endpoint_urls=True)  # These clients send nothing.
    clients = (
        aws.client(it, region, config=real) for it in ("s3", "logs", "ecr", "secretsmanager")
    )
    assert {f"https://{it.name}" for it in found if it.service not in (None, "ecr.dkr")} == {
        client.meta.endpoint_url for client in clients
    }


def test_a_copy_and_a_prebuilt_image_need_no_compiler_but_still_an_index(account):
    account.environment(region="eu-west-1")
    account.environment("prod", region="us-east-1", promote_from="dev", builds=BUILDS)
    assert {(it.service, it.region) for it in hosts(account, "prod").values()} == {
        *((it, "us-east-1") for it in ("s3", "logs", "ecr.api")),
        *((it, "eu-west-1") for it in ("s3", "ecr.api")),
        *((f"codeartifact.{it}", "eu-west-1") for it in ("api", "repositories")),
    }
    prebuild(account, {})
    account.environment(region="us-east-1", builds={"sources": "s3://approved"})
    assert hosts(account).keys() == {*AWS, OWN, account.web.host, "the default package index"}


def test_a_vpc_without_a_way_out_needs_every_mirror_and_endpoint(account, aws):
    ec2, block = aws.client("ec2"), {"CidrBlock": "10.0.0.0/24"}
    vpc = {"VpcId": ec2.create_vpc(**block)["Vpc"]["VpcId"]}
    subnet = ec2.create_subnet(**vpc, **block)["Subnet"]["SubnetId"]
    group = ec2.create_security_group(**vpc, GroupName="g", Description="g")["GroupId"]
    tables = ec2.describe_route_tables(Filters=[{"Name": "vpc-id", "Values": [*vpc.values()]}])
    table = tables["RouteTables"][0]["RouteTableId"]

    def fixes(id=vpc["VpcId"], **keys):
        place = {"id": id, "subnets": [subnet], "security_groups": [group]}
        account.environment(builds={"vpc": place, **keys})
        found = examine(account, build_network.check_build_vpc)
        return {
            (it.split()[0], it.split()[-1].removeprefix("com.amazonaws.us-east-1.")) for it in found
        }

    def add(service, **keys):
        ec2.create_vpc_endpoint(**vpc, ServiceName=f"com.amazonaws.us-east-1.{service}", **keys)

    assert fixes("vpc-0000000a") == {("failed", "builds.vpc.id")}
    assert fixes(**MIRRORS) == {("failed", it) for it in ("s3", "logs", "ecr.api", "ecr.dkr")}
    add("s3", RouteTableIds=[table])
    interface = {"VpcEndpointType": "Interface", "SubnetIds": [subnet]}
    for service in ("logs", "ecr.api", "ecr.dkr"):
        add(service, **interface, PrivateDnsEnabled=True)
    add("secretsmanager", **interface, PrivateDnsEnabled=False)
    assert fixes(**MIRRORS) == set()
    assert fixes(**MIRRORS, python_index_secret="login") == {("failed", "secretsmanager")}
    lacking = [f"builds.{it}" for it in ("python_index", "system_packages", "sources")]
    assert fixes() == {("failed", it) for it in lacking}
    default = {"RouteTableId": table, "DestinationCidrBlock": "0.0.0.0/0"}
    transit = ec2.create_transit_gateway()["TransitGateway"]["TransitGatewayId"]
    ec2.create_route(**default, TransitGatewayId=transit)
    assert fixes() == {("unknown", it) for it in lacking}
    ec2.delete_route(**default)
    nat = ec2.create_nat_gateway(SubnetId=subnet)["NatGateway"]["NatGatewayId"]
    ec2.create_route(**default, NatGatewayId=nat)
    assert fixes() == set()


def test_doctor_looks_in_the_mirrors_and_not_at_the_sources(account, aws):
    (s3 := aws.client("s3")).create_bucket(Bucket="approved")
    builds = {"registry": f"{account.web.host}/gallery", "sources": "s3://approved"}
    account.environment(
        builds=builds | {"python_index": MIRRORS["python_index"], "python_index_secret": "index"}
    )
    found = doctor(account.manifest, "dev")
    secret, image, headers, model = wrong = [it for it in found if it.state != "ok"]
    assert [it.check for it in wrong] == ["python_index_secret", *["runtime cpu"] * 2, "model m"]
    assert "create" in secret.fix and "copy" in image.fix
    assert "logitgate mirror dev" in headers.fix and "logitgate mirror dev" in model.fix
    assert "build host: index.example.com: Python packages" in map(str, found)
    mirrored = IMAGE_PATH.replace("/dlc/", "/gallery/dlc/")
    account.web.routes[mirrored] = account.web.routes[IMAGE_PATH]
    s3.put_object(Bucket="approved", Key=f"{SHA256}.gguf", Body=MODEL)
    s3.put_object(Bucket="approved", Key=f"llama.cpp/{DIGEST[7:]}.tar.gz")
    assert examine(account, inputs.check_runtime, "cpu") == []
    assert examine(account, inputs.check_model, "m") == []
    assert {it.path for it in account.web.requests} == {mirrored, "/v2/gallery/dlc/manifests/v1"}


def prebuild(account, labels):
    """Pins an image that has these labels."""
    base = {"repository": f"{account.web.host}/dlc", "tag": "v1", "digest": DIGEST}
    body = json.dumps({"config": {"digest": "sha256:c"}}).encode()
    digest = "sha256:" + hashlib.sha256(body).hexdigest()
    kind = account.web.routes[IMAGE_PATH].headers
    account.web.routes |= {
        f"/v2/ours/manifests/{digest}": Answer(body, headers=kind),
        "/v2/ours/blobs/sha256:c": Answer(json.dumps({"config": {"Labels": labels}}).encode()),
    }
    entry = base | {"prebuilt": {"repository": f"{account.web.host}/ours", "digest": digest}}
    text = json.dumps({"version": 1, "runtimes": {"cpu": entry}})
    (account.folder / "runtimes.yaml").write_text(text)


@pytest.mark.parametrize("stale", [False, True])
def test_a_prebuilt_image_of_another_version_fails_before_the_deploy(account, stale):
    tag = runtime_image_tag(account.manifest.runtimes["cpu"])
    labels = {"version": "0" * 32 if stale else tag, "base.name": f"a.example.com/b@{DIGEST}"}
    labels = {f"org.opencontainers.image.{key}": it for key, it in labels.items()}
    prebuild(account, labels | {"logitgate.packages": "cffi"})
    found = "".join(examine(account, inputs.check_runtime, "cpu"))
    assert (found.startswith("failed") and f"writes {tag}; run logitgate image-c" in found) == stale
    assert bool(found) == stale
