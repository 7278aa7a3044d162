"""The assumptions that an account can settle. docs/first-deploy.md has the same table."""

from functools import partial

from logitgate.operations.assumptions.checks import (
    alarms,
    batch,
    creation,
    handler,
    removal,
    scaling,
    serving,
)
from logitgate.operations.assumptions.observations import Assumption

ASSUMPTIONS = (
    Assumption(
        "image-x86",
        "The Dockerfile builds on AWS's x86 images, and CodeBuild pushes a Docker v2 manifest.",
        "Deploy a decision endpoint on an x86 CPU or a GPU.",
        partial(creation.image_builds, arm=False),
        mendable=True,
    ),
    Assumption(
        "image-arm",
        "The Dockerfile builds on AWS's Graviton image, and CodeBuild pushes a Docker v2 manifest.",
        "Deploy a decision endpoint on Graviton.",
        partial(creation.image_builds, arm=True),
        mendable=True,
    ),
    Assumption(
        "iam",
        "IAM allows each call of a deploy.",
        "Deploy an endpoint.",
        creation.permissions,
        mendable=True,
    ),
    Assumption(
        "vpc",
        "An endpoint starts in a VPC.",
        "Deploy with `vpc`.",
        creation.vpc,
        mendable=True,
    ),
    Assumption(
        "kms",
        "A KMS key allows each call of a deploy.",
        "Deploy a CPU endpoint with `kms_key`.",
        creation.kms_key,
        mendable=True,
    ),
    Assumption(
        "retain-on-create",
        "CloudFormation accepts `RetainAllVariantProperties` when it creates an endpoint.",
        "Deploy a new endpoint that has `scaling.max`.",
        creation.retain_on_create,
    ),
    Assumption(
        "volume-with-pools",
        "SageMaker accepts `VolumeSizeInGB` with pools that have no local disk.",
        "Deploy an endpoint with two CPU types in `instances`.",
        creation.volume_with_pools,
    ),
    Assumption(
        "import",
        "A deploy can import the storage that `retain` has kept.",
        "Destroy an environment that has `retain`, and deploy with `--import-existing-resources`.",
        creation.importing,
        mendable=True,
    ),
    Assumption(
        "logs",
        "A container's log reaches CloudWatch.",
        "Run `smoke` with its full wait on an endpoint in service.",
        partial(serving.traces, check="logs"),
    ),
    Assumption(
        "metrics",
        "SageMaker's metrics, and those made from the log, reach CloudWatch.",
        "Run `smoke` with its full wait on an endpoint in service.",
        partial(serving.traces, check="metrics"),
    ),
    *(
        Assumption(
            f"cuda-{family}",
            f"CUDA starts on {family}.",
            f"Serve or certify on {family} alone.",
            partial(serving.cuda, family=family),
            mendable=True,
        )
        for family in ("g6e", "g6", "g5", "g4dn")
    ),
    Assumption(
        "amx",
        "A container on c7i, m7i or r7i is granted AMX.",
        "Deploy a decision endpoint on one of them.",
        serving.amx,
    ),
    Assumption(
        "later-pool",
        "SageMaker uses a later pool when the first has no capacity.",
        "Deploy with several pools while the first is scarce.",
        serving.later_pool,
    ),
    Assumption(
        "pool-quota",
        "One pool with a quota of 0 makes SageMaker refuse the whole fleet.",
        "Deploy such a pool with `cdk deploy`, although `doctor` fails it.",
        serving.pool_quota,
    ),
    Assumption(
        "update-waits",
        "CloudFormation reports an update complete only when SageMaker has finished it.",
        "Deploy a new release.",
        handler.waits_for_service,
    ),
    Assumption(
        "busy-endpoint",
        "CloudFormation either waits for an endpoint that is changing, or fails the step.",
        "Cancel a stack's update while its endpoint is `Updating`.",
        handler.busy_endpoint,
    ),
    Assumption(
        "config-in-use",
        "CloudFormation either skips an update to the config in use, or fails it.",
        "Let an update fail in SageMaker, so that the stack rolls back.",
        handler.config_in_use,
    ),
    Assumption(
        "scaling",
        "The scaling policy adds and removes instances.",
        "Load an endpoint that has `scaling.max` with `logitgate bench` for some minutes.",
        scaling.scales,
        mendable=True,
    ),
    Assumption(
        "scaled-update",
        "An endpoint that scales takes a new fleet of the same types.",
        "Deploy a new release to an endpoint that has `scaling.max`.",
        scaling.same_types,
    ),
    Assumption(
        "scaled-pools",
        "SageMaker refuses to change the pools of an endpoint that scales.",
        "Change such pools with `cdk deploy`, although `doctor` fails it.",
        scaling.pool_change,
    ),
    Assumption(
        "idle-sleep",
        "The idle alarm puts an endpoint that nobody calls to sleep.",
        "Leave an endpoint with `scaling.min: 0` alone for an hour.",
        scaling.sleeps,
    ),
    Assumption(
        "copy-cores",
        "A copy of an endpoint that scales to zero may use more cores than it reserves.",
        "Deploy a decision endpoint with `scaling.min: 0` on a Graviton type.",
        serving.copy_cores,
    ),
    Assumption(
        "alarm-topic",
        "An alarm notifies its topic.",
        "Ask an endpoint that has named decisions for one that it lacks.",
        alarms.notify,
        mendable=True,
    ),
    Assumption(
        "fleet-metrics",
        "SageMaker reports metrics by `EndpointConfigName`, on which the rollback alarms rely.",
        "Run `smoke` again five minutes after a request.",
        alarms.fleet_metrics,
    ),
    Assumption(
        "alarm-reverts",
        "A rollback alarm that trips makes SageMaker revert the update.",
        "Deploy with an `alarms.latency_ms` of 1, and send requests meanwhile.",
        partial(alarms.reverts_update, forced=False),
    ),
    Assumption(
        "forced-alarm",
        "`SetAlarmState` on a rollback alarm makes SageMaker revert the update.",
        "Run `logitgate rollback` while a promotion's new fleet bakes.",
        partial(alarms.reverts_update, forced=True),
    ),
    Assumption(
        "rollback-alarms",
        "The rollback alarms do not revert a return to an earlier release.",
        "Run `logitgate rollback` after a promotion, best under load.",
        alarms.spare_rollback,
    ),
    Assumption(
        "batch-isolation",
        "Batch Transform runs a container under network isolation.",
        "Run `logitgate batch`.",
        batch.isolation,
    ),
    Assumption(
        "interfaces-removed",
        "SageMaker removes network interfaces in the minutes for which their role is kept.",
        "Certify with `--each-pool`, or remove an endpoint, in an environment with `vpc`.",
        removal.interfaces,
    ),
    Assumption(
        "candidate-expires",
        "A candidate's own schedule, hourly from six hours on, deletes its stack.",
        "Kill a certification outright once its candidate serves, and pay for six hours.",
        removal.schedule,
    ),
)
