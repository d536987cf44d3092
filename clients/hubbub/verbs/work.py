"""`work`: one job after another, at one request a job when the jobs are quick.

While the worker is quick, the request that ends a job also claims the next, which is called the
spare. A spare is handed back, without counting an attempt, if the loop ends, the client closes, or
the worker does not take it at once. `server` needs no spare, since there none of the user's code
runs between the end of one job and the start of the next.
"""

import math
import threading
from collections.abc import Callable, Sequence
from time import monotonic
from typing import TYPE_CHECKING, Any, Protocol

from hubbub.core.holdings import LOSSES
from hubbub.core.renewer import Renewer
from hubbub.core.retry import PATIENCE_SECONDS, Retry
from hubbub.core.session import Session
from hubbub.errors import HubbubError, bad_request
from hubbub.steps import Steps, T, checking, driver, run
from hubbub.steps.forks import reset_after_fork
from hubbub.verbs.queues import Claims, Fields, J, JobCore, extend

if TYPE_CHECKING:
    from asyncio import Task

    from hubbub.core.spans import Attempt

# A turn claims ahead if the one before it took no longer than this.
QUICK_SECONDS = 0.02
# A spare that has waited this long is handed back.
SPARE_SECONDS = 0.05
# With a shorter lease nothing is claimed ahead, since the spare's wait would use too much of it.
_SHORTEST_LEASE_SECONDS = 1.0
# A server renews its leases, so their length is only how long a dead worker's job is stuck.
SERVED_LEASE_SECONDS = 30
# A lease is renewed after this part of it, so it survives one renewal that fails.
RENEW_AFTER = 1 / 3


class Stop(Protocol):
    """An event of `threading`, `asyncio` or `multiprocessing`."""

    def is_set(self) -> bool: ...


def check_is_event(stop: Stop | None) -> None:
    if stop is not None and not callable(getattr(stop, "is_set", None)):
        raise bad_request(f"stop must be an event, with is_set(), not {type(stop).__name__}")


class ToldToStop(Exception):
    """Ends a worker's wait."""


class JobLease:
    """The lease on the job that a loop is running."""

    def __init__(self, job: JobCore, seconds: float, task: "Task[Any] | None") -> None:
        self._job, self._seconds, self._task = job, seconds, task

    def _renew(self) -> Steps[float]:
        # A task that has failed has a stack. Asking for its exception would keep it from the log.
        if (task := self._task) and task.done() and (task.cancelled() or task.get_stack()):
            return math.inf
        began, job = monotonic(), self._job
        retry = Retry(listens=True, patience=min(self._seconds, PATIENCE_SECONDS))
        try:
            yield from extend(job._claims.session, job._holding, self._seconds, retry)
        except HubbubError as error:
            if error.code in LOSSES:
                return math.inf
            return monotonic() + min(self._seconds * RENEW_AFTER / 4, 1)
        return began + self._seconds * RENEW_AFTER


