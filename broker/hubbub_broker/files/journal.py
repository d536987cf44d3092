"""A small map that survives crashes: a file of records, each a map of changes. Nil deletes a key.

A record is written whole or not at all, so the changes of one `update` are atomic.
"""

import logging
from typing import Any

from hubbub.wire.records import FILE_HEADER, bodies, seal
from hubbub.wire.scan import scan
from hubbub_broker.files.damage import set_aside
from hubbub_broker.files.disk import Disk, parent_of

logger = logging.getLogger(__name__)

COMPACT_BYTES = 2 << 20
# Damage to one record of a compacted file costs this many keys at most.
_KEYS_PER_RECORD = 64


class Journal:
    """The map in memory, and its file. Only one object at a time may write to a file."""

    def __init__(self, disk: Disk, path: str) -> None:
        self._disk = disk
        self.path = path
        self.values: dict[str, Any] = {}
        self.get = self.values.get
        self._has_written = False
        data = disk.read_all(path)
        found = scan(data, path)
        for changes in bodies(found.records):
            if isinstance(changes, dict):
                self._apply(changes)
        self._size = len(data) - found.torn_bytes
        self._compact_at = COMPACT_BYTES
        if found.damage:
            set_aside(disk, path, data, found.damage)
            self._compact()
        elif found.torn_bytes:
            disk.truncate(path, self._size)

    def update(self, changes: dict[str, Any]) -> None:
        """Store the changes. If that fails, nothing changes in memory either."""
        if self._size > self._compact_at or not self._has_written or self._disk.failure:
            self._prepare_to_write()
        size = self._size
        record = seal(changes) if size else FILE_HEADER + seal(changes)
        self._disk.append(self.path, record, size)
        self._size = size + len(record)
        self._apply(changes)

    def _prepare_to_write(self) -> None:
        self._disk.check_sound()
        if self._size > self._compact_at:
            self._compact()
        if not self._has_written:
            # The process that wrote the file so far may have died before its fsync.
            self._disk.note_unsynced(self.path, 0)
            self._disk.note_unsynced(parent_of(self.path))
            self._has_written = True

    def update_or_remember(self, changes: dict[str, Any]) -> None:
        """As `update`, but if the disk fails, keep the changes in memory only.

        It is for changes whose loss does no harm, so that reads go on when the disk is full.
        """
        try:
            self.update(changes)
        except OSError as error:
            logger.debug("%s was not updated: %s", self.path, error)
            self._apply(changes)

    def _apply(self, changes: dict[str, Any]) -> None:
        for key, value in changes.items():
            if value is None:
                self.values.pop(key, None)
            else:
                self.values[key] = value

    def _compact(self) -> None:
        items = list(self.values.items())
        data = FILE_HEADER + b"".join(
            seal(dict(items[start : start + _KEYS_PER_RECORD]))
            for start in range(0, len(items), _KEYS_PER_RECORD)
        )
        try:
            self._disk.replace(self.path, data)
        finally:
            # The swap may have happened even if the fsync after it failed.
            self._size = self._disk.size(self.path)
        self._compact_at = COMPACT_BYTES + 2 * self._size
