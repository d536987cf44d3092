"""Connecting to NATS, and finding or making the stream behind a channel."""

import asyncio
import contextlib
import logging
import os
import re
import ssl
from collections import deque
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import nats.errors
from nats.aio.client import Client, RawCredentials
from nats.js.api import DiscardPolicy, RetentionPolicy, StorageType, StreamConfig
from nats.js.errors import APIError, NotFoundError

from hubbub.errors import Refused
from hubbub.wire import KEY_WINDOW_SECONDS
from hubbub.wire.sharing import without_secrets

REQUEST_SECONDS = 2.0
# What nats-py raises. A time-out is an OSError, and so is a TLS failure.
NATS_ERRORS = (nats.errors.Error, OSError)
_SETUP_SECONDS = 10.0
# Every automatic retry of one send, by the client and by the link, falls inside this.
_LEAST_DUPLICATE_WINDOW_SECONDS = 120
_IDENTITY_PREFIX = "Hubbub channel "
_CREDENTIALS = re.compile(
    r"BEGIN NATS USER JWT-+\s+([\w.-]+)\s.*BEGIN USER NKEY SEED-+\s+(SU[A-Z2-7]{56})\s", re.DOTALL
)

# The way nats-py starts TLS makes asyncio warn, to no purpose, whenever a server hangs up.
logging.getLogger("asyncio").setLevel(logging.ERROR)


class ShareSettings(TypedDict):
    """How a shared channel reaches its stream. The broker keeps them, and paths are absolute."""

    url: str  # one or several, with commas between
    stream: str
    identity: str  # tells the stream from a later one of the same name
    credentials: NotRequired[str]
    tls_ca: NotRequired[str]
    tls_cert: NotRequired[str]
    tls_key: NotRequired[str]


def stream_name(channel: str) -> str:
    return "HUBBUB_" + channel.replace(".", "~")  # a stream's name may have no dot


def subject(channel: str) -> str:
    return f"hubbub.{channel}"


def describe(error: BaseException) -> str:
    if isinstance(error, APIError) and error.description:
        return error.description
    return str(error).removeprefix("nats: ") or "no answer in time"


def _read_credentials(path: str) -> RawCredentials:
    """Given a path, nats-py misreads CRLF, and loops for ever on a file that has no JWT."""
    found = _CREDENTIALS.search(Path(path).read_text(encoding="utf-8-sig", errors="replace"))
    if not found:
        raise Refused(
            "bad_credentials", f"{path} is not a NATS .creds file, with a user's JWT and NKEY seed"
        )
    return RawCredentials(f"BEGIN NATS USER JWT\n{found[1]}\nBEGIN USER NKEY SEED\n{found[2]}\n")


def _security(settings: ShareSettings) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if "credentials" in settings:
        options["user_credentials"] = _read_credentials(settings["credentials"])
    if "tls_ca" in settings or "tls_cert" in settings or "tls://" in settings["url"]:
        options["tls"] = context = ssl.create_default_context(cafile=settings.get("tls_ca"))
        if "tls_cert" in settings:
            context.load_cert_chain(settings["tls_cert"], settings.get("tls_key"))
    return options


@contextlib.asynccontextmanager
async def connected(settings: ShareSettings) -> AsyncIterator[Client]:
    """Once made, the connection moves by itself to other servers of the cluster."""
    connection, security = Client(), _security(settings)
    failures: deque[Exception] = deque(maxlen=16)

    async def note(error: Exception) -> None:
        failures.append(error)

    try:
        try:
            await connection.connect(
                [url.strip() for url in settings["url"].split(",")],
                name="hubbub",
                error_cb=note,
                max_reconnect_attempts=3,
                reconnect_time_wait=0.2,  # type: ignore[arg-type]
                ping_interval=2,
                pending_size=0,  # a publish must fail now, not go out after its sender gave up
                **security,
            )
        except NATS_ERRORS as error:
            # Prefer an error that a server sent to the broken connection that followed it.
            said = [each for each in failures if not isinstance(each, OSError)]
            cause = describe([*said, *failures, error][0])
            raise ConnectionError(f"{without_secrets(settings['url'])}: {cause}") from None
        yield connection
    finally:
        with contextlib.suppress(*NATS_ERRORS):
            await asyncio.wait_for(connection.close(), REQUEST_SECONDS)


async def find_or_make(settings: ShareSettings, channel: str, replicas: int | None) -> StreamConfig:
    """The first machine to share a channel makes its stream, and the others join it."""
    async with connected(settings) as connection:
        manager = connection.jsm(timeout=_SETUP_SECONDS)
        try:
            config = (await manager.stream_info(settings["stream"])).config
        except NotFoundError:
            try:
                config = (await manager.add_stream(_new_config(channel, replicas or 1))).config
            except nats.js.errors.BadRequestError as refusal:
                try:  # another machine may have been quicker
                    config = (await manager.stream_info(settings["stream"])).config
                except NotFoundError:
                    raise refusal from None
        _check_fit(config)
        if replicas and replicas != config.num_replicas:
            config = (await manager.update_stream(config, num_replicas=replicas)).config
        return config


def _new_config(channel: str, replicas: int) -> StreamConfig:
    # Ids are counted from the stream's first message, so it must keep them all.
    return StreamConfig(
        name=stream_name(channel),
        description=_IDENTITY_PREFIX + os.urandom(8).hex(),
        subjects=[subject(channel)],
        storage=StorageType.FILE,
        retention=RetentionPolicy.LIMITS,
        discard=DiscardPolicy.NEW,
        deny_delete=True,
        deny_purge=True,
        duplicate_window=KEY_WINDOW_SECONDS,
        num_replicas=replicas,
    )


def _check_fit(config: StreamConfig) -> None:
    if not (config.description or "").startswith(_IDENTITY_PREFIX):
        raise Refused("nats", f"the stream {config.name} exists, and Hubbub did not make it")
    if (config.duplicate_window or 0) < _LEAST_DUPLICATE_WINDOW_SECONDS:
        raise Refused(
            "nats",
            f"the stream {config.name} detects duplicates for {config.duplicate_window} s, and "
            f"retries need at least {_LEAST_DUPLICATE_WINDOW_SECONDS} s",
        )
