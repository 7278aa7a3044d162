"""One endpoint's release folder in S3: the verified model, and release.json."""

from aws_cdk import Stack
from aws_cdk import aws_iam as iam
from constructs import Construct

from logitgate.manifest import Model
from logitgate.releases import endpoint_release
from logitgate_build import layout
from logitgate_build.sources import S3Source, is_laptop_only, parse_source
from logitgate_stacks.builds import Builds
from logitgate_stacks.image import AdapterImage


class StagedRelease(Construct):
    """Staged by CodeBuild, unless the bucket has it already."""

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        builds: Builds,
        image: AdapterImage,
        model_name: str,
        model: Model,
    ) -> None:
        super().__init__(scope, id)
        source = parse_source(model.source)
        if is_laptop_only(source):
            raise ValueError(
                f"CodeBuild cannot reach {source}; upload it and pin the s3:// address"
            )
        self.image = image
        self._bucket = bucket = builds.storage.bucket
        release = endpoint_release(model_name, model, image.runtime, image.hardware)
        self.release_id = release.id
        self.uri = bucket.s3_url_for_object(layout.release_prefix(release.id))

        self.grant_read(builds.handler)
        project = builds.staging_project
        self._grant(
            project, ["s3:GetObject", "s3:PutObject", "s3:AbortMultipartUpload"], layout.MODELS
        )
        self._grant(project, ["s3:PutObject", "s3:AbortMultipartUpload"], layout.RELEASES)
        self.build = builds.run(
            self,
            project=project,
            job={
                "kind": "release",
                "bucket": bucket.bucket_name,
                "model": model.model_dump(include={"source", "sha256", "bytes", "convert"}),
                "release_id": release.id,
                "release_json": release.to_json(),
            },
            output={"Bucket": bucket.bucket_name, "Keys": list(layout.release_keys(release.id))},
        )
        if isinstance(source, S3Source):
            assert project.role
            self.build.node.add_dependency(self._source_policy(project.role, source, model.kms_key))

    def grant_read(self, grantee: iam.IGrantable) -> iam.Grant:
        """Covers every release: during an update and a rollback, the old fleet needs its own."""
        return self._grant(grantee, ["s3:GetObject"], layout.RELEASES)

    def _grant(self, grantee: iam.IGrantable, actions: list[str], prefix: str) -> iam.Grant:
        # Without ListBucket, S3 answers 403 for a key that is merely absent.
        listing = iam.Grant.add_to_principal(
            grantee=grantee, actions=["s3:ListBucket"], resource_arns=[self._bucket.bucket_arn]
        )
        objects = [self._bucket.arn_for_objects(f"{prefix}*")]
        return listing.combine(
            iam.Grant.add_to_principal(grantee=grantee, actions=actions, resource_arns=objects)
        )

    def _source_policy(self, role: iam.IRole, source: S3Source, key: str | None) -> iam.Policy:
        """A policy of its own, so that a new pin changes nothing that other releases use."""
        arn = f"arn:{Stack.of(self).partition}:s3:::{source.bucket}/{source.key}"
        statements = [iam.PolicyStatement(actions=["s3:GetObject"], resources=[arn])]
        if key:
            statements.append(iam.PolicyStatement(actions=["kms:Decrypt"], resources=[key]))
        return iam.Policy(self, "ReadSource", roles=[role], statements=statements)
