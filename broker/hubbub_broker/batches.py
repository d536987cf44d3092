"""The checks on a batch that need no channel. The types of its lists are known to be right."""

from hubbub.errors import bad_request, too_large
from hubbub.wire import MAX_BATCH_MESSAGES, MAX_KEY_LENGTH, MAX_MESSAGE_BYTES, MAX_TOPIC_LENGTH
from hubbub.wire.fields import FIELD_TYPES, Extra, check_extra, check_sizes
from hubbub_broker.channels.ledger import Key

Extras = list[Extra | None] | None

_ONLY_TEXT = {str}


def _drop_nil_fields(extra: Extra) -> None:
    """Nil stands for a field that is not set. JavaScript sends it for undefined."""
    for field in FIELD_TYPES:
        if extra.get(field, "") is None:
            del extra[field]


def check_batch(size: int, texts: list[str], extras: Extras, key: Key | None) -> None:
    """`size` is that of the frame that brought it."""
    if {*map(type, texts)} != _ONLY_TEXT:
        raise bad_request("texts must be a list of one or more strings")
    if len(texts) > MAX_BATCH_MESSAGES:
        raise too_large("the batch", len(texts), MAX_BATCH_MESSAGES, "messages")
    if key is not None and not 0 < len(key) <= MAX_KEY_LENGTH:
        raise bad_request(f"a key has 1 to {MAX_KEY_LENGTH} characters, not {len(key)}")
    if extras is not None:
        if len(extras) != len(texts):
            raise bad_request(f"there are {len(texts)} texts but {len(extras)} extras")
        for text, extra in zip(texts, extras, strict=True):
            if type(extra) is dict:
                if None in extra.values():
                    _drop_nil_fields(extra)
                check_extra(extra)
                if extra.get("kind") == "topic" and len(text) > MAX_TOPIC_LENGTH:
                    raise too_large("the topic", len(text), MAX_TOPIC_LENGTH, "characters")
            elif extra is not None:
                raise bad_request(f"each extra must be a map or nil, not {type(extra).__name__}")
    if size > MAX_MESSAGE_BYTES:
        check_sizes(texts, extras)
