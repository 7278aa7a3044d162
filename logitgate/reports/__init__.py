"""Presents the results of certification as text, as JSON and as an HTML page."""
