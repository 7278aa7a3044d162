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
_LONG_NUMBER = re.compile(r"\d{4,}")
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_SIGNS = "!-/:-@\\[-`{-\xbf\u0964\u2000-\u2bff\u3000-\u303f\uff01-\uff0f\uff1f\U0001f000-\U0001ffff"
_WORD = re.compile(f"[{_UNSPACED}?$%\xa3\u20ac\U0001f000-\U0001ffff]|[^\\s{_UNSPACED}{_SIGNS}]++")
"""Unlike \\w, it keeps the vowel signs of Indian scripts. Chinese has a word for each character."""

_BLOCK = "p|div|br|tr|td|li|h1|h2|h3|h4|table|body|html|blockquote|pre"
_BLOCK_NAMES = frozenset(_BLOCK.split("|"))
_IS_HTML = re.compile(rf"</(?:{_BLOCK}|span|a|b|i|font|strong)>|<(?:br ?/?|p)>", re.IGNORECASE)
_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
_UNSEEN = re.compile(r"<(?:style|script|title)\b[^<>]*+>[^<]*+(?=</)", re.IGNORECASE)
_TAG = re.compile(r"<(/?)([a-z!?][\w:]*+)(?:[\s/][^<>]*+)?>", re.IGNORECASE)
_CODE = re.compile(r"[A-Za-z0-9+/=_-]{24,}+")
_RULE = re.compile(r"([-=_*~#.])\1{3,}+")

_WROTE = "wrote|schrieb|a écrit|escribió|escreveu|ha scritto|schreef|skrev|napisał|写道"
_FROM = "From|Von|De|Da|Van|Fra|Från|Od|От|差出人|发件人"
_QUOTE_START = re.compile(
    rf"^(?=.{{0,80}}\d)(?=.{{0,200}}(?:{_WROTE})).{{0,200}}[:\uff1a] ?$"
    rf"|^-{{2,3}} ?\w+ \w+ ?-{{2,3}} ?$|^(?:{_FROM}) ?: .*+\n\w+ ?: ",
    re.MULTILINE,
)
_SIGN_OFF = re.compile(
    r"--|sent from my .{1,30}|(?:(?:(?:with )?(?:kind|best|warm|many|yours)(?:est)? )?"
    r"(?:regards|wishes|thanks|sincerely|faithfully)|best|cheers|thank you|"
    r"(?:mit )?(?:\w+ )?grü(?:ß|ss)en?|(?:bien )?cordialement|(?:un )?saludos?|atentamente|"
    r"atenciosamente|cordiali saluti|met vriendelijke groet(?:en)?|med v[eä]nlig h\w+),?",
    re.IGNORECASE,
)
_SIGNATURE_LINES = 12
_SENTENCE_END = re.compile(r"(?<=[.!?])\s++")


class Passages(NamedTuple):
    """A state's text, by who wrote it."""

    own: dict[str, str]
    """What its author wrote, by field. A state that is one text has the field ""."""
    quoted: str
    stock: str
    """Its signatures and boilerplate."""

    @property
    def excerpt(self) -> str:
        """What an embedding model is shown. Short fields come first, so that none is cut off."""
        own = "\n".join(sorted(filter(None, self.own.values()), key=len))
        text = f"{own}\n{self.quoted}" if len(own) < _FEW_CHARS else own
        return (text.strip() or self.stock or "-")[:EXCERPT_CHARS]


def passages_of(state: State, boilerplate: Collection[int] = ()) -> Passages:
    """`boilerplate` has the `sentence_key` of each sentence that says nothing about a state."""
    own, quoted, stock = {}, list[str](), list[str]()
    for field, text in _fields(state):
        lines = _without_signature(_without_quotes(_plain(text), quoted), stock)
        if boilerplate:
            lines = [_without(line, boilerplate, stock) for line in lines]
        own[field] = "\n".join(filter(None, lines))
    return Passages(own, "\n".join(quoted), "\n".join(stock))


def words_of(text: str) -> list[str]:
    """Returns a text's words. An address or a long number could name a person, and becomes 0."""
    text = ADDRESS.sub(" 0 ", text) if "@" in text or "://" in text else text
    return _WORD.findall(_LONG_NUMBER.sub("0", text).casefold())


def sentences_of(text: str) -> list[str]:
    return [sentence for line in text.split("\n") for sentence in _SENTENCE_END.split(line)]


def sentence_key(sentence: str) -> int:
    return zlib.crc32(" ".join(words_of(sentence)).encode(errors="replace"))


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
    if _IS_HTML.search(text):
        text = html.unescape(_TAG.sub(_instead, _UNSEEN.sub("", _COMMENT.sub("", text))))
    text = _RULE.sub(r"\1\1\1", _CODE.sub(_unless_random, text))
    return "\n".join(filter(None, (" ".join(line.split()) for line in text.splitlines())))


def _instead(tag: re.Match[str]) -> str:
    if (name := tag[2].lower()) == "blockquote" and not tag[1]:
        return "\n--- quoted text ---\n"
    return "\n" if name in _BLOCK_NAMES else ""


def _unless_random(code: re.Match[str]) -> str:
    """Drops a hash, a key or base64, which would fill the model's window with noise."""
    return "" if 8 * sum(map(code[0].count, "0123456789")) >= len(code[0]) else code[0]


def _without_quotes(text: str, quoted: list[str]) -> list[str]:
    """A quote runs to the end of the text, unless its lines are marked."""
    rest = ""
    if start := _QUOTE_START.search(text):
        text, rest = text[: start.start()], text[start.end() :].lstrip()
        if rest.startswith(">"):
            text, rest = text + rest, ""
    lines = text.splitlines()
    quoted += filter(None, [*(it.lstrip("> ") for it in lines if it.startswith(">")), rest])
    return [line for line in lines if not line.startswith(">")]


def _without_signature(lines: list[str], stock: list[str]) -> list[str]:
    for at in range(max(1, len(lines) - _SIGNATURE_LINES), len(lines)):
        if len(lines[at]) < 50 and _SIGN_OFF.fullmatch(lines[at]):
            stock += lines[at:]
            return lines[:at]
    return lines


def _without(line: str, boilerplate: Collection[int], stock: list[str]) -> str:
    kept = list[str]()
    for sentence in sentences_of(line):
        (stock if sentence_key(sentence) in boilerplate else kept).append(sentence)
    return " ".join(kept)
