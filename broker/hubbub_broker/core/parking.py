"""Requests that the broker holds until it can answer them. No sockets and no clock.

The life of a parked request:

1. Its handler finds nothing to give, and returns a `Park`. The request is filed under the park's
   *wait key*, behind any others that have the same key, and the key begins to watch its *events*.
2. Something wakes the key: a verb that names it, an event such as a new message, or an alarm.
3. The broker calls the handlers of the key's requests again, oldest first, until one still has
   nothing to give. So a handler is the only place that decides, and a needless waking is harmless.
4. The request leaves when it is answered, when its time is up, or when its caller has gone. The
   watches and the alarm of a key go with its last request.

Nothing here is polled, so a request that nobody wakes costs no time.
"""

import heapq
import itertools
import math
from collections.abc import Hashable, Iterable, Iterator

from hubbub.errors import Refused
from hubbub_broker.core.footprint import footprint
from hubbub_broker.core.requests import Park, Request

MAX_PARKED = 40_000
MAX_PARKED_PER_PEER = 20_000
MAX_PARKED_BYTES = 64 << 20
# Measuring takes time. So the first requests are charged the most that their frames could take.
_UNMEASURED_BYTES = 8 << 20
_MOST_BYTES_PER_FRAME_BYTE = 256
_SPARE_DEADLINES = 256
# A client that wants to wait longer asks again, so one that has gone is soon forgotten.
LONGEST_WAIT_SECONDS = 20.0


class ClaimLine(tuple[str, str, tuple[str, ...]]):
    """The wait key `("claim", group, channels)`, which all claims on the same queues share."""

    __slots__ = ()


def change_of(channel: str) -> Hashable:
    """The event of a channel's being closed, reset, archived or shared."""
    return "changed", channel, None


