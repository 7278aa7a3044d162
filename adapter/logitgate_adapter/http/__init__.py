"""Reads requests from sockets and writes replies, within limits of size, time and memory."""
