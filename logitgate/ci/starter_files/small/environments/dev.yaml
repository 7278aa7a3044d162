# yaml-language-server: $schema=../schemas/environment.json
# The account and region are the caller's, unless this file names them.
version: 1
endpoints:
  cpu:  # It serves every decision that logitgate new learns.
    model: minilm-l6
    runtime: cpu
    instances: [ml.c6i.large]
