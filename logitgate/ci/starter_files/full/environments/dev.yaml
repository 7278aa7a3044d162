# yaml-language-server: $schema=../schemas/environment.json
# The account and region are the caller's, unless this file names them.
version: 1
endpoints:
  cpu:
    model: qwen3.5-4b
    runtime: cpu
    instances: [ml.c6i.2xlarge]
