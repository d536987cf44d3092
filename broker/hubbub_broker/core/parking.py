"""Requests that wait for something, in the order in which they came. No sockets and no clock."""

import heapq
import itertools
import math
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from hubbub.errors import Refused
from hubbub_broker.core.requests import Park, Request

MAX_PARKED = 20_000
MAX_PARKED_PER_PEER = 64
MAX_PARKED_BYTES = 64 << 20
# A client that wants to wait longer asks again, so one that has gone is soon forgotten.
LONGEST_WAIT_SECONDS = 20.0


class Parked(NamedTuple):
    number: int
    request: Request
    park: Park


class Parking:
    """Owned by the broker, which runs the requests again."""

    def __init__(self) -> None:
        self._by_number: dict[int, Parked] = {}
        self._by_wait_key: dict[Hashable, dict[int, Parked]] = {}
        self._by_connection: dict[Hashable, dict[int, Parked]] = {}
        # This heap holds numbers and not requests, because answered ones stay in it for a while.
        self._deadlines: list[tuple[float, int]] = []
        self.next_deadline = math.inf  # no request is due before this
        self._numbers = itertools.count()
        self._bytes = 0

    @property
    def count(self) -> int:
        return len(self._by_number)

    def polled_keys(self) -> list[Hashable]:
        """The wait keys of the requests that must also be run again as time passes."""
        return [
            key for key, queue in self._by_wait_key.items() if next(iter(queue.values())).park.polls
        ]

    def add(self, request: Request, park: Park, now: float) -> None:
        connection = request.peer.connection
        count = len(self._by_number)
        if (
            count >= MAX_PARKED
            or len(self._by_connection.get(connection, ())) >= MAX_PARKED_PER_PEER
            or self._bytes + request.size > MAX_PARKED_BYTES
        ):
            raise Refused("busy", f"{count:,} requests are waiting already; try again")
        if len(self._deadlines) > 2 * count + 64:
            self._deadlines = sorted(each for each in self._deadlines if each[1] in self._by_number)
        number = next(self._numbers)
        parked = self._by_number[number] = Parked(number, request, park)
        self._by_wait_key.setdefault(park.wait_key, {})[number] = parked
        self._by_connection.setdefault(connection, {})[number] = parked
        heapq.heappush(self._deadlines, (now + min(park.timeout, LONGEST_WAIT_SECONDS), number))
        self.next_deadline = self._deadlines[0][0]
        self._bytes += request.size

    def first(self, wait_key: Hashable) -> Parked | None:
        queue = self._by_wait_key.get(wait_key)
        return next(iter(queue.values())) if queue else None

    def remove(self, parked: Parked) -> None:
        number, request, park = parked
        del self._by_number[number]
        _discard(self._by_wait_key, park.wait_key, number)
        _discard(self._by_connection, request.peer.connection, number)
        self._bytes -= request.size

    def forget(self, connection: Hashable) -> None:
        """Drop the requests of a connection that has ended."""
        for parked in list(self._by_connection.get(connection, {}).values()):
            self.remove(parked)

    def expired(self, now: float) -> Iterator[Parked]:
        """Take out the requests whose time is up."""
        while self._deadlines and self._deadlines[0][0] <= now:
            if parked := self._by_number.get(heapq.heappop(self._deadlines)[1]):
                self.remove(parked)
                yield parked
        self.next_deadline = self._deadlines[0][0] if self._deadlines else math.inf


def _discard(groups: dict[Hashable, dict[int, Parked]], key: Hashable, number: int) -> None:
    group = groups[key]
    del group[number]
    if not group:
        del groups[key]
