"""The verbs of locks. `state.locks` decides who may hold one, and `state.line` who is next."""

from collections.abc import Callable
from datetime import datetime
from functools import cache, partial
from itertools import islice
from math import ceil
from typing import Any

from hubbub.errors import HubbubError, Refused
from hubbub.wire.names import alias_key
from hubbub.wire.state import LockName, lock_name, lock_names
from hubbub_broker.channels.channel import Channel
from hubbub_broker.clock import now_ms
from hubbub_broker.core.broker import Broker
from hubbub_broker.core.requests import Park, Request, verb
from hubbub_broker.state.line import IsPresent, LockWaiter
from hubbub_broker.state.locks import Found, Lock, LockRequest, is_held_by
from hubbub_broker.state.table import LOCK
from hubbub_broker.verbs.arguments import lease_ms, request_id
from hubbub_broker.verbs.state import PAGE_ENTRIES, check_changeable, earlier_outcome

# How long a place in the line is kept for a waiter's next request.
_PLACE_KEPT_MS = 1000


@verb("lock")
def lock(
    broker: Broker,
    request: Request,
    *,
    channel: str,
    names: list[str],
    alias: str,
    lease: float,
    timeout: float = 0,
    place: int | None = None,
    reentrant: bool = False,
    key: bytes | None = None,
    seq: int = 0,
) -> dict[str, int] | Park:
    """A request that must wait is first given a `place`. It waits when it comes back with that."""
    alias_key(alias)
    asked = LockRequest(lock_names(names), alias, request_bytes(key, seq), reentrant)
    length, now = lease_ms(lease), now_ms()
    target = broker.store.get_or_create(channel) if place is None else broker.store.find(channel)
    if target is None:
        raise Refused("closed", f"channel {channel!r} was closed")
    check_changeable(target)
    state = target.state
    overlapping = state.locks.overlapping(asked.names)
    holder = state.locks.obstacle(asked, overlapping, now) if overlapping else None
    ahead = _waiter_ahead(broker, target, asked, place, now) if holder is None else None
    if obstacle := holder or ahead:
        if not timeout:
            if place in state.line.waiters:
                del state.line.waiters[place]
                _wake_line(broker, target, now)
            raise _locked(obstacle, asked.names, now)
        if holder is not None:  # nothing wakes a waiter when a lease ends, so it asks again then
            timeout = min(timeout, (holder.lease_ends - now) / 1000)
        return _wait(broker, target, asked, place, timeout)
    token = _token_of_repeat(asked, overlapping, now) if overlapping else 0
    token = token or broker.versions.take(state.table.newest_loaded)
    state.locks.grant(asked, overlapping, token, now + length, now)
    if place is not None:
        state.line.waiters.pop(place, None)
    # A grant that nobody hears of is undone, unless the alias held some of it already.
    if not any(each.lease_ends > now for each in overlapping.values()):
        request.undo = partial(take_back, broker, channel, asked, token)
    return {"token": token, "lease_ends": now + length}


def request_bytes(key: bytes | None, seq: int) -> bytes:
    return key + seq.to_bytes(8) if key is not None and request_id(key, seq) else b""


def _token_of_repeat(asked: LockRequest, overlapping: Found, now: int) -> int:
    live = (each for each in overlapping.values() if each.lease_ends > now)
    return next((each.token for each in live if asked.is_repeat_of(each)), 0)


def take_back(
    broker: Broker, name: str, asked: LockRequest, token: int, _: HubbubError | None
) -> None:
    channel, now = broker.store.get(name), now_ms()
    channel.state.locks.release(
        channel.state.locks.of_grant(asked.names, asked.alias, token, now), None, now
    )
    _wake_line(broker, channel, now)


def _wait(
    broker: Broker, channel: Channel, asked: LockRequest, place: int | None, timeout: float
) -> dict[str, int] | Park:
    line = channel.state.line
    if place is None:
        line.drop_absent(_is_present(broker, channel, now_ms()))
        place = broker.versions.take(0)
        return _keep_place(line.join(place, asked), place)
    waiter = line.join(place, asked)
    waiter.expected_until = 0  # a parked waiter keeps its place until its connection ends
    return Park(_wait_key(channel.name, place), timeout, partial(_keep_place, waiter, place))


def _keep_place(waiter: LockWaiter, place: int) -> dict[str, int]:
    waiter.expected_until = now_ms() + _PLACE_KEPT_MS
    return {"place": place}


def _wait_key(channel: str, place: int) -> tuple[str, str, int]:
    return "lock", channel, place


def _is_present(broker: Broker, channel: Channel, now: int) -> IsPresent:
    return lambda place, waiter: (
        waiter.expected_until > now or bool(broker.parking.first(_wait_key(channel.name, place)))
    )


def _holds_a_lock(channel: Channel, now: int) -> Callable[[str], bool]:
    """Return a check of whether an alias holds any lock. It reads the locks on first use."""
    holders = cache(lambda: {alias_key(each.alias) for _, each in channel.state.locks.live(now)})
    return lambda alias: alias_key(alias) in holders()


