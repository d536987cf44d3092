"""Who is listening to which channel. No sockets and no clock.

A listener has an *owner*, whose end the broker sees: a connection to the direct gate, or a token to
whose prefix it has subscribed. It is present until its owner has gone, as when the process dies, or
until its lease ends, as when the process is frozen. A held request also leaves when it is answered.

A pattern has a roster as a channel does, and its listeners are present in every channel it matches.
"""

import math
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

from hubbub.wire.patterns import patterns_over, stem_of
from hubbub_broker.core.peers import Gate

# A held request stays present this long after a round, by which time its caller has asked again.
_LINGER_SECONDS = 2.0


@dataclass(eq=False, slots=True)
class Listener:
    """One subscription or held request, and the channels that it has joined."""

    id: Hashable  # a subscription's is its token
    owner: Hashable
    alias: str | None
    alias_key: str | None
    channels: list[str]  # names and patterns
    expires_at: float
    human: bool = False
    lurk: bool = False
    reader: bytes | None = None  # the id under which it holds stored cursors
    waits: bool = False  # whether it hears of messages by a parked `wait`, and not by fan-out
    is_alerted: bool = False  # whether a `wait` must check that it still holds its cursors
    cursors: Sequence[str] = ()  # the names and patterns whose stored cursors it holds
    behind: dict[str, int] | None = None  # by channel, what it had not read when it last attached


class Roster:
    """The listeners of one channel. It keeps counts, so a send need not go through them."""

    __slots__ = ("count", "count_of", "listeners", "overlapping")

    def __init__(self) -> None:
        self.listeners: dict[Hashable, Listener] = {}  # by id
        # In a pattern's roster, those who have also joined a member or a narrower pattern.
        self.overlapping: dict[Hashable, Listener] = {}
        # Lurkers are in neither count. The second is by alias key.
        self.count = 0
        self.count_of: dict[str | None, int] = {}

    def aliases(self, *, humans_only: bool = False) -> list[str]:
        spellings = {
            each.alias_key: each.alias
            for each in self.listeners.values()
            if each.alias is not None and not each.lurk and (each.human or not humans_only)
        }
        return sorted(spellings.values())

    def add(self, listener: Listener) -> None:
        self.listeners[listener.id] = listener
        if not listener.lurk:
            self.count += 1
            self.count_of[listener.alias_key] = self.count_of.get(listener.alias_key, 0) + 1


_NOBODY = Roster()


def _overlaps(pattern: str, scopes: list[str]) -> bool:
    stem = stem_of(pattern)
    return any(each != pattern and each.startswith(stem) for each in scopes)


