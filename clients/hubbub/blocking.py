"""The blocking front: each verb of `hubbub.core`, run to its end in the calling thread."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Concatenate, ParamSpec, Self, TypeVar

from hubbub.core import (
    channels,
    context,
    cursors,
    exporting,
    importing,
    lifecycle,
    publishing,
    reading,
    searching,
    sending,
    stats,
    waiting,
)
from hubbub.core.feed import Feed
from hubbub.core.session import Session
from hubbub.core.subscribing import ENDINGS, SubscriptionCore, open_feed
from hubbub.errors import Refused
from hubbub.message import Message
from hubbub.steps import Steps, run

P = ParamSpec("P")
R = TypeVar("R")


class Subscription(SubscriptionCore):
    """Messages as they come. Iteration ends when it, or its last channel, is closed."""

    def recv(self, timeout: float | None = None) -> Message:
        """Return the next message, or raise Timeout."""
        return (self._direct and self._take()) or run(self._recv(timeout))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Message:
        try:
            return (self._direct and self._take()) or run(self._recv(None))
        except Refused as refusal:
            if refusal.code in ENDINGS:
                raise StopIteration from None
            raise

    def close(self) -> None:
        run(self._close(clean=True))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        run(self._close(clean=error_type is None))


def _verb(
    steps: Callable[Concatenate[Session, P], Steps[R]],
) -> Callable[Concatenate[Client, P], R]:
    @functools.wraps(steps)
    def method(client: Client, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return run(steps(client._session, *args, **kwargs))

    return method


def _subscriber(
    steps: Callable[Concatenate[Session, P], Steps[Feed]],
) -> Callable[Concatenate[Client, P], Subscription]:
    @functools.wraps(steps)
    def method(client: Client, /, *args: P.args, **kwargs: P.kwargs) -> Subscription:
        return Subscription(client._session, run(steps(client._session, *args, **kwargs)))

    return method


class Client:
    """A connection to a broker, made by `hubbub.connect`. Threads and forks may share it."""

    def __init__(self, session: Session) -> None:
        self._session = session
        flush_when_dropped(self, session)

    @property
    def alias(self) -> str | None:
        return self._session.alias

    send = _verb(sending.send)
    send_many = _verb(sending.send_many)
    done = _verb(sending.done)
    publish = _verb(publishing.publish)
    flush = _verb(publishing.flush)

    pull = _verb(reading.pull)
    wait = _verb(waiting.wait)
    read = _verb(reading.read)
    history = _verb(reading.history)
    grep = _verb(searching.grep)
    context = _verb(context.context)
    commit = _verb(cursors.commit)
    subscribe = _subscriber(open_feed)
    tail = _subscriber(open_feed)

    open = _verb(channels.open_channel)
    list = _verb(channels.list_channels)
    who = _verb(channels.who)
    topic = _verb(channels.topic)
    announce = _verb(channels.announce)
    archive = _verb(channels.archive)
    unarchive = _verb(channels.unarchive)
    reset = _verb(channels.reset)
    close_channel = _verb(channels.close_channel)
    export = _verb(exporting.export)
    import_log = _verb(importing.import_log)
    info = _verb(lifecycle.info)
    stats = _verb(stats.stats)

    def close(self) -> None:
        """Confirm what was published, move stored cursors, and disconnect."""
        run(lifecycle.close(self._session))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        run(lifecycle.close(self._session, clean=error_type is None))


def flush_when_dropped(client: object, session: Session) -> None:
    """A program that publishes and ends without closing its client still loses nothing."""
    weakref.finalize(client, lambda: session.closed or run(publishing.flush(session)))


def _connector(steps: Callable[P, Steps[Session]]) -> Callable[P, Client]:
    @functools.wraps(steps, assigned=["__doc__"])
    def connect(*args: P.args, **kwargs: P.kwargs) -> Client:
        return Client(run(steps(*args, **kwargs)))

    return connect


connect = _connector(lifecycle.open_session)
