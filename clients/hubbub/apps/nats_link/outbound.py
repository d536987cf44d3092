"""Publishes what waits in a shared channel's outbox, one envelope after another."""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import Any

from nats.js.errors import APIError

from hubbub.apps.nats_link.connection import NATS_ERRORS, Connection, describe
from hubbub.apps.nats_link.stream import subject
from hubbub.core.session import Session
from hubbub.errors import HubbubError, OutcomeUnknown, Refused, too_large
from hubbub.steps.eventloop import run

_OUTBOX_WAIT_SECONDS = 5.0
_TRY_SECONDS = 14.0
_ATTEMPT_SECONDS = 1.0
_RETRY_PAUSE_SECONDS = 0.1
# An envelope adds less than this to its commands.
_ENVELOPE_BYTES = 128
_SMALLEST_PAYLOAD = 1024  # assumed until a server has stated its `max_payload`


async def publish_outbox(
    session: Session, channel: str, connection: Callable[[], Connection | None]
) -> None:
    """Runs until cancelled. `connection` gives the one that is in use, if any."""
    request: dict[str, Any] = {"channel": channel, "timeout": _OUTBOX_WAIT_SECONDS}
    while True:
        max_payload = current.max_payload if (current := connection()) else _SMALLEST_PAYLOAD
        request["max_bytes"] = max(max_payload - _ENVELOPE_BYTES, 0)
        envelope = await run(session.call("outbox", request))
        request["failure"] = None
        if envelope:
            first, request["after"], longest, payload = envelope
            try:
                await _publish(connection, channel, payload, longest)
            except HubbubError as error:
                request["failure"] = first, error.code, error.message, error.details


async def _publish(
    connection: Callable[[], Connection | None], channel: str, payload: bytes, longest: int
) -> None:
    """Store an envelope in the stream. To store it twice does no harm, as brokers skip repeats."""
    deadline = monotonic() + _TRY_SECONDS
    cause, may_be_stored = "it is not connected", False
    while monotonic() < deadline:
        if (current := connection()) is not None:
            limit = current.max_payload - _ENVELOPE_BYTES
            if longest > limit or len(payload) > current.max_payload:
                if may_be_stored:  # an earlier attempt went to a server with a higher limit
                    break
                what = "this request, which must fit NATS's max_payload,"
                raise too_large(what, longest if longest > limit else len(payload), limit)
            try:
                await current.streams.publish(subject(channel), payload, _ATTEMPT_SECONDS)
            except Refused as refusal:
                if not may_be_stored:
                    raise
                cause = refusal.message
                break
            except NATS_ERRORS as error:
                cause = describe(error)
                if isinstance(error, APIError) and _is_final(error) and not may_be_stored:
                    raise Refused("nats", f"NATS refused this: {error.description}") from None
                may_be_stored = True
            else:
                return
        await asyncio.sleep(_RETRY_PAUSE_SECONDS)
    raise OutcomeUnknown(
        "outcome_unknown", f"NATS may or may not have stored this in {channel!r}: {cause}"
    )


def _is_final(error: APIError) -> bool:
    """Whether the stream's leader turned the message down, as it does when the stream is full."""
    store_failed, account_is_full = 10077, 10002
    if error.err_code == store_failed:
        # This code also means that the leader's disk failed. Other servers may then have stored it.
        return "maximum" in (error.description or "")
    return error.code == 400 or error.err_code == account_is_full
