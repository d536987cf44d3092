"""A channel's `state` journal: entries in the order of their names, and the outcomes of requests.

A name's first letter says what it names: `l` a lock, `v` a value, and `r` the newest request that
changed something under one send key. A change and its request's outcome are one record. So a retry
learns what its first attempt did, whatever others have done since, and also after a crash.
"""

import heapq
from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Iterator
from typing import Any

from hubbub.errors import bad_request
from hubbub_broker.files.journal import Journal

LOCK, VALUE, _REQUEST = "l", "v", "r"
MAX_REQUESTS = 10_000

RequestId = tuple[bytes, int]  # a send key and a `seq`


class Table:
    """Entries are sequences that begin with their version. Owned by the channel's `State`."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._stored = stored = journal.values
        self.get: Callable[..., Any] = stored.get
        self._names = sorted(name for name in stored if name[0] != _REQUEST)
        # New versions stay above this even if the home's record of them has been lost.
        self.newest_loaded: int = max((stored[name][0] for name in self._names), default=0)

    @property
    def entry_count(self) -> int:
        return len(self._stored)

    def count(self, kind: str) -> int:
        locks = bisect_left(self._names, VALUE)
        return locks if kind == LOCK else len(self._names) - locks

    def under(self, prefix: str, after: str = "") -> Iterator[str]:
        """The names that begin with `prefix` and follow `after`. Do not write while iterating."""
        names = self._names
        index = max(bisect_left(names, prefix), bisect_right(names, after))
        while index < len(names) and names[index].startswith(prefix):
            yield names[index]
            index += 1

    def outcome_of(self, request: RequestId | None) -> int | None:
        """What this request returned, if it has been carried out before."""
        if request is None:
            return None
        key, seq = request
        saved = self.get(_REQUEST + key.hex())
        if saved is None:
            return None
        outcome, newest_seq, _ = saved
        if seq < newest_seq:
            raise bad_request(f"seq {seq} is older than this key's newest, {newest_seq}")
        return int(outcome) if seq == newest_seq else None

    def write(
        self,
        changes: dict[str, Any],
        request: RequestId | None = None,
        outcome: int = 0,
        now: int = 0,
    ) -> None:
        """Store the changes, all or none. None deletes an entry, which must exist."""
        stored, names = self._stored, self._names
        moved = [name for name, entry in changes.items() if entry is None or name not in stored]
        if request is not None:
            if len(stored) - len(names) >= MAX_REQUESTS:
                changes |= dict.fromkeys(self._oldest_requests())
            key, seq = request
            changes[_REQUEST + key.hex()] = (outcome, seq, now)
        self._journal.update(changes)
        for name in moved:
            if name in stored:
                insort(names, name)
            else:
                del names[bisect_left(names, name)]

    def _oldest_requests(self) -> list[str]:
        times = {name: saved[-1] for name, saved in self._stored.items() if name[0] == _REQUEST}
        return heapq.nsmallest(MAX_REQUESTS // 10, times, key=times.__getitem__)
