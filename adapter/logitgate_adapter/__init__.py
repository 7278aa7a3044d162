"""The decision server, which runs llama.cpp behind SageMaker's container contract.

Importing this package, `errors`, `wire`, `prompts`, `decisions`, `head_file`, `release` or
`settings` loads nothing beyond the standard library, so that CDK synthesis and clients can share
their definitions.
"""
