"""The asyncio client. Each method runs the steps of one verb to their end on the running loop.

`make front` writes `blocking.py` from this file, by the substitutions in tools/front.py.

A method spells out its parameters, so that editors, `help` and a TypeError show what the user
called. Its logic belongs in `hubbub.verbs`.
"""

import builtins
import math
import os
from asyncio import current_task
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, Self, TextIO, TypeVar, overload

from hubbub import dicts
from hubbub.core import cursors, log
from hubbub.core.cursors import Channels, Since
from hubbub.core.retry import deadline_after
from hubbub.core.session import Session
from hubbub.errors import Refused
from hubbub.message import Message, Piece
from hubbub.results import Entry, Page, Receipt
from hubbub.steps import Steps, T
from hubbub.steps.eventloop import run, wait_on
from hubbub.verbs import (
    admin,
    ask,
    channels,
    closing,
    follow,
    grep,
    jobs,
    limits,
    locks,
    publish,
    queues,
    read,
    send,
    state,
    status,
    streams,
    unread,
    wait,
)
from hubbub.verbs.ask import Gathered
from hubbub.verbs.channels import announce  # its parameter `channels` hides the module
from hubbub.verbs.context import DEFAULT_BUDGET_BYTES, SUMMARY_TIMEOUT_SECONDS, Context, views
from hubbub.verbs.follow import FollowerCore
from hubbub.verbs.holding import HeldJob
from hubbub.verbs.locks import BLOCK_LEASE_SECONDS, Names
from hubbub.verbs.renewed import RenewedAsyncGenerator
from hubbub.verbs.subscribe import ENDINGS, SubscriptionCore, open_feed
from hubbub.verbs.transfer import exporting, importing
from hubbub.verbs.work import SERVED_LEASE_SECONDS, Stop, WorkLoop
from hubbub.wire.jobs import DEFAULT_LEASE_SECONDS

__all__ = ["Client", "Follower", "Job", "Lock", "Permit", "Stream", "Subscription", "connect"]

Error = str | BaseException
Parent = HeldJob | Message | Receipt | tuple[str, int] | int
Resource = TypeVar("Resource", bound=AbstractAsyncContextManager[Any])


class Opening(Generic[Resource]):
    """A resource, such as a client, yet to be opened. Get it with `await` or with `async with`."""

    def __init__(self, opening: Awaitable[Resource]) -> None:
        self._opening = opening

    def __await__(self) -> Generator[Any, None, Resource]:
        return self._opening.__await__()

    async def __aenter__(self) -> Resource:
        self._opened = await self._opening
        return self._opened

    async def __aexit__(self, *error: Any) -> None:
        await self._opened.__aexit__(*error)

    async def __aiter__(self: "Opening[Follower]") -> AsyncGenerator[Piece, None]:
        async for piece in await self:
            yield piece


class Subscription(SubscriptionCore):
    """The messages of some channels as they come, made by `Client.subscribe`.

    The caller owns it, and reads from it in one task at a time. Close it, or use `async with`.
    Iteration ends when it, or its last channel, is closed. Cancelling a receive loses nothing.
    """

    async def recv(self, timeout: float | None = None) -> Message:
        """Return the next message.

        Raises Timeout if none comes in time, and Refused with `closed` or `client_closed` once the
        last channel or the subscription is closed.
        """
        for message in self._rest_of_page:  # the quickest way to take one that is already here
            return message
        deadline = math.inf if timeout is None else deadline_after(timeout)
        if poller := self._begin_wait(timeout):
            is_ready = False
            try:
                is_ready = bool(await wait_on(poller, min(deadline, self._feed.wake_at)))
            finally:
                given = self._end_wait(is_ready)
            if given is not None:
                return given
        return await run(self._recv(deadline, timeout))

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message:
        for message in self._rest_of_page:
            return message
        try:
            return await self.recv()
        except Refused as refusal:
            if refusal.code in ENDINGS:
                raise StopAsyncIteration from None
            raise

    async def close(self) -> None:
        """Stop receiving, and return once stored cursors have moved past what was received.

        Raises Unavailable if they cannot be saved.
        """
        await run(self._close(clean=True))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        await run(self._close(clean=error_type is None))


class Stream(streams.StreamCore):
    """A message that is being written, made by `Client.stream` or `Job.stream`.

    Use `async with`, which finishes it or, if the block raises, aborts it.
    """

    __slots__ = ()

    async def write(self, text: str) -> None:
        """Send some text to the followers, and return without waiting unless the broker is behind.

        Raises Refused with `aborted` once the stream has been stopped or lost, and with `too_large`
        if this text would take it past the size of a message.
        """
        while not self._draft.write(text, current_task()):
            await run(self._draft.make_room())

    async def finish(self) -> Receipt:
        """Store the text as one message, and return its receipt.

        Raises what `write` and `Client.send` raise, and the stream is then aborted.
        """
        return await run(self._draft.finish())

    async def abort(self) -> None:
        """End the stream, and keep its text as a message that is marked `aborted`."""
        await run(self._draft.abort())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        await run(self._draft.leave(clean=error_type is None))


