"""The verbs of shared limits. `state.limits` decides what fits.

The caller names its permit with random bytes, so a verb about one is safe to repeat. Each limit
has a line of its own, in which waiters stand as they do for one lock.
"""

from functools import partial
from math import ceil, inf
from typing import Any

from hubbub.errors import HubbubError, Refused, bad_request
from hubbub.wire.limits import (
    MAX_PERIOD_SECONDS,
    MAX_PERMIT_ID_BYTES,
    check_amount,
    check_limit_name,
    check_terms,
)
from hubbub.wire.state import LockName
from hubbub_broker.clock import now_ms
from hubbub_broker.core.broker import Broker
from hubbub_broker.core.requests import PAUSE, Park, Request, verb
from hubbub_broker.files.disk import unless_full
from hubbub_broker.state import State
from hubbub_broker.state.limits import Limit, Limits, Permit, Terms
from hubbub_broker.state.line import wait_key
from hubbub_broker.state.locks import LockRequest
from hubbub_broker.state.table import PERMIT
from hubbub_broker.verbs.arguments import lease_ms
from hubbub_broker.verbs.locks import refuse_as_closed, wait_in_line
from hubbub_broker.verbs.once import once
from hubbub_broker.verbs.state import check_changeable, must_pause

_PAGE_LIMITS = 500
# In a limit's line, all want the same thing, and only their permits tell them apart.
_ROOM = "room"
_ALL = [LockName(".", "")]
_ANYONE = "anyone"
_EXCESS = "+"  # after a permit's name in the table, for what it cost beyond its estimate


def _line_of(channel: str, name: str) -> str:
    return f"{channel}/{name}"


def _entry_of(permit: bytes) -> str:
    if not 0 < len(permit) <= MAX_PERMIT_ID_BYTES:
        raise bad_request(f"permit has 1 to {MAX_PERMIT_ID_BYTES} bytes, not {len(permit):,}")
    return PERMIT + permit.hex()


def _is_ready(state: State, request: Request, now: int) -> bool:
    """Do a slice of any work that must come before a request, and return whether none is left."""
    return not (state.is_loading and must_pause(state, request)) and state.limits.catch_up(now)


@verb("limit")
def take_permit(
    broker: Broker,
    request: Request,
    *,
    channel: str,
    name: str,
    permit: bytes,
    rate: float | None = None,
    per: float = 1,
    concurrency: int | None = None,
    cost: float = 1,
    lease: float = 30,
    timeout: float = 0,
    place: int | None = None,
) -> dict[str, int] | Park:
    """A request that must wait is first given a `place`. It waits when it comes back with that."""
    check_limit_name(name)
    check_terms(rate, per, concurrency, cost)
    entry, length, lines = _entry_of(permit), lease_ms(lease), broker.lines
    if (_ANYONE, permit) in lines.withdrawn:
        raise bad_request("this request for a permit has been withdrawn")
    line_name = _line_of(channel, name)
    if place is None:
        target = broker.store.get_or_create(channel)
    else:
        lines.come_back(line_name, place)
        request.undo = lambda _: lines.drop(line_name, place)
        target = broker.store.find(channel) or refuse_as_closed(channel)
    if not _is_ready(target.state, request, now := now_ms()):
        return PAUSE
    limits, line = target.state.limits, lines.get(line_name)
    terms = (rate, None if rate is None else per, concurrency)
    own = line.places.get((_ANYONE, permit)) if line and place is None else place
    # The extra millisecond is the one that `now` has begun.
    counts_until = 0 if rate is None else now + ceil(per * 1000) + 1
    granted = Permit(0, name, cost, counts_until, now + length if concurrency else 0)
    earlier = target.state.table.get(entry)
    if earlier and earlier.limit != name:
        raise bad_request("this permit belongs to another limit")
    if earlier and _still_covers(earlier, granted, now):
        # A caller who repeats a grant has not used it yet, so it counts from now if it can.
        with unless_full():
            limits.store(name, {entry: granted}, now)
    else:
        check_changeable(target)
        if earlier:  # it has lapsed, and so is judged again, at the head of the line
            limits.store(name, {entry: None}, now)
        limit = limits.get(name)
        ahead = line.twin_ahead(_asked(permit), own) if line and not earlier else None
        if ahead is not None or not limit.admits(terms, cost, now):
            if not timeout:
                raise _limited(name, limit, terms, now, is_behind=ahead is not None)
            seconds = (limit.next_change(now) - now) / 1000
            obstacle, alarm = (_ROOM, seconds) if ahead is None else (ahead, inf)
            return wait_in_line(
                broker, line_name, _asked(permit), place, timeout, obstacle, False, alarm
            )
        limits.store(name, {entry: granted}, now, terms)
    if own is not None:
        lines.leave(line_name, own)
    request.undo = partial(_take_back, broker, channel, name, entry)
    return {"granted_at": now}


def _still_covers(earlier: Permit, wanted: Permit, now: int) -> bool:
    """Whether an earlier grant still has all the room that its repeat asks for."""
    return (
        earlier.cost >= wanted.cost
        and (earlier.counts_until > now or not wanted.counts_until)
        and (earlier.lease_ends > now or not wanted.lease_ends)
    )


def _asked(permit: bytes) -> LockRequest:
    return LockRequest(_ALL, _ANYONE, permit, False)


