"""Moves a decision's cases and their key to S3, where CI and colleagues can read them."""

import hashlib
import posixpath
from functools import partial
from pathlib import Path

from logitgate.aws.account import AbsentError, Aws, Json
from logitgate.aws.s3 import S3Location
from logitgate.cases.keys import manifest_key
from logitgate.cases.private import change_files
from logitgate.cases.sets import case_files, decision_cases
from logitgate.cases.storage import cases_bucket, cases_bytes
from logitgate.errors import InputError
from logitgate.manifest import Decision, load_decision, load_decisions
from logitgate.manifest.decision import DECISIONS_FOLDER, PRIVATE_FOLDER
from logitgate.manifest.discovery import decision_path


def share_cases(
    aws: Aws, folder: Path, name: str, address: str | None, kms_key: str | None
) -> list[S3Location]:
    """Moves a decision's files to S3, points the decision at them, and returns what it wrote.

    Without an `address`, they go where the decision's cases are or last were, or else to
    logitgate's own bucket. Objects are named by their content, so each commit keeps its cases.
    """
    decision, base = load_decision(folder, name), folder / DECISIONS_FOLDER
    key = decision_cases(folder, name, decision).key or manifest_key(folder)
    assert decision.cases
    shared_to = (
        posixpath.dirname(decision.cases.source) if decision.cases.remote else decision.share_to
    )
    prefix = S3Location.parse(address or shared_to or f"s3://{_own_bucket(aws)}")
    uploads, changes = {}, {}
    for location, source in decision.files_by_location.items():
        if address or not source.remote:
            checksum = hashlib.sha256(data := cases_bytes(source, base)).hexdigest()
            target = prefix.joined(f"{name}-{checksum[:16]}{Path(source.source).suffix}")
            uploads[target], changes[location] = data, {"source": str(target), "sha256": checksum}
    uploads[prefix.joined(key.file_name)] = key.secret
    settings: Json = {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": kms_key} if kms_key else {}
    if prefix.bucket == cases_bucket(aws.account, aws.region):
        settings["ExpectedBucketOwner"] = aws.account  # Anyone could have taken that name.
    put = partial(aws.call, "s3", "put_object", Bucket=prefix.bucket, **settings)
    for target, data in uploads.items():
        try:
            put(Key=target.key, Body=data, ChecksumAlgorithm="SHA256")
        except AbsentError as error:
            raise InputError(error.cause, "name a bucket that exists, or give no address") from None
    change_files(decision_path(folder, name), changes, hash_key=key.id)
    _remove_copies(folder, decision)
    return list(uploads)


def _remove_copies(folder: Path, shared: Decision) -> None:
    """Deletes the private copies that no decision reads now, as an edit to one would be ignored."""
    used = {
        it.resolve() for each in load_decisions(folder).values() for it in case_files(folder, each)
    }
    for file in {it.resolve() for it in case_files(folder, shared)} - used:
        if file.is_relative_to((folder / PRIVATE_FOLDER).resolve()):
            file.unlink()


def _own_bucket(aws: Aws) -> str:
    """Makes the bucket if it is absent. It is in no stack, so that cdk destroy cannot lose cases.

    S3 encrypts a new bucket and blocks public access to it by default.
    """
    name = cases_bucket(aws.account, aws.region)
    if aws.find("s3", "head_bucket", Bucket=name) is None:
        place = {"CreateBucketConfiguration": {"LocationConstraint": aws.region}}
        aws.call("s3", "create_bucket", Bucket=name, **({} if aws.region == "us-east-1" else place))
    return name
