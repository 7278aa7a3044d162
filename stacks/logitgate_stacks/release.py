"""One endpoint's release folder in S3: the verified model, any heads, and release.json."""

import tempfile
from base64 import b64encode
from collections.abc import Collection, Mapping
from pathlib import Path

from aws_cdk import AssetStaging, FileAssetPackaging, Stack
from aws_cdk import aws_iam as iam
from constructs import Construct

from logitgate.manifest import Decision, Model
from logitgate.releases import assemble_release, head_files
from logitgate.releases.build_inputs import model_input
from logitgate_adapter.contract.release import RELEASE_FILE
from logitgate_build import layout
from logitgate_build.artifacts import S3Source, is_laptop_only, parse_source
from logitgate_build.context import write_files
from logitgate_stacks.builds import Builds, job_role
from logitgate_stacks.image import Image
from logitgate_stacks.policies import allow
from logitgate_stacks.upstream import Upstream

MAX_DESCRIPTION_BYTES = 90_000
"""The size limit of a release.json that a template holds, as one without decisions is.

An update's event holds both the old and the new one in base64, and Step Functions takes 256 KB.
"""


class StagedRelease(Construct):
    """A release that CodeBuild stages in the bucket, unless it is already there."""

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        builds: Builds,
        image: Image,
        model_name: str,
        model: Model,
        decisions: Mapping[str, Decision] | None = None,
        manifests: Path | None = None,
        review_only: Collection[str] = (),
        server_flags: Collection[str] = (),
        upstream: Upstream | None = None,
    ) -> None:
        """Adds the build that stages the release.

        `manifests` is the folder that holds the heads and evidence for `decisions`. Without it, no
        answer is automated. The deploy stops here unless the image's llama-server has all the
        `server_flags`.
        """
        super().__init__(scope, id)
        source = parse_source(model.source)
        if is_laptop_only(source):
            command = f"logitgate pin {model_name} --upload s3://BUCKET/PREFIX"
            raise ValueError(f"CodeBuild cannot reach {source}; upload it with {command}")
        self.content = assemble_release(
            model_name,
            model,
            image.runtime,
            image.hardware,
            adapter=image.has_adapter,
            decisions=decisions,
            folder=manifests,
            review_only=review_only,
        )
        self.image, self.release_id = image, self.content.id
        self.storage = storage = builds.storage
        self.uri = storage.bucket.s3_url_for_object(layout.release_prefix(self.release_id))

        project = builds.copy_project if upstream else builds.staging_project
        role, bucket = job_role(project), storage.bucket.bucket_name
        self.grant_read(builds.handler)
        storage.grant_read(role, layout.MODELS)
        storage.grant_write(role, layout.MODELS)
        storage.grant_write(role, layout.RELEASES)
        fetched = model_input(builds.settings, model)
        job: dict[str, object] = {
            "kind": "release",
            "bucket": bucket,
            "model": fetched.model_dump(include={"source", "sha256", "bytes", "convert"}),
            "release_id": self.release_id,
            **self._describe(role, manifests),
        }
        if upstream:
            upstream.grant_copy(role, image.hardware)
            stored = f"s3://{upstream.bucket}/{layout.model_key(model.sha256)}"
            pin = {"source": stored, "sha256": model.sha256, "bytes": model.bytes}
            job |= {"model": pin, "upstream": upstream.name}
        elif fetched != model:
            job["mirrored"] = True
        output = {"Bucket": bucket, "Keys": list(layout.release_keys(self.release_id))}
        if server_flags:
            storage.grant_read(builds.handler, layout.IMAGES)
            output |= {
                "Flags": sorted(server_flags),
                "Provenance": layout.provenance_key(image.tag),
            }
        if isinstance(read := parse_source(fetched.source), S3Source) and not upstream:
            builds.grant_source(role, read, fetched.kms_key)
        self.build = builds.run(self, project=project, job=job, output=output)

    def grant_read(self, grantee: iam.IGrantable) -> iam.Grant:
        """Grants read access to all releases, as updates and rollbacks need the old fleet's too."""
        return self.storage.grant_read(grantee, layout.RELEASES)

    def _describe(self, role: iam.IRole, manifests: Path | None) -> dict[str, str]:
        """Returns the job's key that gives release.json and any heads, and lets the job read them.

        Decisions and heads travel as an asset. A template has no room for them, and CloudFormation
        would act on a {{resolve:...}} in their wording.
        """
        release, stack = self.content, Stack.of(self)
        text = release.to_json().encode()
        if not release.decisions and len(text) <= MAX_DESCRIPTION_BYTES:
            return {"release_base64": b64encode(text).decode()}
        heads = head_files(release, manifests) if manifests else {}
        files = {release.heads[sha256]: path.read_bytes() for sha256, path in heads.items()}
        with tempfile.TemporaryDirectory() as folder:
            write_files({RELEASE_FILE: text, **files}, Path(folder))
            staged = AssetStaging(self, "Decisions", source_path=folder)
        # An environment's assets share a prefix. One grant then covers them all, where a grant for
        # each would outgrow the role's policy.
        asset = stack.synthesizer.add_file_asset(
            source_hash=f"logitgate-{self.storage.environment}_{staged.asset_hash}",
            file_name=staged.relative_staged_path(stack),
            packaging=FileAssetPackaging.ZIP_DIRECTORY,
            display_name=f"{self.node.path}/Decisions",
        )
        pattern = asset.object_key.replace(staged.asset_hash, "*")
        why = "Each release's decisions are named by their content."
        arn = f"arn:{stack.partition}:s3:::{asset.bucket_name}/{pattern}"
        allow(role, "s3:GetObject", arn, why=why)
        return {"release_zip": asset.s3_object_url}
