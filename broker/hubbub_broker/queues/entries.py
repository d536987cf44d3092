"""What the `jobs` journal stores of a group, under `GROUP`, `GROUP/more` and `GROUP/ID`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from hubbub.wire.fields import Extra
from hubbub.wire.jobs import DEFAULT_MAX_ATTEMPTS
from hubbub.wire.names import alias_key

HELD, RETURNED, DELAYED = "held", "returned", "delayed"
DONE, DEAD, CANCELLED = "done", "dead", "cancelled"
STATES = (HELD, RETURNED, DELAYED, DONE, DEAD, CANCELLED)
UNFINISHED = (HELD, RETURNED, DELAYED)
# The ways in which an attempt ends, apart from DONE and CANCELLED.
NACKED, FAILED, RELEASED, LAPSED = "nacked", "failed", "released", "lapsed"
MAX_ATTEMPTS_KEPT = 20

# A token names an attempt, so no two attempts at a job may share a number. When a dead job is
# retried, its attempts go on from the next multiple of this, and users see only the remainder.
# A job that is released keeps its remainder, and moves on by one multiple.
ROUND = 1_000_000_000

# The `key` and `seq` by which a client's retry is recognised.
RequestId = tuple[bytes, int]


class Totals(NamedTuple):
    """What is stored for the group as a whole, at each step."""

    secret: bytes
    max_attempts: int = DEFAULT_MAX_ATTEMPTS
    position: int = 0
    done: int = 0
    dead: int = 0
    expired: int = 0  # jobs that retention removed before `position` reached them
    forgotten_upto: int = 0

    def at(self, position: int) -> "Totals":
        """The same totals at another position. This is several times quicker than `_replace`."""
        secret, max_attempts, _, done, dead, expired, forgotten_upto = self
        fields = secret, max_attempts, position, done, dead, expired, forgotten_upto
        return tuple.__new__(Totals, fields)


class More(NamedTuple):
    """What is stored for the group as a whole, and only when it changes."""

    backoff_ms: int = 0
    cancelled: int = 0
    # Whether a claim has given the group a setting. Until then, a backoff of 0 means the default.
    is_configured: bool = False


class Attempt(NamedTuple):
    """An attempt that has ended. A time is 0 if it is not known."""

    attempt: int
    worker: str | None
    began: int
    ended: int
    outcome: str
    error: str | None = None


# A job's order key, and the alias keys of its addressees.
Route = tuple[str | None, Sequence[str]]
NO_ROUTE: Route = None, ()


class Entry(NamedTuple):
    """What is stored for one job, unless it was finished at its first attempt."""

    state: str
    attempt: int
    worker: str | None = None
    lease_ms: int = 0
    # When a held job lapses, or a delayed one is due. In Unix milliseconds, which mean the same
    # after a restart.
    until: int = 0
    request: RequestId | None = None  # the claim or nack that made this entry
    reason: str | None = None  # why the last attempt failed
    began: int = 0  # when the attempt that holds it did
    past: Sequence[Sequence[Any]] = ()  # the latest attempts, each with the fields of `Attempt`
    order_key: str | None = None
    to: Sequence[str] = ()

    @property
    def attempts(self) -> list[Attempt]:
        return [Attempt(*each) for each in self.past]

    @property
    def error(self) -> str | None:
        """The last error that a worker gave."""
        for attempt in reversed(self.past):
            if attempt[-1]:
                return str(attempt[-1])
        return None

    def after_attempt(
        self, state: str, outcome: str, ended: int, error: str | None = None
    ) -> "Entry":
        """The entry of a held job once its attempt has ended."""
        attempt = self.attempt, self.worker, self.began, ended, outcome, error
        past = (*self.past[1 - MAX_ATTEMPTS_KEPT :], attempt)
        return self.moved(state, self.attempt)._replace(worker=self.worker, past=past)

    def moved(self, state: str, attempt: int) -> "Entry":
        """An entry for the same job, with only what outlasts a change of state."""
        return Entry(state, attempt, past=self.past, order_key=self.order_key, to=self.to)

    def routed(self, route: Route) -> "Entry":
        return self._replace(order_key=route[0], to=route[1])


def route_of(extra: Extra | None) -> Route:
    if not extra:
        return NO_ROUTE
    key, to = extra.get("order_key"), extra.get("to")
    # An import may have stored an `order_key` of any type.
    return key if type(key) is str else None, tuple(map(alias_key, to)) if to else ()


def unclaimed(due: int, extra: Extra | None) -> Entry:
    """The entry of a job that nobody has had, given its time from `due_at`."""
    order_key, to = route_of(extra)
    return Entry(DELAYED if due else RETURNED, 0, until=due, order_key=order_key, to=to)
