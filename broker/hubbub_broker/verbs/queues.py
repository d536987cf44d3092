"""The verbs by which workers take and finish jobs. `queues.group` makes the decisions."""

import math
from bisect import bisect_right
from collections.abc import Container
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any

from hubbub.errors import HubbubError, Refused, bad_request, too_large
from hubbub.wire.fields import Extra
from hubbub.wire.jobs import (
    DEFAULT_LEASE_SECONDS,
    MAX_CHANNELS_PER_CLAIM,
    clipped_error,
    delay_ms,
    due_at,
    parent_of,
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
    NO_ROUTE,
    RELEASED,
    RETURNED,
    ROUND,
    Entry,
    RequestId,
    Route,
    route_of,
    unclaimed,
)
from hubbub_broker.queues.group import Group, bad_token
from hubbub_broker.queues.job_cache import ID_OF, JobCache, JobPage, Row, only_job
from hubbub_broker.verbs import arguments, hints, relaying
from hubbub_broker.verbs.endings import tell_askers
from hubbub_broker.verbs.once import once

NOTHING_WAITING = {"caught_up": True}
_STILL_LOOKING = {"caught_up": False}
# A request that has several groups to see to lets others have a turn after this long.
SLICE_SECONDS = 0.003
# Jobs that are handed out from behind a group's position are read in stretches of this many ids.
_STRETCH_IDS = 512

# A channel to claim from, and the claim's group there.
Queue = tuple[Channel, Group]
# The worker, its lease in milliseconds, and the claim's id.
Terms = tuple[str | None, int, RequestId | None]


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


def take_job(
    broker: Broker, request: Request, queues: list[Queue], terms: Terms, now: int, is_ahead: bool
) -> dict[str, Any] | None:
    """Hold the oldest waiting job of the first queue that has one, and describe it.

    Return an empty dict if none is waiting, and None if it takes another call to tell.
    """
    worker, lease_ms, request_id = terms
    cache = broker.job_cache
    slice_ends = len(queues) > 1 and monotonic() + SLICE_SECONDS
    for source, queue in queues:
        is_current = queue.catch_up(now, source.meta.expired_upto)
        if request_id in queue.withdrawn:
            return {}
        id = queue.held_for(request_id)
        if id is not None and (row := _row_of(cache, source, queue, id)):
            attempt = queue.by_state[HELD][id].attempt
            return _job(request, source, row, attempt, queue.token(id, attempt))
        if not is_current or (slice_ends and monotonic() > slice_ends):
            return None
    for source, queue in queues:
        before = queue.totals
        if before.position >= source.log.last_id and not queue.by_state[RETURNED]:
            continue
        if queue.by_state[RETURNED] and (id := _next_for(queue, worker)) is not None:
            row = _returned_row(broker, source, queue, id)
        else:
            row = _next_row(cache, source, queue, worker, now)
        if row:
            attempt, extra = queue.next_attempt(id := row[0]), row[4]
            if extra and "parent" in extra:
                if not broker.lineage.load():
                    return None
                if _is_orphaned(broker, source, id, extra):
                    queue.cancel(id, now)
                    tell_askers(broker, source.name, id)
                    return None
            if attempt % ROUND >= queue.totals.max_attempts:
                # A worker may never start a job that it claims ahead. So it is not given a job's
                # last attempt, whose lapse would make the job dead.
                if is_ahead:
                    return None
                tell_askers(broker, source.name, id)
            route = route_of(extra) if extra else NO_ROUTE
            token = queue.hold(id, worker, lease_ms, now, request_id, route)
            request.undo = partial(_put_back, broker, source.name, queue.name, id)
            return _job(request, source, row, attempt, token)
        has_more = queue.totals.position < source.log.last_id or _next_for(queue, worker)
        if queue.totals is not before and (has_more or (slice_ends and monotonic() > slice_ends)):
            return None
    return {}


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


def _is_orphaned(broker: Broker, channel: Channel, id: int, extra: Extra) -> bool:
    """Whether a job is in a cancelled tree, and a crash has kept it from being withdrawn."""
    if parent := parent_of(extra):
        broker.lineage.adopt({(channel.name, id): parent})
    return (channel.name, id) in broker.lineage.cancelled


