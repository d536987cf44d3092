"""Replaces a long journal by a short copy, without making anyone wait.

1. A snapshot of the journal's map is written to the copy, a slice at a time. After it come the
   records that the journal has gained since. The journal is written to as usual meanwhile.
2. Once the snapshot is complete, the copy joins a round of background fsyncs. From then on it
   catches up before every fsync of the journal, and has the same fsync.
3. When that round has succeeded, the copy holds durably all that the journal does, and takes its
   name. So whichever of the two a crash or a power loss leaves, nothing promised is missing.
"""

import contextlib
import logging
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from time import monotonic
from typing import Any, Protocol

from msgpack import Packer

from hubbub.wire.records import FILE_HEADER, seal

logger = logging.getLogger(__name__)

COPY_SUFFIX = ".short~"
SLICE_BYTES = 32 << 10
_TICK_SECONDS = 0.003
# All may end in one tick, which takes a few system calls for each.
_MOST_AT_ONCE = 32
# Damage to one record of a compacted file costs this many keys at most.
_KEYS_PER_RECORD = 64

IsVital = Callable[[str], bool]


class Files(Protocol):
    """What a compaction needs of the `Disk`, which owns it."""

    def size(self, path: str) -> int: ...
    def read(self, path: str, position: int, size: int) -> bytes: ...
    def append(self, path: str, data: bytes, end: int) -> None: ...
    def swap(self, source: str, target: str) -> None: ...
    def remove(self, path: str) -> None: ...


def records_of(values: dict[str, Any], is_vital: IsVital | None = None) -> Iterator[bytes]:
    """The pieces of a journal that holds a map and no history.

    Vital keys are written twice, so that damage to one record loses none of them.
    """
    yield FILE_HEADER
    if is_vital:
        yield from _records(item for item in values.items() if is_vital(item[0]))
    yield from _records(values.items())


def _records(items: Iterable[tuple[str, Any]]) -> Iterator[bytes]:
    pack, size, changes = Packer().pack, 0, {}
    for key, value in items:
        changes[key] = value
        size += len(key) + len(pack(value))
        if len(changes) == _KEYS_PER_RECORD or size > SLICE_BYTES:
            yield seal(changes)
            size, changes = 0, {}
    if changes:
        yield seal(changes)


class _Copy:
    """One compaction that is under way."""

    def __init__(
        self, disk: Files, path: str, records: Iterator[bytes], on_swap: Callable[[int, int], None]
    ) -> None:
        self._disk, self._source, self.on_swap = disk, path, on_swap
        self.path = path + COPY_SUFFIX
        self._records = records
        self._copied_upto = disk.size(path)  # a position in the journal
        self._lacking = 0  # of the journal's bytes, as of the last write
        self.size = 0
        self.snapshot_size = 0  # until the snapshot is complete
        self.is_syncing = False

    def write(self, amount: float) -> None:
        """Add about so many bytes, or all that the copy lacks if that is less."""
        pieces = []
        while amount > 0 and not self.snapshot_size:
            if record := next(self._records, None):
                pieces.append(record)
                amount -= len(record)
            else:
                self.snapshot_size = self.size + sum(map(len, pieces))
        self._lacking = self._disk.size(self._source) - self._copied_upto
        if (count := int(min(amount, self._lacking))) > 0:
            pieces.append(self._disk.read(self._source, self._copied_upto, count))
            self._copied_upto += count
            self._lacking -= count
        if data := b"".join(pieces):
            self._disk.append(self.path, data, self.size)
            self.size += len(data)

    def has_caught_up(self) -> bool:
        return self.snapshot_size > 0 and not self._lacking

    def swap(self) -> None:
        self.write(math.inf)
        self._disk.swap(self.path, self._source)


class Compactions:
    """The compactions that are under way, by the path of the journal. Owned by the disk.

    One that fails is given up, which leaves its journal as it was.
    """

    def __init__(self, disk: Files) -> None:
        self._disk = disk
        self._copies: dict[str, _Copy] = {}

    def __len__(self) -> int:
        return len(self._copies)

    def begin(
        self,
        path: str,
        values: dict[str, Any],
        is_vital: IsVital | None,
        on_swap: Callable[[int, int], None],
    ) -> None:
        """Begin, if there is room for one more. `on_swap` gets the sizes of file and snapshot."""
        if path not in self._copies and len(self._copies) < _MOST_AT_ONCE:
            with self._or_give_up(path):
                self._disk.remove(path + COPY_SUFFIX)  # a crash may have left one
                records = records_of(values.copy(), is_vital)
                self._copies[path] = copy = _Copy(self._disk, path, records, on_swap)
                copy.write(SLICE_BYTES)

    def advance(self, path: str, amount: float) -> bool:
        """Write about so many bytes of a journal's copy. Return whether it has one."""
        if copy := self._copies.get(path):
            with self._or_give_up(path):
                copy.write(amount)
        return copy is not None

    def cancel(self, path: str) -> None:
        if copy := self._copies.pop(path, None):
            with contextlib.suppress(OSError):
                self._disk.remove(copy.path)

    def forget_under(self, path: str) -> None:
        for each in [each for each in self._copies if f"{each}/".startswith(f"{path}/")]:
            del self._copies[each]

    def catch_up(self, seconds: float = _TICK_SECONDS) -> None:
        deadline = monotonic() + seconds
        for path, copy in list(self._copies.items()):
            while path in self._copies and monotonic() < deadline and not copy.has_caught_up():
                self.advance(path, SLICE_BYTES)

    def before_round(self) -> None:
        for path, copy in list(self._copies.items()):
            if copy.is_syncing or copy.has_caught_up():
                copy.is_syncing = True
                self.advance(path, math.inf)

    def before_sync(self, paths: Collection[str]) -> list[str]:
        """Return the copies that must have the same fsync as some paths."""
        due = [path for path, copy in self._copies.items() if copy.is_syncing and path in paths]
        for path in due:
            self.advance(path, math.inf)
        return [path + COPY_SUFFIX for path in due]

    def after_round(self) -> None:
        """Call it when a round has succeeded, and before the next begins."""
        for path, copy in list(self._copies.items()):
            if copy.is_syncing:
                with self._or_give_up(path):
                    copy.swap()
                    del self._copies[path]
                    copy.on_swap(copy.size, copy.snapshot_size)

    @contextlib.contextmanager
    def _or_give_up(self, path: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            logger.debug("%s was not compacted: %s", path, error)
            self.cancel(path)
