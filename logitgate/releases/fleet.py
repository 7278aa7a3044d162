"""What a fleet needs besides its release: the settings that replace it, and room on its disks."""

import json
import math
from collections.abc import Sequence

from logitgate.aws.instances import INSTANCE_TYPES, has_local_disk
from logitgate.manifest import Hosting, Scaling, Update
from logitgate_adapter.contract.decisions import short_hash

LEAST_VOLUME_GB = 30
_HEADROOM = 1.1
"""The file system takes a share of a volume."""


def fleet_id(
    instances: Sequence[str], scaling: Scaling, update: Update, hosting: Hosting, latency: bool
) -> str:
    """Returns a hash of the settings, other than the container's, whose change needs a new fleet.

    `latency` says whether an alarm on latency watches the update.

    SageMaker takes a change to the way in which an endpoint is updated only with a new config, so
    the canary, the bake time and the alarm count too.
    """
    canary = update.canary_percent if update.strategy == "canary" else None
    network = [hosting.network_isolation, hosting.vpc and hosting.vpc.model_dump()]
    key = None if any(map(has_local_disk, instances)) else hosting.kms_key
    if scaling.to_zero:  # These are the settings that SageMaker cannot change under a component.
        return short_hash(json.dumps([instances, network, key]))
    size = [instances, scaling.min, scaling.automatic]
    return short_hash(json.dumps([size, canary, update.bake_minutes, latency, network, key]))


def managed_instances(scaling: Scaling) -> int:
    """Returns the most instances under a component. An update starts new copies beside the old."""
    return 2 * scaling.most


def volume_gb(instances: Sequence[str], model_bytes: int) -> int | None:
    """Returns the size of volume to ask for, or None if a type has a disk and SageMaker refuses."""
    if any(map(has_local_disk, instances)):
        return None
    return max(needed_gb(model_bytes), LEAST_VOLUME_GB)


def needed_gb(model_bytes: int) -> int:
    return math.ceil(model_bytes * _HEADROOM / 1e9)


def too_small(instances: Sequence[str], model_bytes: int) -> list[str]:
    """Lists the types whose volume cannot hold the model. By default it is half the memory."""
    asked = volume_gb(instances, model_bytes)
    return [
        name
        for name in instances
        if not has_local_disk(name)
        and needed_gb(model_bytes) > (asked or min(30, INSTANCE_TYPES[name].memory_gib / 2))
    ]
