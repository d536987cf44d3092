"""A channel's shared values, and the limits on them. No sockets and no clock."""

from collections.abc import Iterator

from hubbub.errors import Refused
from hubbub.wire.state import MAX_KEYS, MAX_STATE_BYTES
from hubbub_broker.state.table import VALUE, RequestId, Table

# A version and a packed value. A missing key has the version 0.
Entry = tuple[int, bytes]
MISSING: Entry = (0, b"")


class Values:
    """Values stay packed, so their size here is their size in memory. Owned by a `State`."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self.bytes = sum(_size(key, self.get(key)[1]) for key in self.keys())

    @property
    def count(self) -> int:
        return self._table.count(VALUE)

    def get(self, key: str) -> Entry:
        entry: Entry = self._table.get(VALUE + key, MISSING)
        return entry

    def keys(self, prefix: str = "", after: str = "") -> Iterator[str]:
        return (name[1:] for name in self._table.under(VALUE + prefix, VALUE + after))

    def put(
        self, key: str, value: bytes, version: int, request: RequestId | None, now: int
    ) -> None:
        old_version, old = self.get(key)
        if not old_version and self.count >= MAX_KEYS:
            raise _full(f"{MAX_KEYS:,} keys", MAX_KEYS)
        total = self.bytes + (len(value) - len(old) if old_version else _size(key, value))
        if total > MAX_STATE_BYTES:
            raise _full(f"{MAX_STATE_BYTES:,} bytes of keys and values", MAX_STATE_BYTES)
        self._table.write({VALUE + key: (version, value)}, request, version, now)
        self.bytes = total

    def delete(self, key: str, request: RequestId | None, now: int) -> None:
        """The key must exist."""
        _, old = self.get(key)
        self._table.write({VALUE + key: None}, request, 1, now)
        self.bytes -= _size(key, old)


def _size(key: str, value: bytes) -> int:
    return len(key.encode()) + len(value)


def _full(what: str, limit: int) -> Refused:
    return Refused(
        "state_full", f"a channel holds at most {what}; delete some, or use another", limit=limit
    )
