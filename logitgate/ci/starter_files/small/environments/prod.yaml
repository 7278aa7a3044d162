# yaml-language-server: $schema=../schemas/environment.json
version: 1
promote_from: dev
gate: true  # No release without passing evidence, and cdk destroy keeps the history.
endpoints:
  cpu:
    model: minilm-l6
    runtime: cpu
    instances: [ml.c6i.large]  # Each type needs its own evidence. This one shares dev's.
