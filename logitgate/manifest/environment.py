"""The keys of an environment's file.

Rules that involve several keys are in `rules` and `environment_rules`.
"""

from typing import Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from logitgate.manifest import values
from logitgate.manifest.scaling import Scaling
from logitgate.manifest.values import Strict
from logitgate_adapter.contract.settings import Settings
from logitgate_build.context import private_repository
from logitgate_build.mirrors import CodeArtifactIndex, Mirror

LOG_DAYS = 30
_LOG_RETENTIONS = [1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827]


class BuildVpc(Strict):
    """The existing VPC in which CodeBuild runs."""

    id: values.VpcId
    """The VPC's id."""
    subnets: tuple[values.SubnetId, ...] = Field(min_length=1, max_length=16)
    """Private subnets, each with a way to the hosts that logitgate doctor lists."""
    security_groups: tuple[values.SecurityGroupId, ...] = Field(min_length=1, max_length=5)
    """Security groups, which must allow outbound HTTPS."""


class BuildSettings(Strict):
    """Where builds run, and what they read in place of the internet. No release depends on this."""

    vpc: BuildVpc | None = None
    """An existing VPC for the builds. By default, they run on CodeBuild's own network."""
    registry: values.Registry | None = None
    """The HOST or HOST/PREFIX that replaces the host of each runtime's repository."""
    registry_secret: values.LoginSecret | None = None
    """The secret with the registry's username and password. ECR needs none."""
    python_index: values.MirrorUrl | None = None
    """The URL that replaces the default package index."""
    python_index_secret: values.LoginSecret | None = None
    """The secret with the index's username and password. CodeArtifact needs none."""
    system_packages: values.MirrorUrl | None = None
    """The URL of a mirror of Amazon Linux 2023's repository, or of its mirror.list."""
    system_packages_secret: values.LoginSecret | None = None
    """The secret with that mirror's username and password."""
    sources: values.S3Folder | None = None
    """The s3://BUCKET/PREFIX to which logitgate mirror copies models and llama.cpp's source."""
    sources_kms_key: values.KeyArn | None = None
    """The key that encrypts those copies, if it is one of yours."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        needs = {f"{mirror}_secret": mirror.value for mirror in Mirror}
        for key, needed in (needs | {"sources_kms_key": "sources"}).items():
            if getattr(self, key) and not getattr(self, needed):
                raise ValueError(f"{key} has no use without {needed}; add that, or remove this")
        if self.registry_secret and private_repository(f"{self.registry}/image"):
            raise ValueError("builds log in to ECR with their role; remove registry_secret")
        if self.python_index_secret and CodeArtifactIndex.at(self.python_index):
            raise ValueError(
                "builds log in to CodeArtifact with their role; remove python_index_secret"
            )
        return self

    @property
    def secrets(self) -> dict[Mirror, str]:
        """The secret of each mirror that has one."""
        return {it: secret for it in Mirror if (secret := getattr(self, f"{it}_secret"))}


_LOG_RETENTIONS += [2192, 2557, 2922, 3288, 3653]


class Server(Strict):
    """The settings of the adapter on a decision endpoint."""

    max_tokens: int = Field(default=Settings.max_tokens, ge=256, le=32_768)
    """The longest prompt that is accepted, in tokens."""
    cache_mb: int = Field(default=Settings.cache_mb, ge=0)
    """The host memory for saved prompt prefixes, in MiB."""
    max_wait_ms: int = Field(default=Settings.max_wait_ms, ge=0, le=Settings.time_limit_ms)
    """The longest wait in the queue. A request that would wait longer is refused as retryable."""
    threads: PositiveInt | None = None
    """The number of CPU threads. The default is one per physical core."""
    log_text: bool = False
    """Whether the log holds each row's state, question and options."""


