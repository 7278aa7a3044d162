"""Pins models and runtimes in the manifest, and runs a pinned model on this machine."""
