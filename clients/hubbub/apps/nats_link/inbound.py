"""Copies a stream into its channel, and tells the broker whether the stream can be reached."""

import asyncio
import contextlib
import json
import re
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import Any

from nats.aio.msg import Msg
from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy, Header, StreamConfig

from hubbub.apps.nats_link.connection import NATS_ERRORS, REQUEST_SECONDS, Connection, ShareSettings
from hubbub.apps.nats_link.consumers import add_consumer, delete_consumer
from hubbub.apps.nats_link.snapshots import Snapshots
from hubbub.apps.nats_link.stream import check_fit
from hubbub.core.session import Session
from hubbub.errors import Refused
from hubbub.steps.eventloop import run
from hubbub.verbs import admin
from hubbub.wire import MAX_SHARED_BYTES

_PULL_MESSAGES = 128
# A server drops a client that takes too long over what it asked for, so a pull is kept small.
_PULL_BYTES = 256 << 10
# Pulls grow longer while nothing comes, so that many quiet channels cost little.
_PULL_SECONDS = 0.5
_LONGEST_PULL_SECONDS = 3.0
# The link counts as up only once a pull has worked, so the first one is short.
_SHORT_PULL_SECONDS = 0.01
# A server should say when a pull's time is up, but 2.9.10 does not if a message comes just then.
# So a pull that is overdue is followed by one with no room for any message. Its answer comes behind
# all that is still on the way, and if that is late too, the consumer is gone.
_OVERDUE_SECONDS = 0.05
_LATE_SECONDS = 1.5
_BATCH_CAP = re.compile(r"Exceeded MaxRequestBatch of (\d+)")
_NO_ROOM = "Message Size Exceeds MaxBytes"
_BATCH_COMPLETED = "Batch Completed"  # newer servers add this after a pull's last message
_CONSUMER_IDLE_SECONDS = 30


class _Overtaken(ConnectionError):
    """The stream has dropped messages that were yet to be copied."""


@dataclass
class _Delivery:
    """How far one consumer has got."""

    pull: str  # the subject on which it is asked for more
    inbox: str  # each pull is answered on a subject of its own, below this one
    wanted: int  # the stream's sequence that it gives next
    lag: int  # how many more messages it has
    count: int = 0  # how many it has given
    pulls: int = 0  # how often it has been asked
    arrived: list[Msg] = field(default_factory=list)
    news: asyncio.Future[None] | None = None  # done when the next message arrives

    def add(self, message: Msg) -> None:
        self.arrived.append(message)
        if self.news and not self.news.done():
            self.news.set_result(None)


