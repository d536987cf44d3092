"""The verbs by which workers take and finish jobs. `queues.group` makes the decisions."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

from hubbub.errors import Refused, bad_request, too_large
from hubbub.wire.jobs import (
    DEFAULT_LEASE_SECONDS,
    MAX_CHANNELS_PER_CLAIM,
    clipped_error,
    delay_ms,
)
from hubbub.wire.names import alias_key, channel_name
from hubbub_broker.channels.channel import Channel
from hubbub_broker.clock import now_ms
from hubbub_broker.core.broker import Broker
from hubbub_broker.core.parking import ClaimLine
from hubbub_broker.core.requests import PAUSE, Park, Request, verb
from hubbub_broker.queues.entries import (
    CANCELLED,
    DELAYED,
    FAILED,
    HELD,
    NACKED,
    RELEASED,
    ROUND,
    Entry,
)
from hubbub_broker.queues.group import Group, bad_token
from hubbub_broker.verbs import arguments, hints, relaying
from hubbub_broker.verbs.endings import tell_askers
from hubbub_broker.verbs.next_job import Queue, Terms, put_back, take_job
from hubbub_broker.verbs.once import once

NOTHING_WAITING = {"caught_up": True}
_STILL_LOOKING = {"caught_up": False}


class Claim:
    """What a claim keeps while it waits, as its request's `progress`."""

    __slots__ = ("group", "names", "park", "terms")

    def __init__(
        self,
        names: tuple[str, ...],
        group: str,
        terms: Terms,
        timeout: float,
        otherwise: dict[str, Any] = NOTHING_WAITING,
    ) -> None:
        self.names, self.group, self.terms = names, group, terms
        self.park = Park(ClaimLine(("claim", group, names)), timeout, otherwise, names, still_waits)


@verb("claim")
def claim(
    broker: Broker,
    request: Request,
    *,
    channel: str,
    group: str,
    also: list[str] | None = None,
    alias: str | None = None,
    lease: float = DEFAULT_LEASE_SECONDS,
    timeout: float = 0,
    max_attempts: int | None = None,
    backoff: float | None = None,
    if_unset: bool = False,
    refuse_slip: bool = False,
    create: bool = True,
    ack: str | None = None,
    key: bytes | None = None,
    seq: int = 0,
) -> dict[str, Any] | Park:
    """`also` names channels to try after `channel`. `ack` is the token of a job to finish first.

    With `if_unset`, the settings apply only to a group that no claim has given any.
    """
    if request.progress is None:
        names = (channel, *checked_names(also)) if also else (channel,)
        name = group_name(group)
        terms = alias, arguments.lease_ms(lease), arguments.request_id(key, seq)
        if (alias, name, names) not in broker.agents.claimants:
            broker.agents.enrol_worker(alias, name, names, now_ms())
        request.progress = Claim(names, name, terms, timeout)
    kept: Claim = request.progress
    names, name, terms, park = kept.names, kept.group, kept.terms, kept.park
    # A claim that carries anything for its first look must have that look, even if no job waits.
    has_errand = create or ack is not None or max_attempts is not None or backoff is not None
    if timeout and not has_errand and not request.number and still_waits(broker, request):
        return park
    backoff_ms = None if backoff is None else delay_ms("backoff", backoff)
    if max_attempts == 0:
        raise bad_request("max_attempts must be at least 1")
    queues: list[Queue] = []
    notes: dict[str, str] = {}
    for each in names:
        source = broker.store.get_or_create(each) if create else broker.store.find(each)
        if source is None:
            continue
        if (meta := source.meta).archived or meta.is_restoring:
            if not source.load_queues():
                return PAUSE
            # The repeat of a claim is given its job even if the channel has been archived since.
            if not _has_job(source, source.queues.groups.get(name), terms):
                check_claimable(source)
                raise Refused(
                    "in_use",
                    f"{each!r} is being restored from a snapshot; if that import has stopped, "
                    "running it again completes it",
                )
        if not source.has_read_queues and not source.load_queues():
            return PAUSE
        if (queue := source.queues.groups.get(name)) is None:
            if refuse_slip and not _check_name(broker, names, name):
                return PAUSE
            if slip := _slip(source, name):
                notes["warning"] = slip
            queue = new_group(source, name)
        if (max_attempts or backoff is not None) and not (if_unset and queue.is_configured):
            queue.configure(max_attempts, backoff_ms)
        queues.append((source, queue))
    if not queues:
        raise Refused("closed", f"channel {channel!r} was closed")
    now = now_ms()
    if ack is not None:
        _, held = group_of(broker.store.get(channel), name, ack).ack(ack, now)
        if held and held.order_key:
            broker.wake_channel(channel)
    if job := take_job(broker, request, queues, terms, now, ack is not None):
        return job | notes if notes else job
    if has_errand:
        # When the claim is retried, it must not bring back a closed channel or undo a new setting.
        request.arguments.update(create=False, if_unset=True, ack=None)
    if job is None:
        return _STILL_LOOKING | notes if notes or ack is not None else PAUSE
    if not prepare_to_wait(broker, request, queues, now):
        return NOTHING_WAITING | notes
    return replace(park, otherwise=NOTHING_WAITING | notes) if notes else park


