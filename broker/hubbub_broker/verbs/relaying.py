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
    if channel.meta.shared:
        raise Refused(
            "shared", f"{channel.name!r} is shared between brokers, so it does not allow {what}"
        )


def new_key() -> bytes:
    """Make a send key for a batch that has none, because the link's retries need one."""
    return os.urandom(_KEY_BYTES)


def relay(
    broker: Broker, channel: Channel, batch: SharedBatch, on_failure: Callable[[HubbubError], None]
) -> None:
    """Put a checked batch on its way to the stream, unless it has come back already."""
    batch_id = batch.batch_id
    stored = channel.ledger.last_send(batch_id.sender_key, batch.key)
    if stored and batch.seq <= stored.seq:
        return
    payload = encode_payload(batch)
    if len(payload) > MAX_SHARED_BYTES:
        raise too_large("this send to a shared channel", len(payload), MAX_SHARED_BYTES)
    pending = broker.shares.get(channel.name).outbox.add(batch_id, payload, monotonic())
    pending.on_failure.append(on_failure)
    broker.wake(("outbox", channel.name))


def relay_and_wait(broker: Broker, request: Request, channel: Channel, batch: SharedBatch) -> Park:
    """Relay a batch, if this request has not yet, and park until the batch has come back."""
    if isinstance(request.progress, HubbubError):
        raise request.progress
    if request.progress is None:
        wait_key = (channel.name, alias_key(batch.sender), batch.key)

        def fail(error: HubbubError) -> None:
            request.progress = error
            broker.wake(wait_key)

        relay(broker, channel, batch, fail)
        request.progress = wait_key
    unknown = OutcomeUnknown("outcome_unknown", f"this has not come back to {channel.name!r} yet")
    return Park(request.progress, LONGEST_WAIT_SECONDS, unknown)
