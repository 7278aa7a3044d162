"""Wraps a ticket in what a mail system stores around it."""

import hashlib
import zlib
from collections.abc import Callable, Sequence

_NAMES = ("Ada", "Bo", "Chen", "Dara", "Eli", "Femi", "Gus", "Hana")
_NOTICE = (
    "Example Freight Ltd is registered in England, with its office at 1 Example Way. What we write "
    "here is confidential, and is for the addressee alone. Should you not be that person, do not "
    "copy or forward it, and let us know. No contract is made by e-mail unless a director confirms "
    "it on paper. We scan our mail, but you open any attachment at your own risk."
)


def _pick(text: str, choices: Sequence[str]) -> str:
    return choices[zlib.crc32(text.encode()) % len(choices)]


def with_footer(text: str) -> str:
    return f"{text}\n\nBest wishes,\n{_pick(text, _NAMES)}\nPurchasing\n\n{_NOTICE}"


def as_html(text: str) -> str:
    return (
        '<!DOCTYPE html><html><head><title></title><style type="text/css">td {padding: 0; '
        'font: 14px Arial, sans-serif; color: #222}</style></head><body><table width="100%" '
        f'cellspacing="0"><tr><td dir="ltr" align="left">{text}<br><br>&nbsp;</td></tr></table>'
        '<!-- end of message --><img src="cid:logo" alt="" height="1"></body></html>'
    )


def with_token(text: str) -> str:
    return f"{text} Trace {hashlib.sha512(text.encode()).hexdigest()}"


def with_thread(text: str, earlier: str) -> str:
    """Quotes an earlier message, which may be about anything."""
    name = _pick(text, _NAMES)
    return f"{text}\n\nOn 3 March 2026 at 09:14, {name} <desk@example.com> wrote:\n> {earlier}\n>"


WRAPPERS: dict[str, Callable[[str], str]] = {
    "footer": with_footer,
    "html": as_html,
    "token": with_token,
}