def _next_for(queue: Group, worker: str | None) -> int | None:
    return queue.turns.next_for(worker and alias_key(worker))


def _returned_row(broker: Broker, channel: Channel, queue: Group, id: int) -> Row | None:
    """A job that has its turn, unless it proves to be cancelled, gone or for someone else."""
    if id in channel.queues.cancelled:  # a crash interrupted the cancel
        queue.cancel(id)
    elif not (row := _row_of(broker.job_cache, channel, queue, id)):
        queue.give_up(id, "expired" if id <= channel.meta.expired_last else "damage")
        tell_askers(broker, channel.name, id)
    elif row[4] and row[4].get("to") and not queue.entries[id].to:
        queue.reroute(id, route_of(row[4]))
    else:
        return row
    return None


def _next_row(
    job_cache: JobCache, channel: Channel, queue: Group, worker: str | None, now: int
) -> Row | None:
    """The first job past the group's position that this worker may have now."""
    position, cancelled = queue.totals.position, channel.queues.cancelled
    kept = channel.kept_after(position)
    row = only_job(kept) if kept else None
    if row and row[0] not in cancelled and _is_free(queue, row, worker, now):
        return row
    page = job_cache.after(queue.totals.secret, channel.log, position, cancelled, kept)
    return _pass_to_free(page, cancelled, queue, worker, now)


def _is_free(queue: Group, row: Row, worker: str | None, now: int) -> bool:
    """Whether a job is due, has no reached job of its key ahead of it, and is for this worker."""
    key, to = route_of(row[4])
    if to and not (worker and alias_key(worker) in to):
        return False
    return key not in queue.turns.by_key and due_at(row[3], row[4]) <= now


def _pass_to_free(
    page: JobPage, cancelled: Container[int], queue: Group, worker: str | None, now: int
) -> Row | None:
    """Return a page's first free job, and have the group take note of those before it."""
    first = bisect_right(page.rows, queue.totals.position, key=ID_OF)
    if queue.totals.position < page.plain_upto:
        return page.rows[first]
    passed: dict[int, Entry] = {}
    lines: dict[Route, list[int]] = {}
    keys = set()  # the order keys of those passed
    count = room = 0
    for index in range(first, len(page.rows)):
        id, _, _, ts, extra = row = page.rows[index]
        due, route = due_at(ts, extra), route_of(extra)
        if count < room and not due and id not in cancelled and (line := lines.get(route)):
            line.append(id)
            count += 1
            continue
        key = route[0]
        is_free = not (key and key in keys) and _is_free(queue, row, worker, now)
        state = DELAYED if due > now else RETURNED
        if not is_free and id not in cancelled and count < queue.room_for(state):
            if key and state == RETURNED:
                lines.setdefault(route, []).append(id)
                room = queue.room_for(RETURNED)
            else:
                passed[id] = unclaimed(due if due > now else 0, extra)
            keys.add(key)
            count += 1
            continue
        if count:
            queue.pass_over(id - 1, passed, lines)
            passed, lines, count = {}, {}, 0
        if id not in cancelled:
            return row if is_free else None
        queue.cancel(id)
    if page.upto > queue.totals.position:
        queue.pass_over(page.upto, passed, lines)
    return None


def _row_of(job_cache: JobCache, channel: Channel, queue: Group, id: int) -> Row | None:
    """A job that was reached before. Each stretch has a cache key, as order keys drift apart."""
    rows = job_cache.after((queue.totals.secret, id // _STRETCH_IDS), channel.log, id - 1).rows
    index = bisect_right(rows, id - 1, key=ID_OF)
    return rows[index] if index < len(rows) and rows[index][0] == id else None


def _job(request: Request, source: Channel, row: Row, attempt: int, token: str) -> dict[str, Any]:
    job = {"message": row, "attempt": attempt % ROUND, "token": token}
    return job | {"channel": source.name} if request.arguments.get("also") else job


def _put_back(broker: Broker, channel: str, group: str, id: int, _: HubbubError | None) -> None:
    broker.store.get(channel).queues.groups[group].put_back(id)
    broker.wake_channel(channel)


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
            _put_back(broker, channel, queue.name, id, None)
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
            request.undo = partial(_put_back, broker, channel, queue.name, row[0])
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
