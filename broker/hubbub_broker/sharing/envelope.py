"""The messages of a shared channel's stream, as bytes and back."""

from itertools import product
from typing import Any, NamedTuple

import msgpack

from hubbub.errors import Refused
from hubbub.wire.fields import Extras, SendKey, check_batch
from hubbub.wire.names import alias_key
from hubbub.wire.records import check_format
from hubbub.wire.values import check_cost

# Raise this whenever a command would have another outcome than before. An older broker then stops
# copying, where it would otherwise come to differ from the rest.
RULES = 3
_BATCHES_ONLY = 1

_BATCH_SHAPES = set(product([str], [str, bytes], [int], [list], [list, type(None)]))
_ENVELOPE_SHAPES = set(product([bytes], [int], [bool], [int], [bytes], [list]))


class SharedBatch(NamedTuple):
    """A batch with no ids and no time. In release 0.2.0, each message of a stream was one."""

    sender: str
    key: SendKey
    seq: int
    texts: list[str]
    extras: Extras


class Envelope(NamedTuple):
    """Some commands of one broker, in the order in which it took them."""

    origin: bytes  # names that broker's outbox, for as long as its process lives
    estimate: int  # this and the next are explained in `time`
    corrects: bool
    basis: int  # the last sequence that its broker had applied
    trail: bytes
    commands: list[tuple[int, bytes]]  # each with its number, which rises within an origin

    def encode(self) -> bytes:
        packed: bytes = msgpack.packb((RULES, *self))
        return packed


def encode_command(name: str, arguments: Any, invitation: Any = None) -> bytes:
    packed: bytes = msgpack.packb((name, arguments, invitation))
    return packed


def decode(payload: bytes) -> Envelope | SharedBatch | None:
    """Return None for a message that Hubbub did not write."""
    try:
        check_cost(payload)
        version, *fields = msgpack.unpackb(payload)
        if type(version) is not int:
            return None
        check_format(version, "the stream", RULES)
        if version == _BATCHES_ONLY:
            return checked_batch(fields, len(payload))
        if tuple(map(type, fields)) not in _ENVELOPE_SHAPES:
            return None
        if all([*map(type, command)] == [int, bytes] for command in fields[-1]):
            return Envelope(*fields)
    except (Refused, ValueError, TypeError):
        pass
    return None


def checked_batch(fields: list[Any], size: int) -> SharedBatch:
    if tuple(map(type, fields)) not in _BATCH_SHAPES or fields[2] < 0:
        raise ValueError("not a batch")
    batch = SharedBatch(*fields)
    alias_key(batch.sender)
    check_batch(size, batch.texts, batch.extras, batch.key)
    return batch
