"""The work queues of a channel: its groups of workers, kept in the channel's `jobs` journal.

`entries` gives each group's keys there. The key `/ID` marks a cancelled job, for the groups that
have yet to reach it and for those that begin later.
"""

import os
from collections.abc import Callable, Sequence
from typing import Any

from hubbub.errors import Refused
from hubbub_broker.files.disk import Disk
from hubbub_broker.files.journal import Journal
from hubbub_broker.log import Log
from hubbub_broker.queues import runs
from hubbub_broker.queues.entries import CANCELLED, DEAD, HELD, Entry, RequestId
from hubbub_broker.queues.finishes import Finish, Finishes
from hubbub_broker.queues.group import SECRET_BYTES, Group
from hubbub_broker.queues.job_index import JobIndex

MAX_GROUPS = 1000
MAX_CANCELLED = 100_000
_GROUPS_PER_CALL = 100


class Queues:
    """The groups of one channel, by name. Owned by the channel, which gets it from `loading`."""

    def __init__(self, journal: Journal, disk: Disk, log: Log, finishes: list[Finish]) -> None:
        self._journal = journal
        self.save_or_remember = journal.update_or_remember
        self.cancelled: set[int] = set()
        self.groups: dict[str, Group] = {}
        self.withdrawn: dict[RequestId, None] = {}  # `Group.withdrawn`, of all groups together
        self.new_secret: Callable[[str], bytes] = lambda name: os.urandom(SECRET_BYTES)
        self.index = JobIndex()
        self.finishes = Finishes(finishes, self.groups, disk, log)

    def restore(self, key: str, value: Any) -> int:
        """Take in one value of the journal. Return about how many entries' work that was."""
        name, _, id = key.partition("/")
        if not name:
            self.cancelled.add(int(id))
            return 1
        if name not in self.groups:
            self.groups[name] = self._group(name)
        if id.isdigit():
            self.groups[name].restore(int(id), value)
        elif id.startswith(runs.PREFIX):
            self.groups[name].restore_run(*runs.decode(key, value))
            return 1 + len(value) // 8
        return 1

    def _group(self, name: str) -> Group:
        group = Group(name, self._journal.values, self._journal.update, self.new_secret(name))
        group.withdrawn = self.withdrawn
        return group

    @property
    def held_until(self) -> int:
        """When the last lease on a held job ends, or 0 if none is held."""
        held = (entry for group in self.groups.values() for entry in group.by_state[HELD].values())
        return max((entry.until for entry in held), default=0)

    def settings(self) -> dict[str, Sequence[int]]:
        """The `max_attempts` and `backoff_ms` of each group that has been given a setting."""
        configured = (group for group in self.groups.values() if group.is_configured)
        return {group.name: (group.totals.max_attempts, group.backoff_ms) for group in configured}

    def create(self, name: str, position: int, settings: Sequence[int] | None = None) -> Group:
        if len(self.groups) >= MAX_GROUPS:
            raise Refused(
                "too_many_groups",
                f"this channel has {len(self.groups):,} groups, and the limit is {MAX_GROUPS:,}",
                limit=MAX_GROUPS,
            )
        group = self._group(name)
        group.begin(position, settings)
        self.groups[name] = group
        return group

    def cancel(self, id: int, expired_upto: int, now_ms: int) -> bool:
        """Withdraw a job from some groups that have not finished it. Return whether that was all.

        The mark is stored first, and keeps the other groups from handing the job out meanwhile.
        """
        if id not in self.cancelled:
            dropped = self._make_room(expired_upto)
            self._journal.update({f"/{each}": None for each in dropped} | {f"/{id}": True})
            self.cancelled.difference_update(dropped)
            self.cancelled.add(id)
        groups = [each for each in self.groups.values() if each.is_open(id)]
        for group in groups[:_GROUPS_PER_CALL]:
            group.cancel(id, now_ms)
        return len(groups) <= _GROUPS_PER_CALL

    def is_going_well(self, id: int) -> bool:
        """Whether some group holds a job, and will try it again if this attempt fails."""
        for group in self.groups.values():
            if id in group.by_state[HELD] and not group.dies_at(id):
                return True
        return False

    def failure(self, id: int) -> dict[str, Any] | None:
        """Say how a job ended, if it is dead or cancelled in every group."""
        unreached = Entry(CANCELLED, 0) if id in self.cancelled else None
        entries = [
            group.entries.get(id) if id <= group.totals.position else unreached
            for group in self.groups.values()
        ] or [unreached]
        ended = [entry for entry in entries if entry and entry.state in (DEAD, CANCELLED)]
        if len(ended) < len(entries):
            return None
        last = max(ended, key=lambda entry: entry.attempts[-1].ended if entry.past else 0)
        error = last.error or next(filter(None, (entry.error for entry in ended)), None)
        failure = {"id": id, "state": last.state, "reason": last.reason, "error": error}
        return {name: value for name, value in failure.items() if value}

    def _make_room(self, expired_upto: int) -> list[int]:
        """The marks to drop: none or, at the limit, those whose messages have expired."""
        if len(self.cancelled) < MAX_CANCELLED:
            return []
        if dropped := [id for id in self.cancelled if id <= expired_upto]:
            return dropped
        raise Refused(
            "too_many_jobs",
            f"this channel still has the messages of {MAX_CANCELLED:,} cancelled jobs, which is "
            "the limit; retention or `hubbub reset` makes room",
            limit=MAX_CANCELLED,
        )
