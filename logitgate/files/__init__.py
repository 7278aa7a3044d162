"""Reads files as people save them, and writes files so that a crash cannot damage them."""
