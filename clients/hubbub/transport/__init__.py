"""Connections to the broker's three sockets. A link never reconnects: the client core does."""

from typing import Protocol

from hubbub.steps import Steps


class Disconnected(Exception):
    """The link is dead, or there was nobody to connect to. Trying again may work."""


class Link(Protocol):
    """One connection, for one caller at a time. It carries messages of a single frame."""

    def send(self, frame: bytes, deadline: float) -> Steps[None]:
        """Hand over a frame. Raises Disconnected if the broker has not taken it in time."""

    def receive(self, deadline: float) -> Steps[bytes | None]:
        """Return the next frame, or None at the deadline."""

    def subscribe(self, topic: bytes, deadline: float) -> Steps[None]: ...

    def interrupt(self) -> None:
        """Make a `receive` in another thread or task raise Disconnected."""

    def close(self) -> None: ...
