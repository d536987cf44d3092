"""Requests that wait for something, in the order in which they came. No sockets and no clock."""

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Any

from hubbub.errors import Refused
from hubbub_broker.core.requests import Park, Request

MAX_PARKED = 20_000
MAX_PARKED_PER_PEER = 64
MAX_PARKED_BYTES = 64 << 20
# A client that wants to wait longer asks again, so one that has gone is soon forgotten.
LONGEST_WAIT_SECONDS = 20.0


class Parking:
    def __init__(self) -> None:
        self._waiting: dict[Hashable, dict[int, tuple[Request, Any]]] = {}
        # Holds numbers, not requests: an entry stays until its deadline even when answered.
        self._deadlines: list[tuple[float, int, Hashable]] = []
        self._numbers = itertools.count()
        self.count = 0
        self._bytes = 0
        self._count_by_peer: Counter[object] = Counter()

    @property
    def topics(self) -> list[Hashable]:
        return list(self._waiting)

    @property
    def next_deadline(self) -> float:
        return self._deadlines[0][0] if self._deadlines else math.inf

    def add(self, request: Request, park: Park, now: float) -> None:
        peer = (request.origin, request.peer)
        if (
            self.count >= MAX_PARKED
            or self._count_by_peer[peer] >= MAX_PARKED_PER_PEER
            or self._bytes + request.size > MAX_PARKED_BYTES
        ):
            raise Refused("busy", f"{self.count:,} requests are waiting already; try again")
        if len(self._deadlines) > 2 * self.count + 1024:
            self._drop_stale_deadlines()
        number = next(self._numbers)
        self._waiting.setdefault(park.topic, {})[number] = (request, park.otherwise)
        deadline = now + min(park.timeout, LONGEST_WAIT_SECONDS)
        heapq.heappush(self._deadlines, (deadline, number, park.topic))
        self.count += 1
        self._count_by_peer[peer] += 1
        self._bytes += request.size

    def _drop_stale_deadlines(self) -> None:
        self._deadlines = [
            entry for entry in self._deadlines if entry[1] in self._waiting.get(entry[2], ())
        ]
        heapq.heapify(self._deadlines)

    def first(self, topic: Hashable) -> tuple[int, Request] | None:
        for number, (request, _) in self._waiting.get(topic, {}).items():
            return number, request
        return None

    def remove(self, topic: Hashable, number: int) -> tuple[Request, Any]:
        entry = self._waiting[topic].pop(number)
        if not self._waiting[topic]:
            del self._waiting[topic]
        self.count -= 1
        self._bytes -= entry[0].size
        peer = (entry[0].origin, entry[0].peer)
        self._count_by_peer[peer] -= 1
        if not self._count_by_peer[peer]:
            del self._count_by_peer[peer]
        return entry

    def expired(self, now: float) -> Iterator[tuple[Request, Any]]:
        """Take out the requests whose time is up, each with the result that it is owed."""
        while self._deadlines and self._deadlines[0][0] <= now:
            _, number, topic = heapq.heappop(self._deadlines)
            if number in self._waiting.get(topic, ()):
                yield self.remove(topic, number)
