"""The manifest folder, read once into frozen, typed values."""

from logitgate.manifest.load import Manifest, load_manifest, load_model
from logitgate.manifest.schema import Endpoint, Environment, Model, Runtime, Scaling, Server

__all__ = [
    "Endpoint",
    "Environment",
    "Manifest",
    "Model",
    "Runtime",
    "Scaling",
    "Server",
    "load_manifest",
    "load_model",
]
