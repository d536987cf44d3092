"""Send keys in packed form: one string of bytes that is searched as it is. No I/O.

It takes an eighth of the memory of a map, and loading it decodes nothing. Entries are sorted by
their first field, a hash of the sender's alias key and the send key:

    hash:16 bytes | first_id:u64be | ts:u64be | seq:u64be | digest:u64be
"""

import struct
from bisect import bisect_left
from hashlib import blake2b
from typing import NamedTuple

import msgpack
from zlib_ng.zlib_ng import crc32

from hubbub.wire import KEY_WINDOW_SECONDS
from hubbub.wire.fields import Extras, SendKey

MAX_KEYS = 50_000
KEY_WINDOW_MS = KEY_WINDOW_SECONDS * 1000

_ENTRY = struct.Struct(">16sQQQQ")
ENTRY_BYTES = _ENTRY.size
_HASH_BYTES = 16
# Big-endian fields compare as their numbers do.
_HASH, _FIRST_ID, _TS = slice(0, 16), slice(16, 24), slice(24, 32)

KeyName = tuple[str, SendKey]  # a sender's alias key, and a send key
# The values are the fields of a `KeyedSend`, in a plain tuple because that is quicker to make.
Unpacked = dict[KeyName, tuple[int, int, int, int]]


class KeyedSend(NamedTuple):
    """The newest batch that a sender has stored under one send key."""

    seq: int
    first_id: int
    ts: int
    digest: int  # 0 if none was taken


def digest_of(texts: list[str], extras: Extras) -> int:
    """Tells bodies apart, even once the first has left the log. Never 0.

    Mentions are left out, since the channel may learn an alias between two tries of one send.
    """
    rest = [
        {field: value for field, value in (extra or {}).items() if field != "mentions"}
        for extra in extras or ()
    ]
    return 1 << 32 | crc32(msgpack.packb((texts, rest if any(rest) else None)))


def _hash(name: KeyName) -> bytes:
    return blake2b(msgpack.packb(name), digest_size=_HASH_BYTES).digest()


def _position(packed: bytes, name: KeyName) -> int | None:
    wanted = _hash(name)
    positions = range(0, len(packed), ENTRY_BYTES)
    index = bisect_left(positions, wanted, key=lambda at: packed[at : at + _HASH_BYTES])
    return index * ENTRY_BYTES if packed.startswith(wanted, index * ENTRY_BYTES) else None


def find(packed: bytes, name: KeyName) -> KeyedSend | None:
    if not packed or (position := _position(packed, name)) is None:
        return None
    _, first_id, ts, seq, digest = _ENTRY.unpack_from(packed, position)
    return KeyedSend(seq, first_id, ts, digest)


def without(packed: bytes, name: KeyName) -> bytes:
    position = _position(packed, name)
    return packed if position is None else packed[:position] + packed[position + ENTRY_BYTES :]


def merged(packed: bytes, newer: Unpacked) -> bytes:
    """Add newer keys. Drop those beyond `MAX_KEYS`, and those that had expired by the newest."""
    if not newer:
        return packed
    added = [
        _ENTRY.pack(_hash(name), first_id, ts, seq, digest)
        for name, (seq, first_id, ts, digest) in newer.items()
    ]
    replaced = {entry[_HASH] for entry in added}
    older = (packed[at : at + ENTRY_BYTES] for at in range(0, len(packed), ENTRY_BYTES))
    entries = [entry for entry in older if entry[_HASH] not in replaced] + added
    newest = max(added, key=lambda entry: entry[_FIRST_ID])
    oldest_ts = max(int.from_bytes(newest[_TS]) - KEY_WINDOW_MS, 0).to_bytes(8)
    entries = [entry for entry in entries if entry[_TS] >= oldest_ts]
    if len(entries) > MAX_KEYS:
        lowest_id = sorted(entry[_FIRST_ID] for entry in entries)[-MAX_KEYS]
        entries = [entry for entry in entries if entry[_FIRST_ID] >= lowest_id]
    return b"".join(sorted(entries))
