import pytest

from logitgate.aws.account import AccountError, Aws, AwsError
from logitgate.aws.live import instances_held, live_endpoint
from logitgate.manifest import load_manifest
from logitgate.operations.selection import connect


def test_an_endpoint_is_read_with_its_release_image_and_the_pools_that_it_got(sagemaker):
    asked = {"ml.g6e.xlarge": 0, "ml.g6.xlarge": 2, "ml.g5.xlarge": 1}
    sagemaker.add("pooled", asked, release="r1")
    sagemaker.add("plain", {"ml.c7i.xlarge": 2})
    pooled, plain, absent = (live_endpoint(Aws(), name) for name in ("pooled", "plain", "absent"))
    assert (pooled.release, pooled.digest, pooled.count) == ("r1", f"sha256:{'a' * 64}", 3)
    assert pooled.instances == tuple(asked)
    assert pooled.pools == {"ml.g6.xlarge": 2, "ml.g5.xlarge": 1}
    assert (plain.release, plain.pools, absent) == (None, {"ml.c7i.xlarge": 2}, None)


def test_an_endpoint_outlives_its_config_and_has_no_variant_while_it_is_created(sagemaker):
    sagemaker.add("orphan", {"ml.c7i.xlarge": 1}, release="r1")
    del sagemaker.configs["orphan"]
    del sagemaker.add("new", {"ml.c7i.xlarge": 1}, EndpointStatus="Creating")["ProductionVariants"]
    orphan, new = (live_endpoint(Aws(), name) for name in ("orphan", "new"))
    assert (orphan.in_service, orphan.release) == (True, None)
    assert (new.in_service, new.count, new.digest) == (False, 0, None)


def test_an_update_holds_both_fleets(sagemaker):
    coming = {
        "VariantName": "AllTraffic",
        "InstanceType": "ml.g6.xlarge",
        "CurrentInstanceCount": 2,
    }
    pending = {"EndpointConfigName": "next", "ProductionVariants": [coming]}
    sagemaker.add("busy", {"ml.g5.xlarge": 1}, PendingDeploymentSummary=pending)
    assert instances_held(Aws(), "busy") == {"ml.g5.xlarge": 1, "ml.g6.xlarge": 2}


def test_a_refusal_is_never_taken_for_absence(sagemaker):
    sagemaker.denied = {"DescribeEndpoint"}
    with pytest.raises(AwsError, match=r"describe-endpoint \(AccessDenied.*; ask for your role"):
        live_endpoint(Aws(), "any")


def test_the_region_is_the_environments_or_else_the_one_that_the_cdk_takes(aws, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    assert (Aws().region, Aws("us-west-2").region) == ("eu-west-1", "us-west-2")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}, "credentials.*; sign in"),
        ({"AWS_DEFAULT_REGION": None}, "region.*AWS_REGION"),
        ({"AWS_PROFILE": "absent"}, "absent.*check AWS_PROFILE"),
        ({}, "dev.*111111111111.*arn:aws:sts::123456789012"),
    ],
)
def test_unusable_credentials_are_named_with_the_fix(aws, manifests, monkeypatch, change, message):
    dev = load_manifest(manifests).environments["dev"].model_copy(update={"account": "1" * 12})
    for name, value in change.items():
        monkeypatch.setenv(name, value) if value else monkeypatch.delenv(name)
    with pytest.raises(AccountError, match=message):
        connect("dev", dev)
