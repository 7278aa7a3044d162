"""The rules that involve several keys of a decision. As in `rules`, faulty values are None."""

import os
from pathlib import Path

from logitgate.errors import suggest
from logitgate.manifest.rules import Entry, Faults


def check_decision(decision: Entry, folder: Path) -> Faults:
    options = [option or {} for option in decision.get("options") or []]
    for key in ("id", "description"):
        texts = [(option.get(key) or "").strip() for option in options]
        for index, text in enumerate(texts):
            if text and text in texts[:index]:
                yield ("options", index, key), f'"{text[:80]}" is used twice; change one'
    ids = [(option.get("id") or "").strip() for option in options]
    for index, case in enumerate(decision.get("must_pass") or []):
        label = ((case or {}).get("label") or "").strip()
        if label and ids and all(ids) and label not in ids:
            yield (
                ("must_pass", index, "label"),
                f'"{label}" is not an option; {suggest(label, ids)}',
            )
    if (cases := decision.get("cases")) and cases.get("source"):
        yield from _check_cases(cases, folder)


def _check_cases(cases: Entry, folder: Path) -> Faults:
    source = cases["source"].strip()
    if "://" not in source:
        if not os.path.isfile(folder / source):
            elsewhere = "give its path from this file's folder"
            fix = suggest(source, os.listdir(folder), otherwise=elsewhere)
            yield ("cases",), f'there is no file "{source}"; {fix}'
        if "sha256" in cases:
            yield ("cases", "sha256"), "only a file in S3 is pinned; remove this"
    elif not source.startswith("s3://") or not source.removeprefix("s3://").partition("/")[2]:
        yield ("cases", "source"), "write a path or s3://BUCKET/KEY"
    elif "sha256" not in cases:
        yield ("cases",), "a file in S3 can change; write {source: s3://..., sha256: ITS CHECKSUM}"
