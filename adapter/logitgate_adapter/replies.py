"""Builds the bodies of successful replies, with the AWS sample's fields and logitgate's own."""

from collections.abc import Mapping, Sequence
from typing import Any

from logitgate_adapter.contract.decisions import calibrate
from logitgate_adapter.contract.questions import Json
from logitgate_adapter.engine.engine import Task
from logitgate_adapter.engine.head import Head
from logitgate_adapter.engine.work import Work
from logitgate_adapter.prompts.readout import to_base64

# The AWS sample's `serving_config` and `readout`, for a single row (False) and a group (True).
_MODES = {
    False: (
        "llamacpp-direct-v1",
        "quantized last-position logits restricted to declared answer slots; no generated tokens",
    ),
    True: (
        "llamacpp-state-restore-shared-v1",
        "quantized branch last-position logits over a restored prefix state",
    ),
}
_STATUS = "conditional option score over quantized weights; uncalibrated as decision confidence"


def result(
    work: Work, *, prompt_version: str, model: Mapping[str, Any], seconds: float, grouped: bool
) -> Json:
    task, prompt, scores = work.task, work.task.prompt, work.task.scores
    assert scores
    serving_config, readout = _MODES[grouped]
    return {
        "id": prompt.row.id,
        "option_ids": [option.id for option in prompt.row.options],
        "probabilities": scores.probabilities,
        "option_logits": scores.logits,
        "temperature": prompt.readout.temperature,
        "answer_token_ids": list(prompt.letters),
        "input_tokens": len(prompt.tokens),
        "reused_tokens": task.reused_tokens,
        "unknown_tokens": prompt.unknown_tokens,
        "unknown_share": prompt.unknown_share,
        "allowed_token_mass": scores.letter_mass,
        "full_vocab_argmax_id": scores.top_token,
        "prompt_sha256": prompt.sha256,
        "prompt_version": prompt_version,
        "layout": prompt.row.layout.value,
        "model": {**model, "serving_config": serving_config},
        "readout": readout,
        "probability_status": _STATUS,
        "forward_seconds": task.prefix_seconds + task.suffix_seconds,
        "total_seconds": seconds,
        **(_learned(work, work.head) if work.head else {}),
    }


def _learned(work: Work, head: Head) -> Json:
    """Returns the fields of a result that a head replaces or adds."""
    if work.from_words:
        (logits, familiarity), inputs = work.from_words, "the state's words"
    else:
        scores, inputs = work.task.scores, "the model's features"
        assert scores and scores.features is not None
        logits, familiarity = head.read(scores.features, scores.logits, work.words)
    return {
        "option_logits": logits,
        "probabilities": calibrate(logits, 1),
        "temperature": 1.0,
        "familiarity": familiarity,
        "head": head.sha256,
        "skipped_model": bool(work.from_words),
        "readout": f"a learned head over {inputs}; no generated tokens",
    }


def features(task: Task) -> Json:
    """Returns what a head needs to know of one row."""
    prompt, scores = task.prompt, task.scores
    assert scores and scores.features is not None
    return {
        "id": prompt.row.id,
        "features": to_base64(scores.features),
        "letter_logits": scores.logits,
        "unknown_share": prompt.unknown_share,
        "input_tokens": len(prompt.tokens),
    }


def work_timing(tasks: Sequence[Task]) -> Json:
    """Sums up the engine's work on a group. A prefix is the shareable start of a prompt."""
    prefixes = [max(task.prompt.boundaries, default=0) for task in tasks]
    suffix_tokens = sum(len(task.prompt.tokens) for task in tasks) - sum(prefixes)
    return {
        "batch_size": len(tasks),
        "prefix_tokens": max(prefixes),
        "prefill_seconds": sum(task.prefix_seconds for task in tasks),
        "replicate_seconds": sum(task.state_seconds for task in tasks),
        "suffix_forward_seconds": sum(task.suffix_seconds for task in tasks),
        "branch_state_bytes": max(task.restored_bytes for task in tasks),
        "true_suffix_tokens": suffix_tokens,
        "padded_suffix_tokens": suffix_tokens,
    }
