"""Queues the prompts of admitted requests, runs the model on them, and applies heads."""
