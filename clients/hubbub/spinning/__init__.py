"""Polls for a moment before sleeping, for as long as that keeps paying.

Waking a sleeping core can take longer than the whole of a request, above all in a virtual machine.
So a waiter whose last wait was short spins through the start of the next, offering its core to
other threads at each turn. One whose waits are long, as an idle agent's are, never spins.

`cores` keeps a spinner off the core of its peer, and `memory` keeps its reads cheap.
"""

from collections.abc import Callable
from math import ceil, inf
from os import sched_yield
from time import monotonic
from typing import Generic, TypeVar

from hubbub.spinning.cores import leave_core_of

Ready = TypeVar("Ready")

# A waiter spins for this long at most, and only if its last wait took no longer.
SPIN_SECONDS = 0.0006
# One whose waits are shorter than this finds its peer awake, and so keeps off the peer's core.
_BUSY_WAIT_SECONDS = 0.002
# A yield to a busy neighbour loses the core for a whole time slice, whereas a sleeper would have
# been woken ahead of it. So spinning rests after such a loss. The first rest is brief, since a
# swarm's own agents are busy now and then. Each is four times the last while the losses go on.
_LOST_CORE_SECONDS = 0.001
_FIRST_REST_FACTOR = 1 / 16  # of the time that was lost
# Losses go on while they take one part in this many of the spins, or of the time between rests.
_OFTEN = 20
_LONGEST_REST_SECONDS = 1.0
_LONGEST_POLL_SECONDS = 3600.0
# A look at the peer's core costs about as much as one message.
_FEWEST_WAITS_PER_LOOK, _MOST_WAITS_PER_LOOK = 8, 64


class Rest:
    """A time in which nothing yields, because a yield has lost the core to a busy neighbour."""

    until = 0.0
    seconds = 0.0
    spins = _OFTEN  # since the last one

    def begin(self, now: float, lost_seconds: float) -> None:
        is_again = self.spins < _OFTEN or now - self.until < lost_seconds * _OFTEN
        seconds = 4 * self.seconds if is_again else lost_seconds * _FIRST_REST_FACTOR
        self.seconds = min(seconds, _LONGEST_REST_SECONDS)
        self.until, self.spins = now + self.seconds, 0

    def begin_for_good(self) -> None:
        """Have this process always sleep, and stay on whichever core it is given."""
        self.until = inf


# A busy machine is busy for all of a process's spinners, so they rest together.
rest = Rest()


class Spinner(Generic[Ready]):
    """Waits on `poll(milliseconds)`, which returns what is ready. Times are on `time.monotonic`."""

    __slots__ = ("_waits_per_look", "_waits_to_look", "last_wait", "peer_pid", "poll")

    def __init__(self, poll: Callable[[int], Ready]) -> None:
        self.poll = poll
        self.last_wait = inf  # in seconds. One that ends within its spin leaves this as it was.
        self.peer_pid = 0  # the process whose core this spinner should keep off, if any
        self._waits_to_look = self._waits_per_look = _FEWEST_WAITS_PER_LOOK

    def spin(self, now: float, until: float) -> Ready:
        """Poll at least once, and until something is ready or the time has come."""
        rest.spins += 1
        while True:
            sched_yield()
            ready = self.poll(0)
            before, now = now, monotonic()
            # A core that was lost to the peer shows no busy machine, and a move is the cure.
            if now - before > _LOST_CORE_SECONDS and not self._leave_peers_core():
                rest.begin(now, now - before)
            if ready or now >= until:
                return ready

    def begin(self, now: float) -> bool:
        """Get ready for a wait, and return whether it should spin.

        A busy waiter is now and then moved off the peer's core. One that sleeps needs that most,
        since each time that it is woken it takes the core from the peer.
        """
        if self.last_wait > _BUSY_WAIT_SECONDS or rest.until == inf:
            return False
        self._waits_to_look -= 1
        if not self._waits_to_look:
            self._leave_peers_core()
        return self.last_wait < SPIN_SECONDS and rest.until <= now

    def _leave_peers_core(self) -> bool:
        """Return whether the thread moved. The next look comes soon if so, and else ever later."""
        has_moved = bool(self.peer_pid) and leave_core_of(self.peer_pid)
        later = min(2 * self._waits_per_look, _MOST_WAITS_PER_LOOK)
        self._waits_to_look = self._waits_per_look = _FEWEST_WAITS_PER_LOOK if has_moved else later
        return has_moved

    def wait(self, deadline: float) -> Ready:
        """Block until something is ready, or return `poll`'s nothing at the deadline."""
        began = now = monotonic()
        if self.begin(now) and now < deadline - SPIN_SECONDS:
            if ready := self.spin(now, now + SPIN_SECONDS):
                return ready
            now = monotonic()
        while True:
            seconds = deadline - now
            if seconds > _LONGEST_POLL_SECONDS:
                seconds = _LONGEST_POLL_SECONDS
            ready = self.poll(ceil(seconds * 1000) if seconds > 0 else 0)
            now = monotonic()
            if ready or now >= deadline:
                self.last_wait = now - began
                return ready
