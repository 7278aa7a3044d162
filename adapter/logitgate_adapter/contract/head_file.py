"""The file of a head, in the safetensors format, which holds only JSON and arrays of numbers.

Reading its description needs no numerical library, so CDK synthesis and `validate` stay quick.
"""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from logitgate_adapter.contract.fields import Fields

FORMAT_VERSION = 2
"""A head in format 1 reads no words, and shows the model each state whole."""
SUFFIX = ".safetensors"
_TYPES = {"U8": "|u1", "I8": "|i1", "I16": "<i2", "U32": "<u4", "U64": "<u8", "F64": "<f8"}
"""The types of array that a head may hold, as safetensors and numpy name them."""


@dataclass(frozen=True, kw_only=True)
class WordsFirst:
    """Which states a head answers from their words alone, without the model."""

    min_lead: float
    """How far the words' best logit must lie above their second."""
    min_known: float
    """The least share of a state's terms that the head must know."""
    share: float
    """The share of the teaching cases that skipped the model."""
    bound: float
    """The strictest of the decision's bounds, when that share was found to cost nothing."""


@dataclass(frozen=True, kw_only=True)
class HeadInfo:
    """What a head was learned for, and the settings that cross-validation chose for it."""

    version: int = FORMAT_VERSION
    model_sha256: str
    prompt: str
    decision_version: str
    teaching: str
    """A hash of the states and labels that it learned from."""
    penalty: float | None
    """The strength of the L2 penalty, or None if the model's own letters did best."""
    letter_weight: float
    """What the letters' logits are multiplied by before the learned term is added."""
    temperature: float
    min_familiarity: float
    """A state that is less familiar than this is sent to review."""
    fields: Fields = None
    """The shape that all of its teaching states had."""
    words_first: WordsFirst | None = None

    @property
    def skip_share(self) -> float:
        return self.words_first.share if self.words_first else 0.0


class Array(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    data: bytes


class HeadFile(NamedTuple):
    sha256: str
    info: HeadInfo
    arrays: Mapping[str, Array]


def pack(info: HeadInfo, arrays: Mapping[str, Array]) -> bytes:
    """Returns the file's bytes, which depend on nothing but the arguments."""
    described = json.dumps(asdict(info), sort_keys=True)
    entries: dict[str, Any] = {"__metadata__": {"logitgate": described}}
    kinds, end = {dtype: kind for kind, dtype in _TYPES.items()}, 0
    for name, array in sorted(arrays.items()):
        offsets = [end, end := end + len(array.data)]
        entries[name] = {"dtype": kinds[array.dtype], "shape": array.shape, "data_offsets": offsets}
    header = json.dumps(entries, sort_keys=True).encode()
    header += b" " * (-len(header) % 8)
    body = [array.data for _, array in sorted(arrays.items())]
    return b"".join([len(header).to_bytes(8, "little"), header, *body])


def unpack(data: bytes) -> HeadFile:
    """Reads a file's bytes. Raises `ValueError` with the end of a sentence about the file."""
    start = 8 + int.from_bytes(data[:8], "little")
    try:
        entries = json.loads(data[8:start])
        fields = json.loads(entries.pop("__metadata__")["logitgate"])
        if (version := fields["version"]) in range(1, FORMAT_VERSION + 1):
            arrays = {name: _array(entry, data, start) for name, entry in entries.items()}
            if rule := fields.get("words_first"):
                fields["words_first"] = WordsFirst(**rule)
            return HeadFile(hashlib.sha256(data).hexdigest(), HeadInfo(**fields), arrays)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise ValueError("is not a whole head") from None
    raise ValueError(f"has format {version}, which needs a newer logitgate")


def _array(entry: Mapping[str, Any], data: bytes, start: int) -> Array:
    begin, end = entry["data_offsets"]
    array = Array(_TYPES[entry["dtype"]], tuple(entry["shape"]), data[start + begin : start + end])
    if len(array.data) != math.prod(array.shape) * int(array.dtype[-1]):
        raise ValueError
    return array
