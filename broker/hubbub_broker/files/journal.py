"""A small map that survives crashes: a file of records, each a map of changes. Nil deletes a key.

A record is written whole or not at all, so the changes of one `update` are atomic. A stored
value must not be changed in place, since `compaction` may be about to write it.
"""

import logging
from typing import Any

from hubbub.wire.records import FILE_HEADER, bodies, seal, stated_size
from hubbub.wire.scan import intact_size, scan
from hubbub_broker.files.compaction import SLICE_BYTES, IsVital, records_of
from hubbub_broker.files.damage import set_aside
from hubbub_broker.files.disk import Disk, Unwritten, parent_of, unless_full

logger = logging.getLogger(__name__)

# A journal is compacted when it is this much longer than twice its map.
COMPACT_BYTES = 256 << 10
# `tidy` leaves this much history alone: it is read in under a millisecond.
_UNTIDY_BYTES = 16 << 10
_LOADING_SLICE_BYTES = 64 << 10


def write_whole(disk: Disk, path: str, values: dict[str, Any]) -> None:
    """Durably replace a small journal. Its record is written twice, in case one is damaged."""
    disk.replace(path, FILE_HEADER + 2 * seal(values))


class Journal:
    """The map in memory, and its file. Only one object at a time may write to a file."""

    is_vital: IsVital | None = None  # a subclass may name keys that a compaction writes twice

    def __init__(
        self, disk: Disk, path: str, *, in_slices: bool = False, as_tuples: bool = False
    ) -> None:
        """Load the file. With `in_slices`, the caller first calls `load_some` until it is done.

        With `as_tuples`, each value is loaded as a tuple, which the garbage collector passes over.
        """
        self._as_tuples = as_tuples
        self._disk = disk
        self.path = path
        self.values: dict[str, Any] = {}
        self.get = self.values.get
        self.was_damaged = False
        # If it was: the values as of the first damaged byte, and the keys that later records set.
        self.before_damage: dict[str, Any] = {}
        self.changed_after_damage: set[str] = set()
        self._is_ready = False  # whether `update` can go straight to its append
        self._size = 0  # of the file, or of what has been loaded so far
        self._compact_at = COMPACT_BYTES
        self._stepped_at = 0  # the file's size when its compaction last went on
        self._change_count = 0  # how many changes the file holds, roughly
        disk.compactions.cancel(path)  # it would tell an earlier object of the file's new size
        if not in_slices:
            self._load_rest(disk.read_all(path))

    def load_some(self) -> bool:
        """Load a slice of the file, and return whether any is left."""
        disk, path, start = self._disk, self.path, self._size
        try:
            left = disk.size(path) - start
        except FileNotFoundError:
            left = 0
        if left > _LOADING_SLICE_BYTES:
            data = disk.read(path, start, _LOADING_SLICE_BYTES)
            if len(data) < stated_size(data, 0) < left:
                data = disk.read(path, start, stated_size(data, 0))
            if size := intact_size(data):
                self._apply_records(scan(data[:size], path).records)
                self._size += size
                return True
        self._load_rest(disk.read(path, start, left) if left else b"")
        return False

    def _load_rest(self, data: bytes) -> None:
        """Load the end of the file, and repair what a crash or damage has left there."""
        disk, path, start = self._disk, self.path, self._size
        found = scan(data, path)
        records = found.records
        if found.damage:
            earlier = scan(data[: found.damage[0][0]], path).records
            self._apply_records(earlier)
            self.before_damage, records = dict(self.values), records[len(earlier) :]
            self.changed_after_damage.update(*(x for x in bodies(records) if isinstance(x, dict)))
        self._apply_records(records)
        self._size += len(data) - found.torn_bytes
        if found.torn_bytes:
            disk.truncate(path, self._size)
        if found.damage:
            self.was_damaged = True
            damage = [(start + first, start + end) for first, end in found.damage]
            with unless_full():  # the damage then stays in the file, and is passed over again
                set_aside(disk, path, disk.read_all(path), damage)
                self._repair()
        if unwritten := disk.unwritten.get(path):
            self._remember(unwritten.changes)

    def _apply_records(self, records: bytes) -> None:
        for changes in bodies(records):
            if isinstance(changes, dict):
                if self._as_tuples:
                    changes = {key: value and tuple(value) for key, value in changes.items()}
                self._apply(changes)

    def update(self, changes: dict[str, Any]) -> None:
        """Store the changes. If that fails, nothing changes in memory either."""
        if self._size > self._compact_at or not self._is_ready or self._disk.failure:
            self._prepare_to_write()
        size = self._size
        record = seal(changes) if size else FILE_HEADER + seal(changes)
        self._disk.append(self.path, record, size)
        self._size = size + len(record)
        self._apply(changes)

    def _prepare_to_write(self) -> None:
        self._disk.check_sound()
        if self._size > self._compact_at:
            self._compact_some()
        if not self._is_ready:
            # The process that wrote the file so far may have died before its fsync.
            self._disk.note_unsynced(self.path, 0)
            self._disk.note_unsynced(parent_of(self.path))
            if unwritten := self._disk.unwritten.get(self.path):
                record = (b"" if self._size else FILE_HEADER) + seal(unwritten.changes)
                self._disk.append(self.path, record, self._size)
                self._size += len(record)
                del self._disk.unwritten[self.path]
            self._is_ready = True

    def update_or_remember(self, changes: dict[str, Any]) -> None:
        """As `update`, but if the disk fails, keep the changes in memory until it works again.

        It is for changes whose loss does no harm, so that reads go on when the disk is full.
        """
        try:
            self.update(changes)
        except OSError as error:
            logger.debug("%s was not updated: %s", self.path, error)
            self._remember(changes)

    def _remember(self, changes: dict[str, Any]) -> None:
        self._apply(changes)
        earlier = self._disk.unwritten.get(self.path)
        unwritten = earlier.changes | changes if earlier else dict(changes)
        self._disk.unwritten[self.path] = Unwritten(unwritten, self._prepare_to_write)
        self._is_ready = False

    @property
    def may_forget(self) -> bool:
        return True

    def forget(self, key: str) -> None:
        """Drop a key with no write, for an owner who would drop it again after loading."""
        del self.values[key]

    def tidy(self) -> None:
        """Begin to compact the file if it is mostly history, so that the next opening is quick."""
        is_history = self._change_count > 2 * len(self.values)
        if self._size > _UNTIDY_BYTES and is_history and not self._disk.failure:
            self._begin_compaction()

    def _apply(self, changes: dict[str, Any]) -> None:
        self._change_count += len(changes)
        for key, value in changes.items():
            if value is None:
                self.values.pop(key, None)
            else:
                self.values[key] = value

    def _compact_some(self) -> None:
        """Have the copy grow twice as fast as the file, so that it catches up under any load."""
        if self._disk.compactions.advance(self.path, 2 * (self._size - self._stepped_at)):
            self._note_step()
        else:
            self._begin_compaction()

    def _begin_compaction(self) -> None:
        self._disk.compactions.begin(self.path, self.values, self.is_vital, self._note_compacted)
        self._note_step()

    def _note_step(self) -> None:
        self._stepped_at, self._compact_at = self._size, self._size + SLICE_BYTES

    def _note_compacted(self, size: int, snapshot_size: int) -> None:
        self._size, self._change_count = size, len(self.values)
        self._compact_at = COMPACT_BYTES + 2 * snapshot_size
        if size > self._compact_at:  # that much was written meanwhile
            self._begin_compaction()

    def _repair(self) -> None:
        """Rewrite a damaged file at once."""
        try:
            self._disk.replace(self.path, b"".join(records_of(self.values, self.is_vital)))
        finally:
            # The swap may have happened even if the fsync after it failed.
            self._size = self._disk.size(self.path)
