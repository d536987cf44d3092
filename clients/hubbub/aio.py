"""The asyncio front: the verbs of `hubbub.connect`, with `await`, `async with` and `async for`."""

from __future__ import annotations

import asyncio
import functools
import math
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Sequence
from contextlib import AbstractAsyncContextManager
from time import monotonic
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from hubbub.blocking import close_client, flush_when_dropped
from hubbub.core import cursors
from hubbub.core.feed import Feed, deadline_after
from hubbub.core.retry import KEYED_WRITE, SHORT_WAY_SECONDS
from hubbub.core.session import Connection, Session
from hubbub.errors import Refused
from hubbub.message import Message
from hubbub.results import Receipt
from hubbub.steps import Steps
from hubbub.steps.eventloop import run, wait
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

__all__ = ["Client", "Job", "Subscription", "connect"]

P = ParamSpec("P")
R = TypeVar("R")
Opened = TypeVar("Opened", bound=AbstractAsyncContextManager[Any])

# Each request in flight has a connection, so a large `gather` must queue.
_REQUESTS_AT_ONCE = 32


class _Opening(Generic[Opened]):
    """Gives its result to either `await` or `async with`."""

    def __init__(self, opening: Coroutine[Any, Any, Opened]) -> None:
        self._opening = opening

    def __await__(self) -> Generator[Any, None, Opened]:
        return self._opening.__await__()

    async def __aenter__(self) -> Opened:
        self._opened = await self._opening
        return self._opened

    async def __aexit__(self, *error: Any) -> None:
        await self._opened.__aexit__(*error)


class Subscription(SubscriptionCore):
    """Messages as they come. Iteration ends when it, or its last channel, is closed."""

    async def recv(self, timeout: float | None = None) -> Message:
        """Return the next message, or raise Timeout. Cancelling it loses nothing."""
        for message in self._run:
            return message
        deadline = math.inf if timeout is None else deadline_after(timeout)
        if poller := self._begin_wait(timeout):
            is_ready = False
            try:
                is_ready = await wait(poller, min(deadline, self._feed.wake_at))
            finally:
                given = self._end_wait(is_ready)
            if given is not None:
                return given
        return await run(self._recv(deadline, timeout))

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message:
        try:
            return await self.recv()
        except Refused as refusal:
            if refusal.code in ENDINGS:
                raise StopAsyncIteration from None
            raise

    async def close(self) -> None:
        await run(self._close(clean=True))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        await run(self._close(clean=error_type is None))


class Job(queues.JobCore):
    """A claimed job. Once its lease has lapsed, each method raises the error `lease_lost`."""

    __slots__ = ()

    async def ack(self) -> None:
        """Finish the job. Repeating it succeeds."""
        await run(self._finish(self))

    async def nack(self) -> None:
        """Give the job back for another attempt."""
        await run(queues.nack(self._session, self.message.channel, self.token, group=self.group))

    async def extend(self, lease: float | None = None) -> None:
        """Start the lease anew, by default at its last length."""
        channel = self.message.channel
        await run(queues.extend(self._session, channel, self.token, group=self.group, lease=lease))


async def _finish(
    session: Session, connection: Connection, verb: str, arguments: dict[str, Any]
) -> Any:
    """Return the result of a write that `Session.begin` has sent."""
    try:
        if await wait(connection.readable, monotonic() + SHORT_WAY_SECONDS) and (
            result := session.finish(connection)
        ):
            return result
    except BaseException:
        session.drop(connection)
        raise
    return await run(session.call(verb, arguments, KEYED_WRITE, connection))


def _verb(
    steps: Callable[Concatenate[Session, P], Steps[R]], *, blocks: bool = False
) -> Callable[Concatenate[Client, P], Coroutine[Any, Any, R]]:
    """A verb that `blocks` until someone else acts takes no place in the queue of requests."""

    @functools.wraps(steps)
    async def method(client: Client, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if blocks:
            return await run(steps(client._session, *args, **kwargs))
        return await client._request(steps(client._session, *args, **kwargs))

    return method


def _subscriber(
    steps: Callable[Concatenate[Session, P], Steps[Feed]],
) -> Callable[Concatenate[Client, P], _Opening[Subscription]]:
    async def subscribe(session: Session, opening: Steps[Feed]) -> Subscription:
        return Subscription(session, await run(opening))

    @functools.wraps(steps)
    def method(client: Client, /, *args: P.args, **kwargs: P.kwargs) -> _Opening[Subscription]:
        return _Opening(subscribe(client._session, steps(client._session, *args, **kwargs)))

    return method


class Client:
    """A connection to a broker, made by `hubbub.aio.connect`. Tasks of one loop may share it."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._is_requesting = False
        self._further_requests = asyncio.Semaphore(_REQUESTS_AT_ONCE - 1)
        self._work_loops: set[WorkLoop] = set()
        flush_when_dropped(self, session)

    async def _request(self, steps: Steps[R]) -> R:
        """Run steps that the broker answers at once. A lone request is spared the semaphore."""
        if self._is_requesting:
            self._session.most_idle += 1
            try:
                await self._further_requests.acquire()
            finally:
                self._session.most_idle -= 1
            try:
                return await run(steps)
            finally:
                self._further_requests.release()
        self._is_requesting = True
        try:
            return await run(steps)
        finally:
            self._is_requesting = False

    @property
    def alias(self) -> str | None:
        return self._session.alias

    async def send(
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
                reply = await _finish(session, connection, "send", arguments)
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
        return await self._request(steps)

    send_many = _verb(sending.send_many)
    done = _verb(sending.done)
    publish = _verb(publishing.publish)
    flush = _verb(publishing.flush)

    pull = _verb(reading.pull)
    wait = _verb(waiting.wait, blocks=True)
    read = _verb(reading.read)
    history = _verb(reading.history)
    grep = _verb(searching.grep)
    context = _verb(views.context, blocks=True)
    commit = _verb(cursors.commit)
    subscribe = _subscriber(open_feed)
    tail = _subscriber(open_feed)

    ask = _verb(asking.ask, blocks=True)
    ack = _verb(queues.ack)
    nack = _verb(queues.nack)
    extend = _verb(queues.extend)
    jobs = _verb(queues.jobs)

    async def claim(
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
            return await run(claims.next(Job, timeout))
        finally:
            await run(claims.hand_back())

    async def work(
        self,
        channel: str,
        *,
        group: str,
        lease: float = DEFAULT_LEASE_SECONDS,
        timeout: float | None = None,
        max_attempts: int | None = None,
    ) -> AsyncIterator[Job]:
        """Claim job after job, until `timeout` passes with none or the channel is closed."""
        loop = WorkLoop(self._session, channel, group, lease, max_attempts)
        self._work_loops.add(loop)
        try:
            while job := loop.take_spare(Job) or await run(loop.take(Job, timeout)):
                yield job
        except Refused as refusal:
            if refusal.code not in ENDINGS:
                raise
        finally:
            await run(loop.end())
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

    async def close(self) -> None:
        """Confirm what was published, move stored cursors, and disconnect."""
        await run(close_client(self._session, self._work_loops, clean=True))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        await run(close_client(self._session, self._work_loops, clean=error_type is None))


def _connector(steps: Callable[P, Steps[Session]]) -> Callable[P, _Opening[Client]]:
    async def open_client(opening: Steps[Session]) -> Client:
        return Client(await run(opening))

    @functools.wraps(steps, assigned=["__doc__"])
    def connect(*args: P.args, **kwargs: P.kwargs) -> _Opening[Client]:
        return _Opening(open_client(steps(*args, **kwargs)))

    return connect


connect = _connector(admin.open_session)
