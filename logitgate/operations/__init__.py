"""Inspects an AWS account before and after a deploy. Nothing here changes the account."""
