"""`logitgate batch`"""

import json
from typing import Annotated

import typer
from typer import Argument, Option

from logitgate.cli import options
from logitgate.cli.display import note, progress_display, report_counts, say, warn
from logitgate.errors import InputError, LogitgateError
from logitgate.terminal import DEFAULT_MANIFESTS, command_line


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
    *,
    instance: Annotated[
        str | None,
        Option(metavar="TYPE", help="The instance type. [default: the endpoint's first]"),
    ] = None,
    instances: Annotated[int, Option(min=1, help="The most instances to run.")] = 1,
    wait: Annotated[bool, Option(help="Whether to wait for the results.")] = True,
    job: Annotated[
        str | None, Option(metavar="NAME", help="Fetch an earlier job's results instead.")
    ] = None,
    wording: options.WordingFlags,
    reading: options.RowFileFlags,
    manifests: options.Manifests = DEFAULT_MANIFESTS,
    as_json: options.Json = False,
) -> None:
    """Run rows through SageMaker Batch Transform. A bad row gives an error row, and exit 2."""
    from logitgate.aws.account import Aws, AwsError
    from logitgate.aws.names import TRANSFORM_LOG_GROUP
    from logitgate.bulk.batch.job import plan_job, remove_job_models, start_job, watch
    from logitgate.bulk.batch.staging import check_unused, fetch_results, source_rows
    from logitgate.client.sagemaker import locate

    if bool(source) == bool(job):
        raise InputError("give a SOURCE to start a job, or --job NAME to fetch one's results")
    defaults, how = wording.row_fields(), reading.options_of(source, manifests, wording.decision)
    address = locate(endpoint, manifests)
    aws = Aws(address.region)
    if source:
        check_unused(aws, out)  # Check it before the job is paid for.
        planned = plan_job(aws, address.name, instance)
        rows = source_rows(aws, source, defaults, options=how, warn=warn)
        with progress_display() as progress:
            start_job(aws, planned, source, rows, defaults.get("name"), instances, say, progress)
        job = planned.name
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
