"""Changes one entry of a manifest file in place, and keeps all other text, including comments."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import yaml

from logitgate.errors import FileError, InputError
from logitgate.files.text import encoding_of
from logitgate.files.writing import locked, write_whole
from logitgate.manifest.values import FORMAT_VERSION
from logitgate.manifest.yaml_file import Location, YamlFile

Changes = Mapping[Any, Any]
"""The keys to set. A nested mapping changes the keys or items below it, and None removes a key.

The place after a list's last item adds one.
"""

_COMMENT = re.compile(r"(?:^|\s)#[^\r\n]*")
# YAML 1.2 reads these strings as numbers, but PyYAML follows 1.1 and would leave them unquoted.
_NUMBER_LIKE = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|0o[0-7]+")


def read_or_start(path: Path) -> YamlFile:
    """Reads a manifest file, or returns one that holds only a version if it does not exist."""
    if not path.exists():
        return YamlFile(str(path), f"version: {FORMAT_VERSION}\n")
    file = YamlFile.read(path)
    if file.problems:
        raise FileError(file.problems)
    return file


def apply_changes(path: Path, changes: Changes, *, only_check: bool = False) -> bool:
    """Applies the changes to the file atomically, and returns whether it changed.

    If the edit would lose a comment or alter another value, it raises and leaves the file alone.
    """
    with locked(path):
        original = read_or_start(path)
        if (text := _edited(original, changes)) == original.text:
            return False
        if not only_check:
            mark, encoding = encoding_of(path.read_bytes() if path.exists() else b"")
            write_whole(path, mark + text.encode(encoding))
        return True


def _edited(original: YamlFile, changes: Changes) -> str:
    file = original
    wanted = _as_text(merged(file.data, changes))
    try:
        for keys, value in _leaves(changes):
            file = YamlFile(file.name, _set(file, keys, value))
    except FileError:
        file = original
    if file.data != wanted or len(_COMMENT.findall(file.text)) < len(
        _COMMENT.findall(original.text)
    ):
        gone = {str(keys[-1]): 0 for keys, value in _leaves(changes) if value is None}
        raise InputError(
            f"{original.name} cannot be edited safely (an alias or a comment is in the way)",
            "write this by hand:\n"
            + _dump(_with_lists(merged({}, changes)), flow=False)
            + (f"\nand remove any {' or '.join(gone)} from the entry" if gone else ""),
        )
    return file.text


def _with_lists(changes: Any) -> Any:
    """Shows changes to a list's items as those items, since YAML has no way to give a place."""
    if not isinstance(changes, Mapping):
        return changes
    shown = {key: _with_lists(it) for key, it in changes.items()}
    return list(shown.values()) if any(isinstance(key, int) for key in shown) else shown


def _set(file: YamlFile, keys: Location, value: Any) -> str:
    """Returns the file's text with one value set or removed."""
    text, node, data = file.text, cast(yaml.Node, file.root), cast(Any, file.data)
    for depth, key in enumerate(keys):
        change = _nested(keys[depth + 1 :], value)
        if _as_text(merged(data, {key: change})) == data:
            return text
        assert isinstance(node, yaml.CollectionNode)
        if node.flow_style:
            start, end = node.start_mark.index, node.end_mark.index
            return text[:start] + _dump(merged(_typed(node), {key: change}), flow=True) + text[end:]
        if isinstance(key, int) and key == len(node.value):
            end, indent = _line_end(text, _content_end(node)), " " * _dash_column(text, node)
            return (
                text[:end] + _indented(text, f"- {_dump(change, flow=True)}", indent) + text[end:]
            )
        if isinstance(key, int):
            if isinstance(node := node.value[key], yaml.ScalarNode):
                start, end = node.start_mark.index, node.end_mark.index
                return text[:start] + _dump(change, flow=True) + text[end:]
            data = data[key]
            continue
        if not (pair := next((pair for pair in node.value if pair[0].value == key), None)):
            return _append(text, node, _dump({key: change}, flow=False))
        key_node, child = pair
        if value is not None and isinstance(child, yaml.ScalarNode) and depth == len(keys) - 1:
            scalar = _dump([value], flow=False).removeprefix("- ")
            gap = "" if data.get(key) else " "
            return text[: child.start_mark.index] + gap + scalar + text[child.end_mark.index :]
        if not isinstance(child, yaml.CollectionNode) or depth == len(keys) - 1:
            return _replace(text, key_node, child, change)
        node, data = child, data[key]
    return text


