"""Judges a long frame before it is unpacked, since its cost is not in proportion to its size.

One byte can unpack to an empty list of 64, and five bytes can claim a list as long as the frame,
which msgpack allocates before it finds the items missing.
"""

import msgpack

from hubbub.errors import too_large

# A shorter frame is harmless whatever it holds.
TRUSTED_BYTES = 64 << 10
MAX_VALUES = 2_000_000

_ARRAY_STARTS = frozenset([*range(0x90, 0xA0), 0xDC, 0xDD])
_MAP_STARTS = frozenset([*range(0x80, 0x90), 0xDE, 0xDF])


def check_cost(frame: bytes) -> None:
    """Refuse a frame with too many values. Raises ValueError if it is not whole msgpack."""
    try:
        _unpacker(frame).skip()
    except msgpack.OutOfData:
        raise ValueError("incomplete input") from None
    if len(frame) > MAX_VALUES and (values := _count_values(frame)) > MAX_VALUES:
        raise too_large("the request", values, MAX_VALUES, "or more values")


def _unpacker(frame: bytes) -> msgpack.Unpacker:
    unpacker = msgpack.Unpacker(read_size=len(frame), max_buffer_size=len(frame))
    unpacker.feed(frame)
    return unpacker


def _count_values(frame: bytes) -> int:
    """Count without building anything, and stop once past the limit."""
    unpacker = _unpacker(frame)
    passed, found = 0, 1
    while passed < found <= MAX_VALUES:
        start = frame[unpacker.tell()]
        if start in _ARRAY_STARTS:
            found += unpacker.read_array_header()
        elif start in _MAP_STARTS:
            found += 2 * unpacker.read_map_header()
        else:
            unpacker.skip()
        passed += 1
    return found
