"""The work queues of a channel: its groups of workers, kept in the channel's `jobs` journal.

`entries` gives each group's keys there. The key `/ID` marks a cancelled job, for the groups that
have yet to reach it and for those that begin later.
"""

import os
from collections import defaultdict
from typing import Any

from hubbub.errors import Refused
from hubbub_broker.files.journal import Journal
from hubbub_broker.queues.backlog import Backlog
from hubbub_broker.queues.entries import HELD
from hubbub_broker.queues.group import SECRET_BYTES, Group

MAX_GROUPS = 1000
MAX_CANCELLED = 100_000


class Queues:
    """The groups of one channel, by name. Owned by the channel."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        saved: dict[str, dict[str, Any]] = defaultdict(dict)
        for key, value in journal.values.items():
            saved[key.partition("/")[0]][key] = value
        self.cancelled = {int(key[1:]) for key in saved.pop("", ())}
        self.groups = {name: self._load(name, values) for name, values in saved.items()}
        self.backlog = Backlog()

    def _load(self, name: str, saved: dict[str, Any]) -> Group:
        return Group(name, saved, self._journal.update, os.urandom(SECRET_BYTES))

    @property
    def held_until(self) -> int:
        """When the last lease on a held job ends, or 0 if none is held."""
        held = (entry for group in self.groups.values() for entry in group.by_state[HELD].values())
        return max((entry.until for entry in held), default=0)

    def create(self, name: str, position: int) -> Group:
        if len(self.groups) >= MAX_GROUPS:
            raise Refused(
                "too_many_groups",
                f"this channel has {len(self.groups):,} groups, and the limit is {MAX_GROUPS:,}",
                limit=MAX_GROUPS,
            )
        group = self._load(name, {})
        group.pass_over(position)
        self.groups[name] = group
        return group

    def cancel(self, id: int, expired_upto: int) -> None:
        """Withdraw a job from each group that has not finished it.

        The mark is stored first. If a crash follows, it still keeps the job from being handed out.
        """
        if id not in self.cancelled:
            dropped = self._make_room(expired_upto)
            self._journal.update({f"/{each}": None for each in dropped} | {f"/{id}": True})
            self.cancelled.difference_update(dropped)
            self.cancelled.add(id)
        for group in self.groups.values():
            if id <= group.totals.position:
                group.cancel(id)

    def _make_room(self, expired_upto: int) -> list[int]:
        """The marks to drop: none or, at the limit, those that every group has passed."""
        if len(self.cancelled) < MAX_CANCELLED:
            return []
        passed = min((group.totals.position for group in self.groups.values()), default=0)
        if dropped := [id for id in self.cancelled if id <= max(passed, expired_upto)]:
            return dropped
        raise Refused(
            "too_many_jobs",
            f"{MAX_CANCELLED:,} cancelled jobs are still ahead of a group, which is the limit; "
            "`hubbub reset` empties a queue",
            limit=MAX_CANCELLED,
        )
