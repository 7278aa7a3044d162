"""Reads a manifest folder, and reports everything wrong with it at once."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from logitgate.aws.instances import Hardware
from logitgate.aws.names import endpoint_name
from logitgate.errors import FileError, InputError, Problem, suggest
from logitgate.manifest import rules, values
from logitgate.manifest.decision import DECISIONS_FOLDER, Decision
from logitgate.manifest.discovery import SUFFIXES, yaml_files
from logitgate.manifest.environment import Endpoint, Environment
from logitgate.manifest.environment_rules import check_environment, check_placement, check_promotion
from logitgate.manifest.explain import check_schema
from logitgate.manifest.models import Model, ModelsFile, Runtime, RuntimesFile
from logitgate.manifest.rules import check_decision, expand_short_forms, move_sources
from logitgate.manifest.yaml_file import Location, YamlFile


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """The models, runtimes, environments and decisions of a manifest folder, each by name."""

    models: Mapping[str, Model]
    runtimes: Mapping[str, Runtime]
    environments: Mapping[str, Environment]
    decisions: Mapping[str, Decision] = field(default_factory=dict)
    folder: Path | None = field(default=None, compare=False)
    """The folder that holds cases and evidence. If it is None, nothing is automated."""

    @property
    def endpoints(self) -> dict[str, Endpoint]:
        """Every environment's endpoints, each under its name of the form `ENV/NAME`."""
        return {
            f"{name}/{key}": endpoint
            for name, environment in self.environments.items()
            for key, endpoint in environment.endpoints.items()
        }

    def hardware(self, runtime: str) -> Hardware:
        """Returns the kind of hardware that the named runtime is for."""
        hardware = rules.hardware_of(runtime, self.runtimes[runtime].hardware)
        assert hardware
        return hardware


def known_environment(manifest: Manifest, name: str) -> str:
    """Returns the name, or raises if the manifest has no such environment."""
    if name not in manifest.environments:
        raise InputError(f'"{name}" is not an environment', suggest(name, manifest.environments))
    return name


def known_endpoint(manifest: Manifest, reference: str) -> tuple[str, str]:
    """Splits `ENV/NAME` in two, or raises if the manifest has no such endpoint."""
    if reference not in manifest.endpoints:
        fix = suggest(reference, manifest.endpoints)
        raise InputError(f'"{reference}" is not in the manifest', fix)
    environment, _, name = reference.partition("/")
    return environment, name


def load_manifest(folder: Path | str = "manifests") -> Manifest:
    """Reads and checks a manifest folder. Raises a `FileError` that lists every problem."""
    folder = Path(folder)
    reader = _Reader()
    models = reader.models(section_path(folder, "models"))
    runtimes_path = section_path(folder, "runtimes")
    runtimes = reader.runtimes(runtimes_path) if runtimes_path.exists() else {}
    decisions = reader.decisions(folder / DECISIONS_FOLDER)
    paths = yaml_files(folder / DECISIONS_FOLDER, nested=True)
    known = {path.stem: decisions.get(path.stem) for path in paths}
    files = reader.environments(folder / "environments", models, runtimes, known)
    reader.raise_problems()
    return Manifest(
        models={name: Model(**entry) for name, entry in (models or {}).items()},
        runtimes={name: Runtime(**entry) for name, entry in (runtimes or {}).items()},
        environments={name: Environment(**file.data) for name, file in files.items()},
        decisions=decisions,
        folder=folder,
    )


def load_decisions(folder: Path) -> dict[str, Decision]:
    """Reads only the decisions of a manifest folder, ignoring any faults in its other files."""
    reader = _Reader()
    decisions = reader.decisions(folder / DECISIONS_FOLDER)
    reader.raise_problems()
    return decisions


def load_decision(folder: Path, name: str) -> Decision:
    """Returns one decision of a manifest folder, or raises `InputError` for an unknown name."""
    if name not in (decisions := load_decisions(folder)):
        place = folder / DECISIONS_FOLDER
        raise InputError(f'"{name}" is not a decision in {place}', suggest(name, decisions))
    return decisions[name]


def load_models(folder: Path) -> dict[str, Model]:
    """Reads only models.yaml, so that a half-written environment blocks no work on a laptop."""
    reader = _Reader()
    models = reader.models(section_path(folder, "models")) or {}
    reader.raise_problems()
    return {name: Model(**entry) for name, entry in models.items()}


def load_model(folder: Path, name: str) -> Model:
    """Returns one model of a manifest folder, ignoring any faults in its other files."""
    if name not in (models := load_models(folder)):
        path = section_path(folder, "models")
        raise InputError(f'"{name}" is not in {path}', suggest(name, models))
    return models[name]


