"""A message as readers see it, and how stored batches become messages."""

from __future__ import annotations

from operator import itemgetter
from typing import Any, NamedTuple

from hubbub.inner_loops import of_batch, of_singles
from hubbub.wire.names import alias_key
from hubbub.wire.records import batch_head, unpack


class Message(NamedTuple):
    """One entry of a channel's log. `extra` holds the rare fields, which properties expose."""

    id: int
    channel: str
    sender: str
    text: str
    ts: int  # Unix milliseconds
    extra: dict[str, Any] | None = None

    def _field(self, name: str, default: Any = None) -> Any:
        return self.extra.get(name, default) if self.extra else default

    @property
    def kind(self) -> str:
        return str(self._field("kind", "message"))

    @property
    def data(self) -> Any:
        return self._field("data")

    @property
    def in_reply_to(self) -> int | None:
        return self.extra.get("in_reply_to") if self.extra else None

    @property
    def to(self) -> list[str]:
        return list(self._field("to", ()))

    @property
    def mentions(self) -> list[str]:
        return list(self._field("mentions", ()))

    @property
    def summary(self) -> str | None:
        return self.extra.get("summary") if self.extra else None

    @property
    def done(self) -> bool:
        return bool(self._field("done"))

    @property
    def ask(self) -> bool:
        return bool(self._field("ask"))

    @property
    def human(self) -> bool:
        return bool(self._field("human"))

    def to_dict(self) -> dict[str, Any]:
        """The shape that the command line prints. A summary comes before the text."""
        fields: dict[str, Any] = {"id": self.id, "channel": self.channel, "from": self.sender}
        if self.summary is not None:
            fields["summary"] = self.summary
        fields.update(text=self.text, ts=self.ts, kind="message")
        return fields | self.extra if self.extra else fields


class Gap(NamedTuple):
    """Ids from `first` to `last` that a reader will never get, and why."""

    channel: str
    first: int
    last: int
    reason: str


# The constructor that NamedTuple writes is Python code, and several times slower.
new_tuple: Any = tuple.__new__
_sender_of = itemgetter(Message._fields.index("sender"))
_WORTH_A_GUESS_BYTES = 2048


def decode_batches(
    channel: str, batches: bytes, since: int, skip_sender: str | None = None
) -> tuple[list[Message], list[tuple[int, int]], int]:
    """Return the messages after `since`, the id ranges missing between them, and the last id.

    Messages whose sender has the alias key `skip_sender` are passed over.
    """
    if len(batches) > _WORTH_A_GUESS_BYTES and batch_head(batches, 0)[1:3] == (since + 1, 1):
        singles = _decode_singles(channel, batches, skip_sender)
        if singles and singles[-1].id == since + len(singles):
            return singles, [], singles[-1].id
    messages: list[Message] = []
    missing = []
    for _, (first_id, count, ts, sender, _, _, texts, extras), _ in unpack(batches):
        if first_id != since + 1:
            seen = since + 1 - first_id
            if seen >= count:
                continue
            if seen < 0:
                missing.append((since + 1, first_id - 1))
            else:
                first_id, count = since + 1, count - seen
                texts, extras = texts[seen:], extras and extras[seen:]
        since = first_id + count - 1
        if skip_sender is not None and alias_key(sender) == skip_sender:
            continue
        messages += of_batch(Message, first_id, channel, sender, texts, ts, extras)
    return messages, missing, since


def _decode_singles(channel: str, batches: bytes, skip_sender: str | None) -> list[Message] | None:
    """The quick way through batches of one message each, none of which is to be passed over."""
    try:
        messages = of_singles(Message, channel, unpack(batches))
    except ValueError:  # a batch has several texts
        return None
    senders = {alias_key(sender) for sender in set(map(_sender_of, messages))}
    return None if skip_sender in senders else messages
