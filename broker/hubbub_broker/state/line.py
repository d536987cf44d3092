"""The order in which those who wait for a channel's locks are served. No sockets and no clock.

A waiter may not overtake an earlier one whose names overlap its own, or someone who wants several
names might wait for ever. The exception is an alias that holds a lock already: the earlier waiter
may be waiting for that very lock, and then neither would get on.

The line is not stored. A waiter gives its place with each request, which rebuilds the line after a
restart.
"""

from collections.abc import Callable, Iterator

from hubbub_broker.state.locks import LockRequest


class LockWaiter:
    """One place in the line."""

    __slots__ = ("asked", "covering", "expected_until", "paths")

    def __init__(self, asked: LockRequest) -> None:
        self.asked = asked
        self.paths = {each.path for each in asked.names}
        self.covering = {path for each in asked.names for path in each.covering}
        self.expected_until = 0  # between two requests, when to stop keeping the place

    def overlaps(self, paths: set[str], covering: set[str]) -> bool:
        return not (self.paths.isdisjoint(covering) and self.covering.isdisjoint(paths))


# Whether the waiter in a place is still there.
IsPresent = Callable[[int, LockWaiter], bool]


class Line:
    """The waiters of one channel, by place. Owned by its `State`."""

    def __init__(self) -> None:
        self.waiters: dict[int, LockWaiter] = {}  # lowest place first

    def join(self, place: int, asked: LockRequest) -> LockWaiter:
        waiters = self.waiters
        if place not in waiters:
            is_last = place > next(reversed(waiters), 0)
            waiters[place] = LockWaiter(asked)
            if not is_last:
                self.waiters = dict(sorted(waiters.items()))
        return waiters[place]

    def drop_absent(self, is_present: IsPresent) -> None:
        self.waiters = {
            place: each for place, each in self.waiters.items() if is_present(place, each)
        }

    def ahead_of(
        self, asked: LockRequest, place: int | None, is_present: IsPresent
    ) -> LockWaiter | None:
        """The first earlier waiter whose names overlap. A newcomer has no place, and is last."""
        own = LockWaiter(asked)
        for other_place, other in self.waiters.items():
            if place is not None and other_place >= place:
                break
            if other.overlaps(own.paths, own.covering) and is_present(other_place, other):
                return other
        return None

    def firsts(self, holds_a_lock: Callable[[str], bool]) -> Iterator[int]:
        """The places of the waiters that no other waiter holds back."""
        paths: set[str] = set()
        covering: set[str] = set()
        for place, waiter in self.waiters.items():
            if not waiter.overlaps(paths, covering) or holds_a_lock(waiter.asked.alias):
                yield place
            paths |= waiter.paths
            covering |= waiter.covering
