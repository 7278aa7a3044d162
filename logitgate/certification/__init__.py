"""Scores labelled cases, certifies a policy from the scores, and checks that policy later."""
