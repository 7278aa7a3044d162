"""Where things lie in an environment's bucket. Deployed endpoints depend on these names."""

MODELS = "models/"
RELEASES = "releases/"


def model_key(sha256: str) -> str:
    return f"{MODELS}sha256/{sha256}/model.gguf"


def source_key(sha256: str, source_id: str) -> str:
    """Exists once that source has been seen to hold that model."""
    return f"{MODELS}sha256/{sha256}/sources/{source_id}"


def release_prefix(release_id: str) -> str:
    """SageMaker copies everything under it into the container's model folder."""
    return f"{RELEASES}{release_id}/"


def release_keys(release_id: str) -> tuple[str, str]:
    """The model, and release.json, which is written last."""
    prefix = release_prefix(release_id)
    return f"{prefix}model.gguf", f"{prefix}release.json"
