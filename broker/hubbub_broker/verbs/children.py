"""What a `send` of jobs with a `parent` does before and after it stores them."""

import contextlib

from hubbub.errors import Refused
from hubbub.wire.fields import Extras
from hubbub.wire.jobs import parent_of
from hubbub_broker.channels.channel import Channel
from hubbub_broker.core.broker import Broker
from hubbub_broker.verbs import relaying
from hubbub_broker.verbs.endings import withdraw


def has_parents(extras: Extras) -> bool:
    for extra in extras or ():  # noqa: SIM110 (`any` takes several times as long)
        if extra and "parent" in extra:
            return True
    return False


def check_parents(broker: Broker, target: Channel | None, extras: Extras) -> None:
    for name, id in set(filter(None, map(parent_of, extras or ()))):
        if target and name != target.name:  # no stream would order the two
            relaying.refuse_if_shared(target, "a job whose parent is in another channel")
        if (source := broker.store.find(name)) and source is not target:
            relaying.refuse_if_shared(source, "a job's children in another channel")
        if id > (source.head if source else broker.store.spent_upto(name)):
            raise Refused("not_found", f"no such parent: {name!r} has had no message {id}")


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
