"""Pairs a job's staged rows with its outputs, and writes them as one file."""

import json
import os
import posixpath
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from logitgate.aws.account import Aws, Json, aws_errors
from logitgate.aws.s3 import S3Location
from logitgate.bulk.batch.staging import staged_row
from logitgate.bulk.results import ResultLine, check_suffix, result_file
from logitgate.bulk.rows import AnyRow, BadRow
from logitgate.client.answers import checked
from logitgate.errors import InputError, LogitgateError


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
