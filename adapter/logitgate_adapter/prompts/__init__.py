"""Turns a row into a model's tokens, and says which logits hold its answer."""