class Follower(FollowerCore):
    """The pieces of some streams as they are written, made by `Client.follow`.

    Read from it in one task at a time. Cancelling a receive loses nothing.
    Iteration ends with the reply or the stream that it follows, and raises Refused with `aborted`
    if that is unfinished.
    """

    __slots__ = ()

    async def recv(self, timeout: float | None = None) -> Piece:
        """Return the next piece.

        Raises Timeout if none comes in time, and Refused with `closed` if the channel of the
        question is closed.
        """
        return self._ready.popleft() if self._ready else await run(self._following.recv(timeout))

    def __aiter__(self) -> "Follower":
        return self

    async def __anext__(self) -> Piece:
        if not self._ready and self._timeout is None and (news := self._following.news()):
            await news  # the quickest way to wait for a piece
        if self._ready:
            return self._ready.popleft()
        if self._following.has_ended():
            raise StopAsyncIteration
        return await run(self._following.recv(self._timeout))

    async def stop(self) -> None:
        """Stop the producers of the open streams that it has come upon, and close."""
        await run(self._following.stop())

    async def close(self) -> None:
        """Stop following. The producers go on."""
        self._following.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class Job(HeldJob):
    """A job that `Client.claim` or `Client.work` has taken from a queue.

    The worker holds it until it ends the attempt, the client closes, or the job is `lost`.
    `message` is the job itself, `attempt` counts from 1, and `token` lets another client finish it.
    """

    __slots__ = ()

    async def finish(self, text: str = "", *, data: Any = None) -> dicts.Finished:
        """Store a reply to the job and acknowledge it, both or neither, and return the reply's id.

        Repeating it returns the first outcome. Raises Refused with `lease_lost`, and stores
        nothing, if the lease has lapsed.
        """
        return await run(self._claims.settle(self, queues.finish, text, data))

    def stream(self, *, data: Any = None) -> Opening[Stream]:
        """Open a stream whose end does what `finish` does, and return it.

        Raises Refused with `lease_lost` if the job is no longer held.
        """
        return Opening(_make(Stream, streams.open_reply(self, data)))

    async def ack(self) -> None:
        """Finish the job with no reply, and return once that is stored.

        Repeating it succeeds. Raises Refused with `lease_lost` if the lease has lapsed.
        """
        await run(self._claims.settle(self, queues.ack))

    async def nack(self, delay: float | None = None, *, error: Error | None = None) -> None:
        """Give the job back for another attempt, and return once that is stored.

        That attempt comes after `delay` seconds, by default after the group's backoff. `error` is
        kept as the cause. Raises Refused with `lease_lost` if the lease has lapsed.
        """
        await run(queues.nack(self._claims.session, self._holding, delay, error))

    async def fail(self, error: Error) -> None:
        """Make the job dead with no further attempt, and return once that and `error` are stored.

        Raises Refused with `lease_lost` if the lease has lapsed.
        """
        await run(queues.fail(self._claims.session, self._holding, error))

    async def release(self, delay: float | None = None) -> None:
        """Give the job back without using up an attempt, and return once that is stored.

        It waits `delay` seconds, by default none. Raises Refused with `lease_lost` if the lease has
        lapsed.
        """
        await run(queues.release(self._claims.session, self._holding, delay))

    async def note(self, text: str = "", *, data: Any = None) -> Receipt:
        """Send a message about the job, which is neither a job nor a reply, and return its receipt.

        Raises what `Client.send` raises.
        """
        session, job = self._claims.session, self.message
        return await run(send.send(session, job.channel, text, data=data, about=job.id))

    async def extend(self, lease: float | None = None) -> None:
        """Start the lease anew, by default at its last length, and return once that is stored.

        Raises Refused with `lease_lost` if the lease has lapsed.
        """
        await run(queues.extend(self._claims.session, self._holding, lease))

    def on_lost(self, callback: Callable[[], object]) -> None:
        """Have a function called once when the job is lost, or now if it is already.

        Any thread may call it, so it should only set an event or schedule something.
        """
        self._on_lost(callback)


class Lock(locks.LockCore):
    """Names that `Client.lock` has locked. The lease is renewed until they are released.

    Release it, or use `async with`. `token` is higher than that of any earlier grant, and `lost`
    says whether another may hold the names by now.
    """

    __slots__ = ()

    async def release(self) -> None:
        """Unlock the names, and return once that is stored. Repeating it does nothing.

        Raises Refused with `lease_lost` if the lock was lost before. After any other error it may
        be repeated, and the client goes on trying by itself.
        """
        await run(self._release())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            await self.release()
        else:
            await run(self._release_quietly())


class Permit(limits.PermitCore):
    """Leave to go ahead under a shared limit, given by `Client.limit`.

    Release it, or use `async with`. `granted_at` is the broker's time, in Unix milliseconds.
    """

    __slots__ = ()

    async def settle(self, cost: float) -> None:
        """Replace the permit's estimated cost with the real one, and return once that is stored.

        What it cost less is free at once, and an excess counts for a window from now. It may be
        called after the release too.
        """
        await run(self._settle(cost))

    async def pause(self, seconds: float | str) -> None:
        """Have the limit grant nothing to anyone for a time, and return once that is stored.

        A pause that lasts longer is left as it is.
        """
        await run(self._pause(seconds))

    async def release(self) -> None:
        """Free the permit's place, and return. Its cost goes on counting against the rate.

        Repeating it does nothing. If the broker cannot store it, the client goes on trying.
        """
        await run(self._release())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.release()


