"""The keys of each manifest file. Rules that span keys are in `rules`."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, model_validator

from logitgate.manifest import values
from logitgate_adapter.settings import Settings
from logitgate_build.artifacts import QUANTIZATIONS


class Strict(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, defer_build=True
    )


class InputPin(Strict):
    sha256: values.Sha256
    """The file's checksum."""
    bytes: PositiveInt
    """The file's size."""


class Conversion(Strict):
    quantization: values.Quantization = QUANTIZATIONS[0]
    """How the weights are stored."""
    inputs: dict[str, InputPin]
    """The repository's files that the conversion reads."""


class Model(Strict):
    source: values.SourceText
    """hf://OWNER/REPO@COMMIT/FILE, an https:// or s3:// address, or a local path."""
    sha256: values.Sha256
    """The GGUF's checksum, which logitgate pin writes."""
    bytes: PositiveInt
    """The GGUF's size, which logitgate pin writes."""
    license: str = Field(min_length=1)
    """The licence of the weights, such as apache-2.0."""
    prompt: values.PromptName
    """The prompt version: direct-options-v1 or plain-v1."""
    convert: Conversion | None = None
    """For a source that is a whole repository of safetensors."""
    kms_key: values.KeyArn | None = None
    """The key that encrypts an S3 source, if it is one of yours."""


class Runtime(Strict):
    repository: values.Repository
    """Where AWS publishes the llama.cpp container."""
    tag: values.Tag
    """The tag that the digest was taken from. Only logitgate pin follows it."""
    digest: values.Digest
    """The image that builds start from, which logitgate pin writes."""
    hardware: values.HardwareName | None = None
    """What the image runs on. Without it, the runtime's name says so."""


class Scaling(Strict):
    min: PositiveInt = 1
    """The least number of instances."""
    max: PositiveInt | None = None
    """The greatest number of instances. Without it, the count stays at min."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.max and self.max < self.min:
            raise ValueError(f"max {self.max} is below min {self.min}; raise it or leave it out")
        return self


class Server(Strict):
    max_tokens: int = Field(default=Settings.max_tokens, ge=256, le=32_768)
    """The longest prompt."""
    cache_mb: int = Field(default=Settings.cache_mb, ge=0)
    """Host memory for saved prefixes."""
    max_wait_ms: int = Field(default=Settings.max_wait_ms, ge=0, le=Settings.time_limit_ms)
    """A request that would wait longer for its turn is refused as retryable."""
    threads: PositiveInt | None = None
    """Without it, one per physical core."""
    log_text: bool = False
    """Whether the log holds each row's state, question and options."""


class Endpoint(Strict):
    model: str
    """A name from models.yaml."""
    runtime: str
    """A name from runtimes.yaml."""
    instances: tuple[values.InstanceName, ...]
    """One to five instance types. SageMaker takes the first that has capacity."""
    scaling: Scaling = Field(default_factory=Scaling)
    server: Server = Field(default_factory=Server)


class Environment(Strict):
    version: values.Version
    """The file's format, which is 1."""
    account: values.Account | None = None
    """Without it, the caller's account."""
    region: values.Region | None = None
    """Without it, the caller's region."""
    retain: bool | None = None
    """Whether models and images survive cdk destroy. Without it, only in prod and prod-*."""
    hub_token_secret: values.SecretName | None = None
    """The Secrets Manager secret that holds a token for gated hub models."""
    endpoints: dict[values.EndpointName, Endpoint] = Field(min_length=1)
    """The endpoints, by name."""


class ModelsFile(Strict):
    version: values.Version
    """The file's format, which is 1."""
    models: dict[values.Name, Model]
    """The models, by name."""


class RuntimesFile(Strict):
    version: values.Version
    """The file's format, which is 1."""
    runtimes: dict[values.Name, Runtime]
    """The runtimes, by name."""
