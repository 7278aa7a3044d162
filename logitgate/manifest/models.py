"""The keys of models.yaml and runtimes.yaml. Rules that involve several keys are in `rules`."""

from pydantic import Field, PositiveInt

from logitgate.manifest import values
from logitgate.manifest.values import Strict
from logitgate_build.artifacts import QUANTIZATIONS


class InputPin(Strict):
    """The checksum and size of one file that a conversion reads."""

    sha256: values.Sha256
    """The file's checksum."""
    bytes: PositiveInt
    """The file's size."""


class Conversion(Strict):
    """How a hub repository or a folder of safetensors is converted to a GGUF file."""

    quantization: values.Quantization = QUANTIZATIONS[0]
    """How the weights are stored."""
    inputs: dict[str, InputPin]
    """The files that the conversion reads."""


class Model(Strict):
    """A model file, pinned by its checksum, and the prompt that it is used with."""

    source: values.SourceText
    """hf://OWNER/REPO@COMMIT/FILE, an https:// or s3:// address, or a local path."""
    sha256: values.Sha256
    """The GGUF's checksum, which logitgate pin writes."""
    bytes: PositiveInt
    """The GGUF's size, which logitgate pin writes."""
    license: str = Field(min_length=1)
    """The licence of the weights, such as apache-2.0."""
    prompt: values.PromptName
    """The prompt version, which logitgate pin chooses from the GGUF's header."""
    convert: Conversion | None = None
    """How to make the GGUF, if the source is a whole repository or a folder of safetensors."""
    kms_key: values.KeyArn | None = None
    """The key that encrypts an S3 source, if it is one of yours."""


class PrebuiltImage(Strict):
    """An image that you have built from the context that logitgate image-context writes."""

    repository: values.Repository
    """Where you pushed it."""
    digest: values.PushedDigest
    """The digest that docker push printed."""


class Runtime(Strict):
    """One of AWS's llama.cpp container images, pinned by its digest."""

    repository: values.Repository
    """Where AWS publishes the llama.cpp container."""
    tag: values.Tag
    """The tag that the digest was taken from. Only logitgate pin follows it."""
    digest: values.Digest
    """The image that builds start from, which logitgate pin writes."""
    hardware: values.HardwareName | None = None
    """The hardware that the image runs on. The default is the runtime's name."""
    prebuilt: PrebuiltImage | None = None
    """The image for decision endpoints. By default, CodeBuild builds it."""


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
