"""What runs in CodeBuild: fetching, converting and staging models, and building images.

A laptop fetches models with the same code.
"""
