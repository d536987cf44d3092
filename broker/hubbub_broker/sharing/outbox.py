"""The batches of one shared channel that are on their way to its stream. No I/O and no clock."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count

from hubbub.errors import HubbubError, OutcomeUnknown, Refused
from hubbub_broker.channels.ledger import Key

MAX_BYTES = 32 << 20
MAX_PARCELS = 20_000
_HANDOVER_BYTES = 256 << 10
_HANDOVER_PARCELS = 256
# Long enough for a cluster to elect a new leader.
OUTAGE_GRACE_SECONDS = 10.0
# Longer than the link tries, and far shorter than the stream remembers a message id. In a run,
# which is published one parcel at a time, it counts from the return of the one before.
PARCEL_SECONDS = 18.0

Name = tuple[str, Key, int]  # the sender's alias key, the send key, seq

_numbers = count(1)  # one series, so that a link cannot mistake a new outbox's for ones it has had


@dataclass(eq=False)
class Parcel:
    name: Name
    payload: bytes
    expires_at: float
    number: int
    handovers: int = 0  # after one, the stream may have it
    on_failure: list[Callable[[HubbubError], None]] = field(default_factory=list)


class Outbox:
    def __init__(self, channel: str, now: float) -> None:
        self._channel = channel
        self.parcels: dict[Name, Parcel] = {}
        self._bytes = 0
        # Why the link cannot reach the stream, and since when.
        self.problem: str | None = "the link is starting"
        self._problem_since = now

    def report(self, problem: str | None, now: float) -> None:
        if self.problem is None:
            self._problem_since = now
        self.problem = problem

    def _is_down(self, now: float) -> bool:
        return self.problem is not None and now - self._problem_since > OUTAGE_GRACE_SECONDS

    def _link_down(self) -> Refused:
        cause = self.problem or "it is too slow for what is being sent"
        return Refused(
            "link_down", f"{self._channel!r} is shared through NATS, which is not usable: {cause}"
        )

    def add(self, name: Name, payload: bytes, now: float) -> Parcel:
        """A retry joins its first attempt, if that is still here."""
        if parcel := self.parcels.get(name):
            return parcel
        if self._is_down(now):
            raise self._link_down()
        if len(self.parcels) >= MAX_PARCELS or self._bytes + len(payload) > MAX_BYTES:
            raise Refused("busy", f"too much is waiting to be sent to {self._channel!r}; try again")
        parcel = Parcel(name, payload, now + PARCEL_SECONDS, next(_numbers))
        self.parcels[name] = parcel
        self._bytes += len(payload)
        return parcel

    def hand_over(self, after: int) -> list[Parcel]:
        """The oldest parcels past the last number that the link has had.

        A link that starts over has had none. The stream drops whatever it is given twice.
        """
        taken: list[Parcel] = []
        size = 0
        for parcel in self.parcels.values():
            if size > _HANDOVER_BYTES or len(taken) == _HANDOVER_PARCELS:
                break
            if parcel.number > after:
                parcel.handovers += 1
                taken.append(parcel)
                size += len(parcel.payload)
        return taken

    def came_back(self, name: Name, now: float) -> None:
        speaker, key, seq = name
        if self._remove(name) and (following := self.parcels.get((speaker, key, seq + 1))):
            following.expires_at = now + PARCEL_SECONDS

    def _remove(self, name: Name) -> Parcel | None:
        parcel = self.parcels.pop(name, None)
        self._bytes -= len(parcel.payload) if parcel else 0
        return parcel

    def fail(self, name: Name, error: HubbubError) -> None:
        """Give up on a parcel, and on the later ones of its run, which would leave a hole."""
        speaker, key, seq = name
        while parcel := self._remove((speaker, key, seq)):
            for tell in parcel.on_failure:
                tell(error)
            seq += 1

    def link_failed(self, errors: dict[int, HubbubError]) -> None:
        """The link knows only of its own attempt, and an earlier one may have been stored."""
        for name, parcel in list(self.parcels.items()):
            if error := errors.get(parcel.number):
                self.fail(name, error if parcel.handovers == 1 else self._unconfirmed(error))

    def expire(self, now: float, *, all_at_once: bool = False) -> None:
        is_down = self._is_down(now)
        for name, parcel in list(self.parcels.items()):
            is_late = now >= parcel.expires_at and (*name[:2], name[2] - 1) not in self.parcels
            if all_at_once or is_late or (is_down and not parcel.handovers):
                error = self._unconfirmed(self.problem) if parcel.handovers else self._link_down()
                self.fail(name, error)

    def _unconfirmed(self, cause: object) -> OutcomeUnknown:
        return OutcomeUnknown(
            "outcome_unknown",
            f"NATS may or may not have stored this in {self._channel!r}: "
            f"{cause or 'it did not come back in time'}",
        )
