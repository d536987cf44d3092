"""Hubbub's one way to write JSON: compact, on one line, and safe to show in a terminal."""

import json
import math
import re
from typing import Any

# JSON does not escape these control characters, line separators and lone surrogates. They could
# drive a terminal, split a line, or fail to encode as UTF-8.
_UNSAFE = "[\x7f-\x9f\u2028\u2029\ud800-\udfff]"


def _base64(value: bytes) -> str:
    from binascii import b2a_base64  # most commands never need it

    return b2a_base64(value, newline=False).decode()


_encode = json.JSONEncoder(
    ensure_ascii=False, separators=(",", ":"), allow_nan=False, default=_base64
).encode


def to_json(value: Any) -> str:
    """Bytes become base64. NaN and the infinities, which JSON lacks, become null."""
    try:
        text = _encode(value)
    except ValueError:
        text = _encode(_finite(value))
    if text.isascii():
        return text.replace("\x7f", "\\u007f")
    return re.sub(_UNSAFE, lambda found: f"\\u{ord(found[0]):04x}", text)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def json_mistake(error: json.JSONDecodeError) -> str:
    """What is wrong with some JSON, and where, with the text round that place."""
    line = f"line {error.lineno}, " if error.lineno > 1 else ""
    near = error.doc[max(error.pos - 20, 0) : error.pos + 20]
    return f"{error.msg.removesuffix(' at')} at {line}column {error.colno}, near {near!r}"
