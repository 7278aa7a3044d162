"""The files of evidence that a team commits: their format, their place and which are current.

Nothing here loads a numerical library, so that synthesis can read evidence quickly.
"""
