"""A client's session with a broker: its alias, its connections, and requests with retries."""

from __future__ import annotations

import contextlib
import itertools
import threading
import weakref
from collections.abc import Callable
from time import monotonic
from typing import TYPE_CHECKING, Any, Protocol

from hubbub.core.requests import decode_error, encode_request
from hubbub.core.retry import PAUSE_SECONDS, READ, Retry, is_inconclusive
from hubbub.core.send_keys import SendKeys
from hubbub.core.shown import Shown
from hubbub.errors import HubbubError, OutcomeUnknown, Refused, closed
from hubbub.steps import Steps, T, driver, pause
from hubbub.steps.forks import reset_after_fork
from hubbub.transport import Disconnected, Unsent
from hubbub.transport.connection import Carrier, Connection
from hubbub.transport.dialer import Dialer
from hubbub.wire.names import given_alias_key

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from hubbub.core.publisher import Publisher
    from hubbub.transport.multiplexer import Multiplexer, OpenRequest
    from hubbub.transport.relay import Relay

# Threads have a connection each until this many are in use, and further ones share one. Listeners
# may keep theirs for long, so they leave the last few for others to open.
MAX_CONNECTIONS = 10
_MAX_CONNECTIONS_FOR_LISTENERS = 8
# The broker remembers only so many send keys, and must not forget one that may yet be repeated.
MAX_KEYED_WRITES = 1000


class Closable(Protocol):
    def close(self) -> None: ...


class _FindPart(Protocol):
    def __call__(self, kind: type[T], /) -> T:
        """Return a session's one instance of a class, which is made on first use.

        This is for state that the calls of one session share, and that a higher module defines.
        """


class _Parts(dict[type, Any]):
    def __missing__(self, kind: type) -> Any:
        return self.setdefault(kind, kind())


