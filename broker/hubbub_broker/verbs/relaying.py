"""What other verbs do differently on a shared channel."""

import os
from collections.abc import Callable
from time import monotonic

from hubbub.errors import HubbubError, OutcomeUnknown, Refused, too_large
from hubbub.wire import MAX_SHARED_BYTES
from hubbub.wire.names import alias_key
from hubbub_broker.channels.channel import Channel
from hubbub_broker.core.broker import Broker
from hubbub_broker.core.parking import LONGEST_WAIT_SECONDS
from hubbub_broker.core.requests import Park, Request
from hubbub_broker.sharing.copier import SharedBatch, encode_payload

_KEY_BYTES = 10


def refuse_if_shared(channel: Channel, what: str) -> None:
    if channel.meta.get("shared"):
        raise Refused(
            "shared", f"{channel.name!r} is shared between brokers, so it does not allow {what}"
        )


def new_key() -> bytes:
    """For a batch that came without a key: the link's own retries need one."""
    return os.urandom(_KEY_BYTES)


def relay(
    broker: Broker, channel: Channel, batch: SharedBatch, on_failure: Callable[[HubbubError], None]
) -> None:
    """Put a checked batch on its way to the stream, unless it has come back already."""
    sender_key, key, seq = alias_key(batch[0]), batch[1], batch[2]
    if (known := channel.ledger.keyed(sender_key, key)) and seq <= known[0]:
        return
    payload = encode_payload(batch)
    if len(payload) > MAX_SHARED_BYTES:
        raise too_large("this send to a shared channel", len(payload), MAX_SHARED_BYTES)
    pending = broker.shares.get(channel.name).outbox.add(
        (sender_key, key, seq), payload, monotonic()
    )
    pending.on_failure.append(on_failure)
    broker.wake(("outbox", channel.name))


def relay_and_wait(broker: Broker, request: Request, channel: Channel, batch: SharedBatch) -> Park:
    """Relay a batch the first time that a request is run. It is run again once that is copied."""
    if isinstance(request.progress, HubbubError):
        raise request.progress
    if request.progress is None:
        wait_key = (channel.name, alias_key(batch[0]), batch[1])

        def fail(error: HubbubError) -> None:
            request.progress = error
            broker.wake(wait_key)

        relay(broker, channel, batch, fail)
        request.progress = wait_key
    unknown = OutcomeUnknown("outcome_unknown", f"this has not come back to {channel.name!r} yet")
    return Park(request.progress, LONGEST_WAIT_SECONDS, unknown)
