"""What is known of a segment without reading it: totals, and where every few KiB of it begin.

An index is derived data. Its file may be missing, or cover only the start of the segment.
"""

import struct
from array import array
from bisect import bisect_left, bisect_right
from typing import Any

from hubbub.wire.records import batch_head

BLOCK_BYTES = 8 << 10
_TOTALS = ("size", "count", "last_id", "first_ts", "last_ts")


class Index:
    """The totals of one segment, and a sparse map from ids to positions. Owned by the segment."""

    def __init__(self) -> None:
        self.size = 0  # the bytes of the segment that are covered, its header included
        self.count = 0
        self.last_id = 0
        self.first_ts = self.last_ts = 0
        # Imports and changes of the clock put times out of order, so the latest may be anywhere.
        self.latest_ts = 0
        self.knows_latest_ts = True  # an index file of version 0.1 gives only a lower bound
        # The first id and the position of each block. A block is some whole batches.
        self._ids = array("Q")
        self._positions = array("Q")
        self._next_block_at = 0

    @property
    def first_id(self) -> int:
        return self._ids[0]

    def add(self, batches: bytes) -> None:
        """Take note of batches that follow what is covered."""
        offset, end = 0, len(batches)
        while offset < end:
            size, first_id, count, ts = batch_head(batches, offset)
            self.add_batch(size, first_id, count, ts)
            offset += size

    def add_batch(self, size: int, first_id: int, count: int, ts: int) -> None:
        position = self.size
        # A large batch starts a block, so that reading its small neighbour is cheap.
        if position >= self._next_block_at or size >= BLOCK_BYTES:
            self._ids.append(first_id)
            self._positions.append(position)
            self._next_block_at = position + BLOCK_BYTES
            self.first_ts = self.first_ts or ts
        self.size = position + size
        self.count += count
        self.last_id, self.last_ts = first_id + count - 1, ts
        if ts > self.latest_ts:
            self.latest_ts = ts

    def span(self, first_id: int, last_id: int | None, max_bytes: int) -> tuple[int, int, int]:
        """Choose the blocks to read. Return their start, the last one's start, and their end."""
        first = max(bisect_right(self._ids, first_id) - 1, 0)
        stop = bisect_left(self._positions, self._positions[first] + max_bytes)
        if last_id is not None:
            stop = min(stop, bisect_right(self._ids, last_id))
        stop = max(stop, first + 1)
        end = self._positions[stop] if stop < len(self._positions) else self.size
        return self._positions[first], self._positions[stop - 1], end

    def last_id_before(self, position: int) -> int:
        """No id in the blocks before a position is higher than this."""
        return self.next_block_id(position) - 1 if position < self.size else self.last_id

    def next_block_id(self, position: int) -> int:
        """The first id of the block that starts at a position."""
        return self._ids[bisect_left(self._positions, position)]

    def id_back_from(self, last_id: int, max_bytes: int) -> int:
        """The first id of a block about `max_bytes` before the one that holds `last_id`."""
        last = bisect_right(self._ids, last_id) - 1
        return self._ids[bisect_left(self._positions, self._positions[last] - max_bytes)]

    def dump(self) -> dict[str, Any]:
        layout = f">{len(self._ids)}Q"
        return {name: getattr(self, name) for name in _TOTALS} | {
            "latest_ts": self.latest_ts if self.knows_latest_ts else None,
            "ids": struct.pack(layout, *self._ids),
            "positions": struct.pack(layout, *self._positions),
        }

    @classmethod
    def load(cls, saved: dict[str, Any]) -> "Index":
        index = cls()
        for name in _TOTALS:
            setattr(index, name, saved[name])
        index.knows_latest_ts = saved.get("latest_ts") is not None
        index.latest_ts = saved.get("latest_ts") or max(index.first_ts, index.last_ts)
        layout = f">{len(saved['ids']) // 8}Q"
        index._ids.extend(struct.unpack(layout, saved["ids"]))
        index._positions.extend(struct.unpack(layout, saved["positions"]))
        index._next_block_at = index._positions[-1] + BLOCK_BYTES if index._ids else 0
        return index
