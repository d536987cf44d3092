"""The verbs of work queues. `queues.group` makes the decisions."""

import heapq
import math
from bisect import bisect_right
from functools import partial
from typing import Any

from hubbub.errors import HubbubError, Refused, bad_request
from hubbub.wire import MAX_KEY_LENGTH
from hubbub.wire.jobs import DEFAULT_LEASE_SECONDS, MAX_JOBS_LISTED, MAX_LEASE_SECONDS
from hubbub.wire.names import alias_key, channel_name
from hubbub_broker.channels.channel import Channel
from hubbub_broker.clock import now_ms
from hubbub_broker.core.broker import Broker
from hubbub_broker.core.requests import Park, Request, verb
from hubbub_broker.queues.group import DEAD, HELD, RETURNED, Entry, Group, RequestId, bad_token
from hubbub_broker.queues.job_cache import JobCache, Row

_NOTHING_WAITING = {"caught_up": True}
_STILL_LOOKING = {"caught_up": False}


@verb("claim")
def claim(
    broker: Broker,
    request: Request,
    *,
    channel: str,
    group: str,
    alias: str | None = None,
    lease: float = DEFAULT_LEASE_SECONDS,
    timeout: float = 0,
    max_attempts: int | None = None,
    create: bool = True,
    ack: str | None = None,
    key: bytes | None = None,
    seq: int = 0,
) -> dict[str, Any] | Park:
    """`ack` is the token of a job to finish first."""
    name, lease_ms, request_id = _group_name(group), _lease_ms(lease), _request_id(key, seq)
    if alias is not None:
        alias_key(alias)
    if max_attempts == 0:
        raise bad_request("max_attempts must be at least 1")
    source = _claimable(broker, channel, create)
    queue = source.queues.groups.get(name) or _new_group(source, name)
    if max_attempts is not None:
        queue.limit_attempts(max_attempts)
    now = now_ms()
    if ack is not None:
        queue.ack(ack, now)
    queue.catch_up(now, source.meta.expired_upto)

    id = queue.held_for(request_id)
    if id is not None and (row := _row_of(broker.job_cache, source, queue, id)):
        return _job(queue, row)
    if (id := queue.oldest_returned()) is None:
        row = _next_row(broker.job_cache, source, queue)
    elif (row := _row_of(broker.job_cache, source, queue, id)) is None:
        queue.give_up(id, "damage")
    if row is not None:
        id, *_ = row
        # A claim with `ack` fetches a job that the worker may never start. So it is not given a
        # job's last attempt, whose lapse would make the job dead.
        if ack is not None and queue.next_attempt(id) >= queue.totals.max_attempts:
            return _STILL_LOOKING
        queue.hold(id, request.peer.remote_alias or alias, lease_ms, now, request_id)
        request.undo = partial(put_back, broker, channel, name, id)
        return _job(queue, row)
    if id is not None or queue.totals.position < source.log.last_id:
        return _STILL_LOOKING
    # When the claim is retried, it must not bring back a closed channel or undo a newer setting.
    request.arguments.update(create=False, max_attempts=None, ack=None)
    broker.wake_on_message(channel, _wait_key(channel, name))
    return Park(_wait_key(channel, name), timeout, _NOTHING_WAITING)


def _claimable(broker: Broker, name: str, create: bool) -> Channel:
    channel = broker.store.get_or_create(name) if create else broker.store.find(name)
    if channel is None:
        raise Refused("closed", f"channel {name!r} was closed")
    channel.check_writable()
    if channel.meta.shared:
        raise Refused(
            "shared",
            f"{name!r} is shared between brokers, and each would hand out the same jobs; "
            "keep the queue on a channel of one broker",
        )
    return channel


def _new_group(channel: Channel, name: str) -> Group:
    if not channel.meta.has_groups:
        channel.meta.update(has_groups=True)
    return channel.queues.create(name, channel.meta.expired_upto)


def _next_row(job_cache: JobCache, channel: Channel, queue: Group) -> Row | None:
    """The first job past the group's position, if one page of the log reaches it."""
    position = queue.totals.position
    page = job_cache.after(queue.totals.secret, channel.log, position)
    index = bisect_right(page.ids, position)
    if index < len(page.rows):
        return page.rows[index]
    if page.upto > position:
        queue.pass_over(page.upto)
    return None


def _row_of(job_cache: JobCache, channel: Channel, queue: Group, id: int) -> Row | None:
    """A job that was handed out before. Its own cache key keeps the page of new jobs cached."""
    page = job_cache.after((queue.totals.secret, "again"), channel.log, id - 1)
    index = bisect_right(page.ids, id - 1)
    return page.rows[index] if index < len(page.ids) and page.ids[index] == id else None


