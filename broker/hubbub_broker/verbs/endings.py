"""Tells holders and askers how jobs have ended, and has the verbs `lost` and `holds` for that."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from hubbub.errors import Refused, bad_request, too_large
from hubbub.wire.jobs import MAX_JOBS_LISTED
from hubbub.wire.names import channel_name
from hubbub_broker.channels.channel import Channel
from hubbub_broker.clock import now_ms
from hubbub_broker.core import rights
from hubbub_broker.core.agents import MAX_EVENTS
from hubbub_broker.core.broker import Broker
from hubbub_broker.core.requests import PAUSE, Park, Request, verb
from hubbub_broker.invitation import WORK
from hubbub_broker.questions.matching import Watch
from hubbub_broker.queues.entries import CANCELLED, HELD, Entry
from hubbub_broker.queues.group import Group
from hubbub_broker.queues.losses import UNKNOWN_LOSSES, loss_of

_WAS_CANCELLED = "it was cancelled"
_MOST_TOLD = 2000  # of the jobs that a group holds when its channel goes


def withdraw(broker: Broker, channel: Channel, id: int) -> bool:
    """Cancel a job in a channel whose queues are loaded. False asks for another call."""
    queues = channel.queues
    held = [(x, x.by_state[HELD][id]) for x in queues.groups.values() if id in x.by_state[HELD]]
    for queue in queues.groups.values():
        broker.job_cache.forget(queue.totals.secret)
    try:
        return queues.cancel(id, channel.meta.expired_upto, now_ms())
    finally:
        for queue, entry in held:
            if id in queue.by_state[CANCELLED]:
                _tell_holder(broker, channel, queue, id, entry, _WAS_CANCELLED)
        tell_askers(broker, channel.name, id)
        broker.wake_channel(channel.name)  # the job may have held up others


@contextlib.contextmanager
def taking_jobs_away(broker: Broker, channel: Channel, how: str) -> Iterator[None]:
    """Tell a channel's holders once the block has closed it or reset it."""
    yield
    for queue in channel.queues.groups.values() if channel.has_read_queues else ():
        by_worker: defaultdict[str | None, list[int]] = defaultdict(list)
        for id, entry in (held := queue.by_state[HELD]).items():
            by_worker[entry.worker].append(id)
        is_crowded = len(held) > _MOST_TOLD
        if is_crowded:  # each holder hears of one job, and then asks about its others
            broker.losses.note_unknown()
        for worker, ids in by_worker.items():
            for id in ids[-1:] if is_crowded else ids:
                _tell_holder(broker, channel, queue, id, held[id], f"its channel was {how}")
            for id in ids[-MAX_EVENTS:]:
                broker.agents.note_removed(worker, channel.name, queue.name, id)


def _tell_holder(
    broker: Broker, channel: Channel, queue: Group, id: int, held: Entry, cause: str
) -> None:
    job = {"channel": channel.name, "group": queue.name, "id": id, "cause": cause}
    broker.losses.note(held.worker, job | {"token": queue.token(id, held.attempt)})


def tell_askers(broker: Broker, channel: str, id: int) -> None:
    """Have those who wait for a job's reply look at it: it has failed, or will if it lapses."""
    for watch in broker.watches.by_channel.get(channel, {}).get(id, ()):
        if watch.heeds_failures:
            watch.suspects = {*watch.suspects, id}
            broker.wake(watch)


def find_failures(broker: Broker, channel: Channel, watch: Watch) -> bool:
    """Show a watch which of its suspects have failed. False asks for another call.

    No worker may be left to notice that a last attempt has lapsed, so the watch wakes for that.
    """
    if not channel.load_queues():
        return False
    queues, now = channel.queues, channel.now_ms()
    groups = queues.groups.values()
    with contextlib.suppress(OSError):  # while the disk refuses writes, jobs stay as they are
        if not all(queue.catch_up(now, channel.meta.expired_upto) for queue in groups):
            return False
    lapses: dict[int, int] = {}
    for id in watch.suspects:
        if failure := queues.failure(id):
            watch.see_failure(failure)
        elif ends := [until for queue in groups if (until := queue.dies_at(id)) > now]:
            lapses[id] = min(ends)
    watch.suspects = lapses
    if lapses:
        broker.wake_after(watch, (min(lapses.values()) - now) / 1000)
    return True


@verb("lost")
def lost(
    broker: Broker,
    request: Request,
    *,
    alias: str | None = None,
    after: list[int] | None = None,
    timeout: float = 0,
) -> dict[str, Any] | Park:
    """Wait until a job that this alias holds is cancelled, or goes with its channel."""
    if after is not None and [*map(type, after)] != [int, int]:
        raise bad_request("after must be the mark of an earlier result")

    def losses() -> dict[str, Any]:
        found = broker.losses.after(alias, after)
        return found | {
            "jobs": [x for x in found["jobs"] if rights.may(request, WORK, x["channel"])]
        }

    result = losses()
    if result["jobs"] or not result["complete"]:
        return result
    # Listeners of one alias may differ in their rights, so none must stand behind another.
    return Park(request, timeout, losses, (loss_of(alias), UNKNOWN_LOSSES))


@verb("holds")
def holds(broker: Broker, request: Request, *, jobs: list[list[str]]) -> dict[str, Any] | Park:
    """For each `[channel, group, token]`, give the `seconds` left, a loss's `cause`, or neither."""
    if len(jobs) > MAX_JOBS_LISTED:
        raise too_large("the list of jobs", len(jobs), MAX_JOBS_LISTED, "jobs")
    if not all(type(job) is list and [*map(type, job)] == [str, str, str] for job in jobs):
        raise bad_request("a job is the array [channel, group, token]")
    found = request.progress = request.progress or []
    for name, group, token in jobs[len(found) :]:
        channel = broker.store.find(channel_name(name))
        if channel and not channel.load_queues():
            return PAUSE
        queue = channel.queues.groups.get(group.lower()) if channel else None
        found.append(_hold_of(queue, token, channel.now_ms() if channel else 0))
    return {"jobs": found}


def _hold_of(queue: Group | None, token: str, now: int) -> dict[str, Any]:
    gone = {"cause": "its channel was closed or reset"}
    if queue is None:
        return gone
    try:
        id, _, state = queue.check(token, now)
    except Refused as refusal:
        if refusal.code == "bad_token":
            return gone
        return {} if queue.was_given_up(token) else {"cause": refusal.message.partition(": ")[2]}
    if state == HELD:
        return {"seconds": (queue.entries[id].until - now) / 1000}
    return {"cause": _WAS_CANCELLED} if state == CANCELLED else {}
