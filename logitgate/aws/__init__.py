"""What logitgate knows about AWS, and the calls that it makes. Nothing here reads a manifest."""
