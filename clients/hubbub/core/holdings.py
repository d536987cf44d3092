"""The jobs that a client holds, and the thread that learns when one of them is lost.

The thread keeps one `lost` request held at the broker, which covers every job of the alias, so a
further job costs no request. It asks about a particular job only when its lease should have ended,
or when the broker may have forgotten a loss. It goes on between jobs that follow each other within
a round, since starting or waking it takes longer than all else that a worker does to begin a job.
"""

import math
import threading
from time import monotonic
from typing import Any, Protocol

from hubbub.core.held import hold
from hubbub.core.retry import LISTEN_BRIEFLY
from hubbub.core.session import Session
from hubbub.errors import HubbubError
from hubbub.steps import Steps, pause, run
from hubbub.wire.jobs import MAX_JOBS_LISTED

# The job is no longer this worker's: it lapsed or was cancelled, or its queue was emptied.
LOSSES = ("lease_lost", "bad_token", "not_found")
WAS_CANCELLED = "it was cancelled"

# The thread begins no round while all the jobs are younger than this, so quick jobs cause none.
_GRACE_SECONDS = 0.025
_SHORTEST_ROUND_SECONDS = 0.015
_LONGEST_ROUND_SECONDS = 16.0
_PAUSE_AFTER_ERROR_SECONDS = 0.5
_MOST_EARLY_LOSSES = 2000

ClaimId = tuple[bytes, int]  # the `key` and `seq` of a request that may be given a job


class Held(Protocol):
    token: str
    _holding: dict[str, Any]
    _held_at: float  # this and the next are on `time.monotonic`
    _lease_ends: float

    def _lose(self, cause: str) -> None: ...


class Claimant(Protocol):
    def withdraw(self, claim: ClaimId) -> Steps[None]: ...


class Holdings:
    """A part of a session. Threads and tasks may share it."""

    def __init__(self) -> None:
        self.jobs: dict[str, Held] = {}  # by token
        # A close withdraws the claims that are under way, or they would take what it gives back.
        self.claiming: dict[ClaimId, Claimant] = {}
        self.is_closing = False
        # By token, the causes of losses that may have overtaken the reply to their claim.
        self._early: dict[str, str] = {}
        # No round is longer than any lease, so a job that comes during one cannot lapse unseen.
        # It is infinite while no thread listens.
        self._round = math.inf
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()
        self._added_at = self._added_before = -math.inf  # when the last two jobs came
        self._mark: list[int] | None = None

    def add(self, session: Session, job: Held, lease: float) -> None:
        self._added_before = self._added_at
        self._added_at = job._held_at = now = monotonic()
        job._lease_ends = now + lease
        self.jobs[job.token] = job
        if job.token in self._early:
            self.lose(job.token, self._early.get(job.token, WAS_CANCELLED))
        elif lease < self._round:
            self._listen(session, lease)

    def extend(self, session: Session, token: str, lease: float | None) -> None:
        if (job := self.jobs.get(token)) and lease and monotonic() + lease < job._lease_ends:
            job._lease_ends = monotonic() + lease
            self._listen(session, lease)
        elif job and lease:
            job._lease_ends = monotonic() + lease

    def lose(self, token: str, cause: str) -> None:
        if job := self.jobs.pop(token, None):
            job._lose(cause)

    def _listen(self, session: Session, lease: float) -> None:
        """Have a thread listen in rounds no longer than a lease."""
        # Rounds come in powers of two, so that leases of many lengths replace the thread seldom.
        longest = min(max(lease, _SHORTEST_ROUND_SECONDS), _LONGEST_ROUND_SECONDS)
        seconds = 2 ** math.floor(math.log2(longest))
        with self._lock:
            if seconds < self._round:
                thread = threading.Thread(
                    target=self._run, args=(session,), name="hubbub lost jobs", daemon=True
                )
                thread.start()
                self._thread, self._round = thread, seconds

    def _run(self, session: Session) -> None:
        run(pause(_GRACE_SECONDS))
        while not session.closed and self._is_wanted():
            try:
                run(self._listen_for_a_round(session))
            except Exception:  # A want of descriptors or memory passes, and this must last.
                if not session.closed:
                    run(pause(_PAUSE_AFTER_ERROR_SECONDS))

    def _is_wanted(self) -> bool:
        """Whether this thread should listen for another round. Another may have taken over."""
        with self._lock:
            if self._thread is not threading.current_thread():
                return False
            # In this order, `add` either sees that nobody listens or has its job seen.
            seconds, self._round = self._round, math.inf
            if self.jobs or monotonic() < self._added_before + seconds:
                self._round = seconds
            return self._round < math.inf

    def _listen_for_a_round(self, session: Session) -> Steps[None]:
        held, now = self.jobs.copy().values(), monotonic()
        if held and (age := now - min(job._held_at for job in held)) < _GRACE_SECONDS:
            return (yield from pause(_GRACE_SECONDS - age))
        ends = [job._lease_ends for job in held]
        deadline = max(min([now + self._round, *ends]), now + _SHORTEST_ROUND_SECONDS)
        arguments = {"alias": session.alias, "after": self._mark}
        reply = yield from hold(session, "lost", arguments, deadline, lambda _: True, starts=False)
        for lost in reply["jobs"] if reply else ():
            self._early[lost["token"]] = lost["cause"]
            self.lose(lost["token"], lost["cause"])
        if len(self._early) > _MOST_EARLY_LOSSES:
            self._early = dict(list(self._early.items())[-MAX_JOBS_LISTED:])
        now, is_unsure = monotonic(), reply and not reply["complete"]
        jobs = [job for job in self.jobs.copy().values() if is_unsure or job._lease_ends <= now]
        try:
            for start in range(0, len(jobs), MAX_JOBS_LISTED):
                yield from self._check(session, jobs[start : start + MAX_JOBS_LISTED])
        except HubbubError as error:
            for job in jobs if not session.closed else ():
                if job._lease_ends <= now:
                    self.lose(job.token, f"the lease has run out, and cannot be checked: {error}")
            raise
        self._mark = reply["mark"] if reply else self._mark

    def _check(self, session: Session, jobs: list[Held]) -> Steps[None]:
        named = [[job._holding[x] for x in ("channel", "group", "token")] for job in jobs]
        reply = yield from session.call("holds", {"jobs": named}, LISTEN_BRIEFLY)
        for job, found in zip(jobs, reply["jobs"], strict=True):
            if "cause" in found:
                self.lose(job.token, found["cause"])
            elif "seconds" in found:
                job._lease_ends = monotonic() + found["seconds"]
            else:  # another client has ended it by its token
                self.jobs.pop(job.token, None)


def cause_of(refusal: HubbubError) -> str:
    """Why a job is lost, from a refusal that has one of `LOSSES` as its code."""
    if refusal.code == "lease_lost":
        return refusal.message.partition(": ")[2]
    return "its channel was closed or reset"
