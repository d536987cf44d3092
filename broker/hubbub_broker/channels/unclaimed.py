"""Finds the work that waits in a channel where no worker has claimed yet.

Any message may become a job, so only some tell a queue from a conversation: those with an order
key, a parent or a delay, and questions. A question to someone who reads or writes in the channel is
a part of their conversation.
"""

from collections.abc import Iterator

from hubbub.wire.fields import Extra
from hubbub.wire.jobs import JOB_FIELDS, due_at, is_job
from hubbub.wire.names import alias_key
from hubbub.wire.records import bodies
from hubbub_broker.channels.channel import Channel

_PAGE_BYTES = 16 << 10


def search(channel: Channel, *, is_queue: bool) -> Iterator[bool | None]:
    """Yield None at each step, and then whether a job is neither answered nor cancelled.

    With `is_queue`, plain messages count too. The newest come first, so that a reply is seen before
    its job, and a long backlog is not read.
    """
    before = channel.log.last_id + 1
    repliers: dict[int, set[str]] = {}  # by the id that they have answered
    while before > channel.meta.expired_upto + 1:
        batches, before = channel.log.read_before(before, _PAGE_BYTES)
        for first_id, count, ts, sender, _, _, _, extras in bodies(batches)[::-1]:
            key = alias_key(sender)
            for index in reversed(range(count)) if extras or is_queue else ():
                id, extra = first_id + index, (extras and extras[index]) or {}
                is_answered = bool(repliers.pop(id, set()) - {key})
                if "in_reply_to" in extra and "aborted" not in extra:
                    repliers.setdefault(extra["in_reply_to"], set()).add(key)
                elif (
                    not is_answered and is_job(extra) and (is_queue or _is_work(channel, ts, extra))
                ):
                    while not channel.load_queues():
                        yield None
                    if id not in channel.queues.cancelled:
                        yield True
                        return
        yield None
    yield False


def _is_work(channel: Channel, ts: int, extra: Extra) -> bool:
    if due_at(ts, extra) or any(map(extra.get, JOB_FIELDS)):
        return True
    addressees = map(alias_key, extra.get("to", ()))
    return bool(extra.get("ask")) and not any(map(channel.knows, addressees))
