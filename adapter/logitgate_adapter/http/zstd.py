"""Decompresses the zstd bodies that typesafe-sdk sends, if this Python has a zstd module."""

import importlib
import sys

from logitgate_adapter.contract.errors import Code, RequestError
from logitgate_adapter.contract.wire import MAX_BODY_BYTES, check_body_size

MODULE = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"


def decoded(body: bytes, content_encoding: str | None) -> bytes:
    """Returns the decompressed body. It stops at the size limit, however small the input is."""
    encoding = (content_encoding or "identity").strip().lower()
    if encoding == "identity":
        return body
    try:
        zstd = importlib.import_module(MODULE) if encoding == "zstd" else None
    except ImportError:
        zstd = None
    if not zstd:
        cause = "this server cannot read that Content-Encoding"
        raise RequestError(Code.UNSUPPORTED_MEDIA_TYPE, cause, "pass compression=False to the SDK")
    try:
        plain: bytes = zstd.ZstdDecompressor().decompress(body, MAX_BODY_BYTES + 1)
    except zstd.ZstdError:
        raise RequestError(Code.INVALID_REQUEST, "the body is not zstd") from None
    check_body_size(len(plain))
    return plain
