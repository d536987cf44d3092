"""Which of a group's waiting jobs may be handed out, and to whom. It all follows from the entries.

A job with an order key has its turn when it is the oldest unfinished job of that key, and no other
is held. A job with addressees has its turn only with them.

The heaps here may hold jobs that have moved on, which are dropped when they reach the top.
"""

from collections.abc import Mapping
from heapq import heappop, heappush

from hubbub_broker.queues.entries import HELD, UNFINISHED, Entry

_SPARE_ITEMS = 256


class Turns:
    """Owned by a group, which tells it of each job that begins to wait or has an order key."""

    def __init__(self, entries: Mapping[int, Entry], waiting: Mapping[int, Entry]) -> None:
        self._entries, self._waiting = entries, waiting
        self._oldest: list[int] = []  # of all the waiting jobs
        # The jobs that have their turn, by each addressee's alias key, or under None.
        self._ready: dict[str | None, list[int]] = {}
        self._pushes = 0  # since the heaps above were last rebuilt
        self.by_key: dict[str, list[int]] = {}  # the unfinished jobs of each order key
        self._held: dict[str, int] = {}  # by order key
        # The addressees for whom a job has become ready. Whoever wakes their claims clears this.
        self.called: set[str] = set()

    def note(self, id: int, old: Entry | None, new: Entry | None) -> None:
        """Take in a change that the entries already show."""
        if id in self._waiting:
            heappush(self._oldest, id)
            self._pushes += 1
        if (entry := new or old) and entry.order_key:
            self._note_in_order(entry.order_key, id, old, new)
        else:
            self._offer(id)
        if self._pushes > 4 * len(self._waiting) + _SPARE_ITEMS:
            self._rebuild()

    def note_run(self, ids: list[int]) -> None:
        """Take in new waiting jobs of one order key, which the entries already show."""
        oldest = self._oldest
        line = self.by_key.setdefault(self._waiting[ids[0]].order_key or "", [])
        for id in ids:
            heappush(oldest, id)
            heappush(line, id)
        self._pushes += len(ids)
        self._offer(ids[0])

    def _note_in_order(self, key: str, id: int, old: Entry | None, new: Entry | None) -> None:
        line, entries = self.by_key.setdefault(key, []), self._entries
        is_new = not (old and old.order_key and old.state in UNFINISHED)
        if is_new:
            heappush(line, id)
        if new and new.state == HELD:
            self._held[key] = id
            return
        if self._held.get(key) == id:
            del self._held[key]
        while line and not ((first := entries.get(line[0])) and first.state in UNFINISHED):
            heappop(line)
        if not line:
            del self.by_key[key]
        elif not is_new or line[0] == id:
            self._offer(line[0])

    def _has_turn(self, id: int) -> bool:
        if (entry := self._waiting.get(id)) is None:
            return False
        key = entry.order_key
        return not key or (key not in self._held and self.by_key[key][0] == id)

    def _offer(self, id: int) -> None:
        if self._has_turn(id):
            to = self._waiting[id].to
            self.called.update(to)
            for each in to or (None,):
                heappush(self._ready.setdefault(each, []), id)
            self._pushes += 1

    def _rebuild(self) -> None:
        """Drop what has moved on from below the tops, and from heaps that nobody asks for."""
        self._oldest, self._pushes = sorted(self._waiting), 0
        ready = {key: sorted(filter(self._has_turn, {*x})) for key, x in self._ready.items()}
        self._ready = {key: heap for key, heap in ready.items() if heap}

    def next_for(self, worker_key: str | None) -> int | None:
        """The oldest job that the worker with this alias key may be given."""
        found = None
        for key in (None, worker_key):
            heap = self._ready.get(key)
            while heap and not (self._has_turn(heap[0]) and self._is_under(key, heap[0])):
                heappop(heap)
            if heap and (found is None or heap[0] < found):
                found = heap[0]
        return found

    def _is_under(self, key: str | None, id: int) -> bool:
        """An entry that an earlier version stored learns of its addressees after it is filed."""
        return key is not None or not self._waiting[id].to

    def oldest(self) -> int | None:
        """The oldest waiting job, whether or not it has its turn."""
        heap = self._oldest
        while heap and heap[0] not in self._waiting:
            heappop(heap)
        return heap[0] if heap else None
