"""Addresses in S3, the progress of transfers, and the JSON documents in a bucket."""

import json
import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from logitgate.aws import names
from logitgate.aws.account import Aws, AwsError, Json, aws_errors
from logitgate.errors import InputError, LogitgateError
from logitgate_build.progress import Progress

FORMAT_VERSION = 1
_LOST_RACE = ("PreconditionFailed", "ConditionalRequestConflict")


@dataclass(frozen=True)
class S3Location:
    """A bucket with an object's key or a prefix, written as s3://BUCKET/KEY."""

    bucket: str
    key: str

    @classmethod
    def parse(cls, uri: str) -> "S3Location":
        if not (match := re.fullmatch(r"s3://([a-z0-9][a-z0-9.-]{1,61}[a-z0-9])(?:/(.*))?", uri)):
            raise InputError(f'"{uri}" is not an S3 address', "write one like s3://BUCKET/KEY")
        return cls(match[1], match[2] or "")

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}"

    def joined(self, name: str) -> "S3Location":
        """Returns the address of an object in this prefix, taken as a folder."""
        return S3Location(self.bucket, f"{self.key.rstrip('/')}/{name}".lstrip("/"))

    def exists(self, aws: Aws) -> bool:
        return bool(self.key and aws.find("s3", "head_object", Bucket=self.bucket, Key=self.key))

    def read(self, aws: Aws) -> bytes:
        with aws_errors(f"read {self}"):
            found = aws.client("s3").get_object(Bucket=self.bucket, Key=self.key)
            return bytes(found["Body"].read())

    def keys(self, aws: Aws) -> Iterator[str]:
        """Yields, in order, every key in the bucket that starts with this one."""
        pages = aws.client("s3").get_paginator("list_objects_v2")
        with aws_errors(f"list {self}"):
            for page in pages.paginate(Bucket=self.bucket, Prefix=self.key):
                yield from (item["Key"] for item in page.get("Contents", []))


def byte_counter(progress: Progress, step: str, total: int) -> Callable[[int], None]:
    """Returns a callback for boto3, whose threads each report the bytes that they have moved."""
    lock, done = threading.Lock(), 0

    def count(moved: int) -> None:
        nonlocal done
        with lock:
            done += moved
            progress(step, done, total)

    return count


@dataclass(frozen=True)
class Bucket:
    """An environment's S3 bucket, used as a store of JSON documents."""

    aws: Aws
    name: str

    @classmethod
    def of(cls, aws: Aws, environment: str) -> "Bucket":
        return cls(aws, names.bucket_name(environment, aws.account, aws.region))

    def exists(self) -> bool:
        return self.aws.find("s3", "head_bucket", Bucket=self.name) is not None

    def url(self, key: str) -> str:
        return f"{self.aws.client('s3').meta.endpoint_url}/{self.name}/{key}"

    def keys(self, prefix: str) -> list[str]:
        found = self.aws.pages("s3", "list_objects_v2", "Contents", Bucket=self.name, Prefix=prefix)
        return [item["Key"] for item in found]

    def read(self, key: str) -> Json | None:
        return self.read_tagged(key)[0]

    def read_tagged(self, key: str) -> tuple[Json | None, str | None]:
        """Returns a document and its ETag, or two Nones if the key does not exist."""
        if not (found := self.aws.find("s3", "get_object", Bucket=self.name, Key=key)):
            return None, None
        with aws_errors(f"read s3://{self.name}/{key}"):
            text = found["Body"].read()
        try:
            return dict(json.loads(text)), found["ETag"]
        except (ValueError, TypeError):
            raise self.damaged(key) from None

    def write(self, key: str, document: Json) -> None:
        self.write_text(key, _versioned(document))

    def write_text(self, key: str, text: str, **conditions: Any) -> str:
        """Writes the text if S3's `conditions` hold, and returns the new ETag."""
        place = {"Bucket": self.name, "Key": key, "ContentType": "application/json"}
        return str(self.aws.call("s3", "put_object", **place, Body=text, **conditions)["ETag"])

    def swap(self, key: str, document: Json, etag: str | None) -> str | None:
        """Writes the document only if the key still has `etag`, or is absent if that is None.

        Returns the new ETag, or None if another writer changed the key first.
        """
        condition = {"IfMatch": etag} if etag else {"IfNoneMatch": "*"}
        try:
            return self.write_text(key, _versioned(document), **condition)
        except AwsError as error:
            if error.code not in (*_LOST_RACE, "NoSuchKey"):
                raise
        # If our write succeeded but its reply was lost, botocore's retry fails the condition.
        # Finding our own document there therefore counts as success.
        found, current = self.read_tagged(key)
        return current if found == json.loads(_versioned(document)) else None

    def delete(self, key: str) -> None:
        self.aws.call("s3", "delete_object", Bucket=self.name, Key=key)

    def damaged(self, key: str) -> LogitgateError:
        return LogitgateError(f"s3://{self.name}/{key} is damaged", "restore its previous version")


def _versioned(document: Json) -> str:
    return json.dumps({"version": FORMAT_VERSION, **document}, indent=1)
