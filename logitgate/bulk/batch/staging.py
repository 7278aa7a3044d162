"""Puts rows into S3 as numbered shards.

An invalid row is staged too, as a note of its fault, so that it keeps its place in the results.
"""

import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from logitgate.aws.account import Aws, aws_errors
from logitgate.aws.s3 import S3Location
from logitgate.bulk.rows import AnyRow, BadRow, RowFile, Warn, row_file, sent_part
from logitgate.client.bodies import encode
from logitgate.errors import Problem
from logitgate.files.columns import FileOptions

SHARD_ROWS = 1000
SHARD_BYTES = 8 << 20
"""Shards are kept small, because SageMaker gives each instance whole files.

A failure also loses a whole file.
"""


@dataclass
class Staged:
    """A summary of what `stage` uploaded."""

    shards: int = 0
    sound: int = 0
    """The number of rows that are valid and can be scored."""
    first_problem: Problem | None = None


def source_rows(
    aws: Aws,
    source: str,
    defaults: Mapping[str, Any],
    *,
    options: FileOptions | None = None,
    warn: Warn | None = None,
) -> Iterator[AnyRow]:
    """Yields the rows of a local file, an S3 object, or every object in an S3 folder.

    Row numbers continue from one object to the next.
    """
    if not source.startswith("s3://"):
        with row_file(Path(source), defaults, options=options, warn=warn) as file:
            yield from file.rows()
        return
    count = 0
    for place in _objects(aws, S3Location.parse(source)):
        with tempfile.TemporaryDirectory() as folder:
            with aws_errors(f"read {place}"):
                aws.client("s3").download_file(place.bucket, place.key, f"{folder}/rows")
            file = RowFile(Path(folder, "rows"), defaults, str(place), options=options, warn=warn)
            for row in file.rows(count + 1):
                count += 1
                yield row


def stage(aws: Aws, rows: Iterable[AnyRow], inputs: S3Location) -> Staged:
    """Uploads the rows as numbered JSON Lines files under `inputs`."""
    staged, shard = Staged(), bytearray()

    def put() -> None:
        key = f"{inputs.key}part-{staged.shards:08}.jsonl"
        aws.call("s3", "put_object", Bucket=inputs.bucket, Key=key, Body=bytes(shard))
        staged.shards += 1
        shard.clear()

    for count, row in enumerate(rows, 1):
        if isinstance(row, BadRow):
            staged.first_problem = staged.first_problem or row.problem
        else:
            staged.sound += 1
        shard += encode(asdict(row) if isinstance(row, BadRow) else sent_part(row)) + b"\n"
        if count % SHARD_ROWS == 0 or len(shard) > SHARD_BYTES:
            put()
    if shard:
        put()
    return staged


def staged_row(line: dict[str, Any]) -> AnyRow:
    """Turns a line of a shard back into the row, or the `BadRow`, that was staged."""
    if "state" in line:
        return line
    return BadRow(id=line["id"], code=line["code"], problem=Problem(**line["problem"]))


def _objects(aws: Aws, source: S3Location) -> Iterator[S3Location]:
    if not source.key.endswith("/") and source.exists(aws):
        yield source
        return
    folder = S3Location(source.bucket, source.key and f"{source.key.rstrip('/')}/")
    for key in folder.keys(aws):
        # Skip folder markers, and the metadata that tools like Spark and Athena leave behind.
        if not re.search(r"(^|/)([._][^/]*)?$|\.metadata$|_\$folder\$$", key):
            yield S3Location(source.bucket, key)