class Presence:
    """Every listener, and the roster of each channel. Owned by the broker."""

    def __init__(self) -> None:
        self.tokens: dict[str, Gate] = {}  # each with the gate that its subscriber came by
        self.listeners: dict[Hashable, Listener] = {}  # by id
        self._staying: dict[Hashable, set[Hashable]] = {}  # by owner, the ids given to `stay`
        self._lingering: OrderedDict[Hashable, float] = OrderedDict()  # by id, when each leaves
        self._next_expiry = math.inf  # no lease ends before this
        self.by_reader: dict[bytes | None, Listener] = {}
        self._rosters: dict[str, Roster] = {}  # by name or pattern
        self._patterns: set[str] = set()  # those that have a roster
        # By alias key and pattern, the newest reader by stored cursor, and when to forget it.
        self._pattern_readers: dict[tuple[str | None, str], tuple[bytes | None, float]] = {}

    def roster(self, channel: str) -> Roster:
        """Everyone who is present in a channel, each once."""
        if not self._patterns:
            return self._rosters.get(channel, _NOBODY)
        scopes = (channel, *patterns_over(channel))
        rosters = [self._rosters[scope] for scope in scopes if scope in self._rosters]
        if len(rosters) == 1:
            return rosters[0]
        joint = Roster()
        for roster in rosters:
            for id in roster.listeners.keys() - joint.listeners.keys():
                joint.add(roster.listeners[id])
        return joint

    def counts(self, scopes: Sequence[str], key: str) -> tuple[int, int]:
        """How many are present in a channel, and how many of them have an alias key.

        `scopes` are the channel's name and its patterns. Every send asks this, so it goes through
        listeners only if there are any that could be counted twice.
        """
        roster = self._rosters.get(scopes[0], _NOBODY)
        count, own = roster.count, roster.count_of.get(key, 0)
        if self._patterns:
            for pattern in scopes[1:]:
                if pattern not in self._patterns:
                    continue
                roster = self._rosters[pattern]
                count, own = count + roster.count, own + roster.count_of.get(key, 0)
                for listener in roster.overlapping.values():
                    narrower = scopes[: scopes.index(pattern)]
                    if not listener.lurk and any(each in listener.channels for each in narrower):
                        count, own = count - 1, own - (listener.alias_key == key)
        return count, own

    def occupied(self) -> Iterable[str]:
        """The channels that someone has joined by name."""
        rosters = self._rosters.items()
        return (name for name, roster in rosters if roster.count and name not in self._patterns)

    def occupied_patterns(self) -> Iterable[str]:
        return (name for name in self._patterns if self._rosters.get(name, _NOBODY).count)

    def reader_of(self, listener: Listener, pattern: str) -> bytes | None:
        """The reader that last took this pattern's stored cursors for the listener's alias."""
        return self._pattern_readers.get((listener.alias_key, pattern), (None, 0))[0]

    def make_reader(self, listener: Listener, pattern: str) -> None:
        self._pattern_readers[listener.alias_key, pattern] = listener.reader, listener.expires_at
        if listener.expires_at < self._next_expiry:
            self._next_expiry = listener.expires_at

    def attach(self, listener: Listener) -> None:
        """Add a listener, in place of any that has its id."""
        id = listener.id
        if id in self.listeners:
            self.detach(id)
        self.listeners[id] = listener
        if listener.expires_at < self._next_expiry:
            self._next_expiry = listener.expires_at
        if listener.reader is not None:
            self.by_reader[listener.reader] = listener
        for channel in listener.channels:
            roster = self._rosters.get(channel)
            if roster is None:
                roster = self._rosters[channel] = Roster()
            roster.add(listener)
            if channel[-1] == "*":
                self._patterns.add(channel)
                if len(listener.channels) > 1 and _overlaps(channel, listener.channels):
                    roster.overlapping[id] = listener

    def detach(self, id: Hashable, only: Listener | None = None) -> None:
        """Remove the listener with an id. With `only`, leave one that has taken its place."""
        listener = self.listeners.get(id)
        if listener is None or (only is not None and only is not listener):
            return
        del self.listeners[id]
        if listener.owner in self._staying:
            self._lingering.pop(id, None)
            self._staying[listener.owner].discard(id)
            if not self._staying[listener.owner]:
                del self._staying[listener.owner]
        if self.by_reader.get(listener.reader) is listener:
            del self.by_reader[listener.reader]
        key = listener.alias_key
        for channel in listener.channels:
            roster = self._rosters[channel]
            if len(roster.listeners) == 1:
                del self._rosters[channel]
                self._patterns.discard(channel)
                continue
            del roster.listeners[id]
            roster.overlapping.pop(id, None)
            if not listener.lurk:
                roster.count -= 1
                roster.count_of[key] -= 1
                if not roster.count_of[key]:
                    del roster.count_of[key]

    def stay(self, listener: Listener) -> None:
        """Have an attached listener whose request has ended leave when its owner goes."""
        self._staying.setdefault(listener.owner, set()).add(listener.id)

    def linger(self, id: Hashable, now: float) -> None:
        """Have a listener leave shortly, unless it is attached again first."""
        if id in self.listeners:
            self.stay(self.listeners[id])
            self._lingering.setdefault(id, now + _LINGER_SECONDS)

    def leave(self, owner: Hashable) -> None:
        """Remove the subscription of an owner that has gone, and its listeners that stayed."""
        for id in (owner, *self._staying.get(owner, ())):
            self.detach(id)

    def expire(self, now: float) -> None:
        while self._lingering and next(iter(self._lingering.values())) <= now:
            self.detach(next(iter(self._lingering)))
        if now < self._next_expiry:
            return
        for listener in [each for each in self.listeners.values() if each.expires_at <= now]:
            self.detach(listener.id)
        ends: Iterable[float] = (each.expires_at for each in self.listeners.values())
        readers = self._pattern_readers.items()
        self._pattern_readers = {key: (id, until) for key, (id, until) in readers if until > now}
        ends = chain(ends, (until for _, until in self._pattern_readers.values()))
        self._next_expiry = min(ends, default=math.inf)
