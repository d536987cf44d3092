"""Requests that wait for something, in the order in which they came. No sockets and no clock."""

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

from hubbub.errors import Refused
from hubbub_broker.core.requests import Park, Request

MAX_PARKED = 20_000
MAX_PARKED_PER_PEER = 64
MAX_PARKED_BYTES = 64 << 20
# A client that wants to wait longer asks again, so one that has gone is soon forgotten.
LONGEST_WAIT_SECONDS = 20.0
_ALARM = -1  # stands in the heap where a request's number would


class Parking:
    """Waiting requests by wait key and deadline. Owned by the broker, which retries them."""

    def __init__(self) -> None:
        self._by_number: dict[int, Request] = {}
        self._by_wait_key: defaultdict[Hashable, dict[int, Request]] = defaultdict(dict)
        self._by_connection: defaultdict[Hashable, dict[int, Request]] = defaultdict(dict)
        # A heap of (deadline, number). Answered requests stay in it for a while, so it holds their
        # numbers rather than keeping the requests in memory.
        self._deadlines: list[tuple[float, int]] = []
        self.next_deadline = math.inf  # no request is due before this
        # When to wake some keys. Each has an item in the heap too, which only ends the sleep.
        self._alarms: dict[Hashable, float] = {}
        self._numbers = itertools.count()
        self._bytes = 0

    @property
    def count(self) -> int:
        return len(self._by_number)

    def polled_keys(self) -> list[Hashable]:
        """The wait keys of the requests that are also retried at each tick."""
        return [
            key for key, queue in self._by_wait_key.items() if next(iter(queue.values())).park.polls
        ]

    def add(self, request: Request, park: Park, now: float) -> None:
        connection = request.peer.connection
        count, size = len(self._by_number), self._bytes + request.size
        if (
            count >= MAX_PARKED
            or size > MAX_PARKED_BYTES
            or len(of_peer := self._by_connection[connection]) >= MAX_PARKED_PER_PEER
        ):
            raise Refused("busy", f"{count:,} requests are waiting already; try again")
        request.park, self._bytes = park, size
        request.number = number = next(self._numbers)
        self._by_number[number] = of_peer[number] = request
        self._by_wait_key[park.wait_key][number] = request
        deadlines = self._deadlines
        if len(deadlines) > 2 * count + 64:
            live = [each for each in deadlines if each[1] in self._by_number]
            deadlines[:] = sorted(live + [(due, _ALARM) for due in self._alarms.values()])
        heapq.heappush(deadlines, (now + min(park.timeout, LONGEST_WAIT_SECONDS), number))
        self.next_deadline = deadlines[0][0]

    def set_alarm(self, wait_key: Hashable, due: float) -> None:
        """Have `rung` give a key at this time, unless it will do so sooner."""
        if due < self._alarms.get(wait_key, math.inf):
            self._alarms[wait_key] = due
            heapq.heappush(self._deadlines, (due, _ALARM))
            self.next_deadline = self._deadlines[0][0]

    def rung(self, now: float) -> list[Hashable]:
        """Take out the alarms whose time has come, and return their keys."""
        keys = [key for key, due in self._alarms.items() if due <= now]
        for key in keys:
            del self._alarms[key]
        return keys

    def waiting(self, wait_key: Hashable) -> Iterable[Request]:
        return self._by_wait_key.get(wait_key, {}).values()

    def first(self, wait_key: Hashable) -> Request | None:
        queue = self._by_wait_key.get(wait_key)
        return next(iter(queue.values())) if queue else None

    def remove(self, request: Request) -> bool:
        """Take a request out, and return whether others wait under the same key."""
        number, wait_key = request.number, request.park.wait_key
        connection = request.peer.connection
        queue, of_peer = self._by_wait_key[wait_key], self._by_connection[connection]
        del self._by_number[number], queue[number], of_peer[number]
        self._bytes -= request.size
        if not of_peer:
            del self._by_connection[connection]
        if queue:
            return True
        del self._by_wait_key[wait_key]
        return False

    def forget(self, connection: Hashable) -> None:
        """Drop the requests of a connection that has ended."""
        for request in list(self._by_connection.get(connection, {}).values()):
            self.remove(request)

    def expired(self, now: float) -> Iterator[Request]:
        """Take out the requests whose time is up."""
        while self._deadlines and self._deadlines[0][0] <= now:
            if request := self._by_number.get(heapq.heappop(self._deadlines)[1]):
                self.remove(request)
                yield request
        self.next_deadline = self._deadlines[0][0] if self._deadlines else math.inf
