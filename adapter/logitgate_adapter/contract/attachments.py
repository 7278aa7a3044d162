"""Finds pictures, sound and files in a request, since a model of text would answer without them."""

import re
from collections.abc import Mapping

TEXT_ONLY = "this server reads text only; leave out images, sound, files and box questions"

_KEYS = ("assets", "audio", "audios", "files", "image", "image_data", "images", "video", "videos")
_PARTS = (
    *("image_url", "input_audio", "input_file", "input_image", "input_video"),
    *("audio_url", "document_url", "video_url"),
)
"""The types of such parts in OpenAI's messages, and in those that copy them."""
_BLOCKS = ("audio", "document", "image", "video")
"""The keys of such blocks in Bedrock's messages, which Strands uses."""
_DATA_ADDRESS = re.compile(r"\s*data:[a-z]+/[\w.+-]+(;[\w.+=-]+)*;base64,", re.I)


def has_attachment_key(holder: Mapping[str, object]) -> bool:
    """Looks at the keys of a request or of a question. A state may well have such a key."""
    return any(holder.get(key) for key in _KEYS)


def holds_attachment(value: object) -> bool:
    """Looks through a state or a question, whose depth has been checked, for a message's parts."""
    if isinstance(value, str):
        return bool(_DATA_ADDRESS.match(value))
    if isinstance(value, list):
        return any(map(holds_attachment, value))
    if not isinstance(value, dict):
        return False
    return _is_part(value) or any(map(holds_attachment, value.values()))


def _is_part(value: dict[str, object]) -> bool:
    """Words such as "image" and "file" are common in states, so each API's form is matched."""
    match value:
        case {"type": "image" | "document", "source": {"type": "base64" | "url" | "file" | "text"}}:
            return True
        case {"type": "file", "file": {"file_data": _} | {"file_id": _}}:
            return True
        case {"type": "image" | "audio" | "video"} if value.keys() & {"data", "url", "image"}:
            return True
        case {"type": "image" | "audio" | "video" | "file" | "text-plain"} if _is_langchains(value):
            return True
        case {"role": _, "images": [_, *_]} | {"inline_data": dict()} | {"inlineData": dict()}:
            return True
        case {"file_data": {"file_uri": _}} | {"fileData": {"fileUri": _}}:
            return True
    return value.get("type") in _PARTS or any(_is_block(value.get(key)) for key in _BLOCKS)


def _is_langchains(part: dict[str, object]) -> bool:
    links, others = {"url", "file_id"}, {"type", "mime_type", "id", "extras"}
    is_linked = part.keys() & links and part.keys() <= links | others
    return bool(is_linked or part.keys() & {"base64", "source_type"})


def _is_block(block: object) -> bool:
    match block:
        case {"source": {"bytes": _} | {"s3Location": _} | {"location": {"uri": _}}}:
            return True
    return False
