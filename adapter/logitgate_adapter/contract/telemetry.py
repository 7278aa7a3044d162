"""What a server tells its operators: a JSON line per event, and counters for `/metrics`."""

import json
import logging
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from logitgate_adapter.contract.decisions import Action
from logitgate_adapter.contract.errors import Code, RequestError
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

STDOUT, STDERR = 1, 2
MAX_WAITING_BYTES = 8 << 20
GATHER_SECONDS = 0.02
"""The pause after a write. Without it, every row would wake the writer and its reader."""
FLUSH_SECONDS = 2
"""How long the last lines may delay the exit."""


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


class LogStream:
    """Takes lines without ever blocking. Those that do not fit are counted, and reported later.

    It writes on a thread of its own, so that a reader who stalls cannot stall the server.
    """

    def __init__(self, descriptor: int) -> None:
        self.lost = 0
        self._descriptor, self._reported, self._bytes = descriptor, 0, 0
        self._waiting = list[bytes]()
        self._changed = threading.Condition()
        threading.Thread(target=self._drain, name="log", daemon=True).start()

    def __call__(self, line: str) -> None:
        data = f"{line}\n".encode(errors="backslashreplace")
        with self._changed:
            if self._bytes > MAX_WAITING_BYTES:
                self.lost += 1
            else:
                self._add(data)

    def close(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._waiting, FLUSH_SECONDS)

    def _add(self, data: bytes) -> None:
        self._waiting.append(data)
        self._bytes += len(data)
        self._changed.notify_all()

    def _drain(self) -> None:
        while True:
            with self._changed:
                lines = len(self._changed.wait_for(lambda: self._waiting))
                data = b"".join(self._waiting)
            written = self._write(data)
            with self._changed:
                del self._waiting[:lines]
                self._bytes -= len(data)
                self.lost += 0 if written else lines
                if written and not self._waiting and (count := self.lost - self._reported):
                    now, self._reported = datetime.now(UTC).isoformat(), self.lost
                    event = {"event": "log_lines_lost", "time": now, "count": count}
                    self._add(f"{json.dumps(event)}\n".encode())
                self._changed.notify_all()
            time.sleep(GATHER_SECONDS)

    def _write(self, data: bytes) -> bool:
        """It goes around `sys.stdout`, whose lock a blocked thread would hold against the exit."""
        try:
            while data:
                data = data[os.write(self._descriptor, data) :]
        except OSError:
            return False
        return True


class LogStreamHandler(logging.Handler):
    """Gives the warnings of uvicorn and asyncio to a stream."""

    def __init__(self, stream: LogStream) -> None:
        super().__init__(logging.WARNING)
        self._stream = stream

    def emit(self, record: logging.LogRecord) -> None:
        self._stream(self.format(record))
