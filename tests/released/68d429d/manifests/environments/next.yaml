version: 1
account: '210987654321'
region: eu-west-1
promote_from: all
gate: 'true'
alarm_topic: arn:aws:sns:eu-west-1:210987654321:pager
network_isolation: 'false'
builds:
  vpc:
    id: vpc-0000000b
    subnets:
    - subnet-0000000c
    security_groups:
    - sg-0000000c
  registry: registry.example.com/gallery
  registry_secret: arn:aws:secretsmanager:eu-west-1:210987654321:secret:registry-AbCdEf
  python_index: https://corp-123456789012.d.codeartifact.eu-west-1.amazonaws.com/pypi/ml/simple/
  system_packages: https://packages.example.com/al2023/$basearch/
  system_packages_secret: mirrors/system
  sources: s3://approved/logitgate
  sources_kms_key: arn:aws:kms:us-east-1:123456789012:key/12345678-1234-1234-1234-123456789012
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
