"""Who holds which paths of a channel, and until when. No sockets and no clock.

Two live locks overlap only if one alias holds both and took both as `reentrant`. A lock whose lease
has ended counts for nothing. It is deleted by the record that grants an overlapping one, so that a
clock which is set back cannot give a path two holders.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hubbub.errors import Refused
from hubbub.wire.names import alias_key
from hubbub.wire.state import MAX_LOCKS, LockName
from hubbub_broker.state.table import LOCK, RequestId, Table


class Lock(NamedTuple):
    """One name that is held. The names of one grant have the same token."""

    token: int
    name: str
    alias: str
    lease_ends: int
    request: bytes  # as `LockRequest.request`
    reentrant: bool


class LockRequest(NamedTuple):
    """What a `lock` request asks for."""

    names: list[LockName]
    alias: str
    request: bytes  # the same in every repeat of a request, and empty if it has no send key
    reentrant: bool  # whether it may take over what the alias took in the same way

    def is_repeat_of(self, lock: Lock) -> bool:
        return bool(self.request) and lock.request == self.request and lock.alias == self.alias

    def may_overlap(self, lock: Lock) -> bool:
        is_own = self.reentrant and lock.reentrant and is_held_by(lock, self.alias)
        return is_own or self.is_repeat_of(lock)


# Locks by their names in the table.
Found = dict[str, Lock]


def is_held_by(lock: Lock, alias: str) -> bool:
    return lock.alias == alias or alias_key(lock.alias) == alias_key(alias)


class Locks:
    """The locks of one channel. Owned by its `State`."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def live(self, now: int, under: str = "", after: str = "") -> Iterator[tuple[str, Lock]]:
        """The locks at or under a path, in order, each after its name in the table."""
        for entry in self._table.under(LOCK + under, after):
            if (lock := Lock(*self._table.get(entry))).lease_ends > now:
                yield entry, lock

    def overlapping(self, names: Iterable[LockName]) -> Found:
        """The locks, live or not, that cover one of the names or that one of them covers."""
        table, found = self._table, {}
        if table.count(LOCK):
            for each in names:
                above = (LOCK + path for path in each.covering)
                for entry in (*above, *table.under(LOCK + each.path)):
                    if saved := table.get(entry):
                        found[entry] = Lock(*saved)
        return found

    def obstacle(self, asked: LockRequest, overlapping: Found, now: int) -> Lock | None:
        """Of the locks that stand in a request's way, the one whose lease ends last."""
        live = (lock for lock in overlapping.values() if lock.lease_ends > now)
        obstacles = (lock for lock in live if not asked.may_overlap(lock))
        return max(obstacles, key=lambda lock: lock.lease_ends, default=None)

    def grant(
        self, asked: LockRequest, overlapping: Found, token: int, lease_ends: int, now: int
    ) -> None:
        """Grant a request that has no obstacle."""
        table = self._table
        granted = {
            LOCK + name: (token, shown, asked.alias, lease_ends, asked.request, asked.reentrant)
            for shown, name, _ in asked.names
        }
        if table.count(LOCK) + len(granted) > MAX_LOCKS:
            overlapping = {entry: Lock(*table.get(entry)) for entry in table.under(LOCK)}
            live = {entry for entry, lock in overlapping.items() if lock.lease_ends > now}
            if len(live | granted.keys()) > MAX_LOCKS:
                raise Refused(
                    "state_full",
                    f"a channel holds at most {MAX_LOCKS:,} locks; unlock some, or lock a folder",
                    limit=MAX_LOCKS,
                )
        lapsed = {entry: None for entry, lock in overlapping.items() if lock.lease_ends <= now}
        table.write(lapsed | granted)

    def of_grant(self, names: Iterable[LockName], alias: str, token: int, now: int) -> Found:
        """Those of the names that are still held under a token."""
        found = {}
        for each in names:
            if saved := self._table.get(LOCK + each.path):
                lock = Lock(*saved)
                if lock.token == token and lock.lease_ends > now and is_held_by(lock, alias):
                    found[LOCK + each.path] = lock
        return found

    def renew(self, held: Found, lease_ends: int) -> None:
        self._table.write(
            {name: lock._replace(lease_ends=lease_ends) for name, lock in held.items()}
        )

    def release(self, held: Found, request: RequestId | None, now: int) -> None:
        self._table.write(dict.fromkeys(held), request, len(held), now)
