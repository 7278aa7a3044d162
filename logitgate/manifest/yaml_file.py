"""Reads YAML with line numbers, and leaves every scalar as text for the schema to convert.

That way `no` stays "no", and a checksum or an account id that is all digits loses none of them.
"""

import re
from pathlib import Path
from typing import Any

import yaml

from logitgate.errors import FileError, Problem
from logitgate.files.text import decode

MAX_FILE_BYTES = 1 << 20
MAX_VALUES = 100_000
"""The most values in a file. Without a limit, aliases could expand a small file without bound."""

Location = tuple[str | int, ...]
"""The keys and list indexes that lead to a value in a file."""


class YamlFile:
    """A parsed YAML file, which knows each key's line and collects the problems found in it."""

    def __init__(self, name: str, text: str) -> None:
        """Parses the text, and raises `FileError` if it is not a YAML mapping.

        Lesser faults, such as a repeated key, are added to `problems`.
        """
        self.name, self.text = name, text
        self.problems: list[Problem] = []
        self._lines: dict[Location, int] = {}
        self._values = 0
        try:
            root = yaml.compose(text, yaml.BaseLoader)
            if not isinstance(root, yaml.MappingNode):
                raise self._fatal(1, 'this holds no keys; start it with "version: 1"')
            self.root = root
            self.data: dict[str, Any] = self._read(root, ())
        except RecursionError:
            raise self._fatal(1, "values nest without end; remove the nesting or alias") from None
        except yaml.reader.ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            raise self._fatal(line, "this has a control character; save it as UTF-8") from None
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            fix = "check indentation, quotes and brackets"
            if "\\t" in str(error.problem):
                fix = "use spaces, not tabs"
            elif pasted := re.search(r"^[^#\n]*\xa0", text, re.MULTILINE):
                line = text.count("\n", 0, pasted.end()) + 1
                fix = "replace the non-breaking space with an ordinary one"
            raise self._fatal(line, f"this is not YAML ({error.problem}); {fix}") from None

    @classmethod
    def read(cls, path: Path) -> "YamlFile":
        try:
            with path.open("rb") as file:
                data = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            message = f"{error.strerror}; run in a deployment repository, or pass --manifests"
            raise FileError([Problem(str(path), 1, message)]) from None
        if len(data) > MAX_FILE_BYTES:
            raise FileError([Problem(str(path), 1, "this is over 1 MiB; is it a manifest?")])
        return cls(str(path), decode(data, str(path)))

    def report(self, location: Location, message: str, *, subject: Location | None = None) -> None:
        """Records a problem on the location's line, or on that of the nearest key above it.

        The message is prefixed with the keys of `subject`, which defaults to the location.
        """
        prefixes = (location[:length] for length in range(len(location), 0, -1))
        line = next((self._lines[prefix] for prefix in prefixes if prefix in self._lines), 1)
        path = location if subject is None else subject
        keys = ".".join(key for key in path[len(path) > 1 :] if isinstance(key, str))
        self.problems.append(Problem(self.name, line, f"{keys}: {message}" if keys else message))

    def _read(self, node: yaml.Node, location: Location) -> Any:
        self._values += 1
        if self._values > MAX_VALUES:
            raise self._fatal(1, f"this expands to over {MAX_VALUES:,} values; use fewer aliases")
        if isinstance(node, yaml.MappingNode):
            return self._read_mapping(node, location)
        if isinstance(node, yaml.SequenceNode):
            for index, item in enumerate(node.value):
                self._lines[*location, index] = item.start_mark.line + 1
            return [self._read(item, (*location, index)) for index, item in enumerate(node.value)]
        return node.value or None

    def _read_mapping(self, node: yaml.MappingNode, location: Location) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        seen: dict[str, int] = {}
        for key_node, value in sorted(node.value, key=lambda pair: pair[0].value != "<<"):
            key, line = key_node.value, key_node.start_mark.line + 1
            if not isinstance(key, str):
                raise self._fatal(line, "a key must be plain text; remove the brackets")
            if key in seen:
                message = f'"{key}" is given twice, on lines {seen[key]} and {line}; keep one'
                self.problems.append(Problem(self.name, line, message))
                continue
            seen[key] = line
            if key == "<<":
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(source, yaml.MappingNode):
                        raise self._fatal(line, '"<<" merges keys; give it an alias of a mapping')
                    merged = self._read(source, location) | merged
            else:
                self._lines[*location, key] = line
                own[key] = self._read(value, (*location, key))
        return merged | own

    def _fatal(self, line: int, message: str) -> FileError:
        return FileError([Problem(self.name, line, message)])
