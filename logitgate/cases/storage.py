"""Gets the bytes of a file of cases, from this machine or from S3."""

import hashlib
from pathlib import Path

from logitgate.errors import InputError
from logitgate.files.limits import check_bytes
from logitgate.files.tables import read_bytes
from logitgate.manifest import Cases


def cases_bucket(account: str, region: str) -> str:
    """Returns the name of the bucket that `logitgate share` makes. No environment's can match."""
    return f"logitgate-{account}-{region}-cases"


def cases_checksum(source: Cases, data: bytes) -> str:
    """Hashes a file. Git may change a committed one's line endings, so those do not count."""
    return hashlib.sha256(data if source.private else data.replace(b"\r\n", b"\n")).hexdigest()


def cases_bytes(source: Cases, base: Path = Path()) -> bytes:
    """Reads a file. One in S3 goes only into memory, and must match any checksum that pins it."""
    if not source.remote:
        if source.sha256 and not (base / source.source).exists():
            raise InputError(
                f"the private cases {base / source.source} are not on this machine",
                "run logitgate share on the machine that has them, or give certify an export "
                "with --cases FILE",
            )
        return read_bytes(base / source.source)
    found = cases_checksum(source, data := download(source.source))
    if source.sha256 not in (None, found):
        raise InputError(
            f"{source.source} has sha256 {found}, but the decision pins {source.sha256}",
            "if the change is intended, put the new sha256 in the decision's file",
        )
    return data


def download(address: str) -> bytes:
    from logitgate_build.artifacts import S3Source
    from logitgate_build.streams import open_stream

    bucket, _, key = address.removeprefix("s3://").partition("/")
    if not (address.startswith("s3://") and key):
        raise InputError(
            f"{address} is neither a path nor s3://BUCKET/KEY", "write it in one of those forms"
        )
    with open_stream(S3Source(bucket, key), 0) as stream:
        check_bytes(address, stream.total or 0)
        return b"".join(stream.chunks)
