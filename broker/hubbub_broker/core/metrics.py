"""Counts of what the broker has done since it started, and of what its process holds open."""

import contextlib
import os
import resource
import socket
from bisect import bisect_left
from itertools import accumulate
from typing import Any

# The upper bounds of the commit latency histogram: 1, 2 and 5 in each decade from 1 µs to 5 s.
_BOUNDS_SECONDS = tuple(float(f"{step}e{power}") for power in range(-6, 1) for step in (1, 2, 5))


class Metrics:
    def __init__(self) -> None:
        self._commit_seconds = 0.0
        self._committed_bytes = 0
        self._commits = [0] * (len(_BOUNDS_SECONDS) + 1)

    def count_commit(self, seconds: float, size: int) -> None:
        """Called for each channel of each commit, so it must stay cheap."""
        self._commits[bisect_left(_BOUNDS_SECONDS, seconds)] += 1
        self._commit_seconds += seconds
        self._committed_bytes += size

    def report(self) -> dict[str, Any]:
        *within, commits = accumulate(self._commits)

        def bound_of(share: float) -> float | None:
            """None if there has been no commit, or if the quantile is past the last bound."""
            place = bisect_left(within, commits * share)
            return _BOUNDS_SECONDS[place] if commits and place < len(within) else None

        return {
            "commits": commits,
            "committed_bytes": self._committed_bytes,
            "commit_seconds": {
                "sum": self._commit_seconds,
                "p50": bound_of(0.5),
                "p99": bound_of(0.99),
                "buckets": list(zip(_BOUNDS_SECONDS, within, strict=True)),
            },
        }


def count_descriptors() -> dict[str, int]:
    """libzmq does not tell how many peers a socket has, but each is one of our descriptors."""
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