class Parking:
    """Waiting requests by wait key, connection and deadline. Owned by the broker."""

    def __init__(self) -> None:
        self._by_number: dict[int, Request] = {}
        self.by_wait_key: dict[Hashable, dict[int, Request]] = {}
        # By connection, and then by ref. A request whose ref is in use is its own key.
        self._by_connection: dict[Hashable, dict[Hashable, Request]] = {}
        # By event, the wait keys that watch it, each with the number of its requests that do.
        self.watchers: dict[Hashable, dict[Hashable, int]] = {}
        # Both heaps keep entries that no longer apply for a while, since removing one is slow.
        self._deadlines: list[tuple[float, int]] = []
        self._alarm_times: list[tuple[float, int, Hashable]] = []
        self._alarms: dict[Hashable, float] = {}
        self.next_deadline = math.inf  # no request and no alarm is due before this
        self._numbers = itertools.count(1)
        self._bytes = 0

    @property
    def count(self) -> int:
        return len(self._by_number)

    @property
    def requests(self) -> Iterable[Request]:
        return self._by_number.values()

    def add(self, request: Request, park: Park, deadline: float) -> None:
        connection, by_number, wait_key = request.peer.connection, self._by_number, park.wait_key
        count, cost = len(by_number), request.size * _MOST_BYTES_PER_FRAME_BYTE
        if (size := self._bytes + cost) > _UNMEASURED_BYTES:
            size = self._bytes + (cost := footprint(request.arguments))
        of_peer = self._by_connection.get(connection) or {}
        if count >= MAX_PARKED or size > MAX_PARKED_BYTES or len(of_peer) >= MAX_PARKED_PER_PEER:
            raise Refused("busy", f"{count:,} requests are waiting already; try again")
        request.number = number = next(self._numbers)
        request.park, request.deadline, request.cost, self._bytes = park, deadline, cost, size
        by_number[number] = of_peer[request if request.ref in of_peer else request.ref] = request
        self._by_connection[connection] = of_peer
        if wait_key in self.by_wait_key:
            self.by_wait_key[wait_key][number] = request
        else:
            self.by_wait_key[wait_key] = {number: request}
        self._watch(request, park)
        deadlines = self._deadlines
        if len(deadlines) > 2 * count + _SPARE_DEADLINES:
            deadlines[:] = sorted((each.deadline, each.number) for each in by_number.values())
        else:
            heapq.heappush(deadlines, (deadline, number))
        if deadline < self.next_deadline:
            self.next_deadline = deadline

    def remove(self, request: Request) -> None:
        number, wait_key = request.number, request.park.wait_key
        connection = request.peer.connection
        queue, of_peer = self.by_wait_key[wait_key], self._by_connection[connection]
        del self._by_number[number], queue[number]
        del of_peer[request if request in of_peer else request.ref]
        request.number = 0
        self._bytes -= request.cost
        self._unwatch(request)
        if not of_peer:
            del self._by_connection[connection]
        if not queue:
            del self.by_wait_key[wait_key]
            if self._alarms:
                self._alarms.pop(wait_key, None)

    def update(self, request: Request, park: Park) -> None:
        """Give a request a new park with the same wait key. It keeps its place and its deadline."""
        if park.on == request.park.on:
            request.park = park
        else:
            self._unwatch(request)
            request.park = park
            self._watch(request, park)

    def _watch(self, request: Request, park: Park) -> None:
        wait_key, events = park.wait_key, park.on
        if "channel" in request.arguments:
            events = (*events, change_of(request.arguments["channel"]))
        request.events = events
        for event in events:
            keys = self.watchers.get(event)
            if keys is None:
                self.watchers[event] = {wait_key: 1}
            else:
                keys[wait_key] = keys.get(wait_key, 0) + 1

    def _unwatch(self, request: Request) -> None:
        wait_key = request.park.wait_key
        for event in request.events:
            keys = self.watchers[event]
            if keys[wait_key] > 1:
                keys[wait_key] -= 1
            elif len(keys) > 1:
                del keys[wait_key]
            else:
                del self.watchers[event]

    def waiting(self, wait_key: Hashable) -> Iterable[Request]:
        return self.by_wait_key.get(wait_key, {}).values()

    def first(self, wait_key: Hashable) -> Request | None:
        queue = self.by_wait_key.get(wait_key)
        return next(iter(queue.values())) if queue else None

    def of_connection(self, connection: Hashable, ref: int | None = None) -> list[Request]:
        """The requests that came by a connection, or only the one of them that has a ref."""
        of_peer = self._by_connection.get(connection, {})
        if ref is None:
            return list(of_peer.values())
        return [of_peer[ref]] if ref in of_peer else []

    def set_alarm(self, wait_key: Hashable, due: float) -> None:
        """Have `rung` give a key at this time, unless it will do so sooner."""
        if due < self._alarms.get(wait_key, math.inf):
            times = self._alarm_times
            if len(times) > 2 * len(self._alarms) + 64:
                times[:] = [each for each in times if self._alarms.get(each[2]) == each[0]]
                heapq.heapify(times)
            self._alarms[wait_key] = due
            heapq.heappush(times, (due, next(self._numbers), wait_key))
            self.next_deadline = min(self.next_deadline, due)

    def drop_unused_alarm(self, wait_key: Hashable) -> None:
        if wait_key not in self.by_wait_key:
            self._alarms.pop(wait_key, None)

    def rung(self, now: float) -> Iterator[Hashable]:
        """Take out the alarms whose time has come, and give their keys."""
        times = self._alarm_times
        while times and times[0][0] <= now:
            due, _, wait_key = heapq.heappop(times)
            if self._alarms.get(wait_key) == due:
                del self._alarms[wait_key]
                yield wait_key

    def expired(self, now: float) -> Iterator[Request]:
        """Take out the requests whose time is up. A caller that stops early must come back."""
        deadlines, times = self._deadlines, self._alarm_times
        while deadlines and deadlines[0][0] <= now:
            if request := self._by_number.get(heapq.heappop(deadlines)[1]):
                self.remove(request)
                yield request
        # Most requests are answered in time, and the loop must not wake for each one's deadline.
        for _ in range(_SPARE_DEADLINES):
            if not deadlines or deadlines[0][1] in self._by_number:
                break
            heapq.heappop(deadlines)
        self.next_deadline = min(
            deadlines[0][0] if deadlines else math.inf, times[0][0] if times else math.inf
        )
