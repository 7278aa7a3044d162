"""Calls llama.cpp, and finds what the machine can run. Nothing else touches its C interface."""
