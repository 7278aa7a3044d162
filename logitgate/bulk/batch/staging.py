"""Puts rows into S3 as numbered shards, and pairs them with a job's outputs in one file.

An invalid row is staged too, as a note of its fault, so that it keeps its place in the results.
"""

import json
import os
import posixpath
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from logitgate.aws.account import Aws, Json, aws_errors
from logitgate.aws.s3 import S3Location
from logitgate.bulk.results import ResultLine, check_suffix, result_file
from logitgate.bulk.rows import AnyRow, BadRow, RowFile, Warn, row_file, sent_part
from logitgate.client.answers import checked
from logitgate.client.bodies import encode
from logitgate.errors import InputError, LogitgateError, Problem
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


def check_unused(aws: Aws, out: str) -> None:
    """Raises unless `out` is a usable local or S3 path for results, with no file there yet."""
    check_suffix(Path(out))
    if out.startswith("s3://"):
        place = S3Location.parse(out)
        if not place.key.rpartition("/")[2]:
            raise InputError(f"{out} is a folder", "name a file, such as results.csv")
        aws.call("s3", "head_bucket", Bucket=place.bucket)
        used = place.exists(aws)
    elif not os.access(Path(out).parent, os.W_OK):
        raise InputError(f"cannot write {out}", "check the path")
    else:
        used = Path(out).exists()
    if used:
        raise InputError(f"{out} exists", "remove it, or choose another --out")


def fetch_results(aws: Aws, job: Json, out: str) -> Mapping[str, int]:
    """Writes a finished job's results to `out`, and returns the answered and refused counts.

    `job` is SageMaker's description of it. A partly written local file is resumed.
    """
    if not out.startswith("s3://"):
        return _write(aws, job, Path(out))
    check_unused(aws, out)
    place = S3Location.parse(out)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "results").with_suffix(Path(out).suffix)
        counts = _write(aws, job, path)
        with aws_errors(f"write {out}"), path.open("rb") as file:
            aws.client("s3").upload_fileobj(file, place.bucket, place.key)
    return counts


def _write(aws: Aws, job: Json, path: Path) -> Mapping[str, int]:
    pairs = _pairs(aws, job)
    with result_file(path, job["TransformJobName"]) as results:
        results.resume(row for row, _ in pairs)
        for row, record in pairs:
            results.write(row, record)
    return results.counts


def _pairs(aws: Aws, job: Json) -> Iterator[tuple[AnyRow, ResultLine]]:
    """Yields every staged row with its result, in order. A row left unscored gets an error."""
    inputs = S3Location.parse(job["TransformInput"]["DataSource"]["S3DataSource"]["S3Uri"])
    outputs = S3Location.parse(job["TransformOutput"]["S3OutputPath"])
    # Match outputs by file name alone, because SageMaker may put them in a subfolder.
    written = {
        posixpath.basename(key): S3Location(outputs.bucket, key) for key in outputs.keys(aws)
    }
    key = None
    for key in inputs.keys(aws):
        output = written.get(f"{posixpath.basename(key)}.out")
        results = iter(_lines(aws, output) if output else [])
        for row in map(staged_row, _lines(aws, S3Location(inputs.bucket, key))):
            yield row, _record(row, next(results, None))
    if key is None:
        raise LogitgateError(
            f"{inputs} is empty (a job's rows are deleted after 30 days)", "run the rows again"
        )


def _lines(aws: Aws, place: S3Location) -> list[Any]:
    try:
        return [json.loads(line) for line in place.read(aws).splitlines() if line]
    except ValueError:
        raise LogitgateError(
            f"{place} is not JSON Lines", "check that logitgate started this job"
        ) from None


def _record(row: AnyRow, result: Any) -> ResultLine:
    if isinstance(row, BadRow):
        return row.record()
    if result is None:
        return {"id": row["id"], "error": "the job ended before this row", "code": "not_scored"}
    if isinstance(result, dict) and "error" in result and result.get("id") == row["id"]:
        return result
    return checked(result, row)
