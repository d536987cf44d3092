"""Finds the job that a worker gets next, and leases it."""

from bisect import bisect_right
from collections.abc import Container
from functools import partial
from time import monotonic
from typing import Any

from hubbub.errors import HubbubError
from hubbub.wire.fields import Extra
from hubbub.wire.jobs import due_at, parent_of
from hubbub.wire.names import alias_key
from hubbub_broker.channels.channel import Channel
from hubbub_broker.core.broker import Broker
from hubbub_broker.core.requests import Request
from hubbub_broker.queues.entries import (
    DELAYED,
    HELD,
    NO_ROUTE,
    RETURNED,
    ROUND,
    Entry,
    RequestId,
    Route,
    route_of,
    unclaimed,
)
from hubbub_broker.queues.group import Group
from hubbub_broker.queues.job_cache import ID_OF, JobCache, JobPage, Row, only_job
from hubbub_broker.verbs.endings import tell_askers

# A request that has several groups to see to lets others have a turn after this long.
SLICE_SECONDS = 0.003
# Jobs that are handed out from behind a group's position are read in stretches of this many ids.
_STRETCH_IDS = 512

# A channel to claim from, and the claim's group there.
Queue = tuple[Channel, Group]
# The worker, its lease in milliseconds, and the claim's id.
Terms = tuple[str | None, int, RequestId | None]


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
            request.undo = partial(put_back, broker, source.name, queue.name, id)
            return _job(request, source, row, attempt, token)
        has_more = queue.totals.position < source.log.last_id or _next_for(queue, worker)
        if queue.totals is not before and (has_more or (slice_ends and monotonic() > slice_ends)):
            return None
    return {}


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
    if row and row[0] not in cancelled:
        _, _, _, ts, extra = row
        if due_at(ts, extra) <= now and _has_turn(queue, route_of(extra), worker):
            return row
    page = job_cache.after(queue.totals.secret, channel.log, position, cancelled, kept)
    return _pass_to_free(page, cancelled, queue, worker, now)


def _has_turn(queue: Group, route: Route, worker: str | None) -> bool:
    """Whether a job is for this worker, and has no reached job of its key ahead of it."""
    key, to = route
    if to and not (worker and alias_key(worker) in to):
        return False
    return key not in queue.turns.by_key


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
        is_free = due <= now and not (key and key in keys) and _has_turn(queue, route, worker)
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


def put_back(broker: Broker, channel: str, group: str, id: int, _: HubbubError | None) -> None:
    broker.store.get(channel).queues.groups[group].put_back(id)
    broker.wake_channel(channel)
