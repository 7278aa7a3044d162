"""Parts what a state's author wrote from the markup, quotes and signatures around it.

Heads are bound to these rules, so a change to one needs a new format of heads. They are regular
expressions that take linear time, since Python's HTML parser differs from version to version.
"""

import html
import json
import re
import zlib
from collections.abc import Collection, Iterator
from typing import NamedTuple

from logitgate_adapter.contract.wire import State

EXCERPT_CHARS = 2000
"""The most of a state that a head shows to an embedding model."""
_FEW_CHARS = 30
"""An author who wrote less, such as "see below", is pointing at the quoted text."""

ADDRESS = re.compile(r"(?<![\w.+-])[\w.+-]++@[\w.-]++|https?://\S++")
_LONG_NUMBER = re.compile(r"\d(?:[ ./-]?\d){3,}+")
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
"""`text_profile` has its own, since a change there is not to move heads."""
_SIGNS = "!-/:-@\\[-`{-\xbf\u0964\u2000-\u2bff\u3000-\u303f\uff01-\uff0f\uff1f\U0001f000-\U0001ffff"
_WORD = re.compile(f"[{_UNSPACED}?$%\xa3\u20ac\U0001f000-\U0001ffff]|[^\\s{_UNSPACED}{_SIGNS}]++")
"""Unlike \\w, it keeps the vowel signs of Indian scripts. Chinese has a word for each character."""

_BLOCKS = "p|div|br|hr|tr|td|th|li|ul|ol|h[1-6]|table|tbody|thead|body|html|head|pre|center"
_INLINE = r"span|a|b|i|u|em|strong|font|img|meta|link|sup|sub|small|code|style|title|[a-z]:\w++"
_ATTRIBUTES = r"(?:\s[^<>=]*+=[^<>]*+|\s*+/?)>"
_BLOCK_TAG = re.compile(f"</?(?:{_BLOCKS}){_ATTRIBUTES}", re.IGNORECASE)
_QUOTE_TAG = re.compile(f"<(/?)blockquote{_ATTRIBUTES}", re.IGNORECASE)
_UNSEEN = re.compile(
    rf"<(?:style|script|title){_ATTRIBUTES}[^<]*+</\w++>|</?(?:{_INLINE}){_ATTRIBUTES}"
    r"|<[!?](?:doctype|xml)[^<>]*+>",
    re.IGNORECASE,
)
_NO_CHARACTER = re.compile(r"&#\d{8,};?")
"""`html.unescape` raises at a reference with thousands of digits."""
_COMMENT = re.compile(r"<!--(?:(?!<!--).)*?-->", re.DOTALL)
_CODE = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){4}[0-9a-fA-F]{8}|[A-Za-z0-9]{20,}+")
_RULE = re.compile(r"([-=_*~#.])\1{3,}+")

_WROTE = "wrote|schrieb|a écrit|escribió|escreveu|ha scritto|schreef|skrev|napisał|写道"
_EARLIER = "[Oo]rigin|Forwarded|Ursprünglich|Weitergeleitet|transféré|reenviado|Oorspronkelijk"
_FROM = "From|Von|De|Da|Van|Fra|Från|Od|От|差出人|发件人"
_SENT = "Sent|Date|Gesendet|Datum|Envoyé|Enviado|Fecha|Inviato|Data|Verzonden|Sendt|Skickat"
_QUOTE_START = re.compile(
    rf"^(?=.{{0,150}}(?:\d:\d\d|\d{{4}}|@))(?=.{{0,200}}(?:{_WROTE})).{{0,200}}[:\uff1a]$"
    rf"|^-{{2,3}}(?=.{{0,20}}(?:{_EARLIER})).{{0,40}}--$"
    rf"|^(?:{_FROM}) ?: (?:(?=.*@).*+(?=\n\w+ ?: )|.*+(?=\n(?:{_SENT}) ?: ))",
    re.MULTILINE,
)
_SIGN_OFF = re.compile(
    r"--|sent from my .{1,30}|(?:(?:(?:with )?(?:kind|best|warm|many|yours)(?:est)? )?"
    r"(?:regards|wishes|thanks|sincerely|faithfully)|best|cheers|thank you|"
    r"(?:mit )?(?:\w+ )?grü(?:ß|ss)en?|(?:bien )?cordialement|(?:un )?saludos?|atentamente|"
    r"atenciosamente|cordiali saluti|met vriendelijke groet(?:en)?|med v[eä]nlig h\w+),?",
    re.IGNORECASE,
)
_SIGNATURE_LINES, _NAME_WORDS = 12, 5
_SENTENCE_END = re.compile(r"(?<=[.!?])\s++")


