"""Addresses in S3."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from logitgate.aws.account import Aws, aws_errors
from logitgate.errors import InputError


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
