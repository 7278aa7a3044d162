"""The adapter's image for one runtime."""

from aws_cdk import Stack
from aws_cdk import aws_ecr as ecr
from aws_cdk import aws_iam as iam
from constructs import Construct

from logitgate.instances import Hardware
from logitgate.manifest import Runtime
from logitgate.releases import runtime_image_tag
from logitgate_build.context import private_repository
from logitgate_stacks.builds import Builds


class AdapterImage(Construct):
    """Built in CodeBuild from the runtime's digest, unless the repository has it already."""

    def __init__(
        self, scope: Construct, id: str, *, builds: Builds, runtime: Runtime, hardware: Hardware
    ) -> None:
        super().__init__(scope, id)
        self.runtime, self.hardware = runtime, hardware
        self._repository = repository = builds.storage.repositories[hardware]
        project = builds.image_project(hardware)
        repository.grant_pull_push(project)
        repository.grant(builds.handler, "ecr:DescribeImages")
        if private := private_repository(runtime.repository):
            account, region, name = private
            arn = Stack.of(self).format_arn(
                service="ecr", account=account, region=region, resource=f"repository/{name}"
            )
            ecr.Repository.from_repository_attributes(
                self, "Base", repository_arn=arn, repository_name=name
            ).grant_pull(project)
        tag = runtime_image_tag(runtime)
        build = builds.run(
            self,
            project=project,
            job={
                "kind": "image",
                "base": f"{runtime.repository}@{runtime.digest}",
                "repository": repository.repository_uri,
                "tag": tag,
            },
            output={"Repository": repository.repository_name, "Tag": tag},
        )
        self.uri = repository.repository_uri_for_digest(build.get_att_string("Digest"))
        """By digest. Using it waits for the build."""

    def grant_pull(self, grantee: iam.IGrantable) -> iam.Grant:
        return self._repository.grant_pull(grantee)
