"""How far each alias has read a channel."""

import heapq
from typing import NamedTuple

from hubbub.errors import Refused
from hubbub.wire.names import alias_key
from hubbub_broker.files.journal import Journal

# Past this many on one channel, the aliases that have been away longest start from 0 again.
MAX_READERS = 10_000


class Place(NamedTuple):
    alias: str
    cursor: int = 0  # the stored cursor
    followed: int = 0  # how far a listener that keeps its own position said it was
    reader: bytes | None = None  # the one blocking reader that may use the stored cursor
    ts: int = 0


class Cursors:
    """A cursor that cannot be saved only repeats messages, so a full disk is no error here."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal

    def place(self, alias: str) -> Place:
        saved = self.journal.get(alias_key(alias))
        return Place(*saved) if saved else Place(alias)

    def places(self) -> dict[str, Place]:
        return {key: Place(*saved) for key, saved in self.journal.values.items()}

    def save(self, place: Place, now_ms: int) -> None:
        saved = self.journal.values
        changes: dict[str, Place | None] = {}
        if len(saved) >= MAX_READERS:
            idlest = heapq.nsmallest(MAX_READERS // 10, saved, key=lambda key: saved[key][-1])
            changes = dict.fromkeys(idlest)
        changes[alias_key(place.alias)] = place._replace(ts=now_ms)
        self.journal.update_or_remember(changes)

    def check_reader(self, alias: str, reader: bytes, channel: str) -> None:
        if self.place(alias).reader not in (reader, None):
            raise Refused(
                "superseded",
                f"a newer reader has taken over {alias}'s cursor on {channel!r}; "
                "if that is another agent, give each its own alias",
            )
