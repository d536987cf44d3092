"""The verbs of locks. `state.locks` decides who may hold one, and `state.line` who is next."""

from datetime import datetime
from functools import partial
from itertools import islice
from math import ceil
from typing import Any, NoReturn

from hubbub.errors import HubbubError, OutcomeUnknown, Refused, bad_request
from hubbub.wire.names import alias_key
from hubbub.wire.state import LockName, lock_name, lock_names
from hubbub_broker.clock import now_ms
from hubbub_broker.core.broker import Broker
from hubbub_broker.core.requests import PAUSE, Park, Request, explain, verb
from hubbub_broker.files.disk import is_full
from hubbub_broker.state.line import Line, Obstacle, wait_key
from hubbub_broker.state.locks import (
    MOST_DELETED_AT_ONCE,
    Found,
    Lock,
    LockRequest,
    Locks,
    is_held_by,
)
from hubbub_broker.state.paths import outermost, overlapping, under
from hubbub_broker.state.table import LOCK, RequestId
from hubbub_broker.verbs.arguments import lease_ms, request_id
from hubbub_broker.verbs.state import (
    PAGE_ENTRIES,
    check_changeable,
    earlier_outcome,
    must_pause,
    outcome_before_removal,
)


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
) -> dict[str, Any] | Park:
    """A request that must wait is first given a `place`. It waits when it comes back with that."""
    alias_key(alias)
    asked = LockRequest(lock_names(names), alias, request_bytes(key, seq), reentrant)
    if (alias, asked.request) in broker.lines.withdrawn:
        raise bad_request("this request for a lock has been withdrawn; use a higher seq")
    length, now = lease_ms(lease), now_ms()
    if place is None:
        target = broker.store.get_or_create(channel)
    else:
        broker.lines.come_back(channel, place)
        request.undo = lambda _: broker.lines.drop(channel, place)
        target = broker.store.find(channel) or refuse_as_closed(channel)
    state = target.state
    if state.is_loading and must_pause(state, request):
        return PAUSE
    locks, line = state.locks, broker.lines.get(channel)
    entry, held, lapsed = locks.survey(asked, now)
    token = _token_of_repeat(asked, held) if held else 0
    if not token:  # the repeat of a grant is a renewal, which an archived channel allows
        check_changeable(target)
    if entry is not None and not timeout:
        raise _locked(locks.longest_obstacle(asked), now)
    if line and not token:
        # The retry of a first request has no `place`, but may have been given one.
        own = line.places.get((alias, asked.request)) if place is None else place
        ahead = twin = line.twin_ahead(asked, own)
        if twin is None and not any(locks.held_by(alias, now)):
            ahead = line.rival_ahead(asked, own)
        if ahead is not None:
            if not timeout:
                raise _comes_first(line.waiters[ahead], asked)
            return wait_in_line(broker, channel, asked, place, timeout, ahead, twin is None)
    if entry is not None:
        lease_left = (locks.lease_ends(entry) - now) / 1000
        return wait_in_line(broker, channel, asked, place, timeout, entry, reentrant, lease_left)
    if len(lapsed) > MOST_DELETED_AT_ONCE:
        locks.sweep(lapsed, now)
        return PAUSE
    is_repeat, token = token, token or broker.versions.take(state.table.newest_loaded)
    try:
        locks.grant(asked, lapsed, token, lease_ends := now + length, now)
    except OSError as error:
        if not is_repeat:
            raise
        lease_ends = _end_of_first_lease(locks, asked, token, now, error)
    if line:
        _note_grant(broker, channel, line, asked, place, held)
    # A grant that nobody hears of is undone, unless the alias held some of it already.
    request.undo = None if held else partial(_take_back, broker, channel, asked, token)
    if reentrant:
        return {"token": token, **locks.renewal(asked)}
    return {"token": token, "lease_ends": lease_ends}


def _end_of_first_lease(
    locks: Locks, asked: LockRequest, token: int, now: int, error: OSError
) -> int:
    """For a repeat that cannot be stored. A refusal would say that the caller holds nothing."""
    held = [locks.at(path, now) for _, path in asked.names]
    ends = [each.lease_ends for each in held if each and each.token == token]
    if not is_full(error) or len(ends) < len(held):
        message = f"the lock was granted, and cannot be renewed: {explain(error).message}"
        raise OutcomeUnknown("outcome_unknown", message) from None
    return min(ends)


def refuse_as_closed(channel: str) -> NoReturn:
    raise Refused("closed", f"channel {channel!r} was closed")


def request_bytes(key: bytes | None, seq: int) -> bytes:
    return key + seq.to_bytes(8) if key is not None and request_id(key, seq) else b""


def _token_of_repeat(asked: LockRequest, held: Found) -> int:
    return next((each.token for each in held.values() if asked.is_repeat_of(each)), 0)


def wait_in_line(
    broker: Broker,
    channel: str,
    asked: LockRequest,
    place: int | None,
    timeout: float,
    obstacle: Obstacle,
    is_hopeful: bool,
    lease_left: float | None = None,
) -> dict[str, int] | Park:
    """Put a request in line. One that has no place yet is told its place, and must come back."""
    if place is None:
        line = broker.lines.get(channel)
        place = (line and line.places.get((asked.alias, asked.request))) or broker.versions.take(0)
        broker.lines.admit(channel, place, asked).stand(place, asked, obstacle, is_hopeful)
        return _keep_place(broker, channel, place)
    line = broker.lines.admit(channel, place, asked)
    if line.stand(place, asked, obstacle, is_hopeful) and lease_left is not None:
        broker.wake_after(wait_key(channel, place), lease_left)
    return Park(wait_key(channel, place), timeout, partial(_keep_place, broker, channel, place))


