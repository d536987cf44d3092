"""Publishes what waits in a shared channel's outbox."""

import asyncio
from collections.abc import Callable
from hashlib import blake2b
from time import monotonic
from typing import Any

import msgpack
from nats.aio.client import Client
from nats.js.api import Header
from nats.js.errors import APIError

from hubbub.apps.nats_link.stream import NATS_ERRORS, describe, subject
from hubbub.core.session import Session
from hubbub.errors import HubbubError, OutcomeUnknown, Refused, too_large
from hubbub.steps.eventloop import run

_OUTBOX_WAIT_SECONDS = 5.0
_TRY_SECONDS = 14.0
_ATTEMPT_SECONDS = 1.0
_RETRY_PAUSE_SECONDS = 0.1
# The server counts headers against `max_payload`, and drops a connection that exceeds it.
_HEADER_BYTES = 128


async def publish_outbox(
    session: Session, channel: str, connection: Callable[[], Client | None]
) -> None:
    """Runs until cancelled. `connection` gives the one that is in use, if any."""
    failures: list[tuple[int, str, str, dict[str, Any]]] = []
    after = 0

    async def publish_run(parcels: list[Any]) -> None:
        for place, (_, name, payload) in enumerate(parcels):
            try:
                await _publish(connection, channel, name, payload)
            except HubbubError as error:
                # The rest too: this one may have come back to the broker although its ack is lost.
                for number, _, _ in parcels[place:]:
                    failures.append((number, error.code, error.message, error.details))
                return

    while True:
        request = {"channel": channel, "after": after, "failures": failures}
        parcels = await run(session.call("outbox", request | {"timeout": _OUTBOX_WAIT_SECONDS}))
        after, failures = parcels[-1][0] if parcels else after, []
        # The parcels of one sender's key keep their order. Different keys have none to keep.
        runs: dict[Any, list[Any]] = {}
        for parcel in parcels:
            runs.setdefault(tuple(parcel[1][:2]), []).append(parcel)
        await asyncio.gather(*map(publish_run, runs.values()))


async def _publish(
    connection: Callable[[], Client | None], channel: str, name: Any, payload: bytes
) -> None:
    headers = {Header.MSG_ID.value: blake2b(msgpack.packb(name), digest_size=16).hexdigest()}
    deadline = monotonic() + _TRY_SECONDS
    cause, may_be_stored = "it is not connected", False
    while monotonic() < deadline:
        if (current := connection()) is not None:
            if len(payload) > (limit := current.max_payload - _HEADER_BYTES):
                if may_be_stored:  # by a server that allows more
                    break
                raise too_large(
                    "this send, which must fit NATS's max_payload,", len(payload), limit
                )
            try:
                await current.jetstream().publish(
                    subject(channel), payload, _ATTEMPT_SECONDS, headers=headers
                )
                return
            except NATS_ERRORS as error:
                cause = describe(error)
                if isinstance(error, APIError) and _is_final(error) and not may_be_stored:
                    raise Refused("nats", f"NATS refused this: {error.description}") from None
                may_be_stored = True
        await asyncio.sleep(_RETRY_PAUSE_SECONDS)
    raise OutcomeUnknown(
        "outcome_unknown", f"NATS may or may not have stored this in {channel!r}: {cause}"
    )


def _is_final(error: APIError) -> bool:
    """Whether the stream's leader turned the message down, as it does when the stream is full."""
    store_failed, account_is_full = 10077, 10002
    if error.err_code == store_failed:  # or its disk failed, and the other servers have the message
        return "maximum" in (error.description or "")
    return error.code == 400 or error.err_code == account_is_full