def _limited(name: str, limit: Limit, terms: Terms, now: int, *, is_behind: bool) -> Refused:
    rate, per, concurrency = terms
    if now < limit.paused_until:
        cause = f"is paused for another {(limit.paused_until - now) / 1000:g} s"
    elif concurrency and len(limit.holders) >= concurrency:
        cause = f"has all of its {concurrency} place(s) taken"
    elif is_behind:
        cause = "has earlier waiters, who come first"
    else:
        cause = f"has used {limit.used:g} of its {rate:g} in {per:g} s"
    return Refused("limited", f"the limit {name!r} {cause}")


def _take_back(broker: Broker, channel: str, name: str, entry: str, _: HubbubError | None) -> None:
    """Undo a grant that nobody has heard of."""
    limits = broker.store.get(channel).state.limits
    while not limits.catch_up(now_ms()):
        pass
    _change(broker, channel, limits, name, {entry: None})


def _change(
    broker: Broker, channel: str, limits: Limits, name: str, permits: dict[str, Permit | None]
) -> None:
    limits.store(name, permits, now_ms())
    if line := broker.lines.get(_line_of(channel, name)):
        line.wake_behind([_ROOM])


def _limits_of(broker: Broker, request: Request, channel: str) -> Limits | Park | None:
    """None if the channel is missing, and PAUSE if its limits have yet to catch up."""
    if (target := broker.store.find(channel)) is None:
        return None
    return target.state.limits if _is_ready(target.state, request, now_ms()) else PAUSE


@verb("renew_permit")
def renew_permit(
    broker: Broker, request: Request, *, channel: str, name: str, permit: bytes, lease: float
) -> dict[str, int] | Park:
    entry, now = _entry_of(permit), now_ms()
    lease_ends = now + lease_ms(lease)
    if isinstance(limits := _limits_of(broker, request, channel), Park):
        return limits
    if not limits or not (held := limits.find(entry, name)) or held.lease_ends <= now:
        raise Refused("lease_lost", f"this place in {name!r:.200} has lapsed or been returned")
    _change(broker, channel, limits, name, {entry: held._replace(lease_ends=lease_ends)})
    return {"lease_ends": lease_ends}


@verb("return_permit")
def return_permit(
    broker: Broker,
    request: Request,
    *,
    channel: str,
    name: str,
    permit: bytes,
    unused: bool = False,
) -> Park | None:
    """Free a permit's place. One that is `unused` also leaves the line, and no longer counts."""
    entry, line_name = _entry_of(permit), _line_of(channel, name)
    if unused:
        broker.lines.note_withdrawal(_asked(permit))
        line = broker.lines.get(line_name)
        if line and (place := line.places.get((_ANYONE, permit))) is not None:
            while parked := broker.parking.first(wait_key(line_name, place)):
                broker.parking.remove(parked)
            broker.lines.leave(line_name, place)
    if isinstance(limits := _limits_of(broker, request, channel), Park):
        return limits
    if limits and (held := limits.find(entry, name)):
        kept = held._replace(lease_ends=0) if held.counts_until and not unused else None
        if kept != held:
            _change(broker, channel, limits, name, {entry: kept})
    return None


@verb("settle")
def settle(
    broker: Broker,
    request: Request,
    *,
    channel: str,
    name: str,
    permit: bytes,
    estimate: float,
    cost: float,
    per: float = 1,
) -> Park | None:
    """What a permit cost less than its `estimate` is free at once. An excess counts from now."""
    check_limit_name(name)
    check_amount("cost", cost)
    check_amount("per", per, MAX_PERIOD_SECONDS)
    entry = _entry_of(permit)
    if not isinstance(limits := _limits_of(broker, request, channel), Limits):
        return limits
    changes: dict[str, Permit | None] = {}
    if (held := limits.find(entry, name)) and held.cost != min(cost, estimate):
        changes[entry] = held._replace(cost=min(cost, estimate))
    if (other := broker.store.get(channel).state.table.get(entry + _EXCESS)) is not None:
        if other.limit != name:
            raise bad_request("this permit belongs to another limit")
        changes[entry + _EXCESS] = None
    if cost > estimate:
        until = now_ms() + ceil(per * 1000) + 1
        changes[entry + _EXCESS] = Permit(0, name, cost - estimate, until, 0)
    if changes:
        _change(broker, channel, limits, name, changes)
    return None


@verb("pause")
@once()
def pause(
    broker: Broker, request: Request, *, channel: str, name: str, seconds: float
) -> dict[str, int] | Park:
    check_limit_name(name)
    check_amount("seconds", seconds, MAX_PERIOD_SECONDS)
    target = broker.store.get_or_create(channel)
    if not _is_ready(target.state, request, now := now_ms()):
        return PAUSE
    check_changeable(target)
    return {"paused_until": target.state.limits.pause(name, now + ceil(seconds * 1000), now)}


@verb("limits")
def list_limits(
    broker: Broker, request: Request, *, channel: str, after: str = ""
) -> dict[str, Any] | Park:
    if isinstance(limits := _limits_of(broker, request, channel), Park):
        return limits
    now, page = now_ms(), []
    in_use = limits.in_use if limits else {}
    for name in sorted(name for name in in_use if name > after)[:_PAGE_LIMITS]:
        limit, line = in_use[name], broker.lines.get(_line_of(channel, name))
        rate, per, concurrency = limit.terms
        page.append(
            {
                "name": name,
                "rate": rate,
                "per": per,
                "concurrency": concurrency,
                "used": limit.used,
                "held": len(limit.holders),
                "waiting": len(line.waiters) if line else 0,
                "paused_until": limit.paused_until if now < limit.paused_until else None,
            }
        )
    return {"limits": page, "more": len(page) == _PAGE_LIMITS}