def _job(queue: Group, row: Row) -> dict[str, Any]:
    id, *_ = row
    attempt = queue.by_state[HELD][id].attempt
    return {"message": row, "attempt": attempt, "token": queue.token(id, attempt)}


def put_back(broker: Broker, channel: str, group: str, id: int, _: HubbubError | None) -> None:
    broker.store.get(channel).queues.groups[group].put_back(id)
    broker.wake(_wait_key(channel, group))


@verb("unclaim", batched=True)
def unclaim(
    broker: Broker, request: Request, *, channel: str, group: str, key: bytes, seq: int
) -> None:
    """Undo the claim that had this `key` and `seq`, for a job that no worker has been shown."""
    queue = broker.store.get(channel).queues.groups.get(_group_name(group))
    if queue and (id := queue.held_for((key, seq))):
        put_back(broker, channel, queue.name, id, None)


@verb("ack", batched=True)
def ack(
    broker: Broker, request: Request, *, channel: str, group: str, token: str
) -> dict[str, int]:
    return {"id": _group_of(broker, channel, group, token).ack(token, now_ms())}


@verb("nack", batched=True)
def nack(
    broker: Broker,
    request: Request,
    *,
    channel: str,
    group: str,
    token: str,
    key: bytes | None = None,
    seq: int = 0,
) -> dict[str, Any]:
    queue = _group_of(broker, channel, group, token)
    id, is_dead = queue.nack(token, now_ms(), _request_id(key, seq))
    broker.wake(_wait_key(channel, queue.name))
    return {"id": id, "dead": is_dead}


@verb("extend", batched=True)
def extend(
    broker: Broker,
    request: Request,
    *,
    channel: str,
    group: str,
    token: str,
    lease: float | None = None,
) -> dict[str, Any]:
    lease_ms = None if lease is None else _lease_ms(lease)
    id, lease_ends = _group_of(broker, channel, group, token).extend(token, now_ms(), lease_ms)
    return {"id": id, "lease_ends": lease_ends}


def _group_of(broker: Broker, channel: str, group: str, token: str) -> Group:
    queue = broker.store.get(channel).queues.groups.get(_group_name(group))
    if queue is None:
        raise bad_token(token, group)
    return queue


@verb("jobs")
def jobs(
    broker: Broker, request: Request, *, channel: str, group: str, limit: int = MAX_JOBS_LISTED
) -> dict[str, Any]:
    """The jobs that have been handed out. A client finds those past `position` in the log."""
    source, name, limit = broker.store.get(channel), _group_name(group), min(limit, MAX_JOBS_LISTED)
    groups = source.queues.groups
    if queue := groups.get(name):
        queue.catch_up(now_ms(), source.meta.expired_upto)
    else:
        queue = Group(name, {}, lambda changes: None, b"")
    totals, by_state = queue.totals, queue.by_state
    listed = {
        RETURNED: heapq.nsmallest(limit, by_state[RETURNED]),
        HELD: heapq.nsmallest(limit, by_state[HELD]),
        DEAD: sorted(heapq.nlargest(limit, by_state[DEAD])),
    }
    return {
        "position": totals.position,
        "max_attempts": totals.max_attempts,
        "groups": sorted(groups),
        "counts": {
            "returned": len(by_state[RETURNED]),
            "held": len(by_state[HELD]),
            "done": totals.done,
            "dead": totals.dead + totals.expired,
            "expired": totals.expired,
        },
    } | {state: [_describe(id, by_state[state][id]) for id in ids] for state, ids in listed.items()}


def _describe(id: int, entry: Entry) -> dict[str, Any]:
    known = {"worker": entry.worker, "lease_ends": entry.lease_ends, "reason": entry.reason}
    return {"id": id, "attempt": entry.attempt} | {
        name: value for name, value in known.items() if value
    }


def _wait_key(channel: str, group: str) -> tuple[str, str, str]:
    return "claim", channel, group


def _group_name(group: str) -> str:
    return channel_name(group, "group name")


def _lease_ms(seconds: float) -> int:
    if not 0 < seconds <= MAX_LEASE_SECONDS:
        raise bad_request(
            f"a lease is more than 0 and at most {MAX_LEASE_SECONDS:,} seconds, not {seconds:g}"
        )
    return math.ceil(seconds * 1000)


def _request_id(key: bytes | None, seq: int) -> RequestId | None:
    if key is None:
        return None
    if len(key) > MAX_KEY_LENGTH:
        raise bad_request(f"key has {len(key)} bytes; the limit is {MAX_KEY_LENGTH}")
    return key, seq
