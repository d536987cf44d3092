"""Sealed records, the unit of every file in a home, and batches, the records that hold messages.

A record is the msgpack array `[size, body, crc]` with both numbers at fixed width:

    93 | ce size:u32be | body | ce crc:u32le          size counts the whole record

A CRC-32 stored little-endian after the bytes that it covers always brings the running CRC to one
value, the residue. Each record's CRC also starts from the residue, so any number of consecutive
records are verified with one call.

A batch's body is `[first_id, count, ts, sender, key, seq, texts, extras]`. The first three are at
fixed width, so a log can be walked without decoding it. `extras` is nil, or has a map or nil for
each text.
"""

import struct
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgpack
from zlib_ng.zlib_ng import crc32

from hubbub.errors import HubbubError
from hubbub.install import how_to_upgrade

FORMAT = 1  # of each file, and of what is sent to other homes
HOME_FORMAT = 2  # of a home as a whole: which files it has, and what they mean
RESIDUE = 0x2144DF1C
RECORD_MARK = b"\x93\xce"

_RECORD_HEAD = struct.Struct(">2sI")
_BATCH_HEAD = struct.Struct(">2sI2sQcIcQ")
SEAL_BYTES = 5
BATCH_HEAD_BYTES = _BATCH_HEAD.size
_RECORD_OVERHEAD = _RECORD_HEAD.size + SEAL_BYTES
_BATCH_OVERHEAD = BATCH_HEAD_BYTES + SEAL_BYTES - 1  # the content's own array header is dropped
_SMALLEST_RECORD = _RECORD_OVERHEAD + 1
_LARGE_RECORD_BYTES = 8192

# Reads (size, first_id, count, ts) of the batch at a position.
batch_head = struct.Struct(">2xI2xQxIxQ").unpack_from

Buffer = bytes | memoryview


class Batch(NamedTuple):
    """The body of a stored batch. Hot paths unpack a body to these names, which is quicker."""

    first_id: int
    message_count: int
    ts: int
    sender: str
    key: str | bytes | None
    seq: int
    texts: list[str]
    extras: list[dict[str, Any] | None] | None


# The same fields as a plain sequence.
Body = tuple[int, int, int, str, str | bytes | None, int, list[str], Any]

# Making a packer costs more than packing a small value. Only the broker's one thread seals.
_pack = msgpack.Packer().pack


def seal(body: object) -> bytes:
    packed = _pack(body)
    record = _RECORD_HEAD.pack(RECORD_MARK, len(packed) + _RECORD_OVERHEAD) + packed + b"\xce"
    return record + crc32(record, RESIDUE).to_bytes(4, "little")


def seal_batch(first_id: int, count: int, ts: int, content: bytes) -> bytes:
    """`content` is the packed array `[sender, key, seq, texts, extras]`."""
    size = len(content) + _BATCH_OVERHEAD
    head = _BATCH_HEAD.pack(RECORD_MARK, size, b"\x98\xcf", first_id, b"\xce", count, b"\xcf", ts)
    record = b"".join((head, content[1:], b"\xce"))
    return record + crc32(record, RESIDUE).to_bytes(4, "little")


def is_intact(records: Buffer) -> bool:
    return crc32(records, RESIDUE) == RESIDUE


def stated_size(data: bytes, position: int) -> int:
    """The size that the record at `position` claims, or 0 if no record starts there."""
    if position + _RECORD_HEAD.size > len(data):
        return 0
    mark, size = _RECORD_HEAD.unpack_from(data, position)
    return size if mark == RECORD_MARK and size >= _SMALLEST_RECORD else 0


def is_batch(data: bytes, position: int) -> bool:
    """Whether the record at `position` begins as a batch does."""
    fits = position + BATCH_HEAD_BYTES <= len(data)
    return fits and data.startswith(b"\x98\xcf", position + _RECORD_HEAD.size)


def unpack(records: bytes) -> Iterable[Any]:
    """Decode whole records one at a time, each to `[size, body, crc]`."""
    if not records:
        return ()
    if int.from_bytes(records[2:6]) == len(records):  # just one, as is usual
        return (msgpack.unpackb(records),)
    if stated_size(records, 0) > _LARGE_RECORD_BYTES:
        return _unpack_in_place(memoryview(records))
    unpacker = msgpack.Unpacker(max_buffer_size=len(records))
    unpacker.feed(records)
    return iter(unpacker)


def _unpack_in_place(records: memoryview) -> Iterator[Any]:
    """An `Unpacker` would first copy all the bytes, which pays only when records are small."""
    while records:
        _, size = _RECORD_HEAD.unpack_from(records)
        yield msgpack.unpackb(records[:size])
        records = records[size:]


def bodies(records: bytes) -> list[Any]:
    return [body for _, body, _ in unpack(records)]


def decode_batches(batches: bytes) -> list[Batch]:
    return [Batch(*body) for body in bodies(batches)]


def first_id_of(batches: bytes) -> int:
    _, first_id, _, _ = batch_head(batches)
    return int(first_id)


def batch_heads(batches: bytes, position: int = 0) -> Iterator[tuple[int, int, int, int]]:
    """Yield (position, first_id, count, ts) for each of some whole batches."""
    end = len(batches)
    while position < end:
        size, first_id, count, ts = batch_head(batches, position)
        yield position, first_id, count, ts
        position += size


FILE_HEADER = seal(["hubbub", FORMAT])


def check_format(version: int, where: str, newest: int = FORMAT) -> None:
    if version > newest:
        raise HubbubError(
            "newer_format",
            f"{where} is in format {version}, and this Hubbub reads up to format {newest}; "
            + how_to_upgrade(),
        )
