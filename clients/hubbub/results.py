"""What sends and reads return."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from typing import Any

    from hubbub.message import Gap, Message


class _Result:
    """A plain record. Importing `dataclasses` would add a tenth to the time of `hubbub send`."""

    __slots__: tuple[str, ...] = ()

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={getattr(self, name)!r}" for name in self.__slots__)
        return f"{type(self).__name__}({fields})"


class Receipt(_Result):
    """Proof that a send is stored. For a batch, `id` is the first of `ids`."""

    __slots__ = ("aliases", "channel", "id", "ids", "recipients", "subscribers", "warning")

    def __init__(self, channel: str, count: int, reply: dict[str, Any]) -> None:
        self.channel = channel
        self.id: int = reply["id"]
        self.ids = range(self.id, self.id + count)
        self.subscribers: int = reply["subscribers"]
        self.recipients: int = reply["recipients"]
        self.warning: str | None = reply.get("warning")
        self.aliases: list[str] | None = reply.get("aliases")


class Page(_Result):
    """One read. `remaining` is an upper bound on what is left, and 0 means caught up."""

    __slots__ = ("cursors", "for_me", "gaps", "messages", "remaining", "timed_out", "warning")

    def __init__(
        self,
        messages: list[Message],
        cursors: dict[str, int],
        remaining: int,
        gaps: list[Gap],
        warning: str | None = None,
    ) -> None:
        self.messages = messages
        self.cursors = cursors
        self.remaining = remaining
        self.gaps = gaps
        self.warning = warning
        self.timed_out = False
        self.for_me: list[int] = []

    @property
    def cursor(self) -> int:
        """The last id examined. Of several channels, that of the last message's channel."""
        channel = self.messages[-1].channel if self.messages else next(iter(self.cursors))
        return self.cursors[channel]
