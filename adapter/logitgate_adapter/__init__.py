"""The decision server, which runs llama.cpp behind SageMaker's container contract."""
