"""Asks SageMaker about an environment's endpoints, before and after a change."""

import time

from logitgate.aws import names
from logitgate.aws.account import Aws
from logitgate.aws.cloudformation import UpdateError
from logitgate.aws.live import live_endpoint, scaling_limits
from logitgate.releases.served import DeployedRelease, Endpoints
from logitgate.terminal import Say

POLL_SECONDS = 10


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

    It raises if an endpoint with automatic scaling would get other instance types, which SageMaker
    also refuses.
    """
    for name, served in coming.items():
        endpoint = names.endpoint_name(environment, name)
        live = live_endpoint(aws, endpoint)
        if live and live.instances != served.instances and scaling_limits(aws, endpoint):
            raise UpdateError(
                f"SageMaker refuses to change {name}'s instance types while it scales",
                "pass --to with a release on the present types, or first deploy without "
                "scaling.max",
            )
        if live and live.changing:
            say(f"Waiting for {name}, which is {live.status}")
        while live and live.changing:
            time.sleep(POLL_SECONDS)
            live = live_endpoint(aws, endpoint)