def prepare_to_wait(broker: Broker, request: Request, queues: list[Queue], now: int) -> bool:
    """Set the alarms of a claim that has got no job. Return False if it is not to wait."""
    kept: Claim = request.progress
    for source, queue in queues:
        if queue.turns.called:
            _call_addressees(broker, request, source, queue)
    for _, queue in queues:
        if not kept.park.timeout or kept.terms[2] in queue.withdrawn:
            return False
    for _, queue in queues:
        if (due := queue.next_timer()) < math.inf:
            broker.wake_after(kept.park.wait_key, (due - now) / 1000)
    return True


def still_waits(broker: Broker, request: Request) -> bool:
    """Whether a claim's queue plainly has no job, which spares it a look. It sets the alarm too.

    That is the usual case for a new claim, and for the one behind a claim that has got a job.
    """
    kept: Claim = request.progress
    source, id = broker.store.loaded.get(kept.names[0]), kept.terms[2]
    if not (source and source.has_read_queues and (queue := source.queues.groups.get(kept.group))):
        return False
    if not (due := queue.idle_until(source.ids.next - 1)) or due <= (now := source.now_ms()):
        return False
    if source.meta.archived or source.meta.is_restoring or len(kept.names) > 1:
        return False
    if id in queue.withdrawn or queue.held_for(id):
        return False
    if not request.number:
        broker.store.find(source.name)  # which notes the channel's use
    if due < math.inf:
        broker.wake_after(
            (request.park if request.number else kept.park).wait_key, (due - now) / 1000
        )
    return True


def _call_addressees(broker: Broker, running: Request, channel: Channel, queue: Group) -> None:
    """Wake the claims of the aliases for whom a job is ready.

    A waking stops at the first claim in line that gets nothing, so each of these leaves the line.
    """
    called, queue.turns.called = queue.turns.called, set()
    for request in broker.parked_on(channel.name):
        if request.verb.name == "claim" and request is not running:
            group, worker = request.progress.group, request.progress.terms[0]
            if worker and group == queue.name and alias_key(worker) in called:
                broker.parking.remove(request)
                park = replace(request.park, wait_key=request)
                broker.parking.add(request, park, request.deadline)
                broker.wake(request)


def claim_ahead(
    broker: Broker, request: Request, queue: Queue, token: str, held: Entry | None, lease_ms: int
) -> dict[str, Any]:
    """Take a job, if one is at hand, for the worker that has just ended the one that it `held`.

    The token names this claim. A repeat, which has no `held`, gets only the job of the first try.
    """
    source, group = queue
    if held and group.idle_until(source.head) > now_ms():
        return {}
    terms = held and held.worker, lease_ms, (token.encode(), 0)
    try:
        if held or group.held_for(terms[2]):
            check_claimable(source)
            return take_job(broker, request, [queue], terms, now_ms(), True) or {}
    except (Refused, OSError):
        pass  # this must not hide that the first job has ended, and the next claim will meet it
    return {}


def _has_job(channel: Channel, queue: Group | None, terms: Terms) -> bool:
    """Whether an earlier copy of a claim was given a job that is still held, and still there."""
    if queue is None or (id := queue.held_for(terms[2])) is None:
        return False
    return id > channel.meta.expired_upto and queue.by_state[HELD][id].until > now_ms()


def checked_names(also: list[str]) -> list[str]:
    if len(also) >= MAX_CHANNELS_PER_CLAIM:
        raise too_large("the claim", 1 + len(also), MAX_CHANNELS_PER_CLAIM, "channels")
    return [channel_name(name) for name in also]


def check_claimable(channel: Channel) -> None:
    channel.check_writable()
    relaying.check_ordered(channel)


def _slip(channel: Channel, name: str) -> str:
    """Say so if a group is new, and looks like a slip for one that has done work."""
    groups = channel.queues.groups
    busy = (each.name for each in groups.values() if each.done)
    if name not in groups and (suggestion := hints.did_you_mean(name, busy)):
        return f"group {name!r} is new on {channel.name!r}, so it repeats finished jobs{suggestion}"
    return ""


def _check_name(broker: Broker, channels: tuple[str, ...], name: str) -> bool:
    """Refuse a slip on any channel before the group begins on one. False asks for another call."""
    for source in filter(None, map(broker.store.find, channels)):
        if not source.load_queues():
            return False
        if slip := _slip(source, name):
            advice = "If it is meant to be new, pass --new-group, or new_group to the MCP tool"
            raise Refused("similar_group", f"{slip} Nothing was claimed. {advice}")
    return True


