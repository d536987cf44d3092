"""One client's standing with a broker: who it is, its connections, and requests with retries."""

from __future__ import annotations

import contextlib
import os
from time import monotonic
from typing import TYPE_CHECKING, Any

import msgpack

from hubbub.errors import HubbubError, OutcomeUnknown, Refused, bad_request, closed, too_large
from hubbub.steps import Steps, pause
from hubbub.steps.forks import watch_for_fork
from hubbub.transport import Disconnected, Link
from hubbub.wire import MAX_BATCH_BYTES, MAX_VALUES, PROTOCOL
from hubbub.wire.names import given_alias_key
from hubbub.wire.values import check_values

if TYPE_CHECKING:
    from hubbub.core.feed import Feed
    from hubbub.transport.dialer import Dialer
    from hubbub.verbs.publish import Publisher

# How long a request is retried while the broker is away or silent.
PATIENCE_SECONDS = 30.0
KEY_BYTES = 10
_RETRY_PAUSE_SECONDS = 0.01
# Such a refusal of a repeat says nothing about the attempt before it.
_SETTLE_NOTHING = ("link_down", "storage", "internal")


class _Line:
    """A connection with one request outstanding at most.

    So replies need no routing between threads, and the broker can spot a retry by remembering
    only the newest `seq` of the line's `key`.
    """

    __slots__ = ("key", "link", "pack", "seq")

    def __init__(self) -> None:
        self.key = os.urandom(KEY_BYTES)
        self.seq = 0
        self.link: Link | None = None
        self.pack = msgpack.Packer().pack

    def hang_up(self) -> None:
        if self.link is not None:
            self.link.close()
            self.link = None


class Session:
    """May be shared by threads or tasks: each request borrows a line of its own."""

    def __init__(self, dialer: Dialer, alias: str | None) -> None:
        self.dialer = dialer
        self.alias = dialer.alias if alias is None else alias
        self.alias_key = None if self.alias is None else given_alias_key(self.alias)
        self.closed = False
        self._lines: set[_Line] = set()  # idle or in use
        self._idle: list[_Line] = []
        self.feeds: set[Feed] = set()
        self.publisher: Publisher | None = None
        # By channel, how far the caller has been shown and the stored cursor has yet to move.
        self.shown: dict[str, int] = {}
        watch_for_fork(self)

    def after_fork(self) -> None:
        self._idle, self.feeds, self.publisher, self.shown = [], set(), None, {}
        self._lines = set()

    def speaker(self) -> str:
        if self.alias is None:
            raise Refused(
                "no_identity", "say who you are: pass --as NAME, set HUBBUB_FROM, or connect(NAME)"
            )
        return self.alias

    def check_open(self) -> None:
        if self.closed:
            raise closed("client")

    def call(
        self,
        verb: str,
        arguments: dict[str, Any],
        *,
        keyed: bool = False,
        writes: bool = False,
        repeatable: bool = True,
        listener: bool = False,
        patience: float = PATIENCE_SECONDS,
    ) -> Steps[Any]:
        """Make a request and return its result, sending it again if the connection breaks.

        `keyed` adds the `key` and `seq` by which the broker recognises a repeat. A request that
        `writes`, and went out without an answer, ends in OutcomeUnknown rather than Unavailable.
        """
        if self.closed:
            self.check_open()
        try:
            line = self._idle.pop()
        except IndexError:
            line = _Line()
            self._lines.add(line)
        line.seq += 1
        if keyed:
            arguments["key"], arguments["seq"] = line.key, line.seq
        deadline = monotonic() + patience
        sent = answered = in_doubt = False
        try:
            frame = encode_request(line.pack, line.seq, verb, arguments)
            while True:
                try:
                    if line.link is None:
                        line.link = yield from self.dialer.dial(
                            "verbs", deadline, listener=listener
                        )
                        self.check_open()  # `disconnect` may have come too early to see this link
                    yield from line.link.send(frame, deadline)
                    sent = True
                    reply = yield from line.link.receive(deadline)
                    if reply is None:
                        raise Disconnected(f"it gave no answer in {patience:g} s")
                except Disconnected as cause:
                    line.hang_up()
                    in_doubt = sent
                    if monotonic() >= deadline or (sent and not repeatable):
                        raise self.dialer.unavailable(cause) from None
                else:
                    _, error, result = msgpack.unpackb(reply)
                    answered = error is None or error["code"] != "busy" or monotonic() >= deadline
                    if error is None:
                        return result
                    if answered:
                        raise decode_error(error)
                yield from pause(_RETRY_PAUSE_SECONDS)
        except HubbubError as failure:
            unsettled = not answered or (in_doubt and failure.code in _SETTLE_NOTHING)
            if writes and sent and unsettled:
                raise OutcomeUnknown(
                    "outcome_unknown", f"{verb} may or may not have taken effect: {failure}"
                ) from None
            raise
        finally:
            # An unanswered line may yet get its reply, which the next request must not read.
            if answered and not self.closed:
                self._idle.append(line)
            else:
                self._lines.discard(line)
                line.hang_up()

    def disconnect(self) -> None:
        """Calls that other threads or tasks are making end with an error."""
        self.closed = self.dialer.closed = True
        for feed in list(self.feeds):
            feed.close()
        if self.publisher is not None:
            self.publisher.hang_up()
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().hang_up()
        for line in list(self._lines):
            if (link := line.link) is not None:
                link.interrupt()


def encode_request(pack: Any, ref: int, verb: str, arguments: dict[str, Any]) -> bytes:
    try:
        frame: bytes = pack((PROTOCOL, ref, verb, arguments))
    except UnicodeEncodeError as error:
        character = error.object[error.start]
        raise bad_request(f"text must be valid Unicode, and {character!r} is not") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise bad_request(f"cannot encode this {verb}: {error}") from None
    # Checked here too, since the broker cannot tell whose publish an unreadable frame was.
    if len(frame) > MAX_BATCH_BYTES:
        raise too_large(f"this {verb}", len(frame), MAX_BATCH_BYTES)
    if len(frame) > MAX_VALUES:
        check_values(f"this {verb}", frame, MAX_VALUES)
    return frame


def decode_error(error: dict[str, Any]) -> HubbubError:
    code, message = error.pop("code"), error.pop("message")
    return (OutcomeUnknown if code == "outcome_unknown" else Refused)(code, message, **error)
