"""Reads the manifest folder into immutable, typed values."""

from logitgate.manifest.decision import Cases, Columns, Decision, DecisionOption, MustPass
from logitgate.manifest.environment import (
    Alarms,
    BuildSettings,
    BuildVpc,
    Chat,
    Endpoint,
    Environment,
    Hosting,
    Server,
    Shadow,
    Update,
    Vpc,
)
from logitgate.manifest.load import (
    Manifest,
    load_decision,
    load_decisions,
    load_manifest,
    load_model,
)
from logitgate.manifest.models import Model, PrebuiltImage, Runtime
from logitgate.manifest.scaling import BusyPeriod, Scaling, Schedule

__all__ = [
    "Alarms",
    "BuildSettings",
    "BuildVpc",
    "BusyPeriod",
    "Cases",
    "Chat",
    "Columns",
    "Decision",
    "DecisionOption",
    "Endpoint",
    "Environment",
    "Hosting",
    "Manifest",
    "Model",
    "MustPass",
    "PrebuiltImage",
    "Runtime",
    "Scaling",
    "Schedule",
    "Server",
    "Shadow",
    "Update",
    "Vpc",
    "load_decision",
    "load_decisions",
    "load_manifest",
    "load_model",
]
