"""Gives out a channel's ids so that none ever names two messages, whatever becomes of the log.

Two facts are kept beside the log:

- The *ceiling*, in the channel's `meta`, is durable before any id below it is given out. After
  power loss, ids resume there.
- The *mark* is the next id, with the machine's boot id. It is never fsynced, so it is believed only
  in the boot that wrote it. It is written when a burst of sends ends, and at each tick during
  one. After a kill without a reboot, ids resume at the mark, and need not jump to the ceiling.

With `fsync = "always"` the log itself is durable first, and no ceiling is raised. A shared channel
needs none either, since its stream decides its ids.
"""

import contextlib
import logging
import subprocess
import sys
import uuid
from functools import cache

from hubbub.errors import too_large
from hubbub.wire import MAX_ID
from hubbub.wire.records import FILE_HEADER, seal
from hubbub_broker.channels.meta import Meta
from hubbub_broker.files import record_file
from hubbub_broker.files.disk import Disk, parent_of

logger = logging.getLogger(__name__)

_FIRST_STRIDE = 1 << 12
_LONGEST_STRIDE = 1 << 22
_STRIDE_GROWTH = 32


@cache
def boot_id() -> str:
    """If a sandbox hides the boot's id, this process counts as a boot of its own.

    That is safe: after a kill, ids jump to the ceiling as they do after power loss.
    """
    try:
        if sys.platform == "darwin":
            command = ["/usr/sbin/sysctl", "-n", "kern.bootsessionuuid"]
            found = subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True)
        else:
            with open("/proc/sys/kernel/random/boot_id") as file:
                found = file.read().strip()
        uuid.UUID(found.strip())
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        logger.warning("cannot read the boot id, so ids will skip after a crash: %s", error)
        # A mark is overwritten in place, so this is as long as the real one, with sysctl's newline.
        return str(uuid.uuid4()) + ("\n" if sys.platform == "darwin" else "")
    return found


class Ids:
    """The id counter of one channel. Owned by the channel."""

    def __init__(
        self, disk: Disk, folder: str, meta: Meta, floor: int, *, needs_ceiling: bool
    ) -> None:
        """`floor` is the lowest id that the log and the channel's past leave free."""
        self._disk = disk
        self._folder = folder
        self._meta = meta
        self._mark_path = f"{folder}/mark"
        self._stride = _FIRST_STRIDE  # how far ahead the next ceiling is set, before the cap
        # The highest ceiling known to be durable, and the id at which to begin raising it.
        self._durable_below = 0 if needs_ceiling else MAX_ID + 1
        self._raise_at = self._durable_below
        boot, marked = record_file.load(disk, self._mark_path) or ("", b"")
        self.next = max(floor, int.from_bytes(marked))
        self.jumped = False  # whether ids resumed at the ceiling, as they do after power loss
        if meta.shared:
            self.next = floor  # the stream sends lost messages again, under the same ids
        elif boot != boot_id() and meta.ceiling > self.next:
            self.next, self.jumped = meta.ceiling, True

    @property
    def is_at_rest(self) -> bool:
        """Whether the ceiling was lowered to the next id, which means the whole log is durable."""
        return (self._meta.ceiling or 1) == self.next

    def take(self, count: int) -> int:
        """Return the first of `count` new ids."""
        first = self.next
        if first + count > self._raise_at:
            self._raise_ceiling(count)
        self.next = first + count
        return first

    def _raise_ceiling(self, count: int) -> None:
        needed = self.next + count
        if needed > MAX_ID:
            raise too_large("the channel", needed, MAX_ID, "ids")
        # A sender of large batches would otherwise reach the ceiling, and wait for another fsync,
        # within a few sends.
        stride = min(max(self._stride, _FIRST_STRIDE * count), _LONGEST_STRIDE)
        ceiling = needed + stride
        # Only the first raise writes a mark. At a later one, `next` may include staged ids whose
        # write then fails.
        if not self._durable_below:
            self._write_mark()
        self._meta.update(ceiling=ceiling)
        if needed > self._durable_below:
            self._disk.sync_now([self._meta.path, self._folder, parent_of(self._folder)])
            self._durable_below = ceiling
        else:  # the old ceiling still has room, so the fsync can happen in the background
            self._disk.after_sync(lambda: self._confirm(ceiling))
        self._raise_at = min(self._durable_below, ceiling - stride // 2)
        self._stride = stride * _STRIDE_GROWTH

    def _confirm(self, ceiling: int) -> None:
        if self._meta.ceiling == ceiling:
            self._durable_below = ceiling
            self._raise_at = (self.next + ceiling) // 2

    def _write_mark(self) -> None:
        mark = seal([boot_id(), self.next.to_bytes(8)])
        self._disk.overwrite_volatile(self._mark_path, FILE_HEADER + mark)

    def mark(self) -> None:
        """Note the ids given out so far. The log knows them too, unless it is damaged later."""
        with contextlib.suppress(OSError):
            self._write_mark()

    def lower_ceiling(self) -> None:
        """Call when the whole log is durable, so that a reboot leaves no gap in the ids."""
        if not self.is_at_rest:
            self.mark()
            if self._durable_below <= MAX_ID:
                self._durable_below = self._raise_at = 0
            self._stride = _FIRST_STRIDE
            self._meta.update(ceiling=self.next)
