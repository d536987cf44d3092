"""A job whose holder is told when it is lost, and which a clean close gives back."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from hubbub.core.holdings import Holdings
from hubbub.core.retry import LISTEN_BRIEFLY
from hubbub.core.session import Session
from hubbub.core.tracing import API, modules, spans
from hubbub.errors import HubbubError, Refused
from hubbub.steps import Steps
from hubbub.verbs import notes
from hubbub.verbs.queues import Claims, Fields, JobCore

if TYPE_CHECKING:
    from hubbub.core.spans import Attempt


class HeldJob(JobCore):
    """What the blocking and the asyncio `Job` share."""

    __slots__ = ("_callbacks", "_held_at", "_lease_ends", "_loss", "_traced")
    _held_at: float
    _lease_ends: float

    def __init__(self, claims: Claims, reply: Fields) -> None:
        JobCore.__init__(self, claims, reply)
        self._loss: Refused | None = None
        self._callbacks: list[Callable[[], object]] = []
        self._traced: Attempt | None = None
        if API in modules and (tracer := spans()):
            self._traced = tracer.begin(self.message, self.group, self.attempt, self.token)
            self._callbacks.append(self._traced.lose)
            claims.session.close_with_session(self._traced)
            claims.trace(self._traced)
        notes.claimed.set((self.message, self.token))
        claims.session.part(Holdings).add(claims.session, self, claims.lease_seconds)

    @property
    def lost(self) -> bool:
        """Whether the job was taken away: by a cancel, the end of its lease, a close or a reset."""
        return self._loss is not None

    @property
    def loss(self) -> Refused | None:
        """Once the job is lost, an error with the code `lease_lost` that says why."""
        return self._loss

    def _on_lost(self, callback: Callable[[], object]) -> None:
        self._callbacks.append(callback)
        if self._loss is not None:
            self._call_back()

    def _lose(self, cause: str) -> None:
        id = self.message.id
        message = f"attempt {self.attempt} no longer holds job {id}: {cause}"
        self._loss = Refused("lease_lost", message, id=id)
        self._call_back()

    def _call_back(self) -> None:
        while True:
            try:
                callback = self._callbacks.pop(0)  # so two threads cannot both get it
            except IndexError:
                return
            try:
                callback()
            except Exception:  # which must not keep other jobs from being told
                import logging  # only here, so that the command line starts sooner

                logging.getLogger("hubbub").exception("a function given to on_lost failed")


def stop_claiming(session: Session) -> Steps[None]:
    """Withdraw the claims that other threads and tasks are waiting on, and refuse new ones."""
    holdings = session.part(Holdings)
    holdings.is_closing = True
    for claim, claimant in holdings.claiming.copy().items() if not session.closed else ():
        yield from claimant.withdraw(claim)


def release_all(session: Session) -> Steps[None]:
    """Give back, uncharged, each job that the client still holds."""
    holdings = session.part(Holdings)
    for token, job in holdings.jobs.copy().items():
        try:
            yield from session.call("nack", job._holding | {"outcome": "released"}, LISTEN_BRIEFLY)
        except Refused:
            pass  # it has ended in some other way
        except HubbubError:
            return  # the broker is away, and the leases will bring the jobs back
        holdings.lose(token, "its client was closed")
