"""`logitgate share`"""

import json
from typing import Annotated

from typer import Argument, Option

from logitgate.cli import options
from logitgate.cli.display import note
from logitgate.terminal import DEFAULT_MANIFESTS


def share(
    name: Annotated[str, Argument(metavar="DECISION")],
    address: Annotated[
        str | None,
        Argument(
            metavar="s3://BUCKET/PREFIX",
            help="Where to put them. [default: a bucket that this makes]",
        ),
    ] = None,
    kms_key: Annotated[
        str | None,
        Option(metavar="ARN", help="A KMS key to encrypt with, in place of the default."),
    ] = None,
    manifests: options.Manifests = DEFAULT_MANIFESTS,
    as_json: options.Json = False,
) -> None:
    """Put DECISION's private cases in S3, so that CI and your colleagues can certify it."""
    from logitgate.aws.account import Aws
    from logitgate.cases.private import pin_private_files
    from logitgate.cases.sharing import share_cases
    from logitgate.cases.storage import cases_bucket
    from logitgate.manifest import load_manifest
    from logitgate.manifest.discovery import decision_path
    from logitgate.manifest.pipeline import load_pipeline
    from logitgate.operations.selection import connect_to_certifying

    pin_private_files(manifests, name, note)
    manifest = load_manifest(manifests)
    pipeline = load_pipeline(manifest)
    aws, own_key = (Aws(), None) if address else connect_to_certifying(manifest, pipeline)
    written = share_cases(aws, manifests, name, address, kms_key or own_key)
    if as_json:
        print(json.dumps({"written": list(map(str, written))}))
        return
    print(*(f"Wrote {it}" for it in written), sep="\n")
    print(f"Commit {decision_path(manifests, name)}, which now names the cases in S3.")
    if pipeline and {it.bucket for it in written} != {cases_bucket(aws.account, aws.region)}:
        print("To let CI read a folder that is new to it, run npx cdk deploy 'Pipeline/*'.")
