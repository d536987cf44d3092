"""Where each job of a channel stands for a group, by its entries and by the index of jobs."""

from bisect import bisect_right
from collections.abc import Generator, Iterable
from itertools import filterfalse, islice
from typing import Any

from hubbub_broker.queues import Queues
from hubbub_broker.queues.entries import (
    CANCELLED,
    DEAD,
    DELAYED,
    DONE,
    HELD,
    RETURNED,
    ROUND,
    Attempt,
    Entry,
)
from hubbub_broker.queues.group import Group

# Users see no difference between a job that came back and one that nobody has had.
WAITING = "waiting"
_LISTED = (RETURNED, DELAYED, HELD, DEAD, CANCELLED)
_SORTED_PER_SLICE = 5000
_DESCRIBED_PER_SLICE = 500


class Survey:
    """Answers one request. The groups and the index must have caught up."""

    def __init__(self, queues: Queues) -> None:
        self._index, self._marks = queues.index, queues.cancelled
        self._cancelled = sorted(self._marks)
        self._cancelled_early = sorted(self._index.due.keys() & self._marks)  # before they are due

    def _unreached(self, group: Group) -> tuple[int, int, int]:
        """How many of the jobs past a group's position are waiting, delayed and cancelled."""
        position = group.totals.position
        delayed, cancelled, both = (
            len(ids) - bisect_right(ids, position)
            for ids in (self._index.delayed, self._cancelled, self._cancelled_early)
        )
        waiting = self._index.count_after(position) - delayed - cancelled + both
        return max(waiting, 0), delayed - both, cancelled  # damage may have taken a cancelled job

    def counts(self, group: Group) -> dict[str, int]:
        totals, by_state = group.totals, group.by_state
        waiting, delayed, cancelled = self._unreached(group)
        return {
            WAITING: len(by_state[RETURNED]) + waiting,
            DELAYED: len(by_state[DELAYED]) + delayed,
            HELD: len(by_state[HELD]),
            DONE: group.done,
            DEAD: totals.dead + totals.expired,
            CANCELLED: group.more.cancelled + cancelled,
            "expired": totals.expired,
        }

    def lists(self, group: Group, limit: int) -> Generator[None, None, dict[str, list[Any]]]:
        """The oldest jobs of each open state, and the newest of the dead and the cancelled.

        It yields after each slice of work. The jobs are shown as they were before the first, except
        in a state that has very many. Its list leaves out those that move on meanwhile.
        """
        if not limit:
            return {_shown(state): [] for state in _LISTED}
        by_state, position = group.by_state, group.totals.position
        index, is_cancelled = self._index, self._marks.__contains__
        waiting_count, _, _ = self._unreached(group)
        due = filterfalse(index.due.__contains__, index.ids_after(position))
        waiting = islice(filterfalse(is_cancelled, due), min(limit, waiting_count))
        later = index.delayed[bisect_right(index.delayed, position) :]
        delayed = islice(filterfalse(is_cancelled, later), limit)
        cancelled = self._cancelled[bisect_right(self._cancelled, position) :]
        unreached = {RETURNED: waiting, DELAYED: delayed, CANCELLED: cancelled[-limit:]}
        found: dict[str, dict[int, Entry]] = {}
        long = [state for state in _LISTED if len(by_state[state]) > _SORTED_PER_SLICE]
        for state in _LISTED:
            found[state] = {id: self._entry(group, id) for id in unreached.get(state, ())}
            if state not in long:
                found[state] |= by_state[state]
        for state in long:
            yield
            ids, best = [*by_state[state]], list[int]()
            while ids:
                yield
                best = _choose(state, best + ids[-_SORTED_PER_SLICE:], limit)
                del ids[-_SORTED_PER_SLICE:]
            found[state] |= {id: entry for id in best if (entry := by_state[state].get(id))}
        lists, work = {}, 0
        for state, entries in found.items():
            if work >= _DESCRIBED_PER_SLICE:
                work = 0
                yield
            ids = _choose(state, entries, limit)
            lists[_shown(state)] = [describe(id, entries[id]) for id in ids]
            work += len(ids)
        return lists

    def job(self, group: Group, id: int) -> dict[str, Any]:
        """Describe the job with this id, with its `state`."""
        entry = self._entry(group, id)
        return {"state": _shown(entry.state), **describe(id, entry)}

    def history(self, group: Group, id: int) -> dict[str, Any]:
        """As `job`, with each attempt. The last has no `ended` if it still holds the job."""
        attempts, job = group.attempts(id), self.job(group, id)
        if held := group.by_state[HELD].get(id):
            attempts.append(Attempt(held.attempt, held.worker, held.began, 0, HELD))
        del job["id"]
        shown = (each._asdict() | {"attempt": each.attempt % ROUND} for each in attempts)
        job["attempts"] = [{name: x for name, x in each.items() if x} for each in shown]
        if attempts and attempts[-1].worker:
            job.setdefault("worker", attempts[-1].worker)
        return job

    def _entry(self, group: Group, id: int) -> Entry:
        if entry := group.entries.get(id):
            return entry
        totals, by_state = group.totals, group.by_state
        if id <= totals.position:
            on_record = len(by_state[DEAD]) + len(by_state[CANCELLED])
            is_sure = id > totals.forgotten_upto or on_record == totals.dead + group.more.cancelled
            return Entry(DONE if is_sure else "unknown", 1)
        if id in self._marks:
            return Entry(CANCELLED, 0)
        due = self._index.due.get(id, 0)
        return Entry(DELAYED if due else RETURNED, 0, until=due)


def _shown(state: str) -> str:
    return WAITING if state == RETURNED else state


def _choose(state: str, ids: Iterable[int], limit: int) -> list[int]:
    return sorted(ids)[-limit:] if state in (DEAD, CANCELLED) else sorted(ids)[:limit]


def describe(id: int, entry: Entry) -> dict[str, Any]:
    until = "due" if entry.state == DELAYED else "lease_ends"
    known = {"worker": entry.worker, until: entry.until, "reason": entry.reason}
    known["error"] = entry.error
    return {"id": id, "attempt": entry.attempt % ROUND} | {
        name: value for name, value in known.items() if value
    }
