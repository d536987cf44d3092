"""`work`: one job after another, at one request a job when the jobs are quick.

While the loop keeps coming straight back, an `ack` also claims the next job. That spare is handed
back, at no cost in attempts, if the loop ends, the client closes, or it is not taken at once.
"""

import threading
from time import monotonic, sleep
from typing import Any

from hubbub.core.queues import Claims, J, JobCore, ack
from hubbub.core.session import Session
from hubbub.errors import Refused
from hubbub.forks import watch_for_fork
from hubbub.steps import Steps, run

# Claiming ahead begins after this many turns in a row of at most this length.
_QUICK_TURNS = 8
_QUICK_SECONDS = 0.02
_SPARE_SECONDS = 0.05
_SHORTEST_LEASE_SECONDS = 1.0  # of which a spare's wait is a small part

# The arguments of a claim, and its reply.
_Spare = tuple[dict[str, Any], dict[str, Any]]


class Shift(Claims):
    def __init__(
        self, session: Session, channel: str, group: str, lease: float, max_attempts: int | None
    ) -> None:
        super().__init__(session, channel, group, lease, max_attempts)
        self._lease = lease
        self._latest: JobCore | None = None  # the job that the loop has, until it is acknowledged
        self._began_at = 0.0
        self._quick_turns = 0
        self.after_fork()
        watch_for_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._spares: list[_Spare] = []  # one, unless several threads acknowledge
        self._spare_at = 0.0
        self._is_watched = False

    def take(self, job_type: type[J], timeout: float | None) -> Steps[J | None]:
        was_quick = self._latest is None and monotonic() - self._began_at < _QUICK_SECONDS
        self._quick_turns = self._quick_turns + 1 if was_quick else 0
        if spare := self._pop_spare():
            job: J | None = job_type(self.session, self.channel, self.group, spare[1])
        else:
            job = yield from self.next(job_type, timeout)
        if job is not None:
            job._finish = self._ack
        self._latest, self._began_at = job, monotonic()
        return job

    def _ack(self, job: JobCore) -> Steps[object]:
        if job is self._latest:
            self._latest = None
            if self._quick_turns >= _QUICK_TURNS and self._lease >= _SHORTEST_LEASE_SECONDS:
                arguments = self.arguments | {"ack": job.token}
                try:
                    reply = yield from self._request(arguments, writes=True)
                except Refused:
                    pass  # perhaps only the claim was, which a plain ack will tell
                else:
                    if "token" in reply:
                        self._keep((arguments, reply))
                    return None
        return (yield from ack(self.session, self.channel, job.token, group=self.group))

    def _keep(self, spare: _Spare) -> None:
        with self._lock:
            self._spares.append(spare)
            self._spare_at = monotonic()
            if not self._is_watched:
                self._is_watched = True
                threading.Thread(target=self._watch, name="hubbub-spare-job").start()

    def _pop_spare(self) -> _Spare | None:
        with self._lock:
            return self._spares.pop(0) if self._spares else None

    def _watch(self) -> None:
        """Hand back the spare of a loop that has paused, or that was left without being closed."""
        while True:
            sleep(_SPARE_SECONDS)
            with self._lock:
                if monotonic() - self._spare_at >= _SPARE_SECONDS:
                    self._is_watched = False
                    spares, self._spares = self._spares, []
                    break
        run(self._hand_back(spares))

    def end(self) -> Steps[None]:
        with self._lock:
            spares, self._spares, self._quick_turns = self._spares, [], 0
        yield from self._hand_back(spares)
        yield from super().end()

    def _hand_back(self, spares: list[_Spare]) -> Steps[None]:
        for claim, _ in spares:
            yield from self.undo(claim)