class Chat(Strict):
    """The settings of llama-server on a chat endpoint."""

    ctx_size: int = Field(default=8192, ge=256)
    """The tokens of context, for all of llama-server's slots together."""
    parallel: PositiveInt | None = None
    """The number of requests that are served at once. By default, llama-server chooses."""
    n_predict: PositiveInt | None = None
    """The most tokens in an answer."""
    threads: PositiveInt | None = None
    """The number of CPU threads. By default, llama-server chooses."""
    embeddings: bool = False
    """Whether the server answers /v1/embeddings."""
    flags: dict[values.ServerFlag, values.FlagValue] = Field(default_factory=dict)
    """Other long flags of llama-server, without their dashes. true gives the bare flag."""

    def as_flags(self) -> dict[str, str]:
        typed = self.model_dump(exclude={"flags"})
        named = {key.replace("_", "-"): str(value).lower() for key, value in typed.items() if value}
        return dict(sorted((named | self.flags).items()))

    def to_environment(self) -> dict[str, str]:
        """Returns the environment variables that AWS's container turns back into flags."""
        return {
            f"SM_LLAMA_CPP_{flag.upper().replace('-', '_')}": value
            for flag, value in self.as_flags().items()
        }


class Update(Strict):
    """How traffic moves from an endpoint's old fleet to its new one."""

    strategy: values.Strategy = "blue-green"
    """blue-green moves all traffic to the new fleet at once; canary moves a part first."""
    canary_percent: int = Field(default=25, ge=1, le=50)
    """The percentage of the new fleet that takes traffic first."""
    bake_minutes: int = Field(default=5, ge=4, le=60)
    """How long alarms watch the new fleet after each move, and again before the old one goes."""


class Alarms(Strict):
    """The limits beyond which an endpoint's alarms go off."""

    latency_ms: int | None = Field(default=None, ge=1, le=60_000)
    """The limit on 95th-percentile latency. The default is 30 s, or no alarm for chat."""
    error_percent: float = Field(default=5, gt=0, le=100)
    """The percentage of requests that may fail, time out, be shed or be malformed."""
    automate_percent: float | None = Field(default=None, gt=0, le=100)
    """The least percentage of named decisions to be automated. By default, there is no alarm."""
    review_percent: float = Field(default=80, gt=0, le=100)
    """The percentage of named decisions that may go to review."""
    abstain_percent: float = Field(default=30, gt=0, le=100)
    """The percentage of named decisions that may abstain."""
    low_margin_percent: float = Field(default=30, gt=0, le=100)
    """The percentage of named decisions whose two best options may be close."""


class Shadow(Strict):
    """A second model that gets a copy of live requests, and whose answers no caller sees."""

    model: str
    """A name from models.yaml. It runs on the endpoint's runtime, with the endpoint's decisions."""
    percent: int = Field(default=100, ge=1, le=100)
    """The percentage of requests that are copied to it."""
    instance: values.InstanceName | None = None
    """The type of its one instance. The default is the first of the endpoint's instances."""


class Endpoint(Strict):
    """A SageMaker endpoint: the model that it serves, and the instances that it runs on."""

    kind: values.Kind = "decision"
    """decision runs logitgate's adapter; chat runs AWS's container as it is."""
    model: str
    """A name from models.yaml."""
    runtime: str
    """A name from runtimes.yaml."""
    instances: tuple[values.InstanceName, ...]
    """One to five instance types. SageMaker takes the first that has capacity."""
    decisions: tuple[str, ...] | None = None
    """The decisions that it serves.

    By default, these are the prompted ones if its model takes prompts, and the learned ones that
    have a head for its model.
    """
    review_only: tuple[values.InstanceName, ...] = ()
    """Instance types that the gate passes without evidence. They send named decisions to review."""
    fallback: str | None = None
    """The endpoint that clients turn to when this one is down or overloaded."""
    scaling: Scaling = Field(default_factory=Scaling)
    update: Update = Field(default_factory=Update)
    alarms: Alarms = Field(default_factory=Alarms)
    server: Server = Field(default_factory=Server)
    chat: Chat = Field(default_factory=Chat)
    shadow: Shadow | None = None
    """A model to try on live requests. It stops running once it is the endpoint's own model."""

    @property
    def shadow_fleet(self) -> Self | None:
        """The shadow, described as an endpoint of one instance, or None if no shadow runs."""
        if not self.shadow or self.shadow.model == self.model:
            return None
        instances = (self.shadow.instance or self.instances[0],)
        own = {"model": self.shadow.model, "instances": instances, "scaling": Scaling()}
        return self.model_copy(update={**own, "shadow": None})

    @property
    def fleets(self) -> list[Self]:
        """Everything that runs instances: the endpoint itself, and then any shadow."""
        return list(filter(None, [self, self.shadow_fleet]))


