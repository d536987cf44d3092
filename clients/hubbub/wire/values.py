"""Bounds the cost of unpacking msgpack, which depends on the number of values and not on the size.

One byte can unpack to an empty list that takes 64 bytes. Five bytes can claim a list as long as the
frame, which msgpack allocates before it finds the items missing.
"""

import gc
from typing import Any

import msgpack

from hubbub.errors import too_large
from hubbub.wire import MAX_VALUES

# A shorter frame is harmless whatever it holds.
TRUSTED_BYTES = 64 << 10

_ARRAY_STARTS = frozenset([*range(0x90, 0xA0), 0xDC, 0xDD])
_MAP_STARTS = frozenset([*range(0x80, 0x90), 0xDE, 0xDF])


def unpack_long(frame: bytes) -> Any:
    """Unpack a frame of more than TRUSTED_BYTES, unless that would cost too much."""
    check_cost(frame)
    gc.disable()  # the collector would walk the growing result many times, and find no cycle
    try:
        return msgpack.unpackb(frame)
    finally:
        gc.enable()


def check_cost(frame: bytes) -> None:
    """Refuse a frame with too many values. Raises ValueError if it is not whole msgpack."""
    try:
        _unpacker_of(frame).skip()
    except msgpack.OutOfData:
        raise ValueError("incomplete input") from None
    check_values("the request", frame, MAX_VALUES)


def check_values(what: str, packed: bytes, limit: int) -> None:
    """Refuse more than `limit` values, without building any. `packed` must be whole msgpack."""
    if len(packed) <= limit:  # each value takes a byte at least
        return
    unpacker = _unpacker_of(packed)
    passed, found = 0, 1
    while passed < found <= limit:
        start = packed[unpacker.tell()]
        if start in _ARRAY_STARTS:
            found += unpacker.read_array_header()
        elif start in _MAP_STARTS:
            found += 2 * unpacker.read_map_header()
        else:
            unpacker.skip()
        passed += 1
    if found > limit:
        raise too_large(what, found, limit, "or more values")


def _unpacker_of(packed: bytes) -> msgpack.Unpacker:
    unpacker = msgpack.Unpacker(read_size=len(packed), max_buffer_size=len(packed))
    unpacker.feed(packed)
    return unpacker
