# yaml-language-server: $schema=../schemas/environment.json
version: 1
promote_from: dev  # The GPU image, which dev lacks, is built here.
endpoints:
  cpu:
    model: qwen3.5-4b
    runtime: cpu
    instances: [ml.c6i.4xlarge]
  gpu:
    model: qwen3.5-4b
    runtime: cuda
    # SageMaker takes the first type that has capacity. Each type needs its own quota.
    instances: [ml.g6e.xlarge, ml.g6.xlarge, ml.g5.xlarge, ml.g4dn.xlarge]
    fallback: cpu
