"""Certifies a policy from scored cases, compares and chooses models, and judges the gate."""
