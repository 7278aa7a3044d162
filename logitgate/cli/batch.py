"""`logitgate batch`"""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from logitgate.cli import options
from logitgate.cli.display import command_line, note, progress_display, report_counts, say, warn
from logitgate.errors import InputError, LogitgateError
from logitgate.files.columns import FileOptions

if TYPE_CHECKING:
    from logitgate.aws.account import Aws
    from logitgate.bulk.batch.job import TransformJob


def batch(
    endpoint: Annotated[
        str,
        Option(metavar="ENV/NAME", help="Run this endpoint's release. The endpoint is not called."),
    ],
    out: Annotated[str, Option(metavar="FILE", help="Write .jsonl or .csv, here or to s3://.")],
    source: Annotated[
        str | None,
        Argument(metavar="SOURCE", help="A file of rows, or an S3 object or folder of them."),
    ] = None,
    decision: options.Decision = None,
    question: options.Question = None,
    option: options.Options = None,
    layout: options.PromptLayout = None,
    instance: Annotated[
        str | None,
        Option(metavar="TYPE", help="The instance type. [default: the endpoint's first]"),
    ] = None,
    instances: Annotated[int, Option(min=1, help="The most instances to run.")] = 1,
    wait: Annotated[bool, Option(help="Whether to wait for the results.")] = True,
    job: Annotated[
        str | None, Option(metavar="NAME", help="Fetch an earlier job's results instead.")
    ] = None,
    manifests: options.Manifests = options.DEFAULT_MANIFESTS,
    as_json: options.Json = False,
    state_column: options.StateColumn = None,
    id_column: options.IdColumn = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
) -> None:
    """Run rows through SageMaker Batch Transform. A bad row gives an error row, and exit 2."""
    from logitgate.aws.account import Aws, AwsError
    from logitgate.aws.names import TRANSFORM_LOG_GROUP
    from logitgate.bulk.batch.job import plan_job, remove_job_models, watch
    from logitgate.bulk.batch.staging import check_unused, fetch_results
    from logitgate.client.sagemaker import locate

    if bool(source) == bool(job):
        raise InputError("give a SOURCE to start a job, or --job NAME to fetch one's results")
    defaults = options.row_defaults(decision, question, option, layout)
    reading = options.file_options(state_column, id_column, sheet, encoding)
    options.require_file(source, reading)
    address = locate(endpoint, manifests)
    aws = Aws(address.region)
    if source:
        check_unused(aws, out)  # Check it before the job is paid for.
        planned = plan_job(aws, address.name, instance)
        job = _start(aws, planned, source, defaults, reading, instances)
        again = command_line(manifests, "batch", "--job", job, "--endpoint", endpoint, "--out", out)
        say(f"The job runs on if you leave. To fetch its results later: {again}")
    assert job
    if not wait:
        print(json.dumps({"job": job}) if as_json else job)
        return
    for described in watch(aws, job):
        say(f"{job}: {described['TransformJobStatus']}")
    try:
        remove_job_models(aws, address.name)
    except AwsError as error:
        note(f"the job's SageMaker Model is left, and costs nothing: {error}")
    status = report_counts(fetch_results(aws, described, out), out, as_json=as_json)
    if described["TransformJobStatus"] != "Completed":
        cause = described.get("FailureReason", "it was stopped")
        raise LogitgateError(
            f"the job did not complete ({cause})",
            f"see its log in {TRANSFORM_LOG_GROUP}, and run another job for the rows with the "
            "code not_scored",
        )
    raise typer.Exit(status)


def _start(
    aws: "Aws",
    job: "TransformJob",
    source: str,
    defaults: Mapping[str, Any],
    reading: FileOptions,
    instances: int,
) -> str:
    from logitgate.bulk.batch.job import MAX_INSTANCES
    from logitgate.bulk.batch.staging import source_rows, stage

    if "name" in defaults:
        job.check_decision(aws, defaults["name"])
    say(f"Staging rows in {job.inputs}")
    staged = stage(aws, source_rows(aws, source, defaults, options=reading, warn=warn), job.inputs)
    if not staged.sound:
        fix = str(staged.first_problem or "check the path")
        raise InputError(f"{source} holds no usable rows", fix)
    instances = min(instances, staged.shards, MAX_INSTANCES)
    with progress_display() as progress:
        notes = job.start(aws, instances, progress)
    for text in notes:
        note(text)
    say(f"Started {job.name}: {staged.sound:,} rows on {instances} {job.instance_type}")
    return job.name
