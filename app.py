"""The CDK app: one stage for each file in manifests/environments."""

import aws_cdk as cdk

from logitgate_stacks import add_environments

app = cdk.App()
add_environments(app)
app.synth()
