"""Locks and shared values. Both are entries with a version, in one table for each channel."""

from hubbub_broker.files.journal import Journal
from hubbub_broker.state.line import Line
from hubbub_broker.state.locks import Locks
from hubbub_broker.state.table import Table
from hubbub_broker.state.values import Values

_BYTES_PER_ENTRY = 512


class State:
    """The locks and values of one channel, and who waits for a lock. Owned by the channel."""

    def __init__(self, journal: Journal) -> None:
        self.table = Table(journal)
        self.locks = Locks(self.table)
        self.values = Values(self.table)
        self.line = Line()

    @property
    def entry_count(self) -> int:
        """A measure of the memory that this takes, like the ledger's."""
        return self.table.entry_count + self.values.bytes // _BYTES_PER_ENTRY
