"""Reads a part of a large batch, at a cost that depends on the part and not on the batch.

A batch has one checksum, and its texts and extras are two arrays that can only be walked from the
start. So the first read verifies and walks it once, and notes where each piece of it lies and that
piece's own checksum. Later reads take a few pieces from the file, and seal them as a smaller batch.
"""

import io
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import msgpack
from zlib_ng.zlib_ng import crc32

from hubbub.wire.records import BATCH_HEAD_BYTES, batch_head, seal_batch

_PIECE_BYTES = 16 << 10
_PIECE_MESSAGES = 256
_NIL = msgpack.packb(None)
_array_header = msgpack.Packer().pack_array_header


class _Cut(NamedTuple):
    """The start of a piece, or the end of the last one."""

    id: int
    size: int  # of the pieces before it
    # For the texts, and for the extras if there are any: the position in the batch, and the
    # checksum of that array's items up to there.
    places: list[tuple[int, int]]


class Pieces:
    """Where the pieces of one intact batch lie. Owned by the batch's segment."""

    def __init__(self, batch: bytes) -> None:
        _, first_id, count, self._ts = batch_head(batch)
        self.last_id: int = first_id + count - 1
        self._sender_key_seq, arrays = _walk(batch)

        def size_before(index: int) -> int:
            return sum(positions[index] - positions[0] for positions in arrays)

        indexes = [0]
        while (start := indexes[-1]) < count:
            latest, full = min(start + _PIECE_MESSAGES, count), size_before(start) + _PIECE_BYTES
            indexes.append(bisect_left(range(count), full, start + 1, latest, key=size_before))
        self._cuts = [_Cut(first_id, 0, [(positions[0], 0) for positions in arrays])]
        for start, stop in pairwise(indexes):
            places = [
                (positions[stop], crc32(batch[positions[start] : positions[stop]], crc))
                for positions, (_, crc) in zip(arrays, self._cuts[-1].places, strict=True)
            ]
            self._cuts.append(_Cut(first_id + stop, size_before(stop), places))

    def id_back_from(self, last_id: int, max_bytes: int) -> int:
        """The first id of a piece about `max_bytes` before the one that holds `last_id`."""
        cuts = self._cuts
        last = bisect_right(cuts, min(last_id, self.last_id), key=lambda cut: cut.id) - 1
        return cuts[bisect_left(cuts, cuts[last].size - max_bytes, key=lambda cut: cut.size)].id

    def read(
        self, read: Callable[[int, int], bytes], first_id: int, last_id: int | None, max_bytes: int
    ) -> tuple[bytes, int] | None:
        """Return a batch that holds `first_id`, and its last id, or None if the file has changed.

        `read` gives the stored batch's bytes between two positions.
        """
        cuts = self._cuts
        first = max(bisect_right(cuts, first_id, key=lambda cut: cut.id) - 1, 0)
        stop = bisect_left(cuts, cuts[first].size + max_bytes, key=lambda cut: cut.size)
        if last_id is not None:
            stop = min(stop, bisect_right(cuts, last_id, key=lambda cut: cut.id))
        start, end = cuts[first], cuts[min(max(stop, first + 1), len(cuts) - 1)]
        count = end.id - start.id
        content = [_array_header(5), self._sender_key_seq]
        for (begin, crc_before), (finish, crc) in zip(start.places, end.places, strict=True):
            items = read(begin, finish)
            if len(items) != finish - begin or crc32(items, crc_before) != crc:
                return None
            content += _array_header(count), items
        if len(start.places) == 1:
            content.append(_NIL)
        return seal_batch(start.id, count, self._ts, b"".join(content)), end.id - 1


def _walk(batch: bytes) -> tuple[bytes, list[list[int]]]:
    """Return a batch's packed sender, key and seq, and the bounds of each item of its arrays."""
    unpacker = msgpack.Unpacker(io.BytesIO(batch), max_buffer_size=len(batch))
    skip, tell = unpacker.skip, unpacker.tell
    unpacker.read_bytes(BATCH_HEAD_BYTES)
    for _ in ("sender", "key", "seq"):
        skip()
    sender_key_seq = batch[BATCH_HEAD_BYTES : tell()]
    arrays = []
    for _ in ("texts", "extras"):
        if not batch.startswith(_NIL, tell()):
            count = unpacker.read_array_header()
            bounds = [tell()]
            for _ in range(count):
                skip()
                bounds.append(tell())
            arrays.append(bounds)
    return sender_key_seq, arrays
