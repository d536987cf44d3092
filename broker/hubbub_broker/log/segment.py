"""One file of a log, named for its first id: a header, then batches. Its index sits beside it.

Opening trusts the part that the index file covers. Each read verifies what it returns, so damage
there is found when it matters, and a large log opens at once.
"""

import logging
from collections.abc import Callable

from hubbub.wire.records import FILE_HEADER, batch_heads, is_intact
from hubbub_broker.files import record_file
from hubbub_broker.files.disk import Disk, parent_of
from hubbub_broker.log.index import Index
from hubbub_broker.log.recovery import index_tail, salvage

logger = logging.getLogger(__name__)


class Segment:
    """One segment file and its index. Owned by the log."""

    def __init__(self, disk: Disk, path: str) -> None:
        self._disk = disk
        self.path = path
        self._index_path = path.removesuffix(".log") + ".idx"
        self.index = Index()
        self.saved_bytes = 0  # how much of the segment its index file covers
        self._is_removed = False

    @classmethod
    def open(cls, disk: Disk, path: str, *, newest: bool) -> "Segment":
        segment = cls(disk, path)
        if saved := record_file.load(disk, segment._index_path):
            if saved["size"] <= disk.size(path):
                segment.index = Index.load(saved)
                segment.saved_bytes = saved["size"]
            else:
                logger.error("%s is shorter than the %d bytes it had", path, saved["size"])
                segment._discard_index_file()
        if not index_tail(disk, path, segment.index, may_be_torn=newest):
            segment._salvage()
        return segment

    def append(self, batches: bytes) -> None:
        index = self.index
        if index.size:
            self._disk.append(self.path, batches, index.size)
        else:
            self._disk.append(self.path, FILE_HEADER + batches, 0)
            index.size = len(FILE_HEADER)
        index.add(batches)

    def read(self, first_id: int, last_id: int | None, max_bytes: int) -> tuple[bytes, int] | None:
        """Return batches as `Log.read` does, or None if it found damage and the segment changed."""
        start, last_block, end = self.index.span(first_id, last_id, max_bytes)
        try:
            data = self._disk.read(self.path, start, end - start)
        except FileNotFoundError:
            data = b""
        if len(data) != end - start or not is_intact(data):
            self._salvage()
            return None
        for begin, batch_id, count, _ in batch_heads(data):  # noqa: B007
            if batch_id + count > first_id:
                break
        else:  # `first_id` is in a gap at the end of these blocks
            return self.read(self.index.next_block_id(end), last_id, max_bytes)
        upto = 0
        for position, batch_id, count, _ in batch_heads(data, max(begin, last_block - start)):
            if upto and last_id is not None and batch_id > last_id:
                return data[begin:position], upto
            upto = batch_id + count - 1
        return data[begin:], upto

    def prepare_index_save(self) -> Callable[[], None]:
        """Return an action that saves the index as it is now, to call once that much is durable."""
        index, size = self.index, self.index.size
        data = record_file.encode(self.index.dump())

        def save() -> None:
            if self.index is index:
                self._disk.replace(self._index_path, data, durable=False)
                self.saved_bytes = size

        return save

    def _salvage(self) -> None:
        self._discard_index_file()
        self.index = salvage(self._disk, self.path)

    def _discard_index_file(self) -> None:
        # The removal is made durable. If the index came back after the segment had grown again, it
        # would be trusted.
        self._disk.remove(self._index_path)
        self._disk.sync_now([parent_of(self.path)])
        self.saved_bytes = 0

    def remove(self) -> None:
        if self._is_removed:  # its path may name another segment by now
            return
        self._disk.remove(self._index_path)
        self._disk.remove(self.path)
        self.index, self._is_removed = Index(), True
