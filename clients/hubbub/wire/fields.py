"""The rules for what a message or a batch may hold. Every reader can decode what passes them."""

from collections.abc import Sequence
from typing import Any

import msgpack

from hubbub.errors import bad_request, too_large
from hubbub.wire import (
    MAX_ADDRESSEES,
    MAX_BATCH_MESSAGES,
    MAX_DATA_DEPTH,
    MAX_KEY_LENGTH,
    MAX_MESSAGE_BYTES,
    MAX_TOPIC_LENGTH,
)
from hubbub.wire.jobs import JOB_FIELDS, check_delayed, check_job_field
from hubbub.wire.names import alias_key
from hubbub.wire.streams import check_stream_field

# A message's rare fields, present only when set.
Extra = dict[str, Any]
# Those of a batch: None if no message has any, and otherwise one entry for each text.
Extras = list[Extra | None] | None
# What a sender names a batch by, so that the broker can recognise a retry.
SendKey = str | bytes

KINDS = ("message", "topic", "announcement")
FIELD_TYPES: dict[str, type] = {
    "kind": str,
    "in_reply_to": int,
    "to": list,
    "mentions": list,
    "summary": str,
    "done": bool,
    "ask": bool,
    "human": bool,
    "to_human": bool,
    "approval": bool,
    "delay_ms": int,
}
# An import may have anything under these names, so only new messages are checked.
QUEUE_FIELDS = ("about", *JOB_FIELDS)
_STREAM_FIELDS = ("stream", "aborted")
# W3C Trace Context, which gives the bound too.
TRACE_FIELDS = ("traceparent", "tracestate")
MAX_TRACE_LENGTH = 512
_ONLY_TEXT = {str}
_SCALARS = (str, int, float, bytes, bytearray, memoryview, type(None))
# Looking a type up in a set is several times quicker than `isinstance`, which subclasses need.
_SCALAR_TYPES = {*_SCALARS, bool}
_EXT_TYPES = (msgpack.ExtType, msgpack.Timestamp)


def check_extra(extra: Extra, *, imported: bool = False) -> None:
    """Refuse bad fields. An imported record may have kinds and fields that Hubbub never writes."""
    for field, value in extra.items():
        expected = FIELD_TYPES.get(field)
        if expected is None:
            if field in QUEUE_FIELDS and not imported:
                check_job_field(extra, field)
                continue
            if field in _STREAM_FIELDS and not imported:
                check_stream_field(extra, field)
            elif field in TRACE_FIELDS and not imported:
                if not _is_trace(value):
                    raise bad_request(
                        f"{field} must be 1 to {MAX_TRACE_LENGTH} printable ASCII characters"
                    )
            elif field != "data" and not (imported and isinstance(field, str)):
                raise bad_request(f"a message has no field {field!r:.80}")
            check_data(value)
        elif type(value) is not expected:
            raise bad_request(f"{field} must be {expected.__name__}, not {type(value).__name__}")
        elif type(value) is list:
            _check_aliases(field, value)
    if "kind" in extra and not imported and extra["kind"] not in KINDS:
        raise bad_request(f"kind must be one of {', '.join(KINDS)}, not {extra['kind']!r:.80}")
    if "delay_ms" in extra and not imported:
        check_delayed(extra)


def _is_trace(value: object) -> bool:
    is_short = type(value) is str and 0 < len(value) <= MAX_TRACE_LENGTH
    return is_short and str(value).isascii() and str(value).isprintable()


def trace_of(extra: Extra | None) -> dict[str, str]:
    """The fields that name a trace. An import may have stored anything under their names."""
    return {name: extra[name] for name in TRACE_FIELDS if extra and _is_trace(extra.get(name))}


def _check_aliases(field: str, aliases: list[Any]) -> None:
    if len(aliases) > MAX_ADDRESSEES:
        raise too_large(field, len(aliases), MAX_ADDRESSEES, "names")
    for alias in aliases:
        if not isinstance(alias, str):
            raise bad_request(f"{field} must list aliases, not {type(alias).__name__}")
        alias_key(alias)


def check_data(value: object, depth: int = 1) -> None:
    if type(value) in _SCALAR_TYPES:
        return
    if isinstance(value, dict):
        for key in value:
            if not isinstance(key, str):
                raise bad_request(f"keys in data must be strings, and {key!r:.80} is not")
        children: Any = value.values()
    elif isinstance(value, _EXT_TYPES):
        raise bad_request("data cannot hold an ext type of msgpack, such as a timestamp")
    elif isinstance(value, (list, tuple)):
        children = value
    elif isinstance(value, _SCALARS):
        return
    else:
        raise bad_request(
            f"data cannot hold a value of type {type(value).__name__}; "
            "connect(encode=function) can convert it"
        )
    if depth > MAX_DATA_DEPTH:
        raise too_large("data", depth, MAX_DATA_DEPTH, "or more levels of nesting")
    for child in children:
        if type(child) not in _SCALAR_TYPES:
            check_data(child, depth + 1)


def check_sizes(texts: Sequence[str], extras: Sequence[Extra | None] | None) -> None:
    """Refuse an oversize message. Worth calling only when the whole batch is over the limit."""
    for text, extra in zip(texts, extras or [None] * len(texts), strict=True):
        size = len(text.encode()) + sum(
            len(msgpack.packb(value))
            for field, value in (extra or {}).items()
            if field not in ("kind", *TRACE_FIELDS)
        )
        if size > MAX_MESSAGE_BYTES:
            raise too_large("the message", size, MAX_MESSAGE_BYTES)


def check_batch(size: int, texts: list[str], extras: Extras, key: SendKey | None) -> None:
    """Make the checks that need no channel. `size` is that of the frame that brought the batch."""
    if len(texts) != 1 or type(texts[0]) is not str:
        if {*map(type, texts)} != _ONLY_TEXT:
            raise bad_request("texts must be a list of one or more strings")
        if len(texts) > MAX_BATCH_MESSAGES:
            raise too_large("the batch", len(texts), MAX_BATCH_MESSAGES, "messages")
    if key is not None and not 0 < len(key) <= MAX_KEY_LENGTH:
        raise bad_request(f"a key has 1 to {MAX_KEY_LENGTH} characters, not {len(key)}")
    if extras is not None:
        if len(extras) != len(texts):
            raise bad_request(f"there are {len(texts)} texts but {len(extras)} extras")
        for index, extra in enumerate(extras):
            if type(extra) is dict:
                if None in extra.values():
                    _drop_nil_fields(extra)
                check_extra(extra)
                if extra.get("kind") == "topic" and len(texts[index]) > MAX_TOPIC_LENGTH:
                    raise too_large("the topic", len(texts[index]), MAX_TOPIC_LENGTH, "characters")
            elif extra is not None:
                raise bad_request(f"each extra must be a map or nil, not {type(extra).__name__}")
    if size > MAX_MESSAGE_BYTES:
        check_sizes(texts, extras)


def _drop_nil_fields(extra: Extra) -> None:
    """Nil stands for a field that is not set. JavaScript sends it for undefined."""
    for field in (*FIELD_TYPES, *QUEUE_FIELDS, *_STREAM_FIELDS, *TRACE_FIELDS):
        if extra.get(field, "") is None:
            del extra[field]
