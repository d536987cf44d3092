"""Gives out the numbers that serve as versions, as locks' tokens and as places in a line.

A number is never given out twice in a home, whatever is deleted, closed or lost with the power. A
ceiling is durable before any number below it is used, and the next broker begins at that ceiling.
"""

from hubbub.home import VERSIONS_FILE
from hubbub_broker.files.disk import Disk
from hubbub_broker.files.journal import Journal, write_whole

# Raising the ceiling waits for the disk, so each raise is larger than the last.
_FIRST_STRIDE = 1000
_LONGEST_STRIDE = 10_000_000
_STRIDE_GROWTH = 100


class Versions:
    """The one counter of a home. Owned by the broker. It touches no file until it is used."""

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._last = self._ceiling = 0
        self._stride = _FIRST_STRIDE

    def take(self, above: int) -> int:
        """Return a new number, which is also higher than `above`."""
        version = max(self._last, above) + 1
        if version > self._ceiling:
            self._disk.check_sound()
            if not self._ceiling:
                version = max(version, Journal(self._disk, VERSIONS_FILE).get("ceiling", 0) + 1)
            ceiling = version - 1 + self._stride
            write_whole(self._disk, VERSIONS_FILE, {"ceiling": ceiling})
            self._ceiling = ceiling
            self._stride = min(self._stride * _STRIDE_GROWTH, _LONGEST_STRIDE)
        self._last = version
        return version
