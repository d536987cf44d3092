"""The blocking front: each verb of `hubbub.core`, run to its end in the calling thread."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from time import monotonic
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from hubbub.core import cursors
from hubbub.core.feed import Feed, deadline_after
from hubbub.core.retry import KEYED_WRITE, SHORT_WAY_SECONDS
from hubbub.core.session import Connection, Session
from hubbub.errors import Refused
from hubbub.message import Message
from hubbub.results import Receipt
from hubbub.steps import Steps, run
from hubbub.verbs import admin, channels, queues
from hubbub.verbs import ask as asking
from hubbub.verbs import grep as searching
from hubbub.verbs import publish as publishing
from hubbub.verbs import read as reading
from hubbub.verbs import send as sending
from hubbub.verbs import wait as waiting
from hubbub.verbs.context import views
from hubbub.verbs.subscribe import ENDINGS, SubscriptionCore, open_feed
from hubbub.verbs.transfer import exporting, importing
from hubbub.verbs.work import WorkLoop
from hubbub.wire.jobs import DEFAULT_LEASE_SECONDS

P = ParamSpec("P")
R = TypeVar("R")


class Subscription(SubscriptionCore):
    """Messages as they come. Iteration ends when it, or its last channel, is closed."""

    def recv(self, timeout: float | None = None) -> Message:
        """Return the next message, or raise Timeout."""
        for message in self._run:
            return message
        deadline = math.inf if timeout is None else deadline_after(timeout)
        if poller := self._begin_wait(timeout):
            is_ready = False
            try:
                is_ready = bool(poller.wait(min(deadline, self._feed.wake_at)))
            finally:
                given = self._end_wait(is_ready)
            if given is not None:
                return given
        return run(self._recv(deadline, timeout))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Message:
        for message in self._run:
            return message
        try:
            return self.recv()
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


class Job(queues.JobCore):
    """A claimed job. Once its lease has lapsed, each method raises the error `lease_lost`."""

    __slots__ = ()

    def ack(self) -> None:
        """Finish the job. Repeating it succeeds."""
        run(self._finish(self))

    def nack(self) -> None:
        """Give the job back for another attempt."""
        run(queues.nack(self._session, self.message.channel, self.token, group=self.group))

    def extend(self, lease: float | None = None) -> None:
        """Start the lease anew, by default at its last length."""
        channel = self.message.channel
        run(queues.extend(self._session, channel, self.token, group=self.group, lease=lease))


def _finish(session: Session, connection: Connection, verb: str, arguments: dict[str, Any]) -> Any:
    """Return the result of a write that `Session.begin` has sent."""
    try:
        if connection.readable.wait(monotonic() + SHORT_WAY_SECONDS) and (
            result := session.finish(connection)
        ):
            return result
    except BaseException:
        session.drop(connection)
        raise
    return run(session.call(verb, arguments, KEYED_WRITE, connection))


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
        self._work_loops: set[WorkLoop] = set()
        flush_when_dropped(self, session)

    @property
    def alias(self) -> str | None:
        return self._session.alias

    def send(
        self,
        channel: str,
        text: str = "",
        *,
        data: Any = None,
        in_reply_to: int | None = None,
        to: str | Sequence[str] | None = None,
        summary: str | None = None,
        done: bool = False,
        human: bool = False,
        key: str | None = None,
        if_caught_up: bool = False,
        if_last: int | None = None,
        max_bytes: int | None = None,
        verbose: bool = False,
    ) -> Receipt:
        """Store a message and return its receipt.

        Sending again with the same `key` returns the first receipt's id and stores nothing.
        `if_caught_up` and `if_last` raise Unread, with up to `max_bytes` of what was missed, if
        someone else has written after the stored cursor or after that id. `verbose` fills
        `Receipt.aliases`.
        """
        session = self._session
        has_options = done or human or if_caught_up or verbose
        if not has_options and summary is None and key is None and if_last is None:
            arguments = sending.usual_arguments(session, channel, text, data, in_reply_to, to)
            if arguments and (connection := session.begin("send", arguments)):
                reply = _finish(session, connection, "send", arguments)
                return Receipt(arguments["channel"], 1, reply)
        steps = sending.send(
            session,
            channel,
            text,
            data=data,
            in_reply_to=in_reply_to,
            to=to,
            summary=summary,
            done=done,
            human=human,
            key=key,
            if_caught_up=if_caught_up,
            if_last=if_last,
            max_bytes=max_bytes,
            verbose=verbose,
        )
        return run(steps)

    send_many = _verb(sending.send_many)
    done = _verb(sending.done)
    publish = _verb(publishing.publish)
    flush = _verb(publishing.flush)

    pull = _verb(reading.pull)
    wait = _verb(waiting.wait)
    read = _verb(reading.read)
    history = _verb(reading.history)
    grep = _verb(searching.grep)
    context = _verb(views.context)
    commit = _verb(cursors.commit)
    subscribe = _subscriber(open_feed)
    tail = _subscriber(open_feed)

    ask = _verb(asking.ask)
    ack = _verb(queues.ack)
    nack = _verb(queues.nack)
    extend = _verb(queues.extend)
    jobs = _verb(queues.jobs)

    def claim(
        self,
        channel: str,
        *,
        group: str,
        lease: float = DEFAULT_LEASE_SECONDS,
        timeout: float | None = 30.0,
        max_attempts: int | None = None,
    ) -> Job | None:
        """Take the group's oldest waiting job for `lease` seconds, or None if none comes in time.

        `max_attempts` sets, for the whole group, after how many attempts a job is dead.
        """
        claims = queues.Claims(self._session, channel, group, lease, max_attempts)
        try:
            return run(claims.next(Job, timeout))
        finally:
            run(claims.hand_back())

    def work(
        self,
        channel: str,
        *,
        group: str,
        lease: float = DEFAULT_LEASE_SECONDS,
        timeout: float | None = None,
        max_attempts: int | None = None,
    ) -> Iterator[Job]:
        """Claim job after job, until `timeout` passes with none or the channel is closed."""
        loop = WorkLoop(self._session, channel, group, lease, max_attempts)
        self._work_loops.add(loop)
        try:
            while job := loop.take_spare(Job) or run(loop.take(Job, timeout)):
                yield job
        except Refused as refusal:
            if refusal.code not in ENDINGS:
                raise
        finally:
            run(loop.end())
            self._work_loops.discard(loop)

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
    info = _verb(admin.info)
    stats = _verb(admin.stats)

    def close(self) -> None:
        """Confirm what was published, move stored cursors, and disconnect."""
        run(close_client(self._session, self._work_loops, clean=True))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        run(close_client(self._session, self._work_loops, clean=error_type is None))


def close_client(session: Session, work_loops: set[WorkLoop], *, clean: bool) -> Steps[None]:
    try:
        for loop in list(work_loops):
            yield from loop.end()
    except BaseException:  # an interruption: `end` raises no error of its own
        session.disconnect()
        raise
    yield from admin.close(session, clean)


def flush_when_dropped(client: object, session: Session) -> None:
    """A program that publishes and ends without closing its client still loses nothing."""
    weakref.finalize(client, lambda: session.closed or run(publishing.flush(session)))


def _connector(steps: Callable[P, Steps[Session]]) -> Callable[P, Client]:
    @functools.wraps(steps, assigned=["__doc__"])
    def connect(*args: P.args, **kwargs: P.kwargs) -> Client:
        return Client(run(steps(*args, **kwargs)))

    return connect


connect = _connector(admin.open_session)
