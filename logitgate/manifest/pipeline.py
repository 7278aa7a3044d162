"""The keys of pipeline.yaml, and its rules."""

import hashlib
import json
from collections.abc import Mapping
from typing import Annotated

from pydantic import Field, PositiveInt

from logitgate.errors import FileError, suggest
from logitgate.manifest import Environment, Manifest, values
from logitgate.manifest.explain import check_schema
from logitgate.manifest.lineage import ancestors
from logitgate.manifest.load import section_path
from logitgate.manifest.rules import Faults
from logitgate.manifest.values import Strict, matching
from logitgate.manifest.yaml_file import Location, YamlFile

GITHUB_ISSUER = "https://token.actions.githubusercontent.com"
AWS_AUDIENCE = "sts.amazonaws.com"
SESSION_HOURS = 6
"""How long a CI job and its credentials last, which is as long as GitHub's runners allow."""
DIGEST_VARIABLE = "LOGITGATE_PIPELINE_DIGEST"
"""In CodePipeline's check, it holds the `Pipeline.digest` that the pipeline was deployed with."""
_MAX_STAGED = 48
"""A pipeline has up to 50 stages, of which the source and the check take two."""

_Repository = Annotated[
    str,
    matching(r"[\w-]+(/[\w.-]+)+(?<!\.git)", "{value} is not a repository; write OWNER/NAME"),
]
_Branch = Annotated[str, matching(r"\w[\w./-]*", "{value} is not a branch; write one like main")]
_IssuerUrl = Annotated[
    str,
    matching(r"https://[\w.-]+(/[\w.~/-]*)?", "{value} is not an issuer; write its https:// URL"),
]
_Audience = Annotated[
    str, matching(r"[\w.:/@-]{1,255}", "{value} is not an audience; copy the token's aud claim")
]
_Subject = Annotated[
    str,
    matching(
        r"(?!.*\$)([^*?\s]+|[^*?\s]+/[^*?\s]+:\S*)",
        "{value} is not one project's subject; copy the token's sub claim, with * only after the "
        "project's whole name and a colon",
    ),
]
_ProviderArn = Annotated[
    str,
    matching(
        r"arn:aws[\w-]*:iam::\d{12}:oidc-provider/\S+",
        "{value} is not an OIDC provider's ARN; write that",
    ),
]
_ConnectionArn = Annotated[
    str,
    matching(
        r"arn:aws[\w-]*:(codeconnections|codestar-connections):[a-z0-9-]+:\d{12}:connection/[\w-]+",
        "{value} is not a connection's ARN; copy it from aws codeconnections list-connections",
    ),
]
_Folder = Annotated[
    str,
    matching(
        r"(?!(.*/)?\.\.(/|$))[\w.][\w./-]*",
        "{value} is not a folder in the repository; write a path of letters, digits and . _ -",
    ),
]


class CodePipeline(Strict):
    """The settings of AWS CodePipeline, which runs in its connection's account and region."""

    connection: _ConnectionArn
    """The ARN of the connection through which CodePipeline reads the repository."""
    manifests: _Folder = "manifests"
    """The path from the repository's root to the folder that holds this file."""
    approval_topic: values.TopicArn | None = None
    """An SNS topic that is told when a promotion waits for approval."""
    permissions_boundary: values.PolicyName | None = None
    """The managed policy, by name or ARN, that bounds the roles of the pipelines and builds."""
    tags: dict[values.TagKey, values.TagValue] = Field(default_factory=dict, max_length=40)
    """Tags for the pipelines, and for their builds, roles and bucket."""

    @property
    def partition(self) -> str:
        return self.connection.split(":")[1]

    @property
    def region(self) -> str:
        return self.connection.split(":")[3]

    @property
    def account(self) -> str:
        return self.connection.split(":")[4]


class Issuer(Strict):
    """The OIDC issuer of a CI system other than GitHub."""

    url: _IssuerUrl
    """The iss claim of your CI system's tokens."""
    audience: _Audience = AWS_AUDIENCE
    """The aud claim of those tokens."""
    subjects: dict[str, Annotated[tuple[_Subject, ...], Field(min_length=1)]] = Field(min_length=1)
    """For each environment that gets a role, the sub claims that may assume it."""


