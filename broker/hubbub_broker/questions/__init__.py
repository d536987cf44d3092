"""Shows each new question and reply to the parked requests that it concerns. No I/O.

A woken request so has its result at hand, and need not search the log. A reply costs the same
however many requests are waiting for other replies.
"""

from collections import deque
from collections.abc import Iterator
from weakref import WeakKeyDictionary

from hubbub.wire.records import Body
from hubbub_broker.questions.matching import (
    ADDRESSED_MARK,
    ANY_REPLY,
    REPLY_MARK,
    SOME_ALIAS,
    Conversation,
    Gathered,
    OpenQuestions,
    Record,
    Subject,
    Watch,
    records_in,
    records_of,
    subjects_of,
)
from hubbub_broker.questions.subject_index import SubjectIndex

_RECORDS_PER_SLICE = 500
# If senders get this far ahead, they are made to wait, which bounds the memory that is held.
_MOST_UNSHOWN_BYTES = 64 << 20


class Watches:
    """The watches that have seen their channel's log to its end. Owned by the broker."""

    def __init__(self) -> None:
        self.by_channel: dict[str, dict[Subject, set[Watch]]] = {}
        # By channel, the writes that were too long to show at once, each with its size in bytes.
        self.unshown: dict[str, deque[tuple[Iterator[Record], int]]] = {}
        self._unshown_bytes = 0
        self.gathered = Gathered()
        # For a few loaded channels, the log's size when `asked` began to read, and what it found.
        self.recent: WeakKeyDictionary[object, tuple[int, OpenQuestions]] = WeakKeyDictionary()
        self.indexes: WeakKeyDictionary[object, SubjectIndex] = WeakKeyDictionary()  # likewise

    def add(self, channel: str, watch: Watch) -> None:
        by_subject = self.by_channel.setdefault(channel, {})
        for subject in watch.subjects:
            by_subject.setdefault(subject, set()).add(watch)

    def remove(self, channel: str, watch: Watch) -> None:
        by_subject = self.by_channel[channel]
        for subject in watch.subjects:
            watches = by_subject[subject]
            watches.remove(watch)
            if not watches:
                del by_subject[subject]
        if not by_subject:
            del self.by_channel[channel]

    def show(self, channel: str, batches: bytes, body: Body | None) -> list[Watch]:
        """Show what has just been stored in a watched channel. Return the watches to wake.

        `body` spares decoding it, if it is one batch. A watch passes over what it has seen.
        """
        if body and body[1] == 1 and channel not in self.unshown:
            due: list[Watch] = []
            for record in records_of(body, 0):
                _show(record, self.by_channel[channel], due)
            return due
        if REPLY_MARK not in batches and not (
            SOME_ALIAS in self.by_channel[channel] and ADDRESSED_MARK in batches
        ):
            return []
        self.unshown.setdefault(channel, deque()).append((records_in(batches, 0), len(batches)))
        self._unshown_bytes += len(batches)
        return self.go_on(channel)

    def go_on(self, channel: str) -> list[Watch]:
        """Show one slice of a channel's `unshown` messages. Return the watches to wake."""
        due: list[Watch] = []
        writes, by_subject = self.unshown.pop(channel), self.by_channel.get(channel, {})
        count = 0
        while writes:
            records, size = writes[0]
            for record in records if by_subject else ():
                _show(record, by_subject, due)
                count += 1
                if count >= _RECORDS_PER_SLICE and self._unshown_bytes <= _MOST_UNSHOWN_BYTES:
                    self.unshown[channel] = writes
                    return due
            writes.popleft()
            self._unshown_bytes -= size
        return due


def _show(record: Record, by_subject: dict[Subject, set[Watch]], due: list[Watch]) -> None:
    """Show a record to the watches that it concerns, and list those that then have a result."""
    for subject in subjects_of(record[4]):
        for watch in by_subject.get(subject, ()):
            if record[0] > watch.since and not watch.is_complete:
                watch.see(record)
                watch.since = record[0]
                if watch.is_complete or watch.is_ready:
                    due.append(watch)
                    if type(watch) is Conversation and ANY_REPLY not in watch.subjects:
                        # From now on, any reply may be the one that closes a question to the asker.
                        watch.subjects = (*watch.subjects, ANY_REPLY)
                        by_subject.setdefault(ANY_REPLY, set()).add(watch)
