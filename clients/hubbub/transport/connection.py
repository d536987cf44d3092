"""A connection that one request has to itself, which is the quickest way for a blocking caller."""

import math
from typing import Any, Protocol, cast

from msgpack import unpackb

from hubbub.steps import Steps
from hubbub.transport import Disconnected, Link, RemoteLink, Unsent
from hubbub.transport.dialer import Dialer

Reply = list[Any]  # [ref, error, result]


class Carrier(Protocol):
    """What takes a request to the broker: a `Connection`, a `Multiplexer` or a `Relay`."""

    def exchange(
        self, ref: int, frame: bytes, deadline: float, listens: bool
    ) -> Steps[Reply | None]:
        """Send a request once, and return its reply, or None at the deadline.

        It dials if need be, as a listener if `listens` is set. It raises Disconnected if the link
        breaks, and Unsent if that happened before the request went out. The broker drops a request
        that it holds once this has ended, however it ends.
        """


class Connection:
    """A link to the broker's verbs, which is dialled again if it has broken.

    The session owns it and lends it to one request at a time, so replies need no routing.
    """

    __slots__ = ("_dialer", "_others_last_wait", "is_listening", "link")

    def __init__(self, dialer: Dialer) -> None:
        self._dialer = dialer
        self.link: Link | None = None
        self.is_listening, self._others_last_wait = False, math.inf

    def switch_kind(self) -> None:
        """Turn from plain requests to a listener's, or back. Each kind decides its own spinning.

        A worker's long waits for a job alternate with short ones for a receipt, so the last wait
        is the worst guide to the next.
        """
        self.is_listening = not self.is_listening
        if self.link is not None:
            spinner = self.link.readable
            spinner.last_wait, self._others_last_wait = self._others_last_wait, spinner.last_wait

    def exchange(
        self, ref: int, frame: bytes, deadline: float, listens: bool
    ) -> Steps[Reply | None]:
        reply = None
        try:
            if (link := self.link) is None:
                self.link = link = yield from self._dialer.dial("verbs", deadline, listener=listens)
                self._dialer.check_open()  # a `disconnect` during the dial did not see this link
            try:
                if not link.write(frame):
                    yield from link.drain(deadline)
            except Disconnected as cause:
                raise Unsent(*cause.args) from None
            if not link.is_direct and (reply := link.read(False)) is None and link.is_remote:
                reply = yield from cast("RemoteLink", link).await_reply(deadline)
            while reply is None:
                if not (yield link.readable, deadline):
                    return None
                reply = link.read(True)
            fields: Reply = unpackb(reply)
            return fields
        finally:
            if reply is None:  # It may yet come, and the next request must not read it.
                self.hang_up()

    def hang_up(self) -> None:
        link, self.link = self.link, None
        if link is not None:
            link.close()
