"""A file that holds some disk space back, for the small writes that freeing space may take."""

import contextlib
import os
from collections.abc import Callable

from hubbub.home import RESERVE_FILE
from hubbub_broker.files.disk import Disk, is_full

_BYTES = 64 << 10


def refill() -> None:
    """Take back as much of the reserve as there is room for."""
    with contextlib.suppress(OSError), open(RESERVE_FILE, "ab", buffering=0) as file:
        if (missing := _BYTES - file.tell()) > 0:
            # Random, so that a file system that compresses still sets the space aside.
            file.write(os.urandom(missing))


def write_even_if_full(disk: Disk, write: Callable[[], None]) -> None:
    """Call `write`. If the disk is full, lend it the reserve and call it once more."""
    try:
        write()
    except OSError as error:
        if not is_full(error):
            raise
        disk.remove(RESERVE_FILE)
        try:
            write()
        finally:
            refill()  # at once, or the next sender would take what is left
