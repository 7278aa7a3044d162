"""Reads the values out of a message, so that a test need not hold its wording."""

import re


def numbers(text: str) -> list[float]:
    """The numbers in order, without the digits of names such as ml.g6.xlarge or us-east-1."""
    found = re.findall(r"(?<![\w./-])\d+(?:,\d{3})*(?:\.\d+)?(?![\w-])", text)
    return [float(it.replace(",", "")) for it in found]


def line_with(text: str, value: str) -> str:
    """The one line that names the value."""
    found = [line for line in text.splitlines() if value in line]
    assert len(found) == 1, f"{value!r} is on {len(found)} lines of:\n{text}"
    return found[0]
