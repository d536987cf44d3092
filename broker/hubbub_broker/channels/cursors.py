"""How far each alias has read a channel."""

import heapq
from typing import Any, NamedTuple

from hubbub.errors import Refused
from hubbub.wire.names import alias_key
from hubbub_broker.clock import now_ms
from hubbub_broker.files.journal import Journal

# Past this many on one channel, the aliases that have been away longest start from 0 again.
MAX_READERS = 10_000


class CursorRecord(NamedTuple):
    alias: str
    cursor: int = 0  # the stored cursor
    followed: int = 0  # how far a listener that keeps its own position said it was
    reader: bytes | None = None  # the one blocking reader that may use the stored cursor
    ts: int = 0

    def moved_to(self, wanted: int, head: int) -> int:
        """A cursor never moves back, or a slow reader would undo what a newer one was shown."""
        return min(max(wanted, self.cursor), head)


class Cursors:
    """A cursor that cannot be saved only repeats messages, so a full disk is no error here."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal

    def get(self, alias: str) -> CursorRecord:
        saved = self.journal.get(alias_key(alias))
        return CursorRecord(*saved) if saved else CursorRecord(alias)

    def by_alias_key(self) -> dict[str, CursorRecord]:
        return {key: CursorRecord(*saved) for key, saved in self.journal.values.items()}

    def save(self, alias: str, cursor: int, followed: int, reader: bytes | None) -> None:
        saved, key = self.journal.values, alias_key(alias)
        changes: dict[str, Any] = {}
        if len(saved) >= MAX_READERS:
            idlest = heapq.nsmallest(MAX_READERS // 10, saved, key=lambda key: saved[key][-1])
            changes = dict.fromkeys(idlest)
        changes[key] = (alias, cursor, followed, reader, now_ms())
        self.journal.update_or_remember(changes)

    def advance(self, alias: str, reader: bytes, cursor: int, head: int) -> bool:
        """The usual step of a blocking reader that holds the cursor. False if it is any other."""
        key = alias_key(alias)
        _, stored, followed, holder, _ = self.journal.values[key]
        if (
            holder != reader
            or not stored < cursor <= head
            or len(self.journal.values) >= MAX_READERS
        ):
            return False
        self.journal.update({key: (alias, cursor, followed, reader, now_ms())})
        return True

    def is_held_by(self, key: str, reader: bytes | None) -> bool:
        """`key` is an alias's key."""
        saved = self.journal.get(key)
        return saved is not None and saved[3] == reader

    def check_reader(self, alias: str, reader: bytes, channel: str) -> CursorRecord:
        """Return the alias's record, unless another reader has taken it."""
        record = self.get(alias)
        if record.reader not in (reader, None):
            raise Refused(
                "superseded",
                f"a newer reader has taken over {alias}'s cursor on {channel!r}; "
                "if that is another agent, give each its own alias",
            )
        return record
