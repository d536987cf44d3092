"""Which members of a family a reader has yet to read, so that a wait need not look at them all.

The first wait on a pattern looks at every member. What it finds is kept, and a later wait looks
only at the members that have had a write, or a move of a cursor, since. All of this is in
memory only.
"""

from collections import OrderedDict, deque
from collections.abc import Collection, Hashable, Iterator, Mapping
from heapq import heappop, heappush
from itertools import takewhile
from time import monotonic

from hubbub.errors import HubbubError
from hubbub.wire.patterns import is_pattern, stem_of
from hubbub_broker.channels.channel import Channel
from hubbub_broker.channels.store import Store

_NAMES_AT_ONCE = 1000
# The number of kept lists, times the number of channels that each could hold, stays below this.
_MOST_ENTRIES = 5_000_000
_MOST_KEPT = 10_000


class FamilyNews:
    """The members of some patterns that have ids after one reader's start in them."""

    def __init__(
        self,
        families: "Families",
        starts: Mapping[str, int | str],
        excluded: Collection[str],
        alias_key: str | None,
    ) -> None:
        """`starts` has an id or "stored" for each pattern, and for members that start elsewhere.

        The patterns come first.
        """
        self._families, self._store = families, families.store
        self._starts, self._excluded, self._alias_key = starts, excluded, alias_key
        self.stems = tuple(map(stem_of, takewhile(is_pattern, starts)))
        self._are_all_stored = {*starts.values()} == {"stored"}
        self._revision = families.revision
        # Many names to look at, in no order that matters. At first these are all the members.
        self._unseen: Iterator[str] | None = self._all_members()
        self._changed: dict[str, None] = {}
        # A heap of those among them that have news, by the time of their newest message.
        self._by_time: list[tuple[int, str]] = []
        # By member, the ids after the start. Those that are next to have a turn come first.
        self.unread: OrderedDict[str, int] = OrderedDict()
        self.total = 0
        self.unsearched: dict[str, None] = {}  # the unread that may have a message for the alias
        self.failures: dict[str, Exception] = {}

    def _all_members(self) -> Iterator[str]:
        for stem in self.stems:
            names = [""]
            while names := self._store.names_from(stem, names[-1], _NAMES_AT_ONCE):
                yield from names

    def start_in(self, channel: Channel) -> int:
        start = "stored" if self._are_all_stored else self._given_start(channel.name)
        if isinstance(start, str):
            start = channel.stored_cursor(self._alias_key)
        head = channel.head
        return start if start < head else head

    def _given_start(self, name: str) -> int | str:
        """A member's own start if it has one, and otherwise that of the narrowest pattern."""
        start, stem = self._starts.get(name), name
        while start is None:
            stem = stem.rpartition(".")[0]
            start = self._starts.get(f"{stem}.*" if stem else "*")
        return start

    def look_again(self, names: Collection[str]) -> None:
        """Have `catch_up` look at those of these channels that are members."""
        for name in names:
            if name.startswith(self.stems):
                self._changed[name] = None

    def catch_up(self, deadline: float) -> bool:
        """Bring `unread` up to date. Return False if time ran out first."""
        if self._unseen is not None and not self._look_at_unseen(self._unseen, deadline):
            return False
        if self._revision != self._families.revision:
            names = self._families.changed_since(self._revision)
            self._revision = self._families.revision
            if len(names) > _NAMES_AT_ONCE:
                self._unseen = iter(names)
                return False
            self.look_again(names)
        for name in list(self._changed):
            self._look_at(name)
            if self._changed and monotonic() > deadline:
                return False
        return True

    def _look_at_unseen(self, names: Iterator[str], deadline: float) -> bool:
        for name in names:
            if name.startswith(self.stems):
                had_news = name in self.unread
                self._changed[name] = None  # in case looking at it raises Deferred
                last_ts = self._look_at(name)
                if not had_news and name in self.unread:
                    heappush(self._by_time, (last_ts, name))
            if monotonic() > deadline:
                return False
        while self._by_time:
            if (name := heappop(self._by_time)[1]) in self.unread:
                self.unread.move_to_end(name)
            if monotonic() > deadline:
                return False
        self._unseen = None
        return True

    def _look_at(self, name: str) -> int:
        """Count what is unread in a member. Return the time of its newest message."""
        self.failures.pop(name, None)
        start = head = last_ts = 0
        try:
            is_there = name in self._store.loaded or self._store.exists(name)
            if is_there and name not in self._excluded:
                start, head, last_ts = self._standing(name)
        except (OSError, HubbubError) as error:  # one bad channel must not hide the others
            self.failures[name] = error.with_traceback(None)
        del self._changed[name]
        self.set_unread(name, head - start)
        return last_ts

    def _standing(self, name: str) -> tuple[int, int, int]:
        glance = None if name in self._store.loaded else self._store.glance(name)
        if glance is None or glance.cursors is None:
            channel = self._store.loaded.get(name) or self._store.keep_loaded(name)
            return self.start_in(channel), channel.head, channel.log.last_ts or 0
        start = self._given_start(name)
        if isinstance(start, str):
            start = glance.cursors.get(self._alias_key or "", 0)
        return start, glance.head, glance.last_ts

    def load(self, name: str) -> Channel | None:
        """Return a member, unless it has been closed or cannot be read."""
        try:
            return self._store.find(name)
        except (OSError, HubbubError) as error:
            self.failures[name] = error.with_traceback(None)
            return None

    def set_unread(self, name: str, count: int) -> None:
        self.total -= self.unread.get(name, 0)
        if count > 0:
            self.total += count
            self.unread[name], self.unsearched[name] = count, None
        else:
            self.unread.pop(name, None)
            self.unsearched.pop(name, None)


