"""What a server tells its operators: a JSON line per event, and counters for `/metrics`."""

import json
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from logitgate_adapter.contract.decisions import Action
from logitgate_adapter.contract.errors import Code, RequestError
from logitgate_adapter.contract.log_stream import LogStream
from logitgate_adapter.contract.wire import LETTERS, Row

_RESULT_FIELDS = (
    "id",
    "option_ids",
    "probabilities",
    "option_logits",
    "allowed_token_mass",
    "input_tokens",
    "reused_tokens",
    "unknown_tokens",
    "unknown_share",
    "prompt_version",
    "prompt_sha256",
    "layout",
    "forward_seconds",
    "total_seconds",
)
_NAMED_FIELDS = (
    "name",
    "choice",
    "confidence",
    "margin",
    "action",
    "reason",
    "spot_check",
    "decision_version",
    "policy_version",
    "familiarity",
    "skipped_model",
    "advisory",
)
TOP_OPTIONS = 5
"""How many options are logged for a row with over 16. Logging all would outcost the model."""
_BY_OPTION = ("option_ids", "probabilities", "option_logits")
_IDENTITY_FIELDS = ("name", "release", "fingerprint", "llama_cpp_build", "image", "hardware")
VARIANT_VARIABLE = "LOGITGATE_VARIANT"


class Variant(StrEnum):
    """Whose log line it is. An endpoint and its shadow write to the same log group."""

    PRODUCTION = "production"
    SHADOW = "shadow"


def print_line(line: str) -> None:
    print(line, flush=True)


class Telemetry:
    """Logs events and counts them. It logs ids, but a caller's text only if `log_text` is set."""

    def __init__(
        self,
        write: Callable[[str], object] | None,
        *,
        log_text: bool = False,
        variant: str = Variant.PRODUCTION,
    ) -> None:
        self._write = write
        self._variant = variant
        self._log_text = log_text
        self._lock = threading.Lock()
        self._totals = Counter({"decisions": 0, "input_tokens": 0, "reused_tokens": 0})
        self._failures = Counter(dict.fromkeys(Code, 0))
        self._actions = Counter({action.value: 0 for action in Action})

    def event(self, event: str, **fields: object) -> None:
        if self._write:
            now = datetime.now(UTC).isoformat()
            line = json.dumps({"event": event, "time": now, "variant": self._variant, **fields})
            with self._lock, suppress(OSError):  # A failed log write must not fail the request.
                self._write(line)

    def decision(
        self, row: Row, result: Mapping[str, Any], *, queue_seconds: float, **more: object
    ) -> None:
        with self._lock:
            self._totals["decisions"] += 1
            self._totals["input_tokens"] += result["input_tokens"]
            self._totals["reused_tokens"] += result["reused_tokens"]
            if "action" in result:
                self._actions[result["action"]] += 1
        if not self._write:
            return
        fields = {name: result[name] for name in _RESULT_FIELDS}
        fields |= {name: result[name] for name in _NAMED_FIELDS if name in result}
        model = {name: result["model"][name] for name in _IDENTITY_FIELDS}
        fields["model"] = {**model, "sha256": result["model"]["gguf"]["sha256"]}
        if self._log_text:
            options = [option.description for option in row.options]
            fields |= {"state": row.state, "question": row.question, "options": options}
        if (count := len(row.options)) > len(LETTERS):
            ranked = sorted(range(count), key=result["option_logits"].__getitem__, reverse=True)
            for name in fields.keys() & {*_BY_OPTION, "options"}:
                fields[name] = [fields[name][index] for index in ranked[:TOP_OPTIONS]]
            fields["option_count"] = count
        self.event("decision", **fields, **more, queue_seconds=queue_seconds)

    def failure(self, error: RequestError) -> None:
        with self._lock:
            self._failures[error.code] += 1
        # A message about bad input may quote the caller's text, so it is logged only with
        # `log_text`.
        detail = {"error": str(error)} if self._log_text or error.status >= 500 else {}
        self.event("failure", code=error.code.value, status=error.status, **detail)

    def metrics(self, gauges: Mapping[str, int], guards: Mapping[str, float]) -> str:
        """Returns the counters, these gauges and each guard's threshold, for Prometheus."""
        lines = ["# TYPE logitgate_guard_threshold gauge"]
        lines += [f'logitgate_guard_threshold{{name="{it}"}} {guards[it]}' for it in guards]
        lines.append("# TYPE logitgate_failures_total counter")
        with self._lock:
            for code, count in self._failures.items():
                lines.append(f'logitgate_failures_total{{code="{code.value}"}} {count}')
            lines.append("# TYPE logitgate_actions_total counter")
            for action, count in self._actions.items():
                lines.append(f'logitgate_actions_total{{action="{action}"}} {count}')
            totals = {f"{name}_total": count for name, count in self._totals.items()}
        totals["log_lines_lost_total"] = (
            self._write.lost if isinstance(self._write, LogStream) else 0
        )
        for kind, values in (("counter", totals), ("gauge", gauges)):
            for name, value in values.items():
                lines += [f"# TYPE logitgate_{name} {kind}", f"logitgate_{name} {value}"]
        return "\n".join(lines) + "\n"
