"""The rules for an imported record, `[id, ts, sender, text, extra]`.

The client applies them to a whole input before it sends any, and the broker applies them again.
"""

from typing import Any

from hubbub.errors import Refused, bad_request, too_large
from hubbub.wire import MAX_ID, MAX_TOPIC_LENGTH
from hubbub.wire.fields import check_extra
from hubbub.wire.names import alias_key

MAX_IMPORT_RECORDS = 1000  # in one request
# The fields that every message has. In `extra` they would override the true ones in JSON output.
CORE_FIELDS = ("id", "channel", "from", "text", "ts")
_LATEST_TS = 253_402_128_000_000  # late in the year 9999, past which no date can be shown


def check_record(id: Any, ts: Any, sender: Any, text: Any, extra: Any) -> None:
    if type(id) is not int or not 0 < id < MAX_ID:
        raise bad_request(f"id must be a whole number from 1 to {MAX_ID - 1}, not {id!r:.80}")
    if type(ts) is not int or not 0 <= ts <= _LATEST_TS:
        raise bad_request(f"ts must be a whole number of Unix milliseconds, not {ts!r:.80}")
    if type(sender) is not str:
        raise bad_request(f"from must be text, not {sender!r:.80}")
    alias_key(sender)
    if type(text) is not str:
        raise bad_request(f"text must be text, not {text!r:.80}")
    if extra is not None:
        if type(extra) is not dict or not extra.keys().isdisjoint(CORE_FIELDS):
            raise bad_request(f"extra must be nil or a map without {', '.join(CORE_FIELDS)}")
        check_extra(extra, imported=True)
        if extra.get("kind") == "topic" and len(text) > MAX_TOPIC_LENGTH:
            raise too_large("the topic", len(text), MAX_TOPIC_LENGTH, "characters")


def check_sender(sender: str, remote_alias: str | None) -> None:
    """`remote_alias` is the alias that a remote caller's credentials give it."""
    if remote_alias is not None and alias_key(sender) != alias_key(remote_alias):
        raise Refused(
            "forbidden",
            f"these credentials speak as {remote_alias!r}, "
            f"and cannot import a message from {sender!r}",
        )