class Inbound:
    """Copies one stream into its channel. The link has one for each shared channel."""

    def __init__(self, session: Session, channel: str, settings: ShareSettings) -> None:
        self._session = session
        self._channel = channel
        self._settings = settings
        self._pull_messages = _PULL_MESSAGES  # lowered if the server says so
        self._longest_pull_seconds = 0.0
        self.snapshot_due = asyncio.Event()
        self._must_restore = False

    async def report(self, **news: Any) -> int:
        """Give the broker messages, a lag or a problem. Return the sequence that it needs next."""
        reply = await run(self._session.call("copy", {"channel": self._channel, **news}))
        self._must_restore = "restore" in reply
        if "snapshot" in reply:
            self.snapshot_due.set()
        return int(reply["next"])

    async def follow(self, connection: Connection, wanted: int) -> None:
        """Copy from a sequence on. Return, or raise, when a new consumer is needed."""
        stream = self._settings["stream"]
        manager = connection.jsm(timeout=REQUEST_SECONDS)
        info = await manager.stream_info(stream)
        if info.config.description != self._settings["identity"]:
            if wanted == 1 and await self._adopt(info.config):
                raise ConnectionError(f"another machine made {stream} at the same moment")
            raise Refused("nats", f"the stream {stream} was replaced by another of that name")
        first = info.state.first_seq
        if first > wanted or self._must_restore:
            await Snapshots(self._session, self._channel, self._settings, connection).restore(first)
            return
        # A server counts a consumer as idle while its messages are on their way.
        idle_seconds = _CONSUMER_IDLE_SECONDS + 2 * int(self._longest_pull_seconds)
        consumer = await add_consumer(
            connection,
            stream,
            ConsumerConfig(
                deliver_policy=DeliverPolicy.BY_START_SEQUENCE,
                opt_start_seq=wanted,
                ack_policy=AckPolicy.NONE,  # the broker's log says what has arrived
                inactive_threshold=idle_seconds,
                mem_storage=True,
                num_replicas=1,
            ),
        )
        pull = f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer.name}"
        delivery = _Delivery(pull, connection.new_inbox(), wanted, consumer.num_pending or 0)
        subscription = await connection.listen(f"{delivery.inbox}.*", delivery.add)
        copy_one_pull = partial(self._copy_one_pull, connection, delivery)
        try:
            seconds, takes_one = _SHORT_PULL_SECONDS, True
            while True:
                began, count = monotonic(), delivery.count
                max_bytes = None if takes_one else _PULL_BYTES
                try:
                    takes_one = await copy_one_pull(max_bytes, seconds, _OVERDUE_SECONDS)
                except TimeoutError:
                    takes_one = await copy_one_pull(1, _SHORT_PULL_SECONDS, _LATE_SECONDS)
                self._longest_pull_seconds = max(self._longest_pull_seconds, monotonic() - began)
                if await self.report(sequence=delivery.wanted, lag=delivery.lag) != delivery.wanted:
                    return
                if self._must_restore:
                    break
                longer = min(2 * seconds, _LONGEST_PULL_SECONDS) if delivery.count == count else 0
                seconds = max(longer, _PULL_SECONDS)
        except _Overtaken:
            # Usually another machine has replaced them with a snapshot, which is no fault.
            if (first := (await manager.stream_info(stream)).state.first_seq) <= delivery.wanted:
                raise
        finally:
            with contextlib.suppress(*NATS_ERRORS):
                await subscription.unsubscribe()
            await delete_consumer(connection, stream, consumer.name)
        await Snapshots(self._session, self._channel, self._settings, connection).restore(first)

    async def _adopt(self, config: StreamConfig) -> bool:
        """Take a stream's identity, which the broker allows only while its copy has nothing.

        A cluster tells each of several machines that make a stream at once that it has succeeded,
        and keeps the description of the last.
        """
        link = {**self._settings, "identity": config.description}
        try:
            check_fit(config)
            await run(admin.share(self._session, self._channel, link))
        except Refused:
            return False
        return True

    async def _copy_one_pull(
        self,
        connection: Connection,
        delivery: _Delivery,
        max_bytes: int | None,
        seconds: float,
        patience: float,
    ) -> bool:
        """Ask for messages, and copy each as it comes. nats-py's `fetch` would hold them back.

        With no `max_bytes` it takes one message, of any size. Return whether the pull ended at a
        message for which it had no room. Raise TimeoutError if its time is up, and the server then
        says nothing for `patience` seconds.
        """
        request = {"batch": 1, "expires": int(seconds * 1e9)}
        if max_bytes is not None:
            request |= {"batch": self._pull_messages, "max_bytes": max_bytes}
        delivery.pulls += 1
        reply = f"{delivery.inbox}.{delivery.pulls}"
        await connection.publish(delivery.pull, json.dumps(request).encode(), reply=reply)
        owed, is_full, ends_at = request["batch"], False, monotonic() + seconds
        while owed > 0:
            if not delivery.arrived:
                delivery.news = asyncio.get_running_loop().create_future()
                silence = max(ends_at - monotonic(), 0) + patience
                await connection.answer_to(delivery.pull, delivery.news, silence)
            arrived, delivery.arrived = delivery.arrived, []
            sequence, messages = delivery.wanted, []
            for message in arrived:
                if message.reply:
                    messages.append(self._take(delivery, message))
                    owed -= 1
                    continue
                status = self._read_status(message)
                if message.subject == reply:
                    owed, is_full = 0, status == _NO_ROOM
            if messages:
                wanted = await self.report(sequence=sequence, messages=messages, lag=delivery.lag)
                if self._must_restore:
                    delivery.wanted = wanted
                    return False
                if wanted != delivery.wanted:
                    raise ConnectionError("the broker expects another sequence")
        return is_full

    def _take(self, delivery: _Delivery, message: Msg) -> tuple[int, bytes]:
        """Count a message that must be the next. Return its time and its payload."""
        metadata = message.metadata
        # A consumer that a restart has made anew counts from 1, and may be reading another history.
        if metadata.sequence.consumer != delivery.count + 1:
            raise ConnectionError("messages were lost on the way from NATS")
        if metadata.sequence.stream > delivery.wanted:
            raise _Overtaken("the stream has dropped messages that this copy needs")
        if metadata.sequence.stream < delivery.wanted:
            raise ConnectionError("the stream is shorter than this copy")
        delivery.count += 1
        delivery.wanted += 1
        delivery.lag = metadata.num_pending
        payload = message.data if len(message.data) <= MAX_SHARED_BYTES else b""
        return int(metadata.timestamp.timestamp() * 1000), payload

    def _read_status(self, message: Msg) -> str:
        """Return the description of a status that leaves the consumer usable, or else raise."""
        headers = message.headers or {}
        description = headers.get(Header.DESCRIPTION) or "the consumer is gone"
        has_expired = headers.get(Header.STATUS) == "408"  # the normal end of a pull
        if cap := _BATCH_CAP.search(description):
            self._pull_messages = int(cap[1])
        elif not has_expired and description not in (_NO_ROOM, _BATCH_COMPLETED):
            raise ConnectionError(description)
        return description
