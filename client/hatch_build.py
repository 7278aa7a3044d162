"""Puts the toolkit's modules that the client needs into logitgate-client, unchanged."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

FOLDER = "_logitgate_client"
SHIPPED = {
    ".": ["LICENSE", "NOTICE"],
    "logitgate": [
        *("__init__.py", "py.typed", "client", "errors.py", "testing.py"),
        *("aws/__init__.py", "aws/account.py", "aws/names.py", "aws/route_pages.py"),
    ],
    "adapter/logitgate_adapter": ["__init__.py", "contract"],
    "codebuild/logitgate_build": ["__init__.py", "progress.py"],
}
"""The files and folders to take, by the folder of the checkout that holds them."""


class ToolkitModules(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if Path(self.root, FOLDER).is_dir():  # A source archive has them already.
            return
        for folder, names in SHIPPED.items():
            for name in names:
                source = Path(self.root).parent / folder / name
                build_data["force_include"][str(source)] = str(
                    Path(FOLDER, Path(folder).name, name)
                )
