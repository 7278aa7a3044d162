"""What the server shares with the toolkit and the clients: its requests, replies, files and log.

These modules load nothing beyond the standard library, so CDK synthesis and clients can use them.
"""
