"""Reads a synthesized cloud assembly."""

import json
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from tests.support.processes import ROOT

ACCOUNT, REGION = "123456789012", "us-east-1"


class Assembly:
    CONTEXT = json.loads((ROOT / "cdk.json").read_text())["context"]

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.paths: dict[str, Path] = {
            artifact["displayName"]: manifest.parent / artifact["properties"]["templateFile"]
            for manifest in folder.glob("assembly-*/manifest.json")
            for artifact in json.loads(manifest.read_text())["artifacts"].values()
            if artifact["type"] == "aws:cloudformation:stack"
        }
        self.templates = {name: json.loads(path.read_text()) for name, path in self.paths.items()}

    @classmethod
    def from_cli(cls, checkout: Path, folder: Path, *options: str, **run: Any) -> Self:
        command = ["npx", "--prefix", str(ROOT), "cdk", "synth", "-q", "-o", str(folder), *options]
        done = subprocess.run(command, cwd=checkout, capture_output=True, text=True, **run)
        assert done.returncode == 0, done.stderr
        return cls(folder)

    def resources(self, stack: str, kind: str) -> dict[str, Any]:
        everything = self.templates[stack]["Resources"]
        return {name: item for name, item in everything.items() if item["Type"] == kind}

    def resource(self, stack: str, prefix: str) -> Any:
        """The one whose logical id is the prefix and a hash."""
        everything = self.templates[stack]["Resources"]
        [found] = [item for name, item in everything.items() if name[:-8] == prefix]
        return found

    def properties(self, stack: str, prefix: str, known: Mapping[str, str] | None = None) -> Any:
        """As CloudFormation would resolve them. What only it can know becomes its own name."""
        return self._resolve(self.resource(stack, prefix)["Properties"], stack, known or {})

    def grants(self, stack: str, policy: str) -> set[tuple[str, str]]:
        """Each action and resource that a policy allows."""
        return {
            (action, resource)
            for statement in self.properties(stack, policy)["PolicyDocument"]["Statement"]
            for action in _as_list(statement["Action"])
            for resource in _as_list(statement["Resource"])
        }

    def _resolve(self, value: Any, stack: str, known: Mapping[str, str]) -> Any:
        if isinstance(value, list):
            return [self._resolve(item, stack, known) for item in value]
        if not isinstance(value, dict):
            return value
        match {key: self._resolve(item, stack, known) for key, item in value.items()}:
            case {"Fn::Join": [separator, parts]}:
                return separator.join(parts)
            case {"Fn::Split": [separator, text]}:
                return text.split(separator)
            case {"Fn::Select": [index, items]}:
                return items[index]
            case {"Fn::Sub": text}:
                return text.replace("${AWS::AccountId}", ACCOUNT).replace("${AWS::Region}", REGION)
            case {"Fn::ImportValue": export}:
                storage = stack.replace("Endpoints", "Storage")
                outputs = self.templates[storage]["Outputs"].values()
                [found] = [item["Value"] for item in outputs if item["Export"]["Name"] == export]
                return self._resolve(found, storage, known)
            case {"Ref": name}:
                return _PSEUDO.get(name) or self._name(stack, name)
            case {"Fn::GetAtt": [name, attribute]}:
                arn = _ARNS.get(self.templates[stack]["Resources"][name]["Type"])
                if arn and attribute == "Arn":
                    return arn + self._name(stack, name)
                return known.get(attribute, f"{name[:-8]}.{attribute}")
            case other:
                return other

    def _name(self, stack: str, logical_id: str) -> str:
        given = self.templates[stack]["Resources"][logical_id].get("Properties", {})
        name = given.get("BucketName") or given.get("RepositoryName") or logical_id[:-8]
        return str(self._resolve(name, stack, {}))


_PSEUDO = {
    "AWS::AccountId": ACCOUNT,
    "AWS::Region": REGION,
    "AWS::Partition": "aws",
    "AWS::URLSuffix": "amazonaws.com",
}
_ARNS = {
    "AWS::S3::Bucket": "arn:aws:s3:::",
    "AWS::ECR::Repository": f"arn:aws:ecr:{REGION}:{ACCOUNT}:repository/",
}


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
