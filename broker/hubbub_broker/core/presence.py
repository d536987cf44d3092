"""Who is listening to which channel. No sockets and no clock.

A listener subscribes to a topic made from a token of its own, and then attaches under that token.
It is present until XPUB reports the topic gone, as it does when the process dies, or until its
lease ends, as it does when the process is frozen.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from hubbub.wire.names import alias_key


@dataclass(eq=False)
class Listener:
    token: str
    alias: str | None
    human: bool
    lurk: bool
    channels: Iterable[str]
    expires_at: float

    @property
    def key(self) -> str | None:
        return None if self.alias is None else alias_key(self.alias)


@dataclass
class Room:
    """The listeners of one channel. Counts are kept up, so a send costs the same in a crowd."""

    listeners: dict[str, Listener] = field(default_factory=dict)
    connections: int = 0  # lurkers count nowhere
    connections_of: Counter[str | None] = field(default_factory=Counter)

    @property
    def visible(self) -> list[Listener]:
        return [listener for listener in self.listeners.values() if not listener.lurk]

    def aliases(self, *, humans_only: bool = False) -> list[str]:
        spellings = {
            each.key: each.alias
            for each in self.visible
            if each.alias is not None and (each.human or not humans_only)
        }
        return sorted(spellings.values())


_EMPTY = Room()


class Presence:
    def __init__(self) -> None:
        self.tokens: dict[str, object] = {}  # each with the gate that its subscriber came by
        self.listeners: dict[str, Listener] = {}
        self._rooms: dict[str, Room] = {}

    def room(self, channel: str) -> Room:
        return self._rooms.get(channel, _EMPTY)

    def occupied(self) -> Iterable[str]:
        return (channel for channel, room in self._rooms.items() if room.connections)

    def token_gone(self, token: str) -> None:
        self.tokens.pop(token, None)
        self.detach(token)

    def gate_gone(self, gate: object) -> None:
        for token in [token for token, origin in self.tokens.items() if origin is gate]:
            self.token_gone(token)

    def attach(self, listener: Listener) -> None:
        self.detach(listener.token)
        self.listeners[listener.token] = listener
        for channel in listener.channels:
            room = self._rooms.setdefault(channel, Room())
            room.listeners[listener.token] = listener
            if not listener.lurk:
                room.connections += 1
                room.connections_of[listener.key] += 1

    def detach(self, token: str) -> None:
        listener = self.listeners.pop(token, None)
        if listener is None:
            return
        for channel in listener.channels:
            room = self._rooms[channel]
            del room.listeners[token]
            if not listener.lurk:
                room.connections -= 1
                room.connections_of[listener.key] -= 1
                if not room.connections_of[listener.key]:
                    del room.connections_of[listener.key]
            if not room.listeners:
                del self._rooms[channel]

    def expire(self, now: float) -> None:
        for listener in [each for each in self.listeners.values() if each.expires_at <= now]:
            self.detach(listener.token)
