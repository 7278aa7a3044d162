"""Sends many unlabelled rows: a file to a target or a batch job, or load to measure a target."""
