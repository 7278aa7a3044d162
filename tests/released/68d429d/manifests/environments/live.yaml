version: 1
account: '123456789012'
endpoints:
  gpu:
    model: qwen3.5-4b
    runtime: cuda
    instances:
    - ml.g6.xlarge
    fallback: cpu
    shadow:
      model: qwen3.5-0.8b
      percent: 20
  cpu:
    model: qwen3.5-4b
    runtime: cpu
    instances:
    - ml.c6i.4xlarge
  router:
    model: minilm-l6
    runtime: cpu
    instances:
    - ml.c6i.xlarge
    decisions:
    - agree
    - hint
    - intent
    scaling:
      min: 0
