version: 1
repository: example/decisions
certify_in: staging
