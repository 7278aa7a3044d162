"""Moves a decision's cases and their key to S3, where CI and colleagues can read them."""

import hashlib
import posixpath
from pathlib import Path

from logitgate.aws.account import AbsentError, Aws, Json
from logitgate.aws.s3 import S3Location
from logitgate.cases.keys import manifest_key
from logitgate.cases.private import change_files
from logitgate.cases.sets import decision_cases
from logitgate.cases.storage import cases_bucket, cases_bytes
from logitgate.errors import InputError
from logitgate.manifest import load_decision
from logitgate.manifest.decision import DECISIONS_FOLDER
from logitgate.manifest.discovery import decision_path


def share_cases(
    aws: Aws, folder: Path, name: str, address: str | None, kms_key: str | None
) -> list[S3Location]:
    """Uploads a decision's local files, points the decision at them, and returns what it wrote.

    Without an `address`, they go beside cases that are in S3 already, or else to logitgate's own
    bucket. Objects are named by their content, so no earlier commit loses its cases.
    """
    decision = load_decision(folder, name)
    key = decision_cases(folder, name, decision).key or manifest_key(folder)
    assert decision.cases
    home = posixpath.dirname(decision.cases.source) if decision.cases.remote else None
    prefix = S3Location.parse(address or home or f"s3://{_own_bucket(aws)}")
    uploads, changes = {}, {}
    for location, source in decision.files_by_location.items():
        if not source.remote:
            data = cases_bytes(source, folder / DECISIONS_FOLDER)
            checksum = hashlib.sha256(data).hexdigest()
            target = _within(prefix, f"{name}-{checksum[:16]}{Path(source.source).suffix}")
            uploads[target], changes[location] = data, {"source": str(target), "sha256": checksum}
    uploads[_within(S3Location.parse(home) if home else prefix, key.file_name)] = key.secret
    settings: Json = {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": kms_key} if kms_key else {}
    for target, data in uploads.items():
        if target.bucket == cases_bucket(aws.account, aws.region):
            settings["ExpectedBucketOwner"] = aws.account  # Anyone could have taken that name.
        try:
            aws.call(
                "s3", "put_object", Bucket=target.bucket, Key=target.key, Body=data, **settings
            )
        except AbsentError as error:
            raise InputError(error.cause, "name a bucket that exists, or give no address") from None
    change_files(decision_path(folder, name), changes, key.id)
    return list(uploads)


def _within(prefix: S3Location, name: str) -> S3Location:
    return S3Location(prefix.bucket, f"{prefix.key.rstrip('/')}/{name}".lstrip("/"))


def _own_bucket(aws: Aws) -> str:
    """Makes the bucket if it is absent. It is in no stack, so that cdk destroy cannot lose cases.

    S3 encrypts a new bucket and blocks public access to it by default.
    """
    name = cases_bucket(aws.account, aws.region)
    if aws.find("s3", "head_bucket", Bucket=name) is None:
        place = {"CreateBucketConfiguration": {"LocationConstraint": aws.region}}
        aws.call("s3", "create_bucket", Bucket=name, **({} if aws.region == "us-east-1" else place))
    return name