class Session:
    """Everything that one client has with a broker. Every verb takes it as its first argument.

    A `Client` or an app owns it. Threads and tasks may share it. A thread borrows a connection for
    each request, and the tasks of a loop all use one. In a forked child it starts over, with none.
    """

    def __init__(self, dialer: Dialer, alias: str | None) -> None:
        self.dialer = dialer
        self.alias = dialer.alias if alias is None else alias
        self.alias_key = None if self.alias is None else given_alias_key(self.alias)
        self.closed = False
        self.has_written = False  # since it last asked for an fsync
        self.first_broker: int | None = None  # the `started_at` of the first that it reached
        # Applied to each `data` and each value of shared state, if the user has given `encode`.
        self.encode: Callable[[Any], Any] | None = None
        self._refs = itertools.count(1)
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._connections: set[Connection] = set()  # idle or in use
        self._idle: list[Connection] = []
        self._relay: Relay | None = None
        self._multiplexers: dict[AbstractEventLoop, Multiplexer] = {}
        self._lock = threading.RLock()  # for adding to these
        self._keys = SendKeys()
        self._keys_of_tasks = SendKeys(MAX_KEYED_WRITES)
        self._dependents: set[weakref.ref[Closable]] = set()
        self.publisher: Publisher | None = None
        self.shown = Shown()
        self._parts = _Parts()
        self.part: _FindPart = self._parts.__getitem__

    def require_alias(self) -> str:
        """Return the alias, for a verb that cannot do without one."""
        if self.alias is None:
            raise Refused(
                "no_identity", "say who you are: pass --as NAME, set HUBBUB_FROM, or connect(NAME)"
            )
        return self.alias

    def start_publisher(self) -> Publisher:
        from hubbub.core.publisher import Publisher  # most clients never publish

        # If two threads get here at once, `setdefault` gives both the same publisher.
        new = Publisher(self.require_alias(), self.dialer, self.call)
        publisher: Publisher = self._parts.setdefault(Publisher, new)
        self.publisher = publisher
        return publisher

    def call(self, verb: str, arguments: dict[str, Any], retry: Retry = READ) -> Steps[Any]:
        """Make a request and return its result, sending it again if the connection breaks."""
        writes, repeats, is_listener, starts, is_keyed, _ = retry
        loop, keys, waited_until = driver.loop, None, 0.0
        if is_keyed:
            # A request that the broker holds must not keep others from having a key.
            keys = self._keys if loop is None or is_listener else self._keys_of_tasks
            try:
                key, seq = keys.free.pop()
            except IndexError:
                waited_until = monotonic()
                key, seq = yield from keys.take()
                waited_until = max(waited_until, keys.answered_at)
            arguments["key"], arguments["seq"] = key, seq
        was_lost = False  # some attempt has gone out, and its answer will never come
        is_answered = False  # the broker has given its final answer
        connection, listens = None, is_listener and not starts
        try:
            if self.closed:
                raise closed("client")
            carrier: Carrier
            if loop is not None:
                carrier = self._multiplexers.get(loop) or self._add_multiplexer(loop)
            else:
                try:
                    carrier = connection = self._idle.pop()
                    if connection.is_listening is not is_listener:
                        connection.switch_kind()
                except IndexError:
                    carrier = self._further_carrier(is_listener)
                    connection = carrier if type(carrier) is Connection else None
            frame = encode_request(ref := next(self._refs), verb, arguments)
            deadline, was_busy = (waited_until or monotonic()) + retry.patience, False
            while True:
                try:
                    reply = yield from carrier.exchange(ref, frame, deadline, listens)
                    if reply is None:
                        raise Disconnected(f"it gave no answer in {retry.patience:g} s")
                except Disconnected as cause:
                    if not isinstance(cause, Unsent):
                        was_lost, listens = True, is_listener
                    if monotonic() >= deadline or (was_lost and not repeats):
                        raise self.dialer.unavailable(cause) from None
                else:
                    if (error := reply[1]) is None:
                        is_answered = True
                        if writes:
                            self.has_written = True
                        return reply[2]
                    if error["code"] == "busy" and not was_busy:
                        # This answer came behind our own unread replies, and reading those may
                        # have used up the time. So the time for repeats starts now.
                        deadline, was_busy = monotonic() + retry.patience, True
                    elif error["code"] != "busy" or monotonic() >= deadline:
                        is_answered = True
                        raise decode_error(error)
                    listens = is_listener
                yield from pause(PAUSE_SECONDS)
        except HubbubError as failure:
            if writes and was_lost and (not is_answered or is_inconclusive(verb, failure.code)):
                raise OutcomeUnknown(
                    "outcome_unknown", f"{verb} may or may not have taken effect: {failure}"
                ) from None
            raise
        finally:
            if keys is not None:
                keys.give_back(key, seq, is_answered)
            if connection is not None:
                self._idle.append(connection)
                if self.closed:
                    connection.hang_up()

    def keep_open(
        self, verb: str, arguments: dict[str, Any], deadline: float, take: Callable[[Any], None]
    ) -> OpenRequest | None:
        """Make a request whose reply the running loop gives to `take`. None if only `call` can."""
        if driver.loop is None or not (multiplexer := self._multiplexers.get(driver.loop)):
            return None
        ref = next(self._refs)
        return multiplexer.keep_open(ref, encode_request(ref, verb, arguments), deadline, take)

    def _further_carrier(self, listens: bool) -> Carrier:
        """Return a new connection for a thread, or the one that a crowd shares."""
        most = _MAX_CONNECTIONS_FOR_LISTENERS if listens else MAX_CONNECTIONS
        if len(self._connections) >= most:
            with self._lock:
                if self._relay is None:
                    from hubbub.transport.relay import Relay  # asyncio is slow to import

                    self._relay = Relay(self.dialer)
            if self._relay.thread is not threading.current_thread():  # as in a finalizer
                return self._relay
        self._connections.add(connection := Connection(self.dialer))
        return connection

    def _add_multiplexer(self, loop: AbstractEventLoop) -> Multiplexer:
        from hubbub.transport.multiplexer import Multiplexer

        with self._lock:
            for earlier in [each for each in self._multiplexers if each.is_closed()]:
                self._multiplexers.pop(earlier).close()
            return self._multiplexers.setdefault(loop, Multiplexer(self.dialer, loop))

    def close_with_session(self, dependent: Closable) -> None:
        """Have `disconnect` close this too. It is held weakly, so a dropped one is still freed."""
        self._dependents.add(weakref.ref(dependent, self._dependents.discard))

    def disconnect(self) -> None:
        """Close every link. Calls that other threads or tasks are making end with an error."""
        self.closed = self.dialer.closed = True
        for reference in list(self._dependents):
            if dependent := reference():
                dependent.close()
        if self.publisher is not None:
            self.publisher.hang_up()
        for shared in (self._relay, *self._multiplexers.values()):
            if shared is not None:
                shared.close()
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().hang_up()
        for connection in list(self._connections):
            if (link := connection.link) is not None:
                link.interrupt()
