version: 1
vpc:
  subnets:
  - subnet-0000000a
  - subnet-0000000b
  security_groups:
  - sg-0000000a
log_retention_days: 90
endpoints:
  idle:
    model: qwen3.5-2b
    runtime: graviton
    instances:
    - ml.c8g.xlarge
    - ml.c7g.xlarge
    scaling:
      min: 0
      schedule:
        time_zone: Europe/Berlin
        busy:
        - days: mon-fri
          start: 07:30
          end: '18:00'
          min: 1
  chat:
    kind: chat
    model: qwen3.5-4b
    runtime: cuda
    instances:
    - ml.g6.xlarge
    scaling:
      min: 0
account: '123456789012'
