"""Reads labelled cases, finds the rows that are related, and splits them for teaching and testing.

Nothing here loads a numerical library, so that `validate` and CDK synthesis can read cases.
"""
