"""What `serve` and `hubbub work` share: claiming up to N jobs at once, and ending in good order.

The caller's thread or task claims a job whenever a place is free, and gives it to a member of the
*crew*. The request that ends a job also claims that member's next, so a busy queue takes one
request a job. A server that *drains* claims no more, and lets its jobs finish. One that is
*abandoned* gives them back, with no attempt charged.
"""

import contextlib
import contextvars
import math
import queue
import threading
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any, Protocol

from hubbub.core.holdings import ClaimId, Holdings
from hubbub.core.renewer import Renewer
from hubbub.core.retry import deadline_after
from hubbub.core.session import Session
from hubbub.errors import HubbubError, Refused, bad_request
from hubbub.steps import Steps, T, checking, despite_interruption, pause, run
from hubbub.steps.signals import Signal
from hubbub.verbs import queues
from hubbub.verbs.holding import HeldJob
from hubbub.verbs.subscribe import ENDINGS
from hubbub.verbs.work import RENEW_AFTER, JobLease, Stop, ToldToStop, check_is_event

MAX_CONCURRENCY = 10_000
# While jobs run, a claim waits at least this long, so that a timeout of 0 makes no busy loop.
_SHORTEST_WAIT_SECONDS = 0.1
# A `finish` waits this long for the next job. Nothing interrupts that, so a stop waits as long.
_NEXT_JOB_SECONDS = 0.02
_FINISH_GRACE_SECONDS = 0.5


class Crew(Protocol):
    """The threads or tasks that run a server's jobs."""

    def start(self, job: HeldJob) -> None:
        """Run this job and any that follow from it, and then call the server's `free_place`."""

    def end(self) -> Steps[None]:
        """Stop whatever still runs, as far as that can be done."""


class _Abandoned(BaseException):
    """Ends a handler that runs in the thread of its server. No `except Exception` catches it."""


