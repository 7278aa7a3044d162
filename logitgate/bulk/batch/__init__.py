"""Runs rows through SageMaker Batch Transform, on the release that an endpoint serves."""
