"""Reads and writes the evidence files that a team commits, and finds which are current.

Nothing here loads a numerical library, so that CDK synthesis can read evidence quickly.
"""
