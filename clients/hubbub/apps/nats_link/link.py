"""Keeps each shared channel in step with its stream, and reconnects after any failure."""

import asyncio
import contextlib
import logging
from time import monotonic

from hubbub.apps.nats_link import stream
from hubbub.apps.nats_link.connection import (
    NATS_ERRORS,
    REQUEST_SECONDS,
    Connection,
    ShareSettings,
    connected,
    describe,
)
from hubbub.apps.nats_link.inbound import Inbound
from hubbub.apps.nats_link.outbound import publish_outbox
from hubbub.apps.nats_link.snapshots import Snapshots
from hubbub.core.session import Session
from hubbub.errors import HubbubError, Refused
from hubbub.steps.eventloop import run
from hubbub.verbs import admin
from hubbub.wire.patterns import is_pattern
from hubbub.wire.sharing import stream_name

logger = logging.getLogger(__name__)

_SETTINGS_WAIT_SECONDS = 15.0
_RETRY_SECONDS = 0.25
# A refusal lasts until somebody changes a setting, and each try may leave a consumer behind.
_REFUSED_RETRY_SECONDS = 2.0
_HOLDUP_CHECK_SECONDS = 1.0
_DISCOVERY_SECONDS = 0.5
_REPLICATE_SECONDS = 5.0


class _SharedChannel:
    """One channel's NATS connection, and its traffic both ways. `serve_shares` owns these."""

    def __init__(self, session: Session, channel: str, settings: ShareSettings) -> None:
        self._settings = settings
        self._session = session
        self._channel = channel
        self._inbound = Inbound(session, channel, settings)
        self._connection: Connection | None = None
        self._problem = "the link is connecting"

    async def serve(self) -> None:
        """Runs until cancelled."""
        if not self._settings["identity"]:
            await self._find_stream()
            return  # the broker then gives the new settings
        await asyncio.gather(
            self._keep_publishing(),
            self._keep_copying(),
            self._keep_saving(),
            self._report_holdups(),
        )

    async def _find_stream(self) -> None:
        """Find or make the stream of a channel that a pattern has shared."""
        settings = self._settings
        while True:
            try:
                info = await stream.find_or_make(
                    settings, self._channel, settings.get("replicas"), REQUEST_SECONDS
                )
                link = settings | {"identity": info.config.description}
                await run(admin.share(self._session, self._channel, link))
            except (HubbubError, ValueError, *NATS_ERRORS) as error:
                await self._note(error)
            else:
                return

    async def _keep_saving(self) -> None:
        """A snapshot that fails is not tried again, since the next one stands for it."""
        while await self._inbound.snapshot_due.wait():
            self._inbound.snapshot_due.clear()
            try:
                if connection := self._connection:
                    await Snapshots(self._session, self._channel, self._settings, connection).save()
            except (HubbubError, *NATS_ERRORS) as error:
                logger.warning("%s: no snapshot was saved: %s", self._channel, describe(error))

    async def _keep_publishing(self) -> None:
        while True:
            try:
                await publish_outbox(self._session, self._channel, lambda: self._connection)
            except HubbubError:  # `_keep_copying` will meet the same error, and report it
                await asyncio.sleep(_RETRY_SECONDS)

    async def _report_holdups(self) -> None:
        """Keep the broker from giving up on batches that are in, or behind, a slow transfer."""
        while True:
            await asyncio.sleep(_HOLDUP_CHECK_SECONDS)
            if self._connection is not None and self._connection.held_up:
                with contextlib.suppress(HubbubError):
                    await self._inbound.report(held_up=True)

    async def _keep_copying(self) -> None:
        while True:
            try:
                await self._inbound.report(problem=self._problem)
                async with connected(self._settings) as self._connection:
                    while not (self._connection.is_closed or self._connection.is_deaf):
                        await self._follow(self._connection)
            except (HubbubError, ValueError, *NATS_ERRORS) as error:
                await self._note(error)
            finally:
                self._connection = None

    async def _follow(self, connection: Connection) -> None:
        wanted = await self._inbound.report(problem=self._problem, rewind=True)
        try:
            await self._inbound.follow(connection, wanted)
        except (HubbubError, *NATS_ERRORS) as error:
            await self._note(error)

    async def _note(self, error: Exception) -> None:
        if (problem := describe(error)) != self._problem:
            logger.warning("%s: %s", self._channel, problem)
        self._problem = problem
        with contextlib.suppress(HubbubError):
            await self._inbound.report(problem=problem)
        is_refusal = isinstance(error, Refused) and error.code == "nats"
        await asyncio.sleep(_REFUSED_RETRY_SECONDS if is_refusal else _RETRY_SECONDS)


async def _discover(session: Session, pattern: str, settings: ShareSettings) -> None:
    """Make each member of a pattern here once another machine has. Runs until cancelled."""
    known: set[str] = set()
    # A member that was made while a server was away has too few replicas, and nobody was warned.
    unchecked: dict[str, float] = {}  # with when to look at each
    while True:
        with contextlib.suppress(HubbubError, ValueError, *NATS_ERRORS):
            async with connected(settings) as connection:
                while True:
                    for channel in await stream.members(connection, pattern) - known:
                        try:
                            await run(session.call("open", {"channel": channel}))
                        except Refused as refusal:
                            logger.warning("%s is not shared here: %s", channel, refusal)
                        known.add(channel)
                        if "replicas" not in settings:
                            unchecked[channel] = 0
                    await _replicate(connection, unchecked)
                    await asyncio.sleep(_DISCOVERY_SECONDS)
        await asyncio.sleep(_REFUSED_RETRY_SECONDS)


async def _replicate(connection: Connection, unchecked: dict[str, float]) -> None:
    """Give the members that are due their replicas, for as long as discovery can wait."""
    manager, began = connection.jsm(timeout=REQUEST_SECONDS), monotonic()
    for channel in sorted(unchecked, key=unchecked.__getitem__):
        if unchecked[channel] > began or monotonic() > began + _DISCOVERY_SECONDS:
            return
        unchecked[channel] = began + _REPLICATE_SECONDS
        with contextlib.suppress(*NATS_ERRORS):
            if await stream.replicate(manager, stream_name(channel)):
                del unchecked[channel]


async def serve_shares(session: Session) -> None:
    """Serve each of the broker's shared channels, as they come and go."""
    running: dict[str, tuple[ShareSettings, asyncio.Task[None]]] = {}
    revision = 0
    async with asyncio.TaskGroup() as group:
        while True:
            question = {"revision": revision, "timeout": _SETTINGS_WAIT_SECONDS}
            if (news := await run(session.call("shares", question))) is None:
                continue
            revision, wanted = news["revision"], news["links"]
            for channel, (settings, task) in list(running.items()):
                if settings != wanted.get(channel):
                    task.cancel()
                    del running[channel]
            for channel in wanted.keys() - running.keys():
                if is_pattern(channel):
                    work = _discover(session, channel, wanted[channel])
                else:
                    work = _SharedChannel(session, channel, wanted[channel]).serve()
                running[channel] = (wanted[channel], group.create_task(work))
