version: 1
account: '210987654321'
region: eu-west-1
promote_from: all
gate: 'true'
alarm_topic: arn:aws:sns:eu-west-1:210987654321:pager
network_isolation: 'false'
endpoints:
  arm:
    model: qwen3.5-2b
    runtime: graviton
    instances:
    - ml.c8g.xlarge
    - ml.c7g.xlarge
  chat:
    kind: chat
    model: qwen3.5-4b
    runtime: cuda
    instances:
    - ml.g6.xlarge