class Server(queues.Claims):
    """The state of one `serve`. `serve` runs once, and the crew calls the other methods."""

    def __init__(
        self,
        session: Session,
        job_type: type[HeldJob],
        channel: str | Sequence[str],
        group: str,
        concurrency: int,
        lease: float,
        max_attempts: int | None,
        backoff: float | None,
        stop: Stop | None = None,
    ) -> None:
        if type(concurrency) is not int or not 1 <= concurrency <= MAX_CONCURRENCY:
            raise bad_request(
                f"concurrency must be a whole number from 1 to {MAX_CONCURRENCY:,}, "
                f"not {concurrency!r}"
            )
        check_is_event(stop)
        session.require_alias()
        super().__init__(session, channel, group, lease, max_attempts, backoff)
        self._job_type, self.concurrency, self._stop = job_type, concurrency, stop
        self._holdings = session.part(Holdings)
        self._is_claiming = True
        self.is_draining = self.is_abandoned = False
        self._failure: BaseException | None = None
        self._renewer = Renewer[JobLease]()
        self._leases: dict[HeldJob, JobLease] = {}  # of the jobs that are being run
        self._finishing: dict[HeldJob, float] = {}  # when each one's request began
        self._lock = threading.Lock()  # for the three below
        self._taken_places = 0
        self._freed = Signal()
        self._freed_at = monotonic()

    def interrupt(self) -> None:
        """Drain, or the second time abandon. This takes no lock, so a signal may call it."""
        self.is_draining, self.is_abandoned = True, self.is_draining

    def serve(self, crew: Crew, timeout: float | None) -> Steps[None]:
        deadline_after(timeout)  # refuses a bad timeout before anything is claimed
        try:
            try:
                yield from self._claim_all(crew, math.inf if timeout is None else timeout)
            except ToldToStop:
                pass
            except HubbubError as error:
                self._failure = self._failure or (None if error.code in ENDINGS else error)
            self._is_claiming = False
            yield from self.hand_back()
            with contextlib.suppress(ToldToStop):
                yield from checking(self._wait_for_places(self.concurrency), self._check_abandoned)
        finally:
            self.is_abandoned = True
            try:
                yield from self._end_crew(crew)
            finally:
                yield from despite_interruption(self._give_all_back)
        if self._failure is not None:
            raise self._failure

    def _end_crew(self, crew: Crew) -> Steps[None]:
        try:
            yield from self._await_finishes()
        finally:
            yield from crew.end()

    def withdraw(self, claim: ClaimId) -> Steps[None]:
        yield from super().withdraw(claim)
        yield from self._await_finishes()

    def _await_finishes(self) -> Steps[None]:
        """Let each `finish` that waits for a next job return, or its own job would seem lost."""
        while began := [*self._finishing.values()]:
            if monotonic() > max(began) + _FINISH_GRACE_SECONDS:
                return
            yield from pause(_NEXT_JOB_SECONDS / 4)

    def _claim_all(self, crew: Crew, timeout: float) -> Steps[None]:
        while True:
            yield from checking(self._wait_for_places(1), self._check_stopped)
            self._check_stopped()
            # A running job may lead to another, as its retry or as the next of its key.
            if was_busy := self._taken_places > 0:
                seconds = max(timeout, _SHORTEST_WAIT_SECONDS)
            else:
                seconds = max(self._freed_at + timeout - monotonic(), 0)
            claim = self.next(self._job_type, None if seconds == math.inf else seconds)
            if job := (yield from checking(claim, self._check_stopped)):
                self._begin(job)
                if self._is_stopping():
                    yield from self._release(job)
                    return
                with self._lock:
                    self._taken_places += 1
                crew.start(job)
            elif not was_busy:
                return

    def _wait_for_places(self, count: int) -> Steps[None]:
        while True:
            with self._lock:
                if self.concurrency - self._taken_places >= count:
                    return
                self._freed = freed = Signal()
            yield freed, math.inf

    def _is_stopping(self) -> bool:
        if self.is_draining or self.is_abandoned or self._holdings.is_closing:
            return True
        if self._failure is not None or not self._is_claiming:
            return True
        return self._stop is not None and self._stop.is_set()

    def _check_stopped(self) -> None:
        if self._is_stopping():
            raise ToldToStop

    def _check_abandoned(self) -> None:
        if self.is_abandoned or self.session.closed:
            raise ToldToStop

    def _give_all_back(self) -> Steps[None]:
        self._renewer.end()
        jobs = [job for job in list(self._leases) if self.holds(job)]
        with contextlib.suppress(HubbubError):  # the broker is away, and the leases will end
            for job in jobs:
                yield from self._release(job)
        for job in jobs:
            self.forget(job)
            job._lose("its worker was stopped")
        yield from self.hand_back()

    def _begin(self, job: HeldJob) -> None:
        self._leases[job] = lease = JobLease(job, self.lease_seconds, None)
        self._renewer.add(lease, monotonic() + self.lease_seconds * RENEW_AFTER)

    def holds(self, job: HeldJob) -> bool:
        """Whether a job is neither lost nor ended. Its handler may have ended it."""
        return self._holdings.jobs.get(job.token) is job

    def blames_job(self, error: BaseException) -> bool:
        """Whether a handler's `sys.exit`, or the like, is its own doing and not a signal's.

        It then costs an attempt. Otherwise one bad job would end every worker, for ever.
        """
        return not (self.is_draining or isinstance(error, KeyboardInterrupt | GeneratorExit))

    def forget(self, job: HeldJob) -> None:
        """Stop renewing a job, which has ended or is left to its lease."""
        if self.holds(job):
            self._holdings.jobs.pop(job.token, None)
        if lease := self._leases.pop(job, None):
            self._renewer.due.pop(lease, None)

    def _release(self, job: HeldJob) -> Steps[None]:
        with contextlib.suppress(Refused):  # it has ended in some other way
            yield from queues.release(self.session, job._holding, None)
        self.forget(job)

    def free_place(self, failure: BaseException | None = None) -> None:
        """A failure makes the server drain, and then raise it."""
        with self._lock:
            self._failure = self._failure or failure
            self._taken_places -= 1
            self._freed_at = monotonic()
            self._freed.set()

    def store(self, verb: Callable[..., Steps[T]], *arguments: Any) -> Steps[T]:
        """Make the request that ends a job. Wait out a full disk, or a link that is down."""
        has_warned = False
        while True:
            try:
                return (yield from verb(*arguments))
            except Refused as refusal:
                if refusal.code not in queues.WAITED_OUT or self.is_abandoned:
                    raise
                if not has_warned:
                    has_warned = True
                    self.warn(f"waiting, because {refusal.message}")
            yield from pause(queues.FULL_DISK_PAUSE_SECONDS)

    def finish_and_claim(
        self, job: HeldJob, verb: Callable[..., Steps[Any]], *reply: Any
    ) -> Steps[HeldJob | None]:
        """End a job with `ack` or `finish`, and return the next one if it is at hand."""
        arguments, holdings, claim = job._holding, self._holdings, (job.token.encode(), 0)
        # Among several channels, the next job of this one could overtake a more urgent job.
        if claims := len(self.channels) == 1 and not self._is_stopping():
            arguments = {**arguments, "lease": self.lease_seconds}
            if verb is queues.finish and job._traced is None:  # a span would include the wait
                arguments["timeout"], self._finishing[job] = _NEXT_JOB_SECONDS, monotonic()
            holdings.claiming[claim] = self
        try:
            result = yield from self.store(verb, self.session, arguments, *reply)
        except BaseException as error:
            if claims and not isinstance(error, Refused):
                self._unwanted.add(claim)
            raise
        finally:
            self._finishing.pop(job, None)
            if not holdings.is_closing:
                holdings.claiming.pop(claim, None)
        self.forget(job)
        # A claim is still listed only if the client is closing, and the close then withdraws it.
        if "token" not in result or claim in holdings.claiming:
            return None
        self._begin(following := self._job_type(self, result))
        if self._is_stopping():
            yield from self._release(following)
            return None
        return following


