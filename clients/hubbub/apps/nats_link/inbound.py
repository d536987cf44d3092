"""Copies a stream into its channel, and tells the broker whether the stream can be reached."""

import asyncio
import contextlib
import json
import re
from typing import Any

from nats.aio.msg import Msg
from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy, Header

from hubbub.apps.nats_link.connection import NATS_ERRORS, REQUEST_SECONDS, Connection, ShareSettings
from hubbub.core.session import Session
from hubbub.errors import Refused
from hubbub.steps.eventloop import run
from hubbub.wire import MAX_SHARED_BYTES

_PULL_MESSAGES = 128
# The server answers each pull within this time, so a longer silence means the consumer is gone.
_PULL_SECONDS = 0.5
_SILENCE_SECONDS = 1.5
# The link counts as up only once a pull has worked, so the first one is short.
_FIRST_PULL_SECONDS = 0.01
_BATCH_CAP = re.compile(r"Exceeded MaxRequestBatch of (\d+)")
_CONSUMER_IDLE_SECONDS = 30
_COPY_BYTES = 256 << 10


class Inbound:
    """Copies one stream into its channel. The link has one for each shared channel."""

    def __init__(self, session: Session, channel: str, settings: ShareSettings) -> None:
        self._session = session
        self._channel = channel
        self._settings = settings
        self._pull_messages = _PULL_MESSAGES  # lowered if the server says so

    async def report(self, **news: Any) -> int:
        """Give the broker messages, a lag or a problem. Return the sequence that it needs next."""
        reply = await run(self._session.call("copy", {"channel": self._channel, **news}))
        return int(reply["next"])

    async def follow(self, connection: Connection, wanted: int) -> None:
        """Copy from a sequence on. Return, or raise, when a new consumer is needed."""
        stream = self._settings["stream"]
        manager = connection.jsm(timeout=REQUEST_SECONDS)
        info = await manager.stream_info(stream)
        if info.config.description != self._settings["identity"]:
            raise Refused("nats", f"the stream {stream} was replaced by another of that name")
        if info.state.first_seq > wanted:
            raise Refused("nats", f"the stream {stream} has dropped messages that this copy lacks")
        if info.state.last_seq < wanted - 1:
            raise Refused("nats", f"the stream {stream} has lost messages that this copy has")
        consumer = await manager.add_consumer(
            stream,
            ConsumerConfig(
                deliver_policy=DeliverPolicy.BY_START_SEQUENCE,
                opt_start_seq=wanted,
                ack_policy=AckPolicy.NONE,  # the broker's log says what has arrived
                inactive_threshold=_CONSUMER_IDLE_SECONDS,
                mem_storage=True,
                num_replicas=1,
            ),
        )
        pull = f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer.name}"
        arrived: asyncio.Queue[Msg] = asyncio.Queue()
        inbox = connection.new_inbox()
        subscription = await connection.subscribe(inbox, cb=arrived.put)
        try:
            lag, seconds = consumer.num_pending or 0, _FIRST_PULL_SECONDS
            while True:
                # nats-py's `fetch` holds messages back until its batch is full or its time is up.
                request = {"batch": self._pull_messages, "expires": int(seconds * 1e9)}
                async with connection.awaiting_answer(pull):
                    await connection.publish(pull, json.dumps(request).encode(), reply=inbox)
                    wanted, lag = await self._copy_one_pull(arrived, wanted, lag)
                if await self.report(lag=lag) != wanted:
                    return
                seconds = _PULL_SECONDS
        finally:
            # An account has only so many consumers. No answer is awaited: the server may be gone.
            with contextlib.suppress(*NATS_ERRORS):
                await subscription.unsubscribe()
                delete = f"$JS.API.CONSUMER.DELETE.{stream}.{consumer.name}"
                await connection.publish(delete, reply=inbox)

    async def _copy_one_pull(
        self, arrived: asyncio.Queue[Msg], wanted: int, lag: int
    ) -> tuple[int, int]:
        """Return the sequence that this consumer gives next, and how many more it has."""
        owed = self._pull_messages
        while owed:
            async with asyncio.timeout(_SILENCE_SECONDS):
                message = await arrived.get()
            messages: list[tuple[int, bytes]] = []
            size = 0
            while True:
                if not message.reply:  # a status from the server, not one of the stream's
                    self._heed_status(message)
                    owed = 0
                    break
                metadata = message.metadata
                if metadata.sequence.stream != wanted + len(messages):
                    raise ConnectionError("messages were lost on the way from NATS")
                payload = message.data if len(message.data) <= MAX_SHARED_BYTES else b""
                messages.append((int(metadata.timestamp.timestamp() * 1000), payload))
                owed, lag, size = owed - 1, metadata.num_pending, size + len(payload)
                if not owed or size > _COPY_BYTES or arrived.empty():
                    break
                message = arrived.get_nowait()
            if messages:
                expected = wanted + len(messages)
                wanted = await self.report(sequence=wanted, messages=messages, lag=lag)
                if wanted != expected:
                    raise ConnectionError("the broker expects another sequence")
        return wanted, lag

    def _heed_status(self, message: Msg) -> None:
        headers = message.headers or {}
        description = headers.get(Header.DESCRIPTION) or "the consumer is gone"
        if cap := _BATCH_CAP.search(description):
            self._pull_messages = int(cap[1])
        elif headers.get(Header.STATUS) != "408":  # 408 is the normal end of a pull
            raise ConnectionError(description)
