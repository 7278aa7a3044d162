"""Deploying from CI: the settings in pipeline.yaml, and the workflows made from them."""

from logitgate.manifest.pipeline import Issuer, Pipeline, load_pipeline
from logitgate.pipeline.workflows import stale_workflows, write_workflows

__all__ = ["Issuer", "Pipeline", "load_pipeline", "stale_workflows", "write_workflows"]