def new_group(channel: Channel, name: str) -> Group:
    meta = channel.meta
    if not meta.has_groups:
        meta.update(has_groups=True)
    return channel.queues.create(name, meta.expired_upto, meta.group_settings.get(name))


@verb("unclaim", batched=True)
def unclaim(
    broker: Broker, request: Request, *, channel: str, group: str, key: bytes, seq: int
) -> Park | None:
    """Undo the claim that had this `key` and `seq`, for a job that no worker has been shown."""
    if (source := broker.store.find(channel)) is None:
        return None  # a close has taken the job
    if not source.load_queues():
        return PAUSE
    queue = source.queues.groups.get(group_name(group))
    if queue and (request_id := arguments.request_id(key, seq)):
        if id := queue.held_for(request_id):
            put_back(broker, channel, queue.name, id, None)
        else:
            queue.withdraw(request_id)
    return None


@verb("ack", batched=True)
def ack(
    broker: Broker,
    request: Request,
    *,
    channel: str,
    group: str,
    token: str,
    lease: float | None = None,
) -> dict[str, Any] | Park:
    """With `lease`, also claim the next job, if one is at hand."""
    store, now = broker.store, now_ms()
    try:
        source = store.get(channel)
        if not source.has_read_queues and not source.load_queues():
            return PAUSE
        queue = group_of(source, group, token)
    except Refused:
        if ending := store.outcomes.find_ending(channel, group, token):
            return {"id": ending[3]}
        raise
    if lease is not None:
        lease_ms, totals, meta = arguments.lease_ms(lease), queue.totals, source.meta
        # When the next job is decoded already, one record of the journal does for both steps.
        row = broker.job_cache.plain_after(totals.secret, totals.position)
        is_open = not meta.archived and meta.expired_upto <= totals.position
        if row and is_open and (swapped := queue.swap(token, row[0], lease_ms, now)):
            request.undo = partial(put_back, broker, channel, queue.name, row[0])
            store.outcomes.endings.append((channel, group, token, swapped[0], None))
            return {"id": swapped[0], "message": row, "attempt": 1, "token": swapped[1]}
    id, held = queue.ack(token, now)
    if held:
        store.outcomes.endings.append((channel, group, token, id, None))
        if held.order_key:
            broker.wake_channel(channel)
    result = {"id": id, "cancelled": True} if id in queue.by_state[CANCELLED] else {"id": id}
    if lease is None:
        return result
    return result | claim_ahead(broker, request, (source, queue), token, held, lease_ms)


@verb("nack")
@once()
def nack(
    broker: Broker,
    request: Request,
    *,
    channel: str,
    group: str,
    token: str,
    delay: float | None = None,
    error: str | None = None,
    outcome: str = NACKED,
    key: bytes | None = None,
    seq: int = 0,
) -> dict[str, Any] | Park:
    """The `outcome` "failed" makes the job dead at once, and "released" charges no attempt."""
    if outcome not in (NACKED, FAILED, RELEASED):
        raise bad_request(f"outcome must be nacked, failed or released, not {outcome!r:.80}")
    if not (source := broker.store.get(channel)).load_queues():
        return PAUSE
    queue = group_of(source, group, token)
    wait_ms = None if delay is None else delay_ms("delay", delay)
    request_id, error = arguments.request_id(key, seq), error and clipped_error(error)
    id, is_dead = queue.nack(token, now_ms(), request_id, wait_ms, error, outcome)
    if is_dead:
        tell_askers(broker, channel, id)
    broker.wake_channel(channel)
    result = {"id": id, "dead": is_dead}
    if entry := queue.by_state[DELAYED].get(id):
        result["due"] = entry.until
    elif id in queue.by_state[CANCELLED]:
        result["cancelled"] = True
    return result


@verb("extend", batched=True)
def extend(
    broker: Broker,
    request: Request,
    *,
    channel: str,
    group: str,
    token: str,
    lease: float | None = None,
) -> dict[str, Any] | Park:
    lease_ms = None if lease is None else arguments.lease_ms(lease)
    if not (source := broker.store.get(channel)).load_queues():
        return PAUSE
    queue = group_of(source, group, token)
    earliest = queue.next_timer()
    id, lease_ends = queue.extend(token, now_ms(), lease_ms)
    if queue.entries[id].attempt % ROUND >= queue.totals.max_attempts:
        tell_askers(broker, channel, id)
    if lease_ends < earliest:
        broker.wake_channel(channel)  # the alarms of parked claims are now too late
    return {"id": id, "lease_ends": lease_ends}


def group_of(channel: Channel, group: str, token: str) -> Group:
    groups = channel.queues.groups
    queue = groups.get(group) or groups.get(group_name(group))
    if queue is None:
        raise bad_token(token, group)
    return queue


def group_name(group: str) -> str:
    return channel_name(group, "group name")
