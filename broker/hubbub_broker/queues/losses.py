"""The jobs that were lately taken from their holders, kept in memory so that those can be told.

A listener passes the *mark* of its last answer, and gets the losses since. If some of them are no
longer known, as after a restart, it is told so, and asks about each job that it holds.
"""

import os
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from itertools import islice
from typing import Any

from hubbub.wire.jobs import MAX_JOBS_LISTED
from hubbub.wire.names import alias_key

_MOST_KEPT = 10_000
# The event of losses that could be anyone's. No channel's event has this form.
UNKNOWN_LOSSES = ("lost",)


def loss_of(worker: str | None) -> Hashable:
    """The event of a worker's losing a job."""
    return UNKNOWN_LOSSES, None if worker is None else alias_key(worker)


class Losses:
    """Owned by the broker. `wake` is given each event."""

    def __init__(self, wake: Callable[[Hashable], None]) -> None:
        self._wake = wake
        self._life = int.from_bytes(os.urandom(6))  # tells this broker's marks from another's
        self._count = 0
        self._latest: deque[tuple[Hashable, dict[str, Any]]] = deque(maxlen=_MOST_KEPT)

    def note(self, worker: str | None, job: dict[str, Any]) -> None:
        self._count += 1
        self._latest.append((event := loss_of(worker), job))
        self._wake(event)

    def note_unknown(self) -> None:
        """Say that jobs may have been lost without a `note`, so that each holder asks."""
        self._life += 1
        self._wake(UNKNOWN_LOSSES)

    def after(self, worker: str | None, mark: Sequence[int] | None) -> dict[str, Any]:
        """The answer for a worker, with the newest loss first."""
        is_known = mark is not None and mark[0] == self._life and mark[1] <= self._count
        count = self._count - mark[1] if mark and is_known else self._count
        own = loss_of(worker)
        jobs = [job for key, job in islice(reversed(self._latest), count) if key == own]
        complete = is_known and count <= _MOST_KEPT and len(jobs) <= MAX_JOBS_LISTED
        new_mark = self._life, self._count
        return {"mark": new_mark, "complete": complete, "jobs": jobs[:MAX_JOBS_LISTED]}
