"""Writes the JSON Schemas that editors use: `python -m logitgate.manifest.json_schema FOLDER`."""

import json
import sys
from pathlib import Path

from pydantic import BaseModel

from logitgate.manifest.decision import Decision
from logitgate.manifest.environment import Environment
from logitgate.manifest.models import ModelsFile, RuntimesFile
from logitgate.manifest.pipeline import Pipeline

_FILES: dict[str, type[BaseModel]] = {
    "models.json": ModelsFile,
    "runtimes.json": RuntimesFile,
    "environment.json": Environment,
    "decision.json": Decision,
    "pipeline.json": Pipeline,
}


def write_schemas(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, model in _FILES.items():
        schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
        (folder / name).write_text(json.dumps(schema | model.model_json_schema(), indent=2) + "\n")


if __name__ == "__main__":
    write_schemas(Path(sys.argv[1]))
