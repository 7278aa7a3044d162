"""Asks SageMaker about an environment's endpoints, before and after a change."""

from contextlib import suppress

from logitgate.aws import names
from logitgate.aws.account import Aws, AwsError
from logitgate.aws.cloudformation import Stack, UpdateError
from logitgate.aws.live import live_endpoint, scaling_limits, wait_for_endpoint
from logitgate.releases.changes import REMAKE, Effect, Fleet, fleet_change
from logitgate.releases.served import DeployedRelease, Endpoints
from logitgate.terminal import Say


def description_fault(aws: Aws, environment: str, name: str, due: DeployedRelease) -> str | None:
    """Returns how SageMaker's description of an endpoint differs from `due`, or None.

    The status alone is not enough, because an endpoint whose update was rolled back is in service.
    """
    live = live_endpoint(aws, names.endpoint_name(environment, name))
    if not (live and (live.in_service or live.changing)):
        return f"{name} is {live.status if live else 'missing'}"
    if live.release != due.release:
        return f"{name} has the release {live.release}, not {due.release}"
    if due.digest and live.digest != due.digest:
        return f"{name} runs the image {live.digest}, not {due.digest}"
    return None


def wait_until_updatable(aws: Aws, environment: str, coming: Endpoints, say: Say) -> None:
    """Waits until no endpoint is changing, since SageMaker refuses an update while one scales.

    It raises for the changes that SageMaker refuses: other instance types for an endpoint with
    automatic scaling, and a change to or from scaling to zero.
    """
    for name, served in coming.items():
        endpoint = names.endpoint_name(environment, name)
        live = live_endpoint(aws, endpoint)
        wanted = Fleet(to_zero=served.scales_to_zero, instances=served.instances)
        change = fleet_change(name, Fleet.running(live) if live else None, wanted)
        if change.effect is Effect.REFUSED:
            raise UpdateError(change.sentence, REMAKE.format(environment=environment))
        if live and live.instances != served.instances and scaling_limits(aws, endpoint):
            raise UpdateError(
                f"SageMaker refuses to change {name}'s instance types while it scales",
                "pass --to with a release on the present types, or first deploy without "
                "scaling.max",
            )
        wait_for_endpoint(aws, endpoint, say)


def stop_update(stack: Stack) -> bool:
    """Halts the stack, and asks SageMaker to revert the updates that were under way.

    No call cancels an endpoint's update, but an alarm reverts it, so this sets each one's alarm
    off. If that has no effect, the update runs to its end and the stack then undoes it.
    """
    aws, alarms = stack.aws, []
    if stack.status() == "UPDATE_IN_PROGRESS":  # Later, the config that is coming is the good one.
        for name in stack.latest_operation().endpoints:
            endpoint = aws.find("sagemaker", "describe_endpoint", EndpointName=name) or {}
            if coming := endpoint.get("PendingDeploymentSummary"):
                alarms.append(names.rollback_alarm(name, coming["EndpointConfigName"]))

    def set_alarms_off() -> None:  # CloudWatch resets an alarm at its next evaluation.
        state = {"StateValue": "ALARM", "StateReason": "logitgate rollback"}
        for alarm in alarms:
            with suppress(AwsError):
                aws.call("cloudwatch", "set_alarm_state", AlarmName=alarm, **state)

    return stack.halt(set_alarms_off)