class Vpc(Strict):
    """The subnets and security groups of an existing VPC."""

    subnets: tuple[values.SubnetId, ...] = Field(min_length=2, max_length=16)
    """Subnets in two or more zones, each with a route to S3."""
    security_groups: tuple[values.SecurityGroupId, ...] = Field(min_length=1, max_length=5)
    """Security groups, which must allow outbound HTTPS to S3."""


class Hosting(Strict):
    """The settings that all endpoints of an environment share."""

    retain: bool | None = None
    """Whether the history, models, images and logs survive cdk destroy.

    By default they do if the environment is gated, or if its name is prod or production, alone or
    before a hyphen. Once they do, only false ends that.
    """
    hub_token_secret: values.SecretName | None = None
    """The Secrets Manager secret that holds a token for gated hub models."""
    alarm_topic: values.TopicArn | None = None
    """An SNS topic of yours for alarms. By default, the environment makes its own."""
    alarm_emails: tuple[values.Email, ...] = ()
    """Addresses to subscribe to the topic."""
    network_isolation: bool = True
    """Whether containers are cut off from every network."""
    vpc: Vpc | None = None
    """An existing VPC for the instances."""
    builds: BuildSettings = Field(default_factory=BuildSettings)
    kms_key: values.KeyArn | None = None
    """A KMS key of yours that encrypts the bucket, repositories, logs, topic and volumes."""
    permissions_boundary: values.PolicyName | None = None
    """The managed policy, by name or ARN, that bounds every role."""
    tags: dict[values.TagKey, values.TagValue] = Field(default_factory=dict, max_length=40)
    """Tags for every resource that takes them."""
    log_retention_days: int = LOG_DAYS
    """How long the logs of builds and endpoints are kept. CloudWatch offers only some numbers."""

    @field_validator("log_retention_days")
    @classmethod
    def _offered(cls, days: int) -> int:
        if days not in _LOG_RETENTIONS:
            lower = [it for it in _LOG_RETENTIONS if it < days][-1:]
            higher = [it for it in _LOG_RETENTIONS if it > days][:1]
            near = " or ".join(map(str, lower + higher))
            raise ValueError(f"CloudWatch cannot keep logs for {days} days; write {near}")
        return days

    def retains(self, environment: str) -> bool | None:
        """Returns whether the storage of an environment of this name survives cdk destroy.

        None means that it does not, but only by default, which must not end an earlier retention.
        """
        if self.retain is None and environment.partition("-")[0] in ("prod", "production"):
            return True
        return self.retain


class Environment(Hosting):
    """A set of SageMaker endpoints that are deployed together, such as dev or prod."""

    version: values.Version
    """The file's format, which is 1."""
    account: values.Account | None = None
    """The AWS account to deploy to. The default is the caller's."""
    region: values.Region | None = None
    """The AWS region to deploy to. The default is the caller's."""
    promote_from: str | None = None
    """The environment whose models and images this one copies, in place of building them."""
    gate: bool = False
    """Whether a release needs evidence to be deployed here."""
    not_served: tuple[values.Name, ...] = ()
    """Decisions that no endpoint here is meant to serve. Dropping any other shuts the gate."""
    endpoints: dict[values.EndpointName, Endpoint] = Field(min_length=1)
    """The endpoints, by name."""

    def retains(self, environment: str) -> bool | None:
        return True if self.gate and self.retain is None else super().retains(environment)
