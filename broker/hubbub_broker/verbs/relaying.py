"""Puts commands on their way to a shared channel's stream, and has requests wait for them."""

import math
import os
from collections.abc import Callable, Generator
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple

from hubbub.errors import HubbubError, OutcomeUnknown, Refused, too_large
from hubbub.wire import MAX_SHARED_BYTES
from hubbub.wire.names import alias_key
from hubbub_broker.channels.channel import Channel
from hubbub_broker.core.broker import Broker
from hubbub_broker.core.parking import LONGEST_WAIT_SECONDS
from hubbub_broker.core.requests import Park, Request
from hubbub_broker.sharing.copier import Copier
from hubbub_broker.sharing.envelope import SharedBatch, encode_command
from hubbub_broker.sharing.outbox import Pending
from hubbub_broker.sharing.shares import Share

_KEY_BYTES = 10
_ENVELOPE_BYTES = 128  # more than an envelope adds to a command


class Waiting(NamedTuple):
    """The outcome of a command whose handler has parked, with what the handler left."""

    park: Park
    arguments: dict[str, Any]
    progress: Any


class Run(NamedTuple):
    """Where a command runs, and which broker sent it."""

    broker: Broker
    share: Share
    copier: Copier
    origin: bytes
    perform: Callable[["Run", bytes], Any]  # runs a command that another one carries

    @property
    def is_own(self) -> bool:
        return self.origin == self.share.outbox.origin


def shared(broker: Broker, name: str) -> tuple[Share, Copier]:
    channel = broker.store.get(name)
    if not channel.meta.shared:
        raise Refused("not_shared", f"{name!r} is not shared")
    state = broker.shares.get(name)
    if state.copier is None or state.copier.channel is not channel:
        state.copier = Copier(broker.disk, channel, broker.wake)
    return state, state.copier


def refuse_if_shared(channel: Channel, what: str) -> None:
    if channel.meta.shared:
        raise Refused(
            "shared", f"{channel.name!r} is shared between brokers, so it does not allow {what}"
        )


def check_ordered(channel: Channel) -> None:
    """Refuse to change a shared channel for a verb that has not come through its stream."""
    if channel.replica and not channel.replica.is_open:
        refuse_if_shared(channel, "this")


def new_key() -> bytes:
    """Make a send key for a batch that has none, by which its sender finds it again."""
    return os.urandom(_KEY_BYTES)


def submit(
    broker: Broker, channel: str, command: bytes, on_end: Callable[[Any], None] = lambda _: None
) -> Pending:
    """`on_end` is given the command's result, or an error."""
    if len(command) > (most := MAX_SHARED_BYTES - _ENVELOPE_BYTES):
        raise too_large("this request to a shared channel", len(command), most)
    pending = broker.shares.get(channel).outbox.add(command, on_end, monotonic())
    broker.wake(("outbox", channel))
    return pending


def tell(broker: Broker, channel: str, name: str, *arguments: Any) -> None:
    """Send a command that nobody waits for, and whose loss does no harm."""
    with suppress(Refused):
        submit(broker, channel, encode_command(name, arguments))


def carry_out(
    broker: Broker, request: Request, channel: str, command: bytes
) -> Generator[Park, None, Any]:
    """Send a command, and wait for it to come back. Return its result, or raise its error."""
    outcomes: list[Any] = []

    def on_end(outcome: Any) -> None:
        outcomes.append(outcome)
        if type(outcome) is Waiting and request.number:
            broker.run_again(request)  # at once, or it would miss what the next command wakes
        else:
            broker.wake(pending)

    def withdraw(_: HubbubError | None) -> None:
        if not pending.handovers:
            outbox.end(pending, None)

    pending, outbox = submit(broker, channel, command, on_end), broker.shares.get(channel).outbox
    request.undo = withdraw
    while not outcomes:
        request.deadline = math.inf  # the caller's timeout must not end a command under way
        yield Park(pending, LONGEST_WAIT_SECONDS, _not_back(channel))
    request.undo, request.deadline = None, math.inf
    if isinstance(outcomes[0], HubbubError):
        raise outcomes[0]
    return outcomes[0]


def _not_back(channel: str) -> Callable[[], OutcomeUnknown]:
    return lambda: OutcomeUnknown("outcome_unknown", f"this has not come back to {channel!r} yet")


def append_command(
    batch: SharedBatch, since: int | None = None, follows: bool = False, open_upto: int = 0
) -> bytes:
    """The command that stores a batch. `verbs.commands.append_batch` explains the conditions."""
    return encode_command("append", (*batch, since, follows, open_upto))


def with_ending(request: Request, command: bytes) -> bytes:
    """Have a command that stores a stream's message also end the stream."""
    if request.verb.name != "end_stream":
        return command
    return encode_command("end", (request.arguments["stream"], None, command))


def relay_and_wait(
    broker: Broker, request: Request, channel: Channel, batch: SharedBatch, since: int | None
) -> Park:
    """Relay a batch, if this request has not yet, and park until the ledger has its key."""
    if isinstance(request.progress, HubbubError):
        raise request.progress

    def on_end(outcome: Any) -> None:
        if isinstance(outcome, HubbubError):
            request.progress = outcome
        elif loaded := broker.store.loaded.get(channel.name):
            # The batch may be a repeat of one that this ledger has forgotten.
            known = loaded.ledger.last_send(sender_key := alias_key(batch.sender), batch.key)
            if known is None or known.first_id < outcome.first_id:
                loaded.ledger.keys[sender_key, batch.key] = outcome
        broker.wake(pending)

    if request.progress is None:
        open_upto = channel.head if request.verb.name == "answer" else 0
        command = with_ending(request, append_command(batch, since, open_upto=open_upto))
        request.progress = pending = submit(broker, channel.name, command, on_end)
    return Park(request.progress, LONGEST_WAIT_SECONDS, _not_back(channel.name))
