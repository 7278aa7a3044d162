"""A CDK app whose Lambda function routes a queue's messages. See docs/clients.md."""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import aws_cdk as cdk
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_logs as logs
from aws_cdk import aws_sqs as sqs
from aws_cdk import aws_ssm as ssm
from aws_cdk.aws_lambda_event_sources import SqsEventSource
from constructs import Construct

HERE = Path(__file__).parent
ENDPOINT = "dev/cpu"
DECISION = "route-ticket"
TEAMS = ("billing", "access", "shipping", "technical")
"""The decision's options that get a queue. Any other choice goes to review."""
TIMEOUT_SECONDS = 60


class QueueRouter(cdk.Stack):
    def __init__(self, scope: Construct, id: str, *, code: lambda_.Code) -> None:
        super().__init__(scope, id)
        # The CDK writes DependsOn for a role that a resource also refers to, which is harmless.
        self.add_metadata("cfn-lint", {"config": {"ignore_checks": ["W3005"]}})
        dead_letters = self._queue("DeadLetters", None)
        inbox, reviews = (self._queue(name, dead_letters) for name in ("Inbox", "Reviews"))
        self._queue("Outcomes", dead_letters)  # Your review tool sends here, and collect.py reads.
        teams = {team: self._queue(f"Team-{team}", dead_letters) for team in TEAMS}

        log_group = logs.LogGroup(self, "Log", retention=logs.RetentionDays.ONE_MONTH)
        role = iam.Role(self, "Role", assumed_by=iam.ServicePrincipal("lambda.amazonaws.com"))
        log_group.grant_write(role)
        # The endpoint's own stack wrote this policy with grant_invoke, so it allows nothing else.
        invoke = self._published("invoke-policy")
        role.add_managed_policy(iam.ManagedPolicy.from_managed_policy_arn(self, "Invoke", invoke))
        for queue in (reviews, *teams.values()):
            queue.grant(role, "sqs:SendMessage")

        lambda_.Function(
            self,
            "Router",
            runtime=lambda_.Runtime.PYTHON_3_14,
            architecture=lambda_.Architecture.ARM_64,
            code=code,
            handler="router.handle",
            role=role,
            log_group=log_group,
            memory_size=512,
            timeout=cdk.Duration.seconds(TIMEOUT_SECONDS),
            environment={
                "ENDPOINT_NAME": self._published("name"),
                "DECISION": DECISION,
                "REVIEW_QUEUE": reviews.queue_url,
                "TEAM_QUEUES": self.to_json_string({k: it.queue_url for k, it in teams.items()}),
            },
            events=[
                # Each copy of the function has one call in flight, which bounds the load.
                SqsEventSource(
                    inbox, batch_size=5, max_concurrency=2, report_batch_item_failures=True
                )
            ],
        )

    def _queue(self, name: str, dead_letters: sqs.Queue | None) -> sqs.Queue:
        """Ten tries, six minutes apart, give an endpoint an hour to wake or recover."""
        queue = sqs.Queue(
            self,
            name,
            enforce_ssl=True,
            encryption=sqs.QueueEncryption.SQS_MANAGED,
            # A dead letter keeps its age, so its queue must hold it for longer.
            retention_period=cdk.Duration.days(7 if dead_letters else 14),
            visibility_timeout=cdk.Duration.seconds(6 * TIMEOUT_SECONDS),
            dead_letter_queue=(
                {"queue": dead_letters, "max_receive_count": 10} if dead_letters else None
            ),
        )
        cdk.CfnOutput(self, f"{name}Url", value=queue.queue_url)
        return queue

    def _published(self, key: str) -> str:
        return ssm.StringParameter.value_for_string_parameter(self, f"/logitgate/{ENDPOINT}/{key}")


def bundle(folder: str) -> None:
    """Fills a folder with the function's code. All of it is pure Python, so any machine can."""
    install = ["install", "--quiet", "--no-compile", "--target", folder, "-r", "function.txt"]
    subprocess.run([sys.executable, "-m", "pip", *install], cwd=HERE, check=True)
    shutil.copy(HERE / "router.py", folder)


if __name__ == "__main__":
    with TemporaryDirectory() as bundled:
        bundle(bundled)
        app = cdk.App()
        QueueRouter(app, "QueueRouter", code=lambda_.Code.from_asset(bundled))
        app.synth()
