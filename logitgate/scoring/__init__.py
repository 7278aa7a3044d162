"""Sends labelled cases to a model, and keeps its scores and features so as not to ask twice."""
