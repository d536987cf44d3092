"""Tells a slow connection to NATS from a dead one.

One TCP connection carries everything in order, so any answer may be held up behind a large message
that is going either way. nats-py shows only whole messages, and would take that for silence.
"""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import Any, TypeVar

from nats.aio.client import Client
from nats.protocol.parser import AWAITING_MSG_PAYLOAD, Parser

T = TypeVar("T")

PING_SECONDS = 2
_UNANSWERED_PINGS = 2
# Nothing shows how far an upload has got, since a tunnel may take it all at once. So it is given
# the time that it would need at this rate.
_SLOWEST_BYTES_PER_SECOND = 4 << 10
_STALL_SECONDS = 4.0
# An answer may wait for an upload, and then for a download, before its own time begins.
_MOST_HOLDUPS = 2
_CHECK_SECONDS = 0.25


class _NotingParser(Parser):
    """A parser that calls back after each piece that it is given."""

    def __init__(self, client: Client, on_bytes: Callable[[], None]) -> None:
        super().__init__(client)
        self._on_bytes = on_bytes

    async def parse(self, data: bytes = b"") -> None:
        self._on_bytes()
        await super().parse(data)


class PatientClient(Client):
    """A client whose pings and time limits allow for the messages that are on their way."""

    def __init__(self) -> None:
        super().__init__()
        self._ps = _NotingParser(self, self._note_bytes)
        self._heard_at = 0.0
        self._delivered_bytes = 0  # how many of `sent_bytes` the server is known to have
        self.held_up = 0  # how many waits have run over their time, behind a transfer

    @property
    def sent_bytes(self) -> int:
        return int(self.stats["out_bytes"])

    def note_delivered(self, sent_bytes: int) -> None:
        """Say that the server has answered something that went out after this many bytes."""
        self._delivered_bytes = max(self._delivered_bytes, sent_bytes)

    def _note_bytes(self) -> None:
        self._heard_at = monotonic()
        self._pings_outstanding = 0

    def _upload_seconds(self) -> int:
        return (self.sent_bytes - self._delivered_bytes) // _SLOWEST_BYTES_PER_SECOND

    def _is_transferring(self) -> bool:
        is_in_message = self._ps.state == AWAITING_MSG_PAYLOAD
        is_downloading = is_in_message and monotonic() - self._heard_at < _STALL_SECONDS
        return self.is_connected and (is_downloading or self._upload_seconds() > 0)

    async def _send_ping(self, future: asyncio.Future[Any] | None = None) -> None:
        """nats-py sends every ping through this, and reconnects if too many go unanswered."""
        pong = future or asyncio.Future()
        ahead = self.sent_bytes - self.pending_data_size  # a ping overtakes what is pending
        pong.add_done_callback(lambda _: self.note_delivered(ahead))
        allowed = _UNANSWERED_PINGS + self._upload_seconds() // PING_SECONDS
        self.options["max_outstanding_pings"] = allowed
        await super()._send_ping(pong)

    async def wait_for(self, future: asyncio.Future[T], seconds: float) -> T:
        """As `asyncio.wait_for`, but the time starts again after a transfer that was in the way."""
        watcher: asyncio.Handle | asyncio.Task[None]

        def watch() -> None:  # a task costs too much to make for every message
            nonlocal watcher
            watcher = asyncio.create_task(self._enforce(future, seconds))

        watcher = future.get_loop().call_later(seconds, watch)
        try:
            return await future
        finally:
            watcher.cancel()

    async def _enforce(self, future: asyncio.Future[Any], seconds: float) -> None:
        for _ in range(_MOST_HOLDUPS):
            if not self._is_transferring():
                break
            await self._outwait_transfer()
            await asyncio.sleep(seconds)
        if not future.done():
            future.set_exception(TimeoutError())

    async def _outwait_transfer(self) -> None:
        """A ping's answer comes behind all that is on its way now, in both directions."""
        pong: asyncio.Future[Any] = asyncio.Future()
        self.held_up += 1
        try:
            await self._send_ping(pong)
            while self._is_transferring() and not pong.done():
                await asyncio.wait([pong], timeout=_CHECK_SECONDS)
        finally:
            self.held_up -= 1
