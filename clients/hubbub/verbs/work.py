"""`work`: one job after another, at one request a job when the jobs are quick.

While the loop keeps coming straight back, an `ack` also claims the next job. That spare is handed
back, at no cost in attempts, if the loop ends, the client closes, or it is not taken at once.
"""

import threading
from time import monotonic, sleep
from typing import Any

from hubbub.core.retry import KEYED_WRITE
from hubbub.core.session import Session
from hubbub.errors import Refused
from hubbub.steps import Steps, run
from hubbub.steps.forks import reset_after_fork
from hubbub.verbs.queues import Claims, J, JobCore, ack

# Claiming ahead begins after this many turns in a row of at most this length.
_QUICK_TURNS = 8
_QUICK_SECONDS = 0.02
_SPARE_SECONDS = 0.05
_SHORTEST_LEASE_SECONDS = 1.0  # of which a spare's wait is a small part


# The claim's arguments, its reply, and when that came.
_Spare = tuple[dict[str, Any], dict[str, Any], float]


class WorkLoop(Claims):
    def __init__(
        self, session: Session, channel: str, group: str, lease: float, max_attempts: int | None
    ) -> None:
        super().__init__(session, channel, group, lease, max_attempts)
        self._lease = lease
        self._current: JobCore | None = None  # the job of this turn of the loop
        self._acked: JobCore | None = None
        self._began_at = 0.0
        self._quick_turns = 0
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._spare: _Spare | None = None
        self._is_watched = False

    def take_spare(self, job_type: type[J]) -> J | None:
        """Begin a turn of the loop, with the job claimed ahead. After None, call `take`."""
        now = monotonic()
        was_quick = self._acked is self._current and now - self._began_at < _QUICK_SECONDS
        self._quick_turns = self._quick_turns + 1 if was_quick else 0
        with self._lock:
            # The watcher is frozen whenever the loop is, and the lease runs on.
            if self._spare and now - self._spare[2] >= _SPARE_SECONDS:
                self._drop_spare()
            spare, self._spare, self._current = self._spare, None, None
        if spare is None:
            return None
        self._current = job = job_type(self.session, self.channel, self.group, spare[1])
        job._finish, self._began_at = self._ack, now
        return job

    def take(self, job_type: type[J], timeout: float | None) -> Steps[J | None]:
        yield from self.hand_back()
        job = yield from self.next(job_type, timeout)
        if job is not None:
            job._finish = self._ack
        self._current, self._began_at = job, monotonic()
        return job

    def _ack(self, job: JobCore) -> Steps[None]:
        is_first = job is self._current and job is not self._acked
        reply = None
        if (
            is_first
            and self._quick_turns >= _QUICK_TURNS
            and self._lease >= _SHORTEST_LEASE_SECONDS
        ):
            claim = {**self.arguments, "ack": job.token}
            try:
                reply = yield from self._request(claim, KEYED_WRITE)
            except Refused:
                pass  # perhaps only the claim was, which a plain ack will tell
            else:
                if "token" in reply and not self._keep(job, (claim, reply, monotonic())):
                    yield from self.undo(claim)
        if reply is None:
            yield from ack(self.session, self.channel, job.token, group=self.group)
        if is_first:
            self._acked = job

    def _keep(self, job: JobCore, spare: _Spare) -> bool:
        """False if the loop went on, or ended, without waiting for the job's `ack`."""
        with self._lock:
            if job is not self._current or self._spare:
                return False
            self._spare = spare
            if not self._is_watched:
                self._is_watched = True
                threading.Thread(target=self._watch, name="hubbub-spare-job").start()
            return True

    def _drop_spare(self) -> None:
        if self._spare:
            self._unwanted.append(self._spare[0])
            self._spare = None

    def _watch(self) -> None:
        """Hand back the spare of a loop that has paused, or that was left without being closed."""
        while True:
            turn = self._began_at
            sleep(_SPARE_SECONDS)
            with self._lock:
                if self._began_at == turn:
                    self._is_watched = False
                    self._drop_spare()
                    break
        run(self.hand_back())

    def end(self) -> Steps[None]:
        with self._lock:
            self._current = None
            self._drop_spare()
        yield from self.hand_back()
