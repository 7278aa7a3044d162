version: 1
account: '123456789012'
region: us-east-1
hub_token_secret: team/hub
alarm_emails:
- ops@example.com
vpc:
  subnets:
  - subnet-0000000a
  - subnet-0000000b
  security_groups:
  - sg-0000000a
kms_key: arn:aws:kms:us-east-1:123456789012:key/12345678-1234-1234-1234-123456789012
permissions_boundary: limits
tags:
  team: support
endpoints:
  arm:
    model: qwen3.5-2b
    runtime: graviton
    instances:
    - ml.c8g.xlarge
    - ml.c7g.xlarge
    scaling:
      min: 2
      max: 4
      schedule:
        time_zone: Europe/Berlin
        busy:
        - days: mon-fri
          start: 07:30
          end: '18:00'
          min: 3
    update:
      strategy: canary
      canary_percent: 50
      bake_minutes: 10
    alarms:
      automate_percent: 40
    shadow:
      model: qwen3.5-0.8b
      percent: 20
      instance: ml.c7g.xlarge
    server:
      cache_mb: 64
      log_text: 'true'
  chat:
    kind: chat
    model: qwen3.5-4b
    runtime: cuda
    instances:
    - ml.g6.xlarge
    chat:
      parallel: 2
      embeddings: 'true'
      flags:
        top-k: 5
