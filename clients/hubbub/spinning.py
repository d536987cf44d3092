"""Polls for a moment before sleeping, for as long as that keeps paying.

Waking a sleeping core can take longer than the whole of a request, above all in a virtual machine.
So a waiter whose last wait was short spins through the start of the next, offering its core to
other threads at each turn. One whose waits are long, as an idle agent's are, never spins.
"""

from collections.abc import Callable
from math import ceil
from os import sched_yield
from time import monotonic
from typing import Generic, TypeVar

Ready = TypeVar("Ready")

SPIN_SECONDS = 0.0003
# A wait that slept includes the waking, which spinning would have saved.
_SHORT_WAIT_SECONDS = 2 * SPIN_SECONDS
# A yield to a busy neighbour loses the core for a whole time slice, whereas a sleeper would have
# been woken ahead of it. After such a loss, spinning rests for many times as long.
_LOST_CORE_SECONDS = 0.001
_REST_FACTOR = 20
_LONGEST_REST_SECONDS = 1.0
_LONGEST_POLL_SECONDS = 3600.0


class Spinner(Generic[Ready]):
    """Waits on `poll(milliseconds)`, which returns what is ready. Times are on `time.monotonic`."""

    __slots__ = ("_rests_until", "_was_short", "poll")

    def __init__(self, poll: Callable[[int], Ready]) -> None:
        self.poll = poll
        self._was_short = False
        self._rests_until = 0.0

    def spin_until(self, now: float) -> float:
        """For a wait that begins now."""
        return now + SPIN_SECONDS if self._was_short and now >= self._rests_until else now

    def spin(self, now: float) -> tuple[Ready, float]:
        """Take one turn. Return what is ready, and the time."""
        sched_yield()
        ready = self.poll(0)
        if (lost := monotonic() - now) > _LOST_CORE_SECONDS:
            self._rests_until = now + min(lost * _REST_FACTOR, _LONGEST_REST_SECONDS)
        return ready, now + lost

    def slept(self, waited_seconds: float) -> None:
        self._was_short = waited_seconds < _SHORT_WAIT_SECONDS

    def wait(self, deadline: float) -> Ready:
        """Block until something is ready, or return `poll`'s nothing at the deadline."""
        began = now = monotonic()
        spin_until = self.spin_until(now)
        while now < spin_until and now < deadline:
            ready, now = self.spin(now)
            if ready:
                return ready
        while True:
            ready = self.poll(ceil(min(max(deadline - now, 0), _LONGEST_POLL_SECONDS) * 1000))
            now = monotonic()
            if ready or now >= deadline:
                self.slept(now - began)
                return ready
