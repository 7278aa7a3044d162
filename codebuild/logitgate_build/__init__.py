"""The jobs that run in CodeBuild: fetching, converting and staging models, and building images.

A laptop fetches models with the same code.
"""