def section_path(folder: Path, section: str) -> Path:
    """Returns the path of a top-level file such as "models", which need not exist."""
    paths = [folder / f"{section}{suffix}" for suffix in SUFFIXES]
    found = [path for path in paths if path.exists()]
    if len(found) > 1:
        raise FileError([Problem(str(found[1]), 1, f"{found[0].name} exists too; keep one")])
    return (found or paths)[0]


class _Reader:
    """Reads manifest files, and collects their problems instead of stopping at the first."""

    def __init__(self) -> None:
        self._files: list[YamlFile] = []
        self._problems: list[Problem] = []

    def raise_problems(self) -> None:
        if found := self._problems + [item for file in self._files for item in file.problems]:
            raise FileError(found)

    def models(self, path: Path) -> rules.Entries | None:
        file, models = self._read(path, ModelsFile, "models")
        for name, model in (models or {}).items():
            _report(file, ("models", name), rules.check_model(model))
        return models

    def runtimes(self, path: Path) -> rules.Entries | None:
        file, runtimes = self._read(path, RuntimesFile, "runtimes")
        for name, runtime in (runtimes or {}).items():
            _report(file, ("runtimes", name), rules.check_runtime(name, runtime))
        return runtimes

    def environments(
        self,
        folder: Path,
        models: rules.Entries | None,
        runtimes: rules.Entries | None,
        decisions: Mapping[str, Decision | None],
    ) -> dict[str, YamlFile]:
        files: dict[str, YamlFile] = {}
        owners: dict[str, Path] = {}
        unread = []
        for path in self._yaml_paths(folder):
            file, endpoints = self._read(path, Environment, "endpoints")
            if file is None:
                unread.append(path.stem)
                continue
            _report(
                file, (), _check_file_name(path.stem, files, "environment", values.EnvironmentName)
            )
            files[path.stem] = file
            _report(file, (), check_environment(file.data, endpoints or {}))
            for name, endpoint in (endpoints or {}).items():
                _report(file, ("endpoints", name), rules.check_endpoint(endpoint, models, runtimes))
                _report(file, ("endpoints", name), rules.check_shadow(endpoint, models, runtimes))
                _report(file, ("endpoints", name), check_placement(endpoint, models, decisions))
                owner = owners.setdefault(full := endpoint_name(path.stem, name), path)
                if owner.stem != path.stem:
                    file.report(("endpoints", name), f"{owner.name} also makes {full}; rename one")
        documents = {name: file.data for name, file in files.items()}
        for name, file in files.items():
            if file.data.get("promote_from") not in unread:  # That file has its own message.
                _report(file, (), check_promotion(name, documents))
        return files

    def decisions(self, folder: Path) -> dict[str, Decision]:
        """Returns the decisions whose files have no fault."""
        files: dict[str, YamlFile] = {}
        for path in self._yaml_paths(folder, nested=True):
            if not (file := self._open(path)):
                continue
            _report(file, (), _check_file_name(path.stem, files, "decision", values.Name))
            files[path.stem] = file
            expand_short_forms(file.data)
            _report(file, (), check_decision(check_schema(file, Decision), path.parent))
            if not file.problems:
                move_sources(file.data, path.parent.relative_to(folder))
        return {name: Decision(**file.data) for name, file in files.items() if not file.problems}

    def _yaml_paths(self, folder: Path, *, nested: bool = False) -> list[Path]:
        """Returns a folder's YAML files. If it is missing, reports any near miss of its name."""
        if not folder.exists() and folder.parent.is_dir():
            for name in get_close_matches(folder.name, os.listdir(folder.parent), cutoff=0.8):
                message = f'nothing reads this; rename it to "{folder.name}"'
                self._problems.append(Problem(str(folder.with_name(name)), 1, message))
        return yaml_files(folder, nested=nested)

    def _open(self, path: Path) -> YamlFile | None:
        try:
            self._files.append(YamlFile.read(path))
        except FileError as error:
            self._problems += error.problems
            return None
        return self._files[-1]

    def _read(
        self, path: Path, schema: type[BaseModel], section: str
    ) -> tuple[YamlFile | None, rules.Entries | None]:
        """Returns the file and its section's entries, with None for whatever cannot be read."""
        if not (file := self._open(path)):
            return None, None
        entries: dict[str, Any] | None = check_schema(file, schema).get(section)
        if entries is None:
            return file, None
        return file, {name: entry or {} for name, entry in entries.items()}


def _check_file_name(
    name: str, others: Mapping[str, YamlFile], what: str, kind: Any
) -> rules.Faults:
    if name in others:
        yield (), f"{others[name].name} describes this {what} too; keep one, or rename one"
    try:
        TypeAdapter(kind).validate_python(name)
    except ValidationError as error:
        yield (), f"rename the file: {error.errors()[0]['ctx']['error']}"


def _report(file: YamlFile | None, entry: Location, faults: rules.Faults) -> None:
    assert file
    for location, message in faults:
        file.report((*entry, *location), message)