class Families:
    """The order in which channels last changed, and the news of recent readers."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.is_read = False  # until someone waits on a pattern, changes need not be noted
        self.revision = 0  # counts changes
        self._changes: OrderedDict[str, int] = OrderedDict()  # by channel, its last revision
        self._removed: deque[str] = deque()  # the channels that were closed or reset, oldest first
        self._kept: OrderedDict[Hashable, FamilyNews] = OrderedDict()

    def note_change(self, channel: str) -> None:
        if self.is_read:
            self.revision = self._changes[channel] = self.revision + 1
            self._changes.move_to_end(channel)

    def note_removal(self, channel: str) -> None:
        """Readers must look at a closed or reset channel again. Closed ones must not pile up."""
        if self.is_read:
            self.note_change(channel)
            self._removed.append(channel)
            for _ in range(2):  # the bound falls by one with each close
                is_over = len(self._removed) > len(self.store.names) + _NAMES_AT_ONCE
                if is_over and not self.store.exists(name := self._removed.popleft()):
                    self._changes.pop(name, None)

    def changed_since(self, revision: int) -> list[str]:
        """They are in the order of their changes, unless there are very many."""
        names: list[str] = []
        for name in reversed(self._changes):
            if self._changes[name] <= revision:
                break
            if len(names) > _NAMES_AT_ONCE:
                # To go through them in their order would take ten times as long.
                return [name for name, last in dict.items(self._changes) if last > revision]
            names.append(name)
        return names[::-1]

    def news(
        self,
        starts: Mapping[str, int | str],
        excluded: Collection[str],
        alias_key: str | None,
        options: Hashable,
    ) -> FamilyNews:
        """A reader's news. It is kept for the next wait if it starts at stored cursors alone."""
        self.is_read = True
        if alias_key is None or {*starts.values()} != {"stored"}:
            return FamilyNews(self, starts, excluded, alias_key)
        key = (alias_key, options, tuple(starts), tuple(excluded))
        if (news := self._kept.get(key)) is not None:
            self._kept.move_to_end(key)
            return news
        news = self._kept[key] = FamilyNews(self, starts, excluded, alias_key)
        while len(self._kept) > min(_MOST_KEPT, _MOST_ENTRIES // (len(self.store.names) + 1)):
            self._kept.popitem(last=False)
        return news
