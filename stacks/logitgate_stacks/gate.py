"""Puts the gate in the template, so that CloudFormation refuses a deploy while it is shut."""

import json
import subprocess
import sys

import aws_cdk as cdk
from constructs import Construct

from logitgate.aws import names
from logitgate.manifest import Manifest
from logitgate.releases.gaps import drops, gaps
from logitgate.releases.served import deployment_id, planned


def enforce_gate(scope: Construct, manifest: Manifest, environment: str) -> str | None:
    """Adds a rule that stops the deploy if the gate is shut.

    Returns the parameter that holds the reason for an override, or None if the gate is open.
    """
    if not (problem := _problem(manifest, environment)):
        return None
    releases, stack = deployment_id(planned(manifest, environment)), cdk.Stack.of(scope)
    advice = f"Run logitgate gate {environment}. The releases to override are {releases}."
    cdk.Annotations.of(scope).add_warning_v2(
        "logitgate:gate", f"The gate stops {environment}: {problem}. {advice}"
    )

    def parameter(name: str, description: str) -> str:
        return cdk.CfnParameter(stack, name, default="", description=description).value_as_string

    override = parameter(names.GATE_OVERRIDE, "The id of the releases that may skip the gate")
    reason = parameter(names.GATE_REASON, "Why they may. The environment's history keeps it")
    rule = cdk.CfnRule(stack, "Gate")
    rule.add_assertion(
        cdk.Fn.condition_equals(override, releases),
        f"The gate stops {environment}: a decision lacks passing evidence or is dropped. {advice}",
    )
    rule.add_assertion(
        cdk.Fn.condition_not(cdk.Fn.condition_equals(reason, "")),
        f"An override of the gate needs a {names.GATE_REASON}.",
    )
    return reason


def _problem(manifest: Manifest, environment: str) -> str | None:
    """Returns the first reason why the gate is shut, or None if it is open."""
    if dropped := [drop for drop in drops(manifest, environment) if drop.shuts_gate]:
        return dropped[0].message
    if lacking := gaps(manifest, environment):
        return str(lacking[0])
    if not manifest.decisions:
        return None
    # The verdict needs scipy, which synthesis does not load, so it runs in another process.
    command = [
        sys.executable,
        "-m",
        "logitgate.certification.gate",
        str(manifest.folder),
        environment,
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode == 0:
        return None
    return str(json.loads(done.stdout) if done.stdout else done.stderr).rstrip(".\n")
