"""Who is listening to which channel. No sockets and no clock.

A listener subscribes to the prefix of a token of its own, and then joins channels under that token.
It is present until a gate reports the token gone, as it does when the process dies, or until its
lease ends, as it does when the process is frozen. A `wait` also leaves when it is answered.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from hubbub_broker.core.peers import Gate


@dataclass(eq=False, slots=True)
class Listener:
    """One subscription or `wait`, and the channels that it has joined."""

    token: str
    alias: str | None
    alias_key: str | None
    channels: list[str]
    expires_at: float
    human: bool = False
    lurk: bool = False
    reader: bytes | None = None  # the id under which it holds stored cursors
    waits: bool = False  # whether it hears of messages by a parked `wait`, and not by fan-out
    behind: dict[str, int] | None = None  # by channel, what it had not read when it last attached


class Roster:
    """The listeners of one channel. It keeps counts, so a send need not go through them."""

    __slots__ = ("count", "count_of", "listeners")

    def __init__(self) -> None:
        self.listeners: dict[str, Listener] = {}  # by token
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


_NOBODY = Roster()


class Presence:
    """Every listener, and the roster of each channel. Owned by the broker."""

    def __init__(self) -> None:
        self.tokens: dict[str, Gate] = {}  # each with the gate that its subscriber came by
        self.listeners: dict[str, Listener] = {}  # by token
        self.by_reader: dict[bytes | None, Listener] = {}
        # By channel, the tokens of the listeners that wait. Each is an ordered set.
        self.waiting: dict[str, dict[str, None]] = {}
        self._rosters: dict[str, Roster] = {}

    def roster(self, channel: str) -> Roster:
        return self._rosters.get(channel, _NOBODY)

    def occupied(self) -> Iterable[str]:
        return (channel for channel, roster in self._rosters.items() if roster.count)

    def attach(self, listener: Listener) -> None:
        token, key = listener.token, listener.alias_key
        if token in self.listeners:
            self.detach(token)
        self.listeners[token] = listener
        if listener.reader is not None:
            self.by_reader[listener.reader] = listener
        for channel in listener.channels:
            roster = self._rosters.get(channel)
            if roster is None:
                roster = self._rosters[channel] = Roster()
            roster.listeners[token] = listener
            if listener.waits:
                self.waiting.setdefault(channel, {})[token] = None
            if not listener.lurk:
                roster.count += 1
                roster.count_of[key] = roster.count_of.get(key, 0) + 1

    def detach(self, token: str) -> None:
        listener = self.listeners.pop(token, None)
        if listener is None:
            return
        if self.by_reader.get(listener.reader) is listener:
            del self.by_reader[listener.reader]
        key = listener.alias_key
        for channel in listener.channels:
            roster = self._rosters[channel]
            if len(roster.listeners) == 1:
                del self._rosters[channel]
                self.waiting.pop(channel, None)
                continue
            del roster.listeners[token]
            if listener.waits:
                del self.waiting[channel][token]
            if not listener.lurk:
                roster.count -= 1
                roster.count_of[key] -= 1
                if not roster.count_of[key]:
                    del roster.count_of[key]

    def expire(self, now: float) -> None:
        for listener in [each for each in self.listeners.values() if each.expires_at <= now]:
            self.detach(listener.token)