async def _make(kind: Callable[[T], Resource], steps: Steps[T]) -> Resource:
    return kind(await run(steps))


class Client:
    """A connection to a broker, made by `hubbub.aio.connect`.

    The caller owns it. Close it, or use `async with`. The tasks of one loop may share it.

    Any method may raise Unavailable if the broker cannot be reached, and Refused for a bad argument
    or after `close`. One that changes something may raise OutcomeUnknown.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._work_loops: set[WorkLoop] = set()
        closing.flush_when_dropped(self, session)

    @property
    def alias(self) -> str | None:
        """The name that this client sends and reads under, or None if it has none."""
        return self._session.alias

    # Sending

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
        delay: float | None = None,
        order_key: str | None = None,
        parent: Parent | None = None,
        about: int | None = None,
    ) -> Receipt:
        """Store a message and return its receipt.

        Raises Unread if a condition fails, Refused if nothing was stored for another reason, and
        OutcomeUnknown if it may have been stored.

        Sending again with the same `key` returns the first receipt's id and stores nothing. The
        conditions `if_caught_up` and `if_last` fail if someone else has written after the stored
        cursor or after that id. Unread then holds up to `max_bytes` of what was missed. `verbose`
        fills `Receipt.aliases`. With `delay`, workers get the message only after so many seconds.

        A group runs the jobs of one `order_key` one at a time, in order. `parent` makes this the
        child of another job, for `cancel`. `about` makes it a note on a job, and not itself one.
        """
        # With three more keywords, Python would build a dict for this call, which a send notices.
        steps = send.send(
            self._session,
            channel,
            text,
            data,
            in_reply_to,
            to,
            summary=summary,
            done=done,
            human=human,
            key=key,
            if_caught_up=if_caught_up,
            if_last=if_last,
            max_bytes=max_bytes,
            verbose=verbose,
            delay=delay,
            order_key=order_key,
            parent=parent,
            about=about,
        )
        return await run(steps)

    async def send_many(
        self,
        channel: str,
        texts: Iterable[str],
        *,
        data: Sequence[Any] | None = None,
        key: str | None = None,
        order_key: str | None = None,
        parent: Parent | None = None,
    ) -> Receipt:
        """Store the texts as one batch, all or nothing, and return its receipt.

        Raises Refused if nothing was stored, and OutcomeUnknown if the batch may have been.

        `data` gives a value, or None, for each text. The other options are those of `send`.
        """
        return await run(
            send.send_many(self._session, channel, texts, data, key, order_key, parent)
        )

    async def done(
        self, channel: str, text: str = "", *, to: str | Sequence[str] | None = None
    ) -> Receipt:
        """Send a last message, which ends the loops of those who `listen`, and return its receipt.

        Raises what `send` raises.
        """
        return await run(send.send(self._session, channel, text, to=to, done=True))

    async def publish(
        self,
        channel: str,
        text: str = "",
        *,
        data: Any = None,
        in_reply_to: int | None = None,
        to: str | Sequence[str] | None = None,
        summary: str | None = None,
    ) -> None:
        """Send a message, and return without waiting until it is stored.

        Raises Refused for a bad message, and may raise the failure of an earlier publish, in which
        case this one is not sent.

        `flush` or `close` confirms that it is stored.
        """
        await run(publish.publish(self._session, channel, text, data, in_reply_to, to, summary))

    async def flush(self) -> None:
        """Return once everything that this client has published or written is on disk.

        Raises Refused if a publish was not stored, with the count in `details["not_stored"]`, and
        OutcomeUnknown if the broker cannot say.
        """
        await run(publish.flush_to_disk(self._session))

    # Receiving

    async def pull(
        self,
        channels: Channels,
        *,
        since: Since = "stored",
        limit: int | None = None,
        max_bytes: int | None = None,
        include_own: bool = False,
    ) -> Page:
        """Return a page of the messages after `since`, at once.

        The page of a missing channel is empty and has a warning.

        `max_bytes` counts the messages as JSON. A read by stored cursor skips the alias's own
        messages unless `include_own` is set.
        """
        return await run(read.pull(self._session, channels, since, limit, max_bytes, include_own))

    async def wait(
        self,
        channels: Channels,
        *,
        since: Since = "stored",
        timeout: float | None = 30.0,
        limit: int | None = None,
        max_bytes: int | None = None,
        for_me: bool = False,
        include_own: bool = False,
        human: bool = False,
    ) -> Page:
        """Return a page of the messages after `since`, as soon as there is one.

        If none comes in time, the page is empty and `timed_out`. Raises Refused with `superseded`
        if a newer reader takes the stored cursor, and with `closed` if every channel is closed.

        A `timeout` of 0 polls, and None has no end. With `for_me`, only a message for this alias
        ends the wait. The page then starts with the oldest unread message as usual, and
        `Page.for_me` lists the ids that are for this alias. The other options are those of `pull`
        and `subscribe`.
        """
        steps = wait.wait(
            self._session, channels, since, timeout, limit, max_bytes, for_me, include_own, human
        )
        return await run(steps)

    async def read(self, channel: str, id: int) -> Message:
        """Return one message, whole. Raises Refused with `not_found` if none has that id."""
        return await run(log.read(self._session, channel, id))

    async def history(
        self, channel: str, *, last: int = 50, before: int | None = None
    ) -> list[Message]:
        """Return the `last` messages of a channel, or the last before an id, oldest first.

        A missing channel has none.
        """
        return await run(read.history(self._session, channel, last=last, before=before))

    async def grep(
        self,
        channel: str,
        pattern: str,
        *,
        literal: bool = False,
        sender: str | None = None,
        last: int | None = None,
        before: int | None = None,
    ) -> list[Message]:
        """Return the messages whose text matches a regular expression, ignoring case, oldest first.

        Raises Refused with `bad_request` if the pattern is not valid.

        `literal` takes the pattern as plain text, and `sender` keeps one alias's messages. `last`
        keeps only that many of the newest matches, and `before` only those with a lower id.
        """
        select = grep.make_filter(pattern, literal=literal, sender=sender)
        return await run(grep.grep(self._session, channel, select, last, before))

    async def context(
        self,
        channel: str,
        *,
        fidelity: str = "full",
        budget: int = DEFAULT_BUDGET_BYTES,
        upto: int | None = None,
        summarizer: str | Callable[[str], str | Awaitable[str]] | None = None,
        timeout: float = SUMMARY_TIMEOUT_SECONDS,
        refresh: bool = False,
        mark_read: bool = False,
    ) -> Context:
        """Return a channel, up to the id `upto`, as prompt text of at most `budget` bytes of UTF-8.

        Raises Refused with `not_found` if the channel is missing.

        `fidelity` is "full", "compact", "summary" or "fresh". A summary is written by `summarizer`
        (default: HUBBUB_SUMMARIZER), a shell command or a function from prompt to answer. If that
        gives none within `timeout` seconds, the result is compact and its `fallback` says why.
        `refresh` writes the summary anew instead of extending the cached one. `mark_read` makes
        the next `wait` or `pull` begin after the text, and so after any messages that it left out.
        """
        steps = views.context(
            self._session, channel, fidelity, budget, upto, summarizer, timeout, refresh, mark_read
        )
        return await run(steps)

    async def commit(self, channels: Channels | None = None) -> None:
        """Move stored cursors past what has been received, and return once they are saved.

        The next receive on a channel does this too, and so does a clean close.
        """
        await run(cursors.commit(self._session, channels))

    def subscribe(
        self,
        channels: Channels,
        *,
        since: Since = "now",
        include_own: bool = False,
        human: bool = False,
        lurk: bool = False,
    ) -> Opening[Subscription]:
        """Follow channels from `since` on, and return the subscription once it is live.

        Missing channels are created. The alias's own messages are skipped unless `include_own` is
        set. `human` marks the reader in `who`, and `lurk` keeps it out of there.
        """
        steps = open_feed(self._session, channels, since, include_own, human, lurk)
        return Opening(_make(Subscription, steps))

    def tail(
        self,
        channels: Channels,
        *,
        since: Since = "now",
        include_own: bool = False,
        human: bool = False,
        lurk: bool = False,
    ) -> Opening[Subscription]:
        """Return a live subscription. This is another name for `subscribe`, and raises the same."""
        return self.subscribe(
            channels, since=since, include_own=include_own, human=human, lurk=lurk
        )

    # Streams

    def stream(
        self,
        channel: str,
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
        delay: float | None = None,
        order_key: str | None = None,
        parent: Parent | None = None,
        about: int | None = None,
    ) -> Opening[Stream]:
        """Open a message that followers see while it is written, and return its stream.

        Raises Refused if the channel cannot take it, or with `too_many_streams`. For a further
        reply in the same channel, a `write` or the stream's end may raise that instead.

        The options are those of `send`. The key and the conditions apply when the stream ends.
        """
        steps = streams.open_stream(
            self._session,
            channel,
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
            delay=delay,
            order_key=order_key,
            parent=parent,
            about=about,
        )
        return Opening(_make(Stream, steps))

    def follow(
        self,
        channel: str,
        *,
        in_reply_to: int | None = None,
        stream: str | None = None,
        offset: int = 0,
        timeout: float | None = None,
    ) -> Opening[Follower]:
        """Follow the streams of a channel or a pattern, and return the follower once it is live.

        Raises Refused with `not_found` if the channel has had no message `in_reply_to`.

        `in_reply_to` keeps to the replies to one message, and `stream` to one stream, from `offset`
        on. Both give what has ended too. Iteration raises Timeout after `timeout` idle seconds.
        """
        steps = follow.follow(self._session, channel, in_reply_to, stream, offset, timeout)
        return Opening(_make(Follower, steps))

    async def stop_stream(self, channel: str, stream: str) -> dicts.Stopped:
        """Abort a stream, so that its producer's next write fails, and return its message's `id`.

        Raises Refused with `not_found` if the channel has had no such stream.
        """
        return await run(streams.stop_stream(self._session, channel, stream))

    # Questions and work queues

    async def ask(
        self,
        channel: str,
        text: str | None = None,
        *,
        to: str | Sequence[str] | None = None,
        data: Any = None,
        timeout: float | None = 30.0,
        resume: int | None = None,
        to_human: bool = False,
        key: str | None = None,
        order_key: str | None = None,
        parent: Parent | None = None,
    ) -> Message:
        """Send a question and return the first reply from one of `to`, or else from any other.

        Raises Timeout if none comes in time, JobFailed once the question is dead or cancelled in
        every group of workers, and otherwise what `send` raises.

        Pass the Timeout's `id` as `resume` to wait again without asking again. Asking again with
        the same `key` does that too. `order_key` and `parent` work as in `send`. With `to_human`,
        it asks whichever person is there, and only a person's reply counts.
        """
        return await run(
            ask.ask(
                self._session,
                channel,
                text,
                to,
                data,
                timeout,
                resume,
                to_human,
                key=key,
                order_key=order_key,
                parent=parent,
            )
        )

    async def gather(
        self, channel: str, ids: Iterable[int], *, timeout: float | None = 30.0, replies: int = 1
    ) -> Gathered:
        """Return the first `replies` replies from others to each of these messages, by its id.

        Replies that came before the call count. When time is up, the lists that are not yet full
        are returned as they are. Jobs that are dead or cancelled in every group are not waited for,
        and the result's `failed` has them. Raises Refused with `not_found` for an id past the
        channel's end.
        """
        return await run(ask.gather(self._session, channel, ids, timeout=timeout, replies=replies))

    async def finish(
        self, channel: str, token: str, text: str = "", *, group: str, data: Any = None
    ) -> dicts.Finished:
        """Reply to the job that has this token and acknowledge it, and return the reply's id.

        It does both or neither, and raises what `Job.finish` raises.
        """
        job = queues.holding(channel, token, group)
        return await run(queues.finish(self._session, job, text, data))

    async def ack(self, channel: str, token: str, *, group: str) -> dicts.Acked:
        """Finish the job that has this token, and return its `id`.

        Repeating it succeeds. Raises Refused with `lease_lost` if the lease has lapsed.
        """
        return await run(queues.ack(self._session, queues.holding(channel, token, group)))

    async def nack(
        self,
        channel: str,
        token: str,
        *,
        group: str,
        delay: float | None = None,
        error: Error | None = None,
    ) -> dicts.Nacked:
        """Give a job back for another attempt, and return its `id` and whether it is now `dead`.

        That attempt comes after `delay` seconds, by default after the group's backoff. `error` is
        kept as the cause. Raises Refused with `lease_lost` if the lease has lapsed.
        """
        job = queues.holding(channel, token, group)
        return await run(queues.nack(self._session, job, delay, error))

    async def fail(self, channel: str, token: str, error: Error, *, group: str) -> dicts.Nacked:
        """Make the job that has this token dead, with `error` as the cause, and return its `id`.

        Raises Refused with `lease_lost` if the lease has lapsed.
        """
        return await run(queues.fail(self._session, queues.holding(channel, token, group), error))

    async def release(
        self, channel: str, token: str, *, group: str, delay: float | None = None
    ) -> dicts.Nacked:
        """Give back the job that has this token without using up an attempt, and return its `id`.

        Raises Refused with `lease_lost` if the lease has lapsed.
        """
        job = queues.holding(channel, token, group)
        return await run(queues.release(self._session, job, delay))

    async def extend(
        self, channel: str, token: str, *, group: str, lease: float | None = None
    ) -> dicts.Extended:
        """Start a job's lease anew, by default at its last length, and return when it ends.

        Raises Refused with `lease_lost` if the lease has lapsed.
        """
        return await run(queues.extend(self._session, queues.holding(channel, token, group), lease))

    @overload
    async def jobs(self, channel: str, *, group: str, limit: int = 20) -> dicts.Jobs: ...

    @overload
    async def jobs(self, channel: str, *, group: None = None, limit: int = 20) -> dicts.Groups: ...

    async def jobs(
        self, channel: str, *, group: str | None = None, limit: int = 20
    ) -> dicts.Jobs | dicts.Groups:
        """Return a group's `counts`, and up to `limit` of its jobs in each state but done.

        With no group, `groups` holds that for each one.
        Raises Refused with `not_found` if the channel is missing.
        """
        return await run(jobs.jobs(self._session, channel, group=group, limit=limit))

    async def job(self, channel: str, id: int) -> dicts.JobStatus:
        """Return a job's `state`, and each attempt's worker, times, outcome and error.

        Raises Refused with `not_found` if there is no such message, or `bad_request` if it is not
        a job.
        """
        return await run(jobs.job(self._session, channel, id))

    async def cancel(self, channel: str, id: int, *, tree: bool = False) -> dicts.Cancelled:
        """Withdraw a job from every group that has not finished it, and return whether any had not.

        Raises Refused with `not_found` if there is no such message, or `bad_request` if it is not
        a job.

        With `tree`, all its descendants are withdrawn too, and so are those that it gets later.
        """
        return await run(jobs.cancel(self._session, channel, id, tree))

    async def retry(
        self, channel: str, ids: int | Iterable[int] | None = None, *, group: str
    ) -> dicts.Retried:
        """Give a group's dead jobs, or those in `ids`, a new set of attempts, and return their ids.

        Raises Refused with `not_found`, and retries none, if one of `ids` is not a dead job.
        """
        return await run(jobs.retry(self._session, channel, ids, group=group))

    async def claim(
        self,
        channel: str | Sequence[str],
        *,
        group: str,
        lease: float = DEFAULT_LEASE_SECONDS,
        timeout: float | None = 30.0,
        max_attempts: int | None = None,
        backoff: float | None = None,
    ) -> Job | None:
        """Take the group's oldest waiting job for `lease` seconds.

        Returns the job, or None if none comes in time.
        Raises Refused if the channel is archived, or is closed meanwhile.

        Of several channels, the earliest that has a job is used. Two options are kept for the whole
        group: after `max_attempts` a job is dead, and a job that is given back or lapses waits
        `backoff` seconds, by default 1, then twice as long each time. 0 turns that off.
        """
        claims = queues.Claims(self._session, channel, group, lease, max_attempts, backoff)
        try:
            return await run(claims.next(Job, timeout))
        finally:
            await run(claims.hand_back())

    def work(
        self,
        channel: str | Sequence[str],
        *,
        group: str,
        lease: float = DEFAULT_LEASE_SECONDS,
        timeout: float | None = None,
        max_attempts: int | None = None,
        backoff: float | None = None,
        renew: bool = False,
        stop: Stop | None = None,
    ) -> AsyncGenerator[Job, None]:
        """Return an iterator that claims job after job.

        It ends when `timeout` passes with no job, or when the channel or the client is closed.
        Otherwise it raises what `claim` raises.

        `renew` keeps each job's lease until the loop goes on, so a short lease is safe. Once the
        event `stop` is set, the current job is the last.
        """
        loop = WorkLoop(self._session, channel, group, lease, max_attempts, backoff, renew, stop)
        turns = self._work(loop, timeout)
        return RenewedAsyncGenerator(turns, loop) if renew else turns

    async def _work(self, loop: WorkLoop, timeout: float | None) -> AsyncGenerator[Job, None]:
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

    async def serve(
        self,
        channel: str | Sequence[str],
        handler: Callable[..., Any],
        *,
        group: str,
        concurrency: int = 1,
        lease: float = SERVED_LEASE_SECONDS,
        timeout: float | None = None,
        max_attempts: int | None = None,
        backoff: float | None = None,
        stop: Stop | None = None,
    ) -> None:
        """Call `handler(job)` for each job, up to `concurrency` at once, and renew their leases.

        Returns where `work` ends, or on SIGTERM, once the running jobs have finished. Raises what
        `claim` raises, and Refused if the channel takes no replies.

        What the handler returns is the reply: a string as its text, and anything else but None as
        its data. What it raises is the attempt's error. A second parameter gets the job's data, as
        the dataclass or pydantic model that it is annotated with. A job that does not fit fails.
        """
        from hubbub.verbs.serve import serve  # too slow to load with every client
        from hubbub.verbs.server import Server

        server = Server(
            self._session, Job, channel, group, concurrency, lease, max_attempts, backoff, stop
        )
        await run(serve(server, handler, timeout))

    # Locks and shared state

    def lock(
        self,
        channel: str,
        name: Names,
        lease: float = BLOCK_LEASE_SECONDS,
        timeout: float | None = None,
    ) -> Opening[Lock]:
        """Lock a name, or several all at once, and return the lock once it is granted.

        Raises Refused with `locked` if another still holds one of them after `timeout` seconds.

        A name is a path, and covers what is under it. If this process dies, the lock ends within
        `lease` seconds. It is not reentrant: a second call waits even if the alias is the same.
        """
        request = locks.lock_request(self._session, channel, name, lease, timeout)
        return Opening(self._lock(request))

    async def _lock(self, request: dict[str, Any]) -> Lock:
        return await run(locks.lock(self._session, request, Lock))

    async def unlock(self, channel: str, name: Names = ".") -> int:
        """Release all of this alias's locks at or under the names, and return how many there were.

        Raises Refused with `locked` if a name is another alias's lock.
        """
        return await run(locks.unlock(self._session, channel, name))

    async def locks(self, channel: str) -> builtins.list[dicts.HeldLock]:
        """Return the locks that are held in a channel, by path. A missing channel has none."""
        return await run(locks.locks(self._session, channel))

    def limit(
        self,
        channel: str,
        name: str,
        *,
        rate: float | None = None,
        per: float | str = 1,
        concurrency: int | None = None,
        cost: float = 1,
        lease: float = BLOCK_LEASE_SECONDS,
        timeout: float | None = None,
    ) -> Opening[Permit]:
        """Wait in line until a limit that all clients share has room, and return a permit.

        Raises Refused with `limited` if it has none after `timeout` seconds.

        The costs of the permits of any `per` seconds add up to at most `rate`, and at most
        `concurrency` are held at once. Give either or both. If this process dies, its place is
        free within `lease` seconds.
        """
        request = limits.permit_request(channel, name, rate, per, concurrency, cost, lease, timeout)
        return Opening(self._limit(request))

    async def _limit(self, request: dict[str, Any]) -> Permit:
        return await run(limits.take(self._session, request, Permit))

    async def limits(self, channel: str) -> builtins.list[dicts.LimitInUse]:
        """Return the limits that have a permit or a pause, by name. A missing channel has none."""
        return await run(limits.limits(self._session, channel))

    async def put(
        self,
        channel: str,
        key: str,
        value: Any,
        if_version: int | None = None,
        *,
        ttl: float | str | None = None,
    ) -> Entry:
        """Store a value under a key, and return the new entry.

        Raises Conflict, which holds the present entry, if `if_version` is given and the key is at
        another. A missing key is at version 0.

        With `ttl`, the key goes after so many seconds, unless it is put again.
        """
        return await run(state.put(self._session, channel, key, value, if_version, ttl))

    async def add(
        self,
        channel: str,
        key: str,
        amount: float = 1,
        *,
        ceiling: float | None = None,
        ttl: float | str | None = None,
    ) -> Entry:
        """Add to the number under a key in one step, and return the new entry.

        Raises Conflict, which holds the present entry, if the number would rise past `ceiling`.

        A missing key counts as 0. `ttl` applies only if this call creates the key.
        """
        return await run(state.add(self._session, channel, key, amount, ceiling, ttl))

    async def get(
        self,
        channel: str,
        key: str,
        *,
        after_version: int | None = None,
        timeout: float | None = 30.0,
    ) -> Entry | None:
        """Return a key's entry, or None if it is missing.

        With `after_version`, first wait until the key is no longer at that version. If it still is
        after `timeout` seconds, return it as it is.
        """
        return await run(state.get(self._session, channel, key, after_version, timeout))

    async def delete(self, channel: str, key: str, if_version: int | None = None) -> bool:
        """Remove a key, and return whether it was there. Raises Conflict as `put` does."""
        return await run(state.delete(self._session, channel, key, if_version))

    async def keys(self, channel: str, prefix: str = "") -> builtins.list[str]:
        """Return the keys that begin with `prefix`, in order. A missing channel has none."""
        return await run(state.keys(self._session, channel, prefix))

    async def items(
        self,
        channel: str,
        prefix: str = "",
        *,
        reverse: bool = False,
        limit: int | None = None,
        after: str | None = None,
    ) -> builtins.list[Entry]:
        """Return up to `limit` entries whose keys begin with `prefix`. A missing channel has none.

        They are in the order of their keys, or its `reverse`, and begin past the key `after`.
        """
        return await run(state.items(self._session, channel, prefix, reverse, limit, after))

    # Channels

    async def open(
        self,
        channel: str,
        *,
        topic: str | None = None,
        fresh: bool = False,
        max_turns: int | None = None,
        retain_age: float | str | None = None,
        retain_bytes: int | str | None = None,
        expire_after: float | str | None = None,
    ) -> dicts.Opened:
        """Create a channel if it is missing, apply the settings given, and return its description.

        Raises Refused with `archived` if the channel is read-only.

        `topic` applies only if there is none, and 0 removes a limit. `fresh` empties the channel
        first, unless someone is connected or holds a lock. The result then has the old log's
        `snapshot` path. `expire_after` closes the channel once it has been idle for that long and
        has no listener, lock or unfinished job.
        """
        steps = channels.open_channel(
            self._session, channel, topic, fresh, max_turns, retain_age, retain_bytes, expire_after
        )
        return await run(steps)

    # From here on, annotations must say `builtins.list`, because this method hides `list`.
    async def list(self, pattern: str | None = None) -> builtins.list[dicts.ChannelInfo]:
        """Return a description of every channel, or of those that match `pattern`, by name."""
        return await run(channels.list_channels(self._session, pattern))

    @overload
    async def who(self, channel: str, *, verbose: bool = False) -> dicts.Roster: ...

    @overload
    async def who(self, channel: None = None, *, verbose: bool = False) -> dicts.Rosters: ...

    async def who(
        self, channel: str | None = None, *, verbose: bool = False
    ) -> dicts.Roster | dicts.Rosters:
        """Return who is receiving on a channel or, with no channel, on each that has someone.

        `verbose` adds `readers`, which says how far each alias that the channel knows has read.
        """
        return await run(channels.who(self._session, channel, verbose=verbose))

    async def unread(
        self, *, for_me: bool = False, timeout: float | None = 0
    ) -> dicts.UnreadCounts:
        """Return how much is news to this alias, by channel. Moves no cursor.

        Raises Refused if the client has no alias.

        News is another's message that is not addressed only to others, a job that the alias could
        claim, and the loss of a job that it holds or asked for. With a timeout, it waits until
        there is some. `for_me` counts only the messages that would end a `wait` with that option.
        """
        return await run(unread.unread(self._session, for_me, timeout))

    async def status(self, *, human: bool = False) -> dicts.Status:
        """Return where this alias stands: its news, open questions, jobs and locks. Moves nothing.

        Raises Refused if the client has no alias. `human` adds the questions put to any person.
        """
        return await run(status.status(self._session, human))

    async def agents(self) -> builtins.list[dicts.Agent]:
        """Return each known agent, with its state, its folder and branch, its jobs and locks."""
        return await run(status.agents(self._session))

    async def topic(self, channel: str, text: str | None = None) -> dicts.Topic:
        """Return a channel's topic, after setting it to `text` if that is given.

        Setting it raises what `send` raises.
        """
        return await run(channels.topic(self._session, channel, text))

    async def announce(
        self, text: str, *, channels: Iterable[str] | None = None
    ) -> dicts.Announced:
        """Send an announcement to the channels named, or to every unarchived one.

        Returns the `channels` that stored it, and as `skipped` those that are missing or refused
        it. Raises Refused for a bad text or name.
        """
        return await run(announce(self._session, text, channels=channels))

    async def archive(self, channel: str) -> dicts.Archived:
        """Make a channel read-only, and return its new state.

        Raises Refused with `not_found` if it is missing.
        """
        return await run(channels.archive(self._session, channel))

    async def unarchive(self, channel: str) -> dicts.Archived:
        """Make an archived channel writable again, and return its new state.

        Raises Refused with `not_found` if it is missing.
        """
        return await run(channels.archive(self._session, channel, archived=False))

    async def reset(
        self, channel: str, *, force: bool = False, purge: bool = False
    ) -> dicts.Cleared:
        """Empty a channel, and return the `snapshot` path of its old log.

        Raises Refused with `not_found` if it is missing, and with `in_use` if someone is connected
        or holds a lock, and `force` is off.

        Ids go on rising. The old log is kept as `close_channel` keeps it.
        """
        return await run(channels.reset(self._session, channel, force=force, purge=purge))

    async def close_channel(
        self, channel: str, *, force: bool = False, purge: bool = False
    ) -> dicts.Closed:
        """Remove a channel, and return the `snapshot` path of its log.

        Raises Refused with `not_found` if it is missing, and with `in_use` if `force` is off and a
        limit's place is held, or a lock that is no `Lock` of this client.

        The log is kept for seven days. With `purge` it is not kept, and `snapshot` is None.

        Given a pattern, it lists the channels that it `closed`, and those that it `skipped` as
        locked, archived or shared.
        """
        return await run(channels.close(self._session, channel, force=force, purge=purge))

    async def export(
        self,
        channel: str,
        file: str | os.PathLike[str] | TextIO | None = None,
        *,
        format: str = "jsonl",
    ) -> str | None:
        """Write a whole channel to a path or an open text file or, with no `file`, return the text.

        Raises Refused with `not_found` if the channel is missing, and HubbubError with `io` if the
        path cannot be written.

        `format` is "jsonl" or "markdown". `import_log` restores the former exactly.
        """
        return await run(exporting.export(self._session, channel, file, format=format))

    async def import_log(
        self, path: str | os.PathLike[str], *, into: str | None = None
    ) -> dicts.Imported:
        """Store the messages of a JSON Lines file, a snapshot or a Grapevine home.

        They keep their ids. Returns how many were `imported` and `skipped`. Raises Refused, with
        nothing stored, if a record is bad (`bad_record`) or its id has named another message
        (`id_used`).

        `into` sends a file or a snapshot to a channel other than the one that it names. Records
        that are there already are skipped, so an interrupted import can be run again.
        """
        return await run(importing.import_log(self._session, path, into=into))

    # The broker and the connection

    async def info(self) -> dicts.BrokerInfo:
        """Return the broker's `pid`, `version`, `endpoints` and the like."""
        return await run(admin.info(self._session))

    async def stats(self, *, channels: bool = True) -> dicts.Stats:
        """Return the broker's measurements, such as connections, free disk and commit latency.

        Unless `channels` is off, they include each channel's size and its readers' lag. That part
        takes time in proportion to the number of channels.
        """
        return await run(admin.stats(self._session, channels=channels))

    async def close(self) -> None:
        """Release held jobs, move stored cursors, wait as `flush` does, and then disconnect.

        Raises what `flush` and `commit` raise, and disconnects even then.
        """
        await run(closing.close_client(self._session, self._work_loops, clean=True))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        await run(closing.close_client(self._session, self._work_loops, clean=error_type is None))


def connect(
    alias: str | None = None,
    *,
    home: str | os.PathLike[str] | None = None,
    url: str | None = None,
    credentials: str | os.PathLike[str] | None = None,
    autostart: bool = True,
    encode: Callable[[Any], Any] | None = None,
) -> Opening[Client]:
    """Connect as `alias`, which a client that only reads may leave out, and return the client.

    Raises Unavailable if no broker can be reached, and Refused for a bad argument.

    The broker is that of `home` (default: HUBBUB_HOME, else ~/.hubbub), and is started if need be
    unless `autostart` is off. With `url` and `credentials` it is one on another machine.

    `encode` is called with each object in a `data` or a shared value that msgpack cannot pack, and
    returns what to store in its place.
    """
    steps = admin.open_session(alias, home, url, credentials, autostart, encode)
    return Opening(_make(Client, steps))