class CallersThread:
    """The crew for one job at a time. No second thread has to be woken for each job."""

    def __init__(self, server: Server, attempt: Callable[[HeldJob], Steps[HeldJob | None]]) -> None:
        self._server, self._attempt = server, attempt
        self._busy_thread: threading.Thread | None = None

    def start(self, job: HeldJob) -> None:
        failure = None
        try:
            contextvars.copy_context().run(self._run, job)
        except _Abandoned:
            pass
        except Exception as error:
            failure = error
        self._server.free_place(failure)

    def _run(self, job: HeldJob | None) -> None:
        try:
            self._busy_thread = threading.current_thread()
            while job:
                job = run(self._attempt(job))
        finally:
            self._busy_thread = None

    def interrupt(self) -> None:
        """As the server's. It also ends the handler, if that is what the signal has broken into."""
        self._server.interrupt()
        if self._server.is_abandoned and self._busy_thread is threading.current_thread():
            raise _Abandoned

    def end(self) -> Steps[None]:
        yield from ()


class Threads:
    """A crew of threads, which are started as needed and kept until the end.

    They are daemons, so that a handler which never returns cannot keep the process alive.
    """

    def __init__(self, server: Server, attempt: Callable[[HeldJob], Steps[HeldJob | None]]) -> None:
        self._server, self._attempt = server, attempt
        self._jobs: queue.SimpleQueue[HeldJob | None] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)
        self.threads: list[threading.Thread] = []

    def start(self, job: HeldJob) -> None:
        if not self._idle.acquire(blocking=False):
            in_context = contextvars.copy_context().run
            thread = threading.Thread(None, in_context, "hubbub handler", [self._run], daemon=True)
            thread.start()
            self.threads.append(thread)
        self._jobs.put(job)

    def _run(self) -> None:
        while job := self._jobs.get():
            failure = None
            try:
                while job:
                    job = run(self._attempt(job))
            except BaseException as error:
                failure = error
            self._idle.release()
            self._server.free_place(failure)

    def end(self) -> Steps[None]:
        for _ in self.threads:
            self._jobs.put(None)
        yield from ()
