"""JSON documents in an environment's bucket."""

import json
from dataclasses import dataclass
from typing import Any

from logitgate.aws import names
from logitgate.aws.account import Aws, AwsError, Json, aws_errors
from logitgate.errors import LogitgateError

FORMAT_VERSION = 1
_LOST_RACE = ("PreconditionFailed", "ConditionalRequestConflict")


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
