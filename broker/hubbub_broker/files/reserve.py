"""A file that holds some disk space back, because freeing space takes a small write first."""

import contextlib
import errno
import os
from collections.abc import Callable

from hubbub.home import RESERVE_FILE
from hubbub_broker.files.disk import Disk

_BYTES = 64 << 10


def refill(disk: Disk) -> None:
    if not os.path.exists(RESERVE_FILE):
        with contextlib.suppress(OSError):
            # Random, so that a file system that compresses still sets the space aside.
            disk.replace(RESERVE_FILE, os.urandom(_BYTES), durable=False)


def write_even_if_full(disk: Disk, write: Callable[[], None]) -> None:
    """Call `write`. If the disk is full, give up the reserve and call it once more."""
    try:
        write()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        disk.remove(RESERVE_FILE)
        write()
