"""Which recent messages of a channel concern which askers. No I/O.

Thousands of askers may each come back from between two rounds, and have nearly the same stretch of
the log to catch up on. With this it is read once, and each asker reads only what concerns it.
"""

from bisect import bisect_right
from collections.abc import Iterable

from hubbub_broker.questions.matching import (
    ADDRESSED_MARK,
    ANY_REPLY,
    REPLY_MARK,
    Record,
    Subject,
    Watch,
    subjects_of,
)

MAX_INDEXED = 30_000


class SubjectIndex(Watch):
    """The ids after `start` and up to `since`, by subject. It is complete once it is full."""

    def __init__(self, start: int) -> None:
        self.start = self.since = start
        self._ids: dict[Subject, list[int]] = {}
        self._count = 0

    def may_concern(self, batches: bytes) -> bool:
        return REPLY_MARK in batches or ADDRESSED_MARK in batches

    def see(self, record: Record) -> None:
        for subject in subjects_of(record[4]):
            if subject is not ANY_REPLY:
                self._ids.setdefault(subject, []).append(record[0])
                self._count += 1
        self.is_complete = self._count >= MAX_INDEXED

    def serves(self, since: int, behind: int) -> bool:
        """Whether it is better than a new one, for an asker who has so many ids to read."""
        last = (self.start + self.since) // 2 if self.is_complete else self.since + behind
        return self.start <= since <= last

    def quiet_upto(self, subjects: Iterable[Subject], since: int) -> int:
        """How far past `since` no message is known to have any of some subjects."""
        upto = self.since
        for subject in subjects:
            ids = self._ids.get(subject, ())
            if (index := bisect_right(ids, since)) < len(ids):
                upto = min(upto, ids[index] - 1)
        return max(since, upto)