class Pipeline(Strict):
    """The CI pipeline's settings: who may deploy, from which branch, and with whose approval."""

    version: values.Version
    """The file's format, which is 1."""
    repository: _Repository | None = None
    """The repository as OWNER/NAME, in the same letter case as on its host."""
    owner_id: PositiveInt | None = None
    """The owner's numeric id, for a repository whose OIDC tokens carry it."""
    repository_id: PositiveInt | None = None
    """The repository's numeric id, for a repository whose OIDC tokens carry it."""
    branch: _Branch = "main"
    """The branch on which a merge starts a promotion."""
    approve: tuple[str, ...] | None = None
    """The environments that wait for a reviewer. The default is the gated ones."""
    certify_in: str | None = None
    """Where any branch may deploy candidates. The default is the upstream of the first gate."""
    issuer: Issuer | None = None
    """The issuer of a CI system other than GitHub. Give it in place of repository."""
    providers: tuple[_ProviderArn, ...] = ()
    """OIDC providers that exist already. An account can have only one for each issuer."""
    region: values.Region | None = None
    """The region of the stack that holds the roles. The default is the caller's."""
    codepipeline: CodePipeline | None = None
    """Deploys from AWS CodePipeline, in place of GitHub Actions."""

    @property
    def issuer_url(self) -> str:
        return self.issuer.url if self.issuer else GITHUB_ISSUER

    @property
    def issuer_name(self) -> str:
        """The issuer as IAM writes it in a provider's ARN and in condition keys."""
        return self.issuer_url.removeprefix("https://")

    @property
    def audience(self) -> str:
        return self.issuer.audience if self.issuer else AWS_AUDIENCE

    @property
    def warning(self) -> str | None:
        if self.issuer or self.owner_id or self.codepipeline:
            return None
        return (
            f"if {self.repository} was created on or after 15 July 2026, no job can assume its "
            "role until pipeline.yaml has owner_id and repository_id, which this prints: "
            f"gh api repos/{self.repository} --jq '.owner.id, .id'"
        )

    def provider(self, account: str | None) -> str | None:
        """Returns the ARN of the account's existing OIDC provider, if `providers` lists one.

        An `account` of None stands for the caller's account.
        """
        return next((arn for arn in self.providers if account in (None, arn.split(":")[4])), None)

    def subjects(self, manifest: Manifest, environment: str) -> tuple[str, ...]:
        """Returns the sub claims that may assume the environment's role.

        If there are none, the environment gets no role.
        """
        if self.issuer:
            return self.issuer.subjects.get(environment, ())
        owner, _, name = (self.repository or "").partition("/")
        if self.owner_id:
            owner, name = f"{owner}@{self.owner_id}", f"{name}@{self.repository_id}"
        places = [environment]
        if environment == self.certifying(manifest):
            places.append(certify_environment(environment))
        return tuple(f"repo:{owner}/{name}:environment:{place}" for place in places)

    def has_role(self, manifest: Manifest, environment: str) -> bool:
        return bool(self.codepipeline or self.subjects(manifest, environment))

    def approved(self, manifest: Manifest) -> tuple[str, ...]:
        """Returns the environments whose promotion waits for a reviewer."""
        return tuple(gated_environments(manifest)) if self.approve is None else self.approve

    def digest(self, manifest: Manifest) -> str:
        """Returns a hash of the settings that shape the deployed pipelines."""
        shaping = {"account", "region", "promote_from", "gate"}
        places = {key: it.model_dump(include=shaping) for key, it in manifest.environments.items()}
        text = json.dumps([self.model_dump(exclude_defaults=True), places], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    def certifying(self, manifest: Manifest) -> str | None:
        """Returns the environment in which CI deploys candidates, or None.

        Any branch gets that environment's role, so by default there is one only if a gate needs it.
        """
        gated = gated_environments(manifest)
        before = [manifest.environments[name].promote_from for name in gated]
        return self.certify_in or next((it for it in before if it and it not in gated), None)


def certify_environment(environment: str) -> str:
    """Returns the name of the GitHub environment in which a certifying job runs.

    It cannot clash with a logitgate environment, whose name may not contain an underscore.
    """
    return f"{environment}_certify"


def chain(manifest: Manifest, environment: str) -> list[str]:
    """Returns the environment, followed by those upstream of it, nearest first."""
    return [environment, *ancestors(manifest, environment)]


def promotion_order(manifest: Manifest) -> list[str]:
    """Returns the environments in an order that puts each one after its upstream."""
    return sorted(manifest.environments, key=lambda name: (len(chain(manifest, name)), name))


def gated_environments(manifest: Manifest) -> list[str]:
    return [name for name in promotion_order(manifest) if manifest.environments[name].gate]


def load_pipeline(manifest: Manifest) -> Pipeline | None:
    """Reads pipeline.yaml, or returns None if there is none. Raises `FileError` if it is faulty."""
    if not manifest.folder or not (path := section_path(manifest.folder, "pipeline")).exists():
        return None
    file = YamlFile.read(path)
    check_schema(file, Pipeline)
    if not file.problems:
        pipeline = Pipeline(**file.data)
        choice = _check_codepipeline if pipeline.codepipeline else _check_identity
        for check in (choice, _check_names, _check_accounts):
            for location, message in check(pipeline, manifest.environments):
                file.report(location, message)
    if file.problems:
        raise FileError(file.problems)
    return pipeline


def _check_identity(pipeline: Pipeline, _: Mapping[str, Environment]) -> Faults:
    given = [key for key in ("repository", "owner_id", "repository_id") if getattr(pipeline, key)]
    if pipeline.issuer:
        for key in given:
            yield (key,), "with an issuer, its subjects say who may deploy; remove one of the two"
    elif not pipeline.repository:
        yield (), 'add the key "repository" for GitHub, or "issuer" for another CI system'
    elif pipeline.repository.count("/") > 1:
        yield ("repository",), "a GitHub repository is in no subgroup; write OWNER/NAME"
    elif len(given) == 2:
        yield (
            (given[1],),
            "GitHub's tokens carry both ids or neither; give owner_id and repository_id",
        )


def _check_codepipeline(pipeline: Pipeline, environments: Mapping[str, Environment]) -> Faults:
    assert pipeline.codepipeline
    region, topic = pipeline.codepipeline.region, pipeline.codepipeline.approval_topic
    if not pipeline.repository:
        yield (), 'add the key "repository", which the connection is to read'
    for key in ("issuer", "owner_id", "repository_id", "providers"):
        if getattr(pipeline, key):
            yield (key,), "CodePipeline signs in without OIDC; remove this key, or codepipeline"
    if topic and topic.split(":")[3] != region:
        yield ("codepipeline", "approval_topic"), f"the pipeline is in {region}; name a topic there"
    if len(environments) > _MAX_STAGED:
        cause = f"a pipeline has room for {_MAX_STAGED} environments, not {len(environments)}"
        yield ("codepipeline",), f"{cause}; move some to another repository"


def _check_names(pipeline: Pipeline, environments: Mapping[str, Environment]) -> Faults:
    subjects = pipeline.issuer.subjects if pipeline.issuer else {}
    named: dict[Location, str | None] = {
        ("certify_in",): pipeline.certify_in,
        **{("approve", index): name for index, name in enumerate(pipeline.approve or ())},
        **{("issuer", "subjects", name): name for name in subjects},
    }
    for location, name in named.items():
        if name and name not in environments:
            yield location, f'"{name}" is not an environment; {suggest(name, environments)}'
    if (host := environments.get(pipeline.certify_in or "")) and host.gate:
        cause = f"{pipeline.certify_in} is gated, and any branch would get its role"
        yield ("certify_in",), f"{cause}; name an environment without a gate"


def _check_accounts(pipeline: Pipeline, environments: Mapping[str, Environment]) -> Faults:
    accounts = {environment.account for environment in environments.values()}
    if None in accounts and len(accounts) > 1:
        lacking = ", ".join(name for name, it in environments.items() if not it.account)
        yield (), f"each account gets one stack of roles; name the account of {lacking} too"
    for index, arn in enumerate(pipeline.providers):
        account = None if None in accounts else arn.split(":")[4]
        if arn.partition("/")[2] != pipeline.issuer_name:
            yield ("providers", index), f"this is another issuer's; give {pipeline.issuer_url}'s"
        elif account not in accounts:
            yield ("providers", index), f"no environment is in account {account}; remove it"
        elif pipeline.provider(account) != arn:
            yield ("providers", index), "no environment names its account; keep one provider"
