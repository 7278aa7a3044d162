"""`logitgate share`"""

import json
from typing import Annotated

from typer import Argument, Option

from logitgate.cli import options
from logitgate.cli.display import note


def share(
    name: Annotated[str, Argument(metavar="DECISION")],
    address: Annotated[
        str | None,
        Argument(metavar="[s3://BUCKET/PREFIX]", help="[default: a bucket that this makes]"),
    ] = None,
    kms_key: Annotated[
        str | None,
        Option(metavar="ARN", help="A KMS key to encrypt with, in place of the default."),
    ] = None,
    manifests: options.Manifests = options.DEFAULT_MANIFESTS,
    as_json: options.Json = False,
) -> None:
    """Put DECISION's private cases in S3, so that CI and your colleagues can certify it."""
    from logitgate.aws.account import Aws
    from logitgate.cases.private import pin_private_files
    from logitgate.cases.sharing import share_cases
    from logitgate.cases.storage import cases_bucket
    from logitgate.manifest import load_manifest
    from logitgate.manifest.discovery import decision_path
    from logitgate.manifest.pipeline import Pipeline, load_pipeline
    from logitgate.operations.selection import connect

    pin_private_files(manifests, name, note)
    manifest = load_manifest(manifests)
    pipeline = load_pipeline(manifest)
    if not address and (host := (pipeline or Pipeline(version=1)).certifying(manifest)):
        environment = manifest.environments[host]
        region = environment.region or (pipeline and pipeline.region)
        aws = connect(host, environment.model_copy(update={"region": region}))
        kms_key = kms_key or environment.kms_key
    else:
        aws = Aws()
    written = share_cases(aws, manifests, name, address, kms_key)
    if as_json:
        print(json.dumps({"written": list(map(str, written))}))
        return
    print(*(f"Wrote {it}" for it in written), sep="\n")
    print(f"Commit {decision_path(manifests, name)}, which now names the cases in S3.")
    if pipeline and {it.bucket for it in written} != {cases_bucket(aws.account, aws.region)}:
        print("To let CI read a folder that is new to it, run npx cdk deploy 'Pipeline/*'.")