class WorkLoop(Claims):
    """The state of one `work` loop. That loop owns it, and `end`s it, as does a closing client."""

    def __init__(
        self,
        session: Session,
        channel: str | Sequence[str],
        group: str,
        lease: float,
        max_attempts: int | None,
        backoff: float | None,
        renew: bool,
        stop: Stop | None,
    ) -> None:
        check_is_event(stop)
        super().__init__(session, channel, group, lease, max_attempts, backoff)
        self._renews, self._stop = renew, stop
        # A spare could overtake a more urgent job, or be taken after the worker was told to stop.
        self._claims_ahead = isinstance(channel, str) and stop is None
        self._claims_ahead &= isinstance(lease, int | float) and lease >= _SHORTEST_LEASE_SECONDS
        self._lease: JobLease | None = None  # of the current job, if it is being renewed
        self._current: JobCore | None = None  # the job of this turn of the loop
        self._settled: JobCore | None = None
        self._task: Task[Any] | None = None  # the last to wait for a job
        self._attempt: Attempt | None = None  # the span of the latest turn
        self._began_at, self._may_claim = 0.0, False  # a turn claims ahead once at most
        reset_after_fork(self)

    def after_fork(self) -> None:
        super().after_fork()
        self._lock, self._ended = threading.Lock(), threading.Event()
        self._renewer = Renewer[JobLease]()
        self._spare: tuple[str, Fields, float] | None = None  # with its claim's token and time
        self._has_timer = False  # whether a thread is in `_expire_spare`

    def take_spare(self, job_type: type[J]) -> J | None:
        """Begin a turn of the loop, with the job claimed ahead. After None, call `take`."""
        now = monotonic()
        is_quick = self._settled is self._current and now - self._began_at < QUICK_SECONDS
        self._may_claim = is_quick and self._claims_ahead
        with self._lock:
            self._current = None
            # If the process was suspended, so was the timer thread, and the lease may have lapsed.
            if self._spare is None or now - self._spare[2] >= SPARE_SECONDS:
                self._drop_spare()
                return None
            reply, self._spare = self._spare[1], None
        return self._begin(job_type(self, reply), now)

    def take(self, job_type: type[J], timeout: float | None) -> Steps[J | None]:
        """Wait for a job. Return None after the timeout, or once the stop event is set."""
        self._renewer.due.clear()
        if self._renews and driver.loop is not None:
            import asyncio  # too slow to load for a blocking client

            self._task = asyncio.current_task()
        yield from self.hand_back()
        steps = self.next(job_type, timeout)
        try:
            self._check_stop()
            job = yield from checking(steps, self._check_stop) if self._stop else steps
        except ToldToStop:
            return None
        if job and self._stop and self._stop.is_set():
            yield from self.undo_latest()
            return None
        return job and self._begin(job, monotonic())

    def _check_stop(self) -> None:
        if self._stop is not None and self._stop.is_set():
            raise ToldToStop

    def _begin(self, job: J, now: float) -> J:
        self._current, self._began_at = job, now
        if self._renews:
            self._renewer.due.clear()
            self._lease = JobLease(job, self.lease_seconds, self._task)
            self._renewer.add(self._lease, now + self.lease_seconds * RENEW_AFTER)
        return job

    def trace(self, attempt: "Attempt") -> None:
        attempt.enter(self._attempt)
        self._attempt = attempt

    def stop_renewing(self, job: JobCore) -> None:
        if (lease := self._lease) and lease._job is job:
            self._renewer.end()

    def settle(self, job: JobCore, verb: Callable[..., Steps[T]], *reply: Any) -> Steps[Any]:
        arguments, claims_ahead = job._holding, self._may_claim and job is self._current
        if claims_ahead:
            arguments, self._may_claim = {**arguments, "lease": self.lease_seconds}, False
        try:
            result: Any = yield from verb(self.session, arguments, *reply)
        except BaseException as error:
            if claims_ahead and not isinstance(error, HubbubError):
                self._unwanted.add((job.token.encode(), 0))
                run(self.hand_back())  # now, since the loop may be left without being closed
            raise
        self._settled = job
        if "token" in result:
            spare = result.copy()
            del result["message"], result["attempt"], result["token"]
            with self._lock:
                if job is not self._current:  # the loop has gone on, or has ended
                    self._unwanted.add((job.token.encode(), 0))
                else:
                    self._spare = job.token, spare, monotonic()
                    if not self._has_timer:
                        self._has_timer = True
                        threading.Thread(target=self._expire_spare, name="hubbub-spare-job").start()
            if self._unwanted:
                yield from self.hand_back()
        return result

    def _drop_spare(self) -> None:
        if self._spare:
            self._unwanted.add((self._spare[0].encode(), 0))
            self._spare = None

    def _expire_spare(self) -> None:
        """Hand back the spare of a loop that has paused, or that was left without being closed."""
        while True:
            turn = self._began_at
            if self._ended.wait(SPARE_SECONDS):
                return
            with self._lock:
                if self._began_at == turn:
                    self._has_timer = False
                    self._drop_spare()
                    break
        run(self.hand_back())

    def end(self) -> Steps[None]:
        if self._attempt is not None:
            self._attempt.leave()
        self._renewer.end()
        with self._lock:
            self._current = None
            self._drop_spare()
        self._ended.set()
        yield from self.hand_back()
