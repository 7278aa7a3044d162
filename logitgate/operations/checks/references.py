"""Checks the resources that an environment's file names but that no stack creates."""

from collections.abc import Iterator

from logitgate.manifest.values import secret_id
from logitgate.operations.checks.deploy import Deploy
from logitgate.operations.findings import CheckResult, failed, ok

_CREATE = "create it, or correct the name"


def check_kms_key(deploy: Deploy) -> Iterator[CheckResult]:
    arn = deploy.environment.kms_key
    found = deploy.aws.find("kms", "describe_key", KeyId=arn)
    if not found:
        yield _absent(deploy, arn)
    elif (state := found["KeyMetadata"]["KeyState"]) != "Enabled":
        yield failed(f"the key is {state}", "enable it, or name another")
    elif (kind := found["KeyMetadata"]["KeySpec"]) != "SYMMETRIC_DEFAULT":
        yield failed(f"the key is {kind}", "name a symmetric encryption key")
    else:
        yield ok("the key is enabled")


def check_alarm_topic(deploy: Deploy) -> Iterator[CheckResult]:
    arn = deploy.environment.alarm_topic
    found = deploy.aws.find("sns", "get_topic_attributes", TopicArn=arn)
    yield ok("the topic exists") if found else _absent(deploy, arn)


def check_permissions_boundary(deploy: Deploy) -> Iterator[CheckResult]:
    aws, arn = deploy.aws, deploy.environment.permissions_boundary or ""
    if not arn.startswith("arn:"):
        arn = f"arn:{aws.partition}:iam::{aws.account}:policy/{arn}"
    found = aws.find("iam", "get_policy", PolicyArn=arn)
    yield ok("the policy exists") if found else failed(f"{arn} does not exist", _CREATE)


def check_hub_token_secret(deploy: Deploy) -> Iterator[CheckResult]:
    """Checks that the secret exists, without reading its value."""
    secret = secret_id(deploy.environment.hub_token_secret or "")
    found = deploy.aws.find("secretsmanager", "describe_secret", SecretId=secret)
    if not found:
        yield _absent(deploy, secret)
    elif "DeletedDate" in found:
        yield failed(f"{secret} is marked for deletion", "restore it, or name another")
    else:
        yield ok("the secret exists")


def _absent(deploy: Deploy, name: str | None) -> CheckResult:
    return failed(f"{name} does not exist in {deploy.aws.region}", _CREATE)
