"""Checks a file against its schema, and rewords each of pydantic's errors as a cause and a fix."""

import copy
import re
from itertools import chain
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from logitgate.errors import nearest_name, suggest
from logitgate.manifest.yaml_file import Location, YamlFile

_MAPPING = "write keys and values here, indented below it"
_WHOLE = "{input} is not a whole number; write digits alone"
_NUMBER = "{input} is not a number; write it in digits, with a point before any decimals"
_DECIMALS = "if these are decimals, write a point before them, and not a comma"
_TRUTH = "{input} is neither true nor false; write one of them"
_MESSAGES = {
    "bool_parsing": _TRUTH,
    "bool_type": _TRUTH,
    "dict_type": _MAPPING,
    "model_type": _MAPPING,
    "finite_number": _NUMBER,
    "float_type": _NUMBER,
    "greater_than": "{input} is too small; write more than {gt}",
    "greater_than_equal": "{input} is too small; write at least {ge}",
    "less_than_equal": "{input} is too large; write at most {le}",
    "int_type": _WHOLE,
    "string_type": "write one value here, not a list or keys",
    "string_too_long": "this is too long; write at most {max_length} characters",
    "too_long": "this has too many entries; keep at most {max_length}",
    "too_short": "this has too few entries; give at least {min_length}",
    "tuple_type": "write a list here, in square brackets",
    "value_error": "{error}",
}


def check_schema(file: YamlFile, schema: type[BaseModel]) -> dict[str, Any]:
    """Reports every fault, and returns the data with None in place of each faulty value."""
    try:
        schema.model_validate(file.data)
    except ValidationError as error:
        faults = error.errors()
    else:
        return file.data
    sound = copy.deepcopy(file.data)
    misspelt = set()
    for fault in sorted(faults, key=lambda fault: fault["type"] == "missing"):
        location: Location = fault["loc"]
        parent, key = location[:-1], str(location[-1])
        if fault["type"] == "extra_forbidden":
            fields = _schema_at(schema, parent).model_fields
            # Between braces, YAML reads "max_miss: 0,05" as a value of 0 and a key 05.
            fix = _DECIMALS if re.fullmatch(r"[0-9]+ ?%?", key) else suggest(key, fields)
            misspelt.add((*parent, nearest_name(key, fields)))
            file.report(location, f'unknown key "{key}"; {fix}', subject=parent)
        elif fault["type"] == "missing":
            if location not in misspelt:
                about = _schema_at(schema, parent).model_fields[key].description
                file.report(parent, f'add the missing key "{key}". {about}')
        elif fault["type"] == "too_short" and len(fault["input"]) >= fault["ctx"]["min_length"]:
            _blank(sound, location)  # pydantic does not count entries that have faults themselves.
        elif key == "[key]" and fault["type"] == "value_error":
            file.report(parent, fault_message(fault), subject=parent[:-1])
        else:
            file.report(location, fault_message(fault))
            _blank(sound, location)
    return sound


def fault_message(fault: ErrorDetails) -> str:
    """Words pydantic's error about one value as a cause and a fix."""
    if fault["input"] is None:
        return "this has no value; give one, or remove the key"
    if fault["type"] in ("float_parsing", "int_parsing"):
        return number_fault(str(fault["input"]), whole=fault["type"] == "int_parsing")
    if fault["type"] not in _MESSAGES:
        return fault["msg"]
    shown = f'"{str(fault["input"])[:40]}"'
    return _MESSAGES[fault["type"]].format(input=shown, **fault.get("ctx", {}))


def _schema_at(schema: type[BaseModel], location: Location) -> type[BaseModel]:
    """Returns the model that describes the mapping at a location in the file."""
    steps = iter(location)
    for step in steps:
        annotation = schema.model_fields[str(step)].annotation
        if getattr(annotation, "__origin__", None) in (dict, tuple):
            next(steps)  # Skip the entry's name or list index.
        inner = get_args(annotation)
        schema = next(
            kind
            for kind in (annotation, *inner, *chain(*map(get_args, inner)))
            if isinstance(kind, type) and issubclass(kind, BaseModel)
        )
    return schema


def _blank(data: Any, location: Location) -> None:
    for step in location[:-1]:
        data = data[step]
    data[location[-1]] = None


def number_fault(text: str, *, whole: bool) -> str:
    """Returns the message for a text that is not a number. One with a comma gets its meanings."""
    thousands = re.fullmatch(r"[1-9][0-9]{0,2}(,[0-9]{3})+", text)
    decimal = not whole and re.fullmatch(r"[0-9]{1,9},[0-9]{1,9} ?%?", text)
    meanings = [text.replace(",", "")] if thousands else []
    meanings += [text.replace(",", ".").replace(" ", "")] if decimal else []
    if not meanings:
        return (_WHOLE if whole else _NUMBER).format(input=f'"{text[:40]}"')
    fix = " or ".join(meanings) + (", whichever you mean" if meanings[1:] else "")
    return f'"{text[:40]}" is not how a number is written here; write {fix}'
