"""CDK constructs for decision endpoints, and the stacks and stages made of them."""

from logitgate_stacks.builds import Builds
from logitgate_stacks.endpoint import DecisionEndpoint
from logitgate_stacks.image import AdapterImage
from logitgate_stacks.release import StagedRelease
from logitgate_stacks.stage import EnvironmentStage, add_environments
from logitgate_stacks.storage import Storage

__all__ = [
    "AdapterImage",
    "Builds",
    "DecisionEndpoint",
    "EnvironmentStage",
    "StagedRelease",
    "Storage",
    "add_environments",
]
