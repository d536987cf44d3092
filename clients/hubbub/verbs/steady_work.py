"""`work` with renewal, a stop event or several channels. It claims one job at a time, never ahead.

A job claimed ahead could overtake a more urgent one, or be taken after the worker was told to stop.
"""

import math
from collections.abc import Sequence
from time import monotonic
from typing import Protocol

from hubbub.core.renewer import Renewer
from hubbub.core.retry import PATIENCE_SECONDS, Retry
from hubbub.core.session import Session
from hubbub.errors import HubbubError, bad_request
from hubbub.steps import Steps, checking
from hubbub.verbs.queues import J, JobCore
from hubbub.verbs.work import WorkLoop

# A lease is renewed after this part of it, so it survives one renewal that fails.
_RENEW_AFTER = 1 / 3
# The job is no longer this worker's: it lapsed or was cancelled, or its queue was emptied.
LOSSES = ("lease_lost", "bad_token", "not_found")


class Stop(Protocol):
    """An event of `threading`, `asyncio` or `multiprocessing`."""

    def is_set(self) -> bool: ...


class _Stopped(Exception):
    """Ends the wait for a job."""


class JobLease:
    """The lease on the job that a loop is running. `lost` is the refusal that ended it, if any."""

    def __init__(self, job: JobCore, seconds: float) -> None:
        self._job, self._seconds = job, seconds
        self.lost: HubbubError | None = None

    def _renew(self) -> Steps[float]:
        job, began = self._job, monotonic()
        arguments = {"channel": job.message.channel, "group": job.group, "token": job.token}
        retry = Retry(listens=True, patience=min(self._seconds, PATIENCE_SECONDS))
        try:
            yield from job._session.call("extend", arguments | {"lease": self._seconds}, retry)
        except HubbubError as error:
            if error.code in LOSSES:
                self.lost = error
                return math.inf
            return monotonic() + min(self._seconds * _RENEW_AFTER / 4, 1)
        return began + self._seconds * _RENEW_AFTER


class SteadyLoop(WorkLoop):
    """A `WorkLoop` that never has a spare."""

    renews = False
    stop: Stop | None = None
    lease: JobLease | None = None  # of the current job, if it is being renewed

    def after_fork(self) -> None:
        super().after_fork()
        self._renewer = Renewer[JobLease]()

    def take(self, job_type: type[J], timeout: float | None) -> Steps[J | None]:
        self._renewer.due.clear()
        try:
            self._check_stop()
            job = yield from checking(self.next(job_type, timeout), self._check_stop)
        except _Stopped:
            return None
        if job is not None and self.stop is not None and self.stop.is_set():
            yield from self.undo_latest()
            return None
        if job is not None and self.renews:
            self.lease = JobLease(job, self._lease)
            self._renewer.add(self.lease, monotonic() + self._lease * _RENEW_AFTER)
        return job

    def _check_stop(self) -> None:
        if self.stop is not None and self.stop.is_set():
            raise _Stopped

    def end(self) -> Steps[None]:
        self._renewer.end()
        return super().end()


def work_loop(
    session: Session,
    channel: str | Sequence[str],
    group: str,
    lease: float,
    max_attempts: int | None,
    backoff: float | None,
    renew: bool,
    stop: Stop | None,
) -> WorkLoop:
    """The loop that suits these options."""
    if stop is not None and not callable(getattr(stop, "is_set", None)):
        raise bad_request(f"stop must be an event, with is_set(), not {type(stop).__name__}")
    if isinstance(channel, str) and not renew and stop is None:
        return WorkLoop(session, channel, group, lease, max_attempts, backoff)
    loop = SteadyLoop(session, channel, group, lease, max_attempts, backoff)
    loop.renews, loop.stop = renew, stop
    return loop
