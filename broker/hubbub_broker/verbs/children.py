"""What a `send` of jobs with a `parent` does before and after it stores them."""

import contextlib
import math

from hubbub.errors import Refused
from hubbub.wire.fields import Extras
from hubbub.wire.jobs import JobId, parent_of
from hubbub_broker.channels.channel import Channel
from hubbub_broker.core.broker import Broker
from hubbub_broker.core.requests import PAUSE, Park, Request
from hubbub_broker.core.routing import is_shared
from hubbub_broker.verbs import trees
from hubbub_broker.verbs.endings import withdraw

# How long a send waits for its parent to reach this machine's copy of a shared channel.
_COPYING_SECONDS = 2.0


def has_parents(extras: Extras) -> bool:
    for extra in extras or ():  # noqa: SIM110 (`any` takes several times as long)
        if extra and "parent" in extra:
            return True
    return False


def prepare(broker: Broker, request: Request, channel: str, extras: Extras) -> Park | None:
    """Check a batch's parents. A shared channel's stream checks those that are in it."""
    parents = set(filter(None, map(parent_of, extras or ())))
    if is_shared(broker.shares, broker.store, channel):
        if request.progress is not None:  # the batch has been relayed
            return None
        parents = {parent for parent in parents if parent[0] != channel}
        for name, _ in parents:
            if not is_shared(broker.shares, broker.store, name):
                raise Refused(
                    "shared",
                    f"a job in the shared channel {channel!r} cannot have a parent in {name!r}, "
                    "which other machines do not know; share that channel too",
                )
    for parent in parents:
        if refusal := _missing(broker, parent):
            if not is_shared(broker.shares, broker.store, parent[0]):
                raise refusal
            return Park(request, _COPYING_SECONDS, refusal, parent[:1])
    request.deadline = math.inf  # if it has waited for a parent, that time is over
    if parents and is_shared(broker.shares, broker.store, channel):
        broker.store.get_or_create(channel)
    return None if trees.prepare_for_children(broker, channel, parents) else PAUSE


def check_own_parents(broker: Broker, channel: Channel, extras: Extras) -> None:
    for parent in filter(None, map(parent_of, extras or ())):
        if parent[0] == channel.name and (refusal := _missing(broker, parent)):
            raise refusal


def _missing(broker: Broker, parent: JobId) -> Refused | None:
    name, id = parent
    source = broker.store.find(name)
    if id > (source.head if source else broker.store.spent_upto(name)):
        return Refused("not_found", f"no such parent: {name!r} has had no message {id}")
    return None


def adopt(broker: Broker, channel: Channel, first_id: int, extras: Extras) -> None:
    """Link a batch's jobs to their parents, and withdraw those whose tree is cancelled.

    If a crash comes first, the repeat of the send does it, or else the claim that reaches the job.
    """
    if failure := broker.write_staged():  # whose ids would go to other messages
        raise failure
    ids = enumerate(map(parent_of, extras or ()), first_id)
    parents = {(channel.name, id): parent for id, parent in ids if parent}
    broker.lineage.adopt(parents)
    for job in parents:
        if job in broker.lineage.cancelled:
            with contextlib.suppress(Refused, OSError):  # no claim hands the job out even so
                while not withdraw(broker, channel, job[1]):
                    pass
