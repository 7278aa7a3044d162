"""Reads what an embedding model's publisher has it do around the encoder.

The files are those of sentence-transformers. A model that would not run as they say is refused.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gguf import PoolingType

from logitgate_build.artifacts import PIPELINE_INPUTS
from logitgate_build.errors import BuildError

_POOLINGS = {"mean": PoolingType.MEAN, "cls": PoolingType.CLS, "lasttoken": PoolingType.LAST}
_ANOTHER = "use another model, such as multilingual-minilm"


@dataclass(frozen=True, kw_only=True)
class Pipeline:
    pooling: PoolingType
    prefix: str
    """The text that goes before every state."""
    max_tokens: int | None
    lowercases: bool


def read_pipeline(files: Mapping[str, Path]) -> Pipeline:
    """A model without these files takes the mean of its tokens, as in sentence-transformers."""
    try:
        modules, pooling, encoder, general = (_read(files.get(it)) for it in PIPELINE_INPUTS)
        _check_modules(modules, pooling)
        prompts = {name.lower(): text for name, text in (general.get("prompts") or {}).items()}
        prefix = prompts.get((general.get("default_prompt_name") or "classification").lower(), "")
        if prefix and not pooling.get("include_prompt", True):
            raise BuildError("this model leaves its prefix out of its pooling", _ANOTHER)
        return Pipeline(
            pooling=_pooling(pooling),
            prefix=prefix,
            max_tokens=encoder.get("max_seq_length"),
            lowercases=bool(encoder.get("do_lower_case")),
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"the model's files for sentence-transformers are unusual ({error!r})"
        raise BuildError(cause, _ANOTHER) from None


def _read(path: Path | None) -> Any:
    return json.loads(path.read_bytes()) if path else {}


def _check_modules(modules: Any, pooling: Any) -> None:
    """Normalize changes nothing, since features always have length 1."""
    for module in modules:
        if (kind := module["type"].rpartition(".")[2]) not in (
            "Transformer",
            "Pooling",
            "Normalize",
        ):
            raise BuildError(
                f"this model ends in a {kind} layer, which logitgate cannot run", _ANOTHER
            )
        if kind == "Pooling" and not (pooling and module["path"] == "1_Pooling"):
            cause = "this model's pooling is not described in 1_Pooling/config.json"
            raise BuildError(cause, "get all of the model's files")


def _pooling(config: Any) -> PoolingType:
    """Older files have a flag for each mode, such as pooling_mode_cls_token."""
    named = config.get("pooling_mode") or [
        key.removeprefix("pooling_mode_").removesuffix("_tokens").removesuffix("_token")
        for key, chosen in config.items()
        if key.startswith("pooling_mode_") and chosen
    ]
    mode = (named if isinstance(named, str) else " and ".join(named)) or "mean"
    if mode not in _POOLINGS:
        raise BuildError(f"this model pools by {mode}, which llama.cpp cannot do", _ANOTHER)
    return _POOLINGS[mode]
