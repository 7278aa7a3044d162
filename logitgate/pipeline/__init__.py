"""Deploying from CI: the settings in pipeline.yaml, and the workflows made from them."""
