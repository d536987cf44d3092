"""Turns a stream's messages into a channel's batches.

Ids are not in the stream. Each broker counts them from its start, skipping the same unusable
messages, and so arrives at the same ones. The place saved in `meta` is thus a fact about the
stream, and may lag: what the log already has is counted and not staged again.
"""

import logging
from itertools import product

import msgpack

from hubbub.errors import Refused
from hubbub.wire.fields import Extras, SendKey, check_batch
from hubbub.wire.names import alias_key
from hubbub.wire.records import FORMAT, check_format
from hubbub.wire.values import check_cost
from hubbub_broker.channels.channel import Channel
from hubbub_broker.sharing.outbox import BatchId

logger = logging.getLogger(__name__)

_SAVE_EVERY = 256

SharedBatch = tuple[str, SendKey, int, list[str], Extras]  # sender, key, seq, texts, extras
_SHAPES = set(product([str], [str, bytes], [int], [list], [list, type(None)]))


def encode_payload(batch: SharedBatch) -> bytes:
    return msgpack.packb((FORMAT, *batch))


def _decode_payload(payload: bytes) -> SharedBatch | None:
    """Return None for what no Hubbub wrote."""
    try:
        check_cost(payload)
        version, *fields = msgpack.unpackb(payload)
        if type(version) is not int:
            return None
        check_format(version, "the stream")  # skipping what a newer broker counts would shift ids
        sender, key, seq, texts, extras = fields
        if tuple(map(type, fields)) not in _SHAPES:
            return None
        alias_key(sender)
        check_batch(len(payload), texts, extras, key)
    except (Refused, ValueError, TypeError):
        return None
    return sender, key, seq, texts, extras


class Copier:
    """Lives as long as its loaded channel, so a failed commit also takes back its place."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self._had_upto: int = max(channel.log.last_id, channel.meta.get("expired_upto", 0))
        self.sequence: int
        self._last_id: int
        sequence, last_id = channel.meta.get("copied", (0, 0))
        # After power loss the saved place may be ahead of the log.
        self.sequence, self._last_id = (sequence, last_id) if last_id <= self._had_upto else (0, 0)
        self._saved_sequence = self.sequence

    def copy(self, ts: int, payload: bytes) -> BatchId | None:
        """Stage the stream's next message. Return its name if it is a batch."""
        batch = _decode_payload(payload)
        if batch is None:
            logger.warning("%s: skipped a foreign message in its stream", self.channel.name)
            self.sequence += 1
            return None
        first_id = self._last_id + 1
        if first_id > self._had_upto:
            self.channel.stage(ts, *batch, first_id=first_id)
        self.sequence += 1
        self._last_id += len(batch[3])
        return alias_key(batch[0]), batch[1], batch[2]

    def save_place_if_due(self) -> None:
        if self.sequence - self._saved_sequence >= _SAVE_EVERY:
            self.channel.meta.update_or_remember({"copied": (self.sequence, self._last_id)})
            self._saved_sequence = self.sequence