def _keep_place(broker: Broker, channel: str, place: int) -> dict[str, int]:
    broker.lines.keep_place(channel, place, now_ms())
    return {"place": place}


def _note_grant(
    broker: Broker, channel: str, line: Line, asked: LockRequest, place: int | None, held: Found
) -> None:
    if place is None:
        place = line.places.get((asked.alias, asked.request))
    if place is not None:
        broker.lines.leave(channel, place)
    line.wake_behind(held)  # their leases may now end sooner
    line.note_grant(asked.alias)


def _release(
    broker: Broker,
    channel: str,
    locks: Locks,
    held: Found,
    request: RequestId | None,
    now: int,
    count: int = 0,
) -> None:
    if held:
        locks.release(held, request, count or len(held), now)
        if line := broker.lines.get(channel):
            line.wake_behind(held)


def _take_back(
    broker: Broker, channel: str, asked: LockRequest, token: int, _: HubbubError | None
) -> None:
    locks, now = broker.store.get(channel).state.locks, now_ms()
    held = locks.of_grant(asked.names, asked.alias, token, now)
    _release(broker, channel, locks, held, None, now)


def _comes_first(waiter: LockRequest, asked: LockRequest) -> Refused:
    wanted = sorted(each.path for each in asked.names)
    name = next((name for name, path in waiter.names if overlapping(wanted, path)), ".")
    message = f"{waiter.alias} is waiting for {name!r}, and comes first"
    return Refused("locked", message, name=name, holder=waiter.alias, lease_ends=None)


def _locked(obstacle: Lock, now: int) -> Refused:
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
) -> dict[str, int] | Park:
    wanted, now = lock_names(names), now_ms()
    lease_ends, target = now + lease_ms(lease), broker.store.find(channel)
    if target and target.state.is_loading and must_pause(target.state, request):
        return PAUSE
    held = target.state.locks.of_grant(wanted, alias, token, now) if target else {}
    if target is None or len(held) < len(wanted):
        raise Refused("lease_lost", f"the lock with token {token} has lapsed or been unlocked")
    target.state.locks.renew(held, lease_ends)
    if line := broker.lines.get(channel):
        line.wake_behind(name for name, each in held.items() if each.lease_ends > lease_ends)
    return {"lease_ends": lease_ends}


@verb("unlock")
def unlock(
    broker: Broker,
    request: Request,
    *,
    channel: str,
    names: list[str],
    alias: str,
    token: int | None = None,
    key: bytes | None = None,
    seq: int = 0,
) -> dict[str, int] | Park:
    """Release one grant's names or, with no `token`, all that the alias holds under the names."""
    alias_key(alias)
    wanted, id, now = lock_names(names), request_id(key, seq), now_ms()
    store = broker.store
    if channel in store.outcomes.carried_from and (
        count := outcome_before_removal(broker, channel, id)
    ):
        return {"unlocked": count}
    target = store.find(channel)
    if target is None:
        return {"unlocked": 0}
    state = target.state
    if state.is_loading and must_pause(state, request):
        return PAUSE
    if count := earlier_outcome(broker, state, id):
        return {"unlocked": count}
    locks = state.locks
    if token is not None:
        held = locks.of_grant(wanted, alias, token, now)
        _release(broker, channel, locks, held, id, now)
        return {"unlocked": len(held)}
    # Very many are released in portions. The last one records the request's outcome.
    left, count = request.progress or ([*_held_under(locks, wanted, alias, now).items()], 0)
    held = locks.unchanged(left[-MOST_DELETED_AT_ONCE:])
    left, count = left[:-MOST_DELETED_AT_ONCE], count + len(held)
    _release(broker, channel, locks, held, None if left else id, now, count)
    request.progress = left, count
    return PAUSE if left else {"unlocked": count}


def _held_under(locks: Locks, names: list[LockName], alias: str, now: int) -> Found:
    """Refuses a name that is another's lock, so that the caller does not think it is now free."""
    held: Found = {}
    for path in outermost(names):
        held |= {name: each for name, each in locks.live(now, path) if is_held_by(each, alias)}
    entries = list(held)  # in order
    for _, path in names:
        if path and not under(entries, LOCK + path) and (other := locks.at(path, now)):
            raise _locked(other, now)
    return held


@verb("withdraw")
def withdraw(
    broker: Broker, request: Request, *, channel: str, alias: str, key: bytes, seq: int
) -> Park | None:
    """Undo the `lock` that had this `key` and `seq`, for a caller who has stopped waiting."""
    alias_key(alias)
    asked, line = LockRequest([], alias, request_bytes(key, seq), False), broker.lines.get(channel)
    if asked.request:
        broker.lines.note_withdrawal(asked)
    if (target := broker.store.find(channel)) is None:
        return None  # a close has taken whatever was granted
    state, now = target.state, now_ms()
    if state.is_loading and must_pause(state, request):
        return PAUSE
    if line and (place := line.places.get((alias, asked.request))) is not None:
        # Its request may still be parked, if the end of its connection has not been noticed.
        while parked := broker.parking.first(wait_key(channel, place)):
            broker.parking.remove(parked)
        broker.lines.leave(channel, place)
    held = {
        name: each
        for name, each in state.locks.held_by(alias, now)
        if asked.is_repeat_of(each) and not each.was_held
    }
    _release(broker, channel, state.locks, held, None, now)
    return None


@verb("locks")
def locks(
    broker: Broker, request: Request, *, channel: str, after: str | None = None
) -> dict[str, Any] | Park:
    source, now = broker.store.find(channel), now_ms()
    start = "" if after is None else LOCK + lock_name(after).path
    if source is None:
        return {"locks": [], "more": False}
    if source.state.is_loading and must_pause(source.state, request):
        return PAUSE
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
