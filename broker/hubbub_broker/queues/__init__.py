"""The work queues of a channel: its groups of workers, kept in the channel's `jobs` journal."""

import os
from collections import defaultdict
from typing import Any

from hubbub.errors import Refused
from hubbub_broker.files.journal import Journal
from hubbub_broker.queues.group import SECRET_BYTES, Group

MAX_GROUPS = 1000


class Queues:
    """The groups of one channel, by name. Owned by the channel."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        saved: dict[str, dict[str, Any]] = defaultdict(dict)
        for key, value in journal.values.items():
            saved[key.partition("/")[0]][key] = value
        self.groups = {name: self._load(name, values) for name, values in saved.items()}

    def _load(self, name: str, saved: dict[str, Any]) -> Group:
        return Group(name, saved, self._journal.update, os.urandom(SECRET_BYTES))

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