def _waiter_ahead(
    broker: Broker, channel: Channel, asked: LockRequest, place: int | None, now: int
) -> LockWaiter | None:
    line = channel.state.line
    if not line.waiters:
        return None
    ahead = line.ahead_of(asked, place, _is_present(broker, channel, now))
    return None if ahead is None or _holds_a_lock(channel, now)(asked.alias) else ahead


def _wake_line(broker: Broker, channel: Channel, now: int) -> None:
    if channel.state.line.waiters:
        channel.state.line.drop_absent(_is_present(broker, channel, now))
        for place in channel.state.line.firsts(_holds_a_lock(channel, now)):
            broker.wake(_wait_key(channel.name, place))


def _locked(obstacle: Lock | LockWaiter, wanted: list[LockName], now: int) -> Refused:
    if isinstance(obstacle, LockWaiter):
        alias, covering = obstacle.asked.alias, {path for each in wanted for path in each.covering}
        names = obstacle.asked.names
        name = next((each for each in names if each.path in covering), names[0]).name
        message = f"{alias} is waiting for {name!r}, and comes first"
        return Refused("locked", message, name=name, holder=alias, lease_ends=None)
    minutes, seconds = divmod(ceil((obstacle.lease_ends - now) / 1000), 60)
    left = f"{minutes}m {seconds}s" if minutes else f"{seconds}s"
    ends = datetime.fromtimestamp(obstacle.lease_ends / 1000).astimezone()
    return Refused(
        "locked",
        f"{obstacle.name!r} is locked by {obstacle.alias}, whose lease ends in {left}, "
        f"at {ends:%H:%M:%S %Z}",
        name=obstacle.name,
        holder=obstacle.alias,
        lease_ends=obstacle.lease_ends,
    )


@verb("renew")
def renew(
    broker: Broker,
    request: Request,
    *,
    channel: str,
    names: list[str],
    alias: str,
    token: int,
    lease: float,
) -> dict[str, int]:
    wanted, now = lock_names(names), now_ms()
    lease_ends, target = now + lease_ms(lease), broker.store.find(channel)
    held = target.state.locks.of_grant(wanted, alias, token, now) if target else {}
    if target is None or len(held) < len(wanted):
        raise Refused("lease_lost", f"the lock with token {token} has lapsed or been unlocked")
    target.state.locks.renew(held, lease_ends)
    return {"lease_ends": lease_ends}


@verb("unlock")
def unlock(
    broker: Broker,
    request: Request | None,
    *,
    channel: str,
    names: list[str],
    alias: str,
    token: int | None = None,
    key: bytes | None = None,
    seq: int = 0,
) -> dict[str, int]:
    """Release one grant's names or, with no `token`, all that the alias holds under the names."""
    alias_key(alias)
    wanted, id, now = lock_names(names), request_id(key, seq), now_ms()
    target = broker.store.find(channel)
    if target is None:
        return {"unlocked": 0}
    if count := earlier_outcome(broker, target, id):
        return {"unlocked": count}
    if token is None:
        held = _held_under(target, wanted, alias, now)
    else:
        held = target.state.locks.of_grant(wanted, alias, token, now)
    if held:
        target.state.locks.release(held, id, now)
        _wake_line(broker, target, now)
    return {"unlocked": len(held)}


def _held_under(channel: Channel, names: list[LockName], alias: str, now: int) -> Found:
    """Refuses a name that is another's lock, so that the caller does not think it is now free."""
    held: Found = {}
    for each in names:
        live = dict(channel.state.locks.live(now, each.path))
        own = {entry: lock for entry, lock in live.items() if is_held_by(lock, alias)}
        if each.path and not own and (other := live.get(LOCK + each.path)):
            raise _locked(other, names, now)
        held |= own
    return held


@verb("withdraw")
def withdraw(
    broker: Broker, request: Request, *, channel: str, alias: str, key: bytes, seq: int
) -> None:
    """Undo the `lock` that had this `key` and `seq`, for a caller who has stopped waiting."""
    target, now = broker.store.get(channel), now_ms()
    state, asked = target.state, LockRequest([], alias, request_bytes(key, seq), False)
    for place, waiter in list(state.line.waiters.items()):
        if (waiter.asked.request, waiter.asked.alias) == (asked.request, alias):
            del state.line.waiters[place]
            # Its request may still be parked, if the end of its connection has not been noticed.
            while parked := broker.parking.first(_wait_key(channel, place)):
                broker.parking.remove(parked)
    if held := {entry: each for entry, each in state.locks.live(now) if asked.is_repeat_of(each)}:
        state.locks.release(held, None, now)
    _wake_line(broker, target, now)


@verb("locks")
def locks(
    broker: Broker, request: Request, *, channel: str, after: str | None = None
) -> dict[str, Any]:
    source, now = broker.store.find(channel), now_ms()
    start = "" if after is None else LOCK + lock_name(after).path
    if source is None:
        return {"locks": [], "more": False}
    page = [
        {
            "name": each.name,
            "holder": each.alias,
            "token": each.token,
            "lease_ends": each.lease_ends,
        }
        for _, each in islice(source.state.locks.live(now, after=start), PAGE_ENTRIES)
    ]
    return {"locks": page, "more": len(page) == PAGE_ENTRIES}
