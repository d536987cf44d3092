"""Counts of what the broker has done since it started, and of what its process holds open."""

import contextlib
import os
import resource
import socket
from bisect import bisect_left
from itertools import accumulate
from typing import Any

# The upper bounds of the write latency histogram: 1, 2 and 5 in each decade from 1 µs to 5 s.
_BOUNDS_SECONDS = tuple(float(f"{step}e{power}") for power in range(-6, 1) for step in (1, 2, 5))


class Metrics:
    """Counts writes to the logs, which `stats` reports as commits. Owned by the broker."""

    def __init__(self) -> None:
        # The gates count here, so that the counts outlast a gate that is replaced.
        self.turned_away = {"refused_connections": 0, "dropped_replies": 0, "dropped_frames": 0}
        self._write_seconds = 0.0
        self._written_bytes = 0
        self._writes = [0] * (len(_BOUNDS_SECONDS) + 1)

    def count_write(self, seconds: float, size: int) -> None:
        """Called for each channel of each write, so it must stay cheap."""
        self._writes[bisect_left(_BOUNDS_SECONDS, seconds)] += 1
        self._write_seconds += seconds
        self._written_bytes += size

    def report(self) -> dict[str, Any]:
        *within, writes = accumulate(self._writes)

        def bound_of(quantile: float) -> float | None:
            """None if there has been no write, or if the quantile is past the last bound."""
            index = bisect_left(within, writes * quantile)
            return _BOUNDS_SECONDS[index] if writes and index < len(within) else None

        return {
            **self.turned_away,
            "commits": writes,
            "committed_bytes": self._written_bytes,
            "commit_seconds": {
                "sum": self._write_seconds,
                "p50": bound_of(0.5),
                "p99": bound_of(0.99),
                "buckets": list(zip(_BOUNDS_SECONDS, within, strict=True)),
            },
        }


def count_descriptors() -> dict[str, int]:
    """Count descriptors, and the connections among them: libzmq has no count of its peers."""
    descriptors = [int(name) for name in os.listdir("/dev/fd")]
    return {
        "connections": sum(map(_is_connection, descriptors)),
        "descriptors": len(descriptors) - 1,  # the listing held one itself
        "descriptor_limit": resource.getrlimit(resource.RLIMIT_NOFILE)[0],
    }


def _is_connection(descriptor: int) -> bool:
    with contextlib.suppress(OSError):
        borrowed = socket.socket(fileno=descriptor)
        try:
            # A listening socket has no peer, and half of a socket pair has no name.
            borrowed.getpeername()
            return bool(borrowed.getsockname())
        finally:
            borrowed.detach()
    return False