class Passages(NamedTuple):
    """A state's text, by who wrote it."""

    own: dict[str, str]
    """What its author wrote, by field. A state that is one text has the field ""."""
    aside: str
    """Its quotes, signatures and boilerplate."""

    @property
    def excerpt(self) -> str:
        """What an embedding model is shown. Short fields come first, so that none is cut off."""
        own = "\n".join(sorted(filter(None, self.own.values()), key=len))
        return (own or self.aside or "-")[:EXCERPT_CHARS]


def passages_of(state: State, boilerplate: Collection[int] = ()) -> Passages:
    """`boilerplate` has the `sentence_key` of each sentence that says nothing about a state."""
    own, aside = {}, list[str]()
    for field, text in _fields(state):
        lines, quoted = _parted_from_quotes(_plain(text))
        lines = _without_signature(lines, aside)
        if sum(map(len, lines)) < _FEW_CHARS:
            lines += _without_signature(quoted, aside)
        else:
            aside += quoted
        if boilerplate:
            lines = [_without(line, boilerplate, aside) for line in lines]
        own[field] = "\n".join(filter(None, lines))
    return Passages(own, "\n".join(aside))


def words_of(text: str) -> list[str]:
    """Returns a text's words. An address or a long number could name a person, and becomes 0."""
    text = ADDRESS.sub(" 0 ", text) if "@" in text or "://" in text else text
    return _WORD.findall(_LONG_NUMBER.sub("0", text).casefold())


def sentences_of(text: str) -> list[str]:
    return [sentence for line in text.split("\n") for sentence in _SENTENCE_END.split(line)]


def sentence_key(sentence: str) -> int:
    """Its numbers count, since the code of an error may be all that tells two sentences apart."""
    return zlib.crc32(" ".join(_WORD.findall(sentence.casefold())).encode(errors="replace"))


def _fields(state: State) -> Iterator[tuple[str, str]]:
    if not isinstance(state, dict):
        yield "", state if isinstance(state, str) else _json(state)
        return
    for key, value in sorted(state.items()):
        if isinstance(value, str | None):
            yield key, value or ""
        else:
            yield key, f"{key}: {_json(value)}"


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)


def _plain(text: str) -> str:
    """Only known tags go, so List<String> stays. A quote in HTML gets the marks of one in text."""
    text = _BLOCK_TAG.sub("\n", _UNSEEN.sub("", _COMMENT.sub("", text)))
    parts, depth, lines = _QUOTE_TAG.split(text), 0, []
    for part, closes in zip(parts[::2], [*parts[1::2], ""], strict=True):
        part = html.unescape(_NO_CHARACTER.sub(" ", part))
        part = _RULE.sub(r"\1\1\1", _CODE.sub(_unless_random, part))
        filled = filter(None, (" ".join(line.split()) for line in part.splitlines()))
        lines += [f"> {line}" if depth > 0 else line for line in filled]
        depth += -1 if closes else 1
    return "\n".join(lines)


def _unless_random(code: re.Match[str]) -> str:
    """Drops a hash, a key or base64, which would fill the model's window with noise."""
    return "" if 8 * sum(map(code[0].count, "0123456789")) >= len(code[0]) else code[0]


def _parted_from_quotes(text: str) -> tuple[list[str], list[str]]:
    """Returns the author's lines and the quoted ones. An unmarked quote runs to the text's end."""
    quoted = []
    if start := _QUOTE_START.search(text):
        text, rest = text[: start.start()], text[start.end() + 1 :]
        quoted = [start[0]] if rest.startswith(">") else [start[0], *rest.splitlines()]
        text += rest if rest.startswith(">") else ""
    lines = text.splitlines()
    quoted += filter(None, (line.lstrip("> ") for line in lines if line.startswith(">")))
    return [line for line in lines if not line.startswith(">")], quoted


def _without_signature(lines: list[str], aside: list[str]) -> list[str]:
    """A sign-off is one only if a name follows it, or nothing does."""
    for at in range(max(1, len(lines) - _SIGNATURE_LINES), len(lines)):
        if len(lines[at]) < 50 and _SIGN_OFF.fullmatch(lines[at]):
            name = "".join(lines[at + 1 : at + 2]).split()
            is_name = len(name) <= _NAME_WORDS and not any(map(str.islower, name[2:]))
            if is_name or lines[at] == "--":
                aside += lines[at:]
                return lines[:at]
    return lines


def _without(line: str, boilerplate: Collection[int], aside: list[str]) -> str:
    kept = list[str]()
    for sentence in sentences_of(line):
        (aside if sentence_key(sentence) in boilerplate else kept).append(sentence)
    return " ".join(kept)
