"""Checks live answers, from a server's log: against their outcomes, or against a shadow's."""
