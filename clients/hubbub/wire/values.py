"""Counts the values in packed msgpack. What it costs to unpack depends on them, not on its size."""

import msgpack

from hubbub.errors import too_large

_ARRAY_STARTS = frozenset([*range(0x90, 0xA0), 0xDC, 0xDD])
_MAP_STARTS = frozenset([*range(0x80, 0x90), 0xDE, 0xDF])


def check_values(what: str, packed: bytes, limit: int) -> None:
    """Refuse more than `limit` values, without building any. `packed` must be whole msgpack."""
    if len(packed) <= limit:  # each value takes a byte at least
        return
    unpacker = unpacker_of(packed)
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


def unpacker_of(packed: bytes) -> msgpack.Unpacker:
    unpacker = msgpack.Unpacker(read_size=len(packed), max_buffer_size=len(packed))
    unpacker.feed(packed)
    return unpacker
