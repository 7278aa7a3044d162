"""An image in the environment's repository: built there, prebuilt, or copied from upstream."""

from typing import Any

from aws_cdk import Stack
from aws_cdk import aws_codebuild as codebuild
from aws_cdk import aws_iam as iam
from constructs import Construct

from logitgate.aws import names
from logitgate.aws.instances import Hardware
from logitgate.manifest import Runtime
from logitgate.releases import runtime_image_tag, stock_image_tag
from logitgate.releases.build_inputs import image_inputs
from logitgate_build import layout
from logitgate_build.context import private_repository
from logitgate_stacks.builds import Builds, job_role
from logitgate_stacks.policies import ECR_PUSH, allow, allow_pull
from logitgate_stacks.upstream import Upstream

BuildJob = tuple[codebuild.Project, dict[str, Any]]


class Image(Construct):
    """An image that CodeBuild makes, unless the repository already has it."""

    JOB: str
    has_adapter: bool

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        builds: Builds,
        runtime: Runtime,
        hardware: Hardware,
        upstream: Upstream | None = None,
        candidate: bool = False,
    ) -> None:
        """Adds the build of the image, or its copy from `upstream`.

        A `candidate` is built under a tag of its own, so that only promotion writes the real tag.
        """
        super().__init__(scope, id)
        self.runtime, self.hardware = runtime, hardware
        self.tag = runtime_image_tag(runtime) if self.has_adapter else stock_image_tag(runtime)
        self._builds = builds
        self._repository = repository = builds.storage.repositories[hardware]
        output = {"Repository": repository.repository_name, "Tag": self.tag}
        if candidate:
            output |= {"Tag": names.candidate(self.tag), "OtherTag": self.tag}
        project, job = self._copy(upstream) if upstream else self._build()
        role = job_role(project)
        allow(role, f"ecr:BatchCheckLayerAvailability {ECR_PUSH}", repository.repository_arn)
        builds.storage.grant_write(role, layout.IMAGES)
        allow(builds.handler, "ecr:DescribeImages", repository.repository_arn)
        job |= {"tag": output["Tag"], "bucket": builds.storage.bucket.bucket_name}
        self.build = builds.run(self, project=project, job=job, output=output)
        self.digest = self.build.get_att_string("Digest")
        self.uri = repository.repository_uri_for_digest(self.digest)
        """The image's URI by digest. A resource that uses it waits for the build."""

    def grant_pull(self, grantee: iam.IGrantable) -> iam.Grant:
        return allow_pull(grantee, self._repository.repository_arn)

    def _build(self) -> BuildJob:
        project = self._builds.image_project(self.hardware)
        role, settings = job_role(project), self._builds.settings
        inputs = image_inputs(settings, self.runtime, adapter=self.has_adapter)
        self.grant_pull(role)
        if private := private_repository(inputs.repository):
            account, region, name = private
            pulled = Stack.of(self).format_arn(
                service="ecr", account=account, region=region, resource=f"repository/{name}"
            )
            allow_pull(role, pulled)
        base = f"{self.runtime.repository}@{self.runtime.digest}"
        mirrors = {"system_packages": inputs.system_packages}
        if inputs.prebuilt or inputs.pulled != base:
            mirrors["pull_from"] = inputs.pulled
        if inputs.llama_source:
            self._builds.grant_source(role, inputs.llama_source, settings.sources_kms_key)
            mirrors["llama_source"] = str(inputs.llama_source)
        return project, {
            "kind": "prebuilt-image" if inputs.prebuilt else self.JOB,
            "base": base,
            "repository": self._repository.repository_uri,
            **{key: address for key, address in mirrors.items() if address},
        }

    def _copy(self, upstream: Upstream) -> BuildJob:
        project = self._builds.copy_project
        upstream.grant_copy(job_role(project), self.hardware)
        return project, {
            "kind": "promoted-image",
            "repository": self._repository.repository_name,
            "upstream": {
                "name": upstream.name,
                "account": upstream.account,
                "region": upstream.region,
                "bucket": upstream.bucket,
                "repository": names.repository_name(upstream.name, self.hardware),
            },
        }


class AdapterImage(Image):
    """The pinned runtime with the adapter added."""

    JOB = "image"
    has_adapter = True


class StockImage(Image):
    """An unchanged copy of the runtime, since SageMaker pulls only from private repositories."""

    JOB = "stock-image"
    has_adapter = False
