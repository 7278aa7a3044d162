# yaml-language-server: $schema=../schemas/environment.json
version: 1
promote_from: staging
gate: true  # No release without passing evidence.
retain: true  # The history, models, images and logs survive cdk destroy.
endpoints:
  cpu:
    model: qwen3.5-4b
    runtime: cpu
    instances: [ml.c6i.4xlarge]
    scaling: {max: 3}  # An update at this size needs a quota of 6.
  gpu:
    model: qwen3.5-4b
    runtime: cuda
    # SageMaker takes the first type that has capacity. Each type needs its own quota.
    instances: [ml.g6e.xlarge, ml.g6.xlarge, ml.g5.xlarge, ml.g4dn.xlarge]
    scaling: {max: 3}
    fallback: cpu
