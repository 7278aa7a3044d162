"""The stack of a candidate, which tries an endpoint's model and runtime on one instance type."""

from aws_cdk import Stack

from logitgate.manifest import Manifest
from logitgate.releases.candidate import Candidate
from logitgate_stacks.builds import Builds
from logitgate_stacks.endpoint import DecisionEndpoint
from logitgate_stacks.image import AdapterImage
from logitgate_stacks.release import StagedRelease
from logitgate_stacks.storage import Storage


def add_candidate(stack: Stack, storage: Storage, manifest: Manifest, candidate: Candidate) -> None:
    """Adds a candidate endpoint to the stack, and builds whatever the storage lacks.

    It records nothing in the history, so downstream environments cannot copy from it.
    """
    hosting = manifest.environments[candidate.host]
    entry = manifest.environments[candidate.environment].endpoints[candidate.endpoint]
    builds = Builds(stack, "Builds", storage=storage, hub_token_secret=hosting.hub_token_secret)
    image = AdapterImage(
        stack,
        "Image",
        builds=builds,
        runtime=manifest.runtimes[entry.runtime],
        hardware=manifest.hardware(entry.runtime),
        candidate=True,
    )
    model = manifest.models[entry.model]
    release = StagedRelease(
        stack, "Release", builds=builds, image=image, model_name=entry.model, model=model
    )
    DecisionEndpoint(
        stack,
        "Endpoint",
        endpoint_name=candidate.name,
        release=release,
        instances=[candidate.instance_type],
        server=entry.server,
        hosting=hosting,
    )
