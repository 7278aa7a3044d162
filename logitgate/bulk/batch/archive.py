"""Packs a release's folder as a `model.tar.gz`, the only form that Batch Transform takes.

A release is packed for its first job, so that an environment that runs none pays nothing.
"""

import posixpath
import shutil
import tarfile
import tempfile
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path

from boto3.exceptions import RetriesExceededError

from logitgate.aws.account import Aws, AwsError, aws_errors
from logitgate.aws.s3 import S3Location, byte_counter
from logitgate.errors import LogitgateError
from logitgate_build.layout import archive_key
from logitgate_build.progress import Progress

RENEW_AFTER = timedelta(days=7)
"""An archive expires after 30 days. One that is older than this is copied onto itself in S3."""


def ensure_archive(aws: Aws, release: S3Location, progress: Progress) -> S3Location:
    """Returns the archive of a release's folder, which will last for at least three weeks."""
    archive = S3Location(release.bucket, archive_key(posixpath.basename(release.key.rstrip("/"))))
    place = {"Bucket": archive.bucket, "Key": archive.key}
    if not (found := aws.find("s3", "head_object", **place)):
        _store(aws, release, archive, progress)
    elif datetime.now(UTC) - found["LastModified"] > RENEW_AFTER:
        with aws_errors(f"renew {archive}"):
            aws.client("s3").copy(place, **place, ExtraArgs={"MetadataDirective": "REPLACE"})
    return archive


def _store(aws: Aws, release: S3Location, archive: S3Location, progress: Progress) -> None:
    found = aws.pages(
        "s3", "list_objects_v2", "Contents", Bucket=release.bucket, Prefix=release.key
    )
    sizes = {item["Key"]: item["Size"] for item in found}
    with tempfile.TemporaryDirectory() as folder:
        needed = sum(sizes.values()) + max(sizes.values())
        if (free := shutil.disk_usage(folder).free) < needed:
            raise LogitgateError(
                f"packing the release needs {needed / 1e6:,.0f} MB in {Path(folder).parent}, "
                f"which has {free / 1e6:,.0f} MB free",
                "free some space, or set TMPDIR to a folder on another disk",
            )
        path = Path(folder, "model.tar.gz")
        try:
            _pack(aws, release, sizes, path, progress)
        except RetriesExceededError as error:
            cause = f"cannot read {release} ({error.last_exception})"
            raise AwsError(cause, "check the network") from None
        sent = byte_counter(progress, "Uploading the release's archive", path.stat().st_size)
        with aws_errors(f"write {archive}"), path.open("rb") as file:
            aws.client("s3").upload_fileobj(file, archive.bucket, archive.key, Callback=sent)


def _pack(
    aws: Aws, release: S3Location, sizes: Mapping[str, int], path: Path, progress: Progress
) -> None:
    names = {key: key.removeprefix(release.key) for key in sizes}
    received = byte_counter(progress, "Downloading the release to pack it", sum(sizes.values()))
    part = path.with_name("part")  # A key is never used as a path on this machine.
    # Weights hardly compress, so the time that it would take is not worth spending.
    with tarfile.open(path, "w:gz", compresslevel=0, format=tarfile.GNU_FORMAT) as packed:
        for name in sorted(set(map(posixpath.dirname, names.values())) - {""}):
            member = tarfile.TarInfo(name)
            member.type, member.mode = tarfile.DIRTYPE, 0o755
            packed.addfile(member)
        for key, name in names.items():
            with aws_errors(f"read s3://{release.bucket}/{key}"):
                aws.client("s3").download_file(release.bucket, key, str(part), Callback=received)
            member = tarfile.TarInfo(name)
            member.size = part.stat().st_size
            with part.open("rb") as file:
                packed.addfile(member, file)
            part.unlink()