def _append(text: str, mapping: yaml.CollectionNode, block: str) -> str:
    end = _line_end(text, _content_end(mapping))
    indent = " " * mapping.value[0][0].start_mark.column
    return text[:end] + _indented(text, block, indent) + text[end:]


def _dash_column(text: str, sequence: yaml.CollectionNode) -> int:
    dash = text.rindex("-", 0, sequence.value[0].start_mark.index)
    return dash - text.rfind("\n", 0, dash) - 1


def _replace(text: str, key: yaml.Node, old: yaml.Node, value: Any) -> str:
    """Removes a key with its lines, or gives an empty one a block below it."""
    end = _line_end(text, _content_end(old))
    if value is None:
        start = len(text[: key.start_mark.index].rstrip(" ").removesuffix("\n").removesuffix("\r"))
        return text[:start] + text[end:]
    indent = " " * (key.start_mark.column + 2)
    head = (text[: old.start_mark.index] + text[old.end_mark.index : end]).rstrip(" ")
    return head + _indented(text, _dump(value, flow=False), indent) + text[end:]


def _indented(text: str, block: str, indent: str) -> str:
    newline = "\r\n" if "\r\n" in text else "\n"
    return "".join(newline + indent + line for line in block.splitlines())


def _content_end(node: yaml.Node) -> int:
    """Returns where a node's last value ends. A block's own end mark lies past later comments."""
    while isinstance(node, yaml.CollectionNode) and not node.flow_style:
        node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
    return int(node.end_mark.index)


def _line_end(text: str, index: int) -> int:
    """A block scalar's own end lies on the line after it."""
    newline = re.compile(r"[\r\n]").search(text, len(text[:index].rstrip()))
    return newline.start() if newline else len(text)


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = "'" if _NUMBER_LIKE.fullmatch(data) else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def _dump(value: Any, *, flow: bool) -> str:
    options: dict[str, Any] = {"sort_keys": False, "width": 1 << 20, "allow_unicode": True}
    return str(yaml.dump(value, Dumper=_Dumper, default_flow_style=flow, **options)).rstrip("\n")


def _typed(node: yaml.Node, key: str = "") -> Any:
    """Returns a flow mapping's content so that it can be rewritten. Only `bytes` is a number."""
    if isinstance(node, yaml.MappingNode):
        return {name.value: _typed(value, name.value) for name, value in node.value}
    if isinstance(node, yaml.SequenceNode):
        return [_typed(item) for item in node.value]
    return int(node.value) if key == "bytes" and node.value.isdecimal() else node.value or None


def _leaves(changes: Changes, above: Location = ()) -> list[tuple[Location, Any]]:
    """Flattens nested changes into pairs of a path of keys and a value."""
    leaves: list[tuple[Location, Any]] = []
    for key, value in changes.items():
        keys = (*above, key)
        leaves += _leaves(value, keys) if isinstance(value, Mapping) else [(keys, value)]
    return leaves


def _nested(keys: Location, value: Any) -> Any:
    return {keys[0]: _nested(keys[1:], value)} if keys else value


def merged(data: Any, changes: Changes) -> Any:
    """Returns data with the changes applied."""
    if isinstance(data, list | tuple):
        return list(merged(dict(enumerate(data)), changes).values())
    result = dict(data) if isinstance(data, Mapping) else {}
    for key, value in changes.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key), value) if isinstance(value, Mapping) else value
    return result


def _as_text(value: Any) -> Any:
    """Turns integers into text, so that a value can be compared with what `YamlFile` reads."""
    if isinstance(value, Mapping):
        return {key: _as_text(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_text, value))
    return str(value).lower() if isinstance(value, int) else value
