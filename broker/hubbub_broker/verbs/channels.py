"""Verbs that create, describe, archive, close and reset channels."""

import os
from bisect import bisect_right
from collections.abc import Container
from time import monotonic
from typing import Any

from msgpack import unpackb

from hubbub.errors import HubbubError, Refused, bad_request
from hubbub.wire.fields import Extra, check_batch
from hubbub.wire.limits import check_amount
from hubbub.wire.names import alias_key
from hubbub.wire.patterns import stem_of
from hubbub_broker.channels.channel import Channel
from hubbub_broker.channels.expiry import set_limits
from hubbub_broker.channels.meta import Changes
from hubbub_broker.clock import now_ms
from hubbub_broker.core import rights
from hubbub_broker.core.broker import Broker
from hubbub_broker.core.requests import PAUSE, Park, Request, explain, verb
from hubbub_broker.invitation import READ
from hubbub_broker.state.locks import Lock
from hubbub_broker.verbs import relaying
from hubbub_broker.verbs.endings import taking_jobs_away
from hubbub_broker.verbs.once import once
from hubbub_broker.verbs.send import append
from hubbub_broker.verbs.state import must_pause
from hubbub_broker.verbs.workers import workers_of

# One page of a listing ends at whichever comes first.
_LIST_CHANNELS = 500
_LIST_SECONDS = 0.005
_LIST_TOPIC_CHARACTERS = 256 << 10
# How long `occupied` looks at the channels that a new broker has not seen: at a time, and in all.
_VISITING_SECONDS = 0.003
_LONGEST_VISITING_SECONDS = 0.5

_LONGEST_IDLE_SECONDS = 3650 * 86_400

_TOPIC: Extra = {"kind": "topic"}


def _describe(broker: Broker, request: Request, channel: Channel) -> dict[str, Any]:
    description = channel.describe()
    description["subscribers"] = broker.presence.roster(channel.name).count
    if settings := channel.meta.shared:
        description["shared"] = broker.shares.get(channel.name).describe(settings)
        if rights.limits_of(request):  # whoever reaches NATS reaches every shared channel
            description["shared"] = {x: description["shared"][x] for x in ("connected", "lag")}
    return description


def _describe_in_passing(broker: Broker, request: Request, name: str) -> dict[str, Any]:
    """As `_describe`, but from the channel's glance if that can tell."""
    if (glance := broker.store.glance(name)) and glance.description:
        return {**unpackb(glance.description), "subscribers": broker.presence.roster(name).count}
    with broker.store.visit(name) as channel:
        return _describe(broker, request, channel)


@verb("describe")
def describe(broker: Broker, request: Request, *, channel: str) -> dict[str, Any]:
    return _describe(broker, request, broker.store.get(channel))


@verb("list")
def list_channels(broker: Broker, request: Request, *, after: str = "") -> dict[str, Any]:
    names = rights.visible(request, broker.store.names, READ)
    start = bisect_right(names, after)
    deadline, characters = monotonic() + _LIST_SECONDS, 0
    page = []
    for name in names[start : start + _LIST_CHANNELS]:
        try:
            page.append(_describe_in_passing(broker, request, name))
        except (OSError, HubbubError) as error:  # one bad channel must not hide the others
            blank = {"message_count": 0, "last_activity": 0, "archived": False, "topic": None}
            page.append({"name": name, "subscribers": 0, **blank, "error": explain(error).message})
        characters += len(page[-1]["topic"] or "")
        if monotonic() > deadline or characters > _LIST_TOPIC_CHARACTERS:
            break
    return {"channels": page, "more": start + len(page) < len(names)}


@verb("occupied")
def occupied(broker: Broker, request: Request) -> list[str] | Park:
    """Name the channels that have listeners or workers.

    The first time, it may name a queue that nobody works on. `who` then reads its jobs.
    """
    store, began = broker.store, monotonic()
    request.progress = request.progress or began + _LONGEST_VISITING_SECONDS
    while began < request.progress and store.visit_next_due():
        if monotonic() > began + _VISITING_SECONDS:
            return PAUSE
    now = now_ms()
    names = {
        *broker.presence.occupied(),
        *(name for name, each in store.loaded.items() if workers_of(broker, each).total),
        *(name for name, end in store.held_until.items() if end > now and name not in store.loaded),
    }
    for pattern in broker.presence.occupied_patterns():
        names.update(store.names_from(stem_of(pattern)))
    return rights.visible(request, sorted(names), READ)


def _topic_for_repeat(broker: Broker, request: Request) -> str | None:
    """The topic that the channel has now, or else the one that the `open` gave."""
    name = request.arguments["channel"]
    channel = broker.store.find(name) if rights.may(request, READ, name) else None
    return (channel and channel.ledger.topic) or request.arguments.get("topic") or None


@verb("open")
@once(destroys="fresh", unrecorded={"topic": _topic_for_repeat})
def open_channel(
    broker: Broker,
    request: Request,
    *,
    channel: str,
    alias: str = "system",
    topic: str | None = None,
    fresh: bool = False,
    max_turns: int | None = None,
    retain_age: float | None = None,
    retain_bytes: int | None = None,
    expire_after: float | None = None,
) -> dict[str, Any] | Park:
    if request.peer.invitation is not None and (
        fresh or (retain_age, retain_bytes, expire_after) != (None, None, None)
    ):
        raise Refused(
            "forbidden", "only the broker's own machine may use --fresh, or set retention or expiry"
        )
    if expire_after is not None:
        check_amount("expire_after", expire_after, _LONGEST_IDLE_SECONDS)
    alias_key(alias)
    check_batch(request.size, [topic or ""], [_TOPIC], None)
    target = broker.store.get_or_create(channel)
    target.check_writable()
    if fresh:
        relaying.refuse_if_shared(target, "--fresh")
    if expire_after:
        relaying.refuse_if_shared(target, "expiry")
    # If the topic was deferred, the channel has been cleared already.
    outcome: dict[str, Any] = (request.progress or {}) if fresh else {}
    # Several agents may each begin with `open --fresh`; only one that finds nobody there clears.
    if fresh and not outcome and is_loading(target, request):
        return PAUSE
    if fresh and not outcome and (target.log.count or target.state.values.count):
        is_in_use = broker.presence.roster(channel).count or workers_of(broker, target).total
        request.progress = outcome
        outcome["cleared"] = not (is_in_use or _first_lock(target) or _limit_held(target))
        if outcome["cleared"]:
            outcome["snapshot"] = _empty(broker, target, purge=False)
            request.is_in_doubt = True
            target = broker.store.get(channel)
    changes: Changes = {}
    if retain_age is not None:
        changes["retain_age"] = retain_age or None
    if retain_bytes is not None:
        changes["retain_bytes"] = retain_bytes or None
    if expire_after is not None:
        changes |= {"expire_after": expire_after, "used_until": now_ms()}
    if changes and not set_limits(broker.disk, target, changes):
        outcome["warning"] = (
            "the disk is full: these limits apply, and are stored once there is room"
        )
    if max_turns is not None:
        _limit_turns(target, max_turns)
    if not rights.may(request, READ, channel):
        outcome["topic"] = None
    if topic and target.ledger.topic is None:
        append(broker, target, alias, None, 0, [topic], [_TOPIC], staged=True)
        # The log does not count the topic until the staged batch is written.
        outcome["message_count"] = target.log.count + 1
    return _describe(broker, request, target) | outcome


def is_loading(channel: Channel, request: Request) -> bool:
    """Load a slice of a channel's jobs or state, and return whether the request has to pause."""
    try:
        if channel.meta.has_groups and not channel.load_queues():
            return True
        if channel.state.is_loading and must_pause(channel.state, request):
            return True
        return not channel.state.limits.catch_up(now_ms())
    except (OSError, HubbubError):
        return False  # a verb that needs them will meet the error, and a forced removal will not


def _first_lock(channel: Channel, own: Container[int] = ()) -> Lock | None:
    live = channel.state.locks.live(now_ms())
    return next((lock for _, lock in live if lock.token not in own), None)


def _limit_held(channel: Channel) -> str | None:
    """A limit in which a place is held. To forget that place would let in one too many."""
    return next((name for name, each in channel.state.limits.in_use.items() if each.holders), None)


def _refuse_if_held(channel: Channel, does: str, own: Container[int] = ()) -> None:
    if lock := _first_lock(channel, own):
        raise Refused(
            "in_use",
            f"{lock.alias} holds the lock {lock.name!r} in {channel.name!r}; "
            f"--force {does} it all the same",
        )
    if name := _limit_held(channel):
        raise Refused(
            "in_use",
            f"a place of the limit {name!r} is held in {channel.name!r}; "
            f"--force {does} it all the same",
        )


def _limit_turns(channel: Channel, limit: int) -> None:
    """Set the limit, and count turns anew. An unchanged limit does so only once it is reached."""
    is_reached = limit > 0 and channel.ledger.turns >= limit
    if limit != channel.max_turns or is_reached:
        channel.meta.update(max_turns=limit, turns_from=channel.head)
        channel.ledger.restart_turns(channel.head)
    elif channel.meta.max_turns is None:
        channel.meta.update(max_turns=limit)  # stored, so that it wins over a later broker.toml


@verb("archive")
@once()
def archive(
    broker: Broker, request: Request, *, channel: str, archived: bool = True
) -> dict[str, Any]:
    target = broker.store.get(channel)
    relaying.refuse_if_shared(target, "archiving")
    target.meta.update(archived=archived or None)
    broker.wake_all_of(channel)
    return {"channel": channel, "archived": archived}


@verb("close")
@once(destroys=True)
def close(
    broker: Broker,
    request: Request,
    *,
    channel: str,
    force: bool = False,
    purge: bool = False,
    own: list[int] | None = None,
) -> dict[str, Any] | Park:
    """`own` has the tokens of locks that the caller holds, and gives up with the channel."""
    if own and set(map(type, own)) != {int}:
        raise bad_request("own lists the tokens of locks, which are whole numbers")
    target = broker.store.get(channel)
    relaying.refuse_if_shared(target, "close")
    if target.meta.max_turns:  # the next channel of the name would not have it
        rights.require_human(request, "close a channel that has a turn limit")
    if is_loading(target, request):
        return PAUSE
    if not force:
        _refuse_if_held(target, "closes", set(own or ()))
    try:
        with taking_jobs_away(broker, target, "closed"):
            snapshot = broker.store.close_channel(target, purge=purge)
        if snapshot and request.peer.invitation is not None:
            snapshot = os.path.relpath(snapshot)  # a remote caller is not told where the home is
        return {"channel": channel, "snapshot": snapshot}
    finally:  # the channel may be gone even if the disk failed
        broker.wake_all_of(channel)
        for listener in broker.presence.roster(channel).listeners.values():
            if channel in listener.channels:  # a pattern outlives its members
                broker.alert(listener)


@verb("reset", local_only=True)
@once(destroys=True)
def reset(
    broker: Broker, request: Request, *, channel: str, force: bool = False, purge: bool = False
) -> dict[str, Any] | Park:
    target = broker.store.get(channel)
    target.check_writable()
    relaying.refuse_if_shared(target, "reset")
    if is_loading(target, request):
        return PAUSE
    roster = broker.presence.roster(channel)
    if roster.count and not force:
        raise Refused(
            "in_use",
            f"{channel!r} has {roster.count} listener(s) "
            f"({', '.join(roster.aliases()) or 'anonymous'}); --force empties it all the same",
        )
    if not force:
        _refuse_if_held(target, "empties")
    workers = workers_of(broker, target)
    if workers.total and not force:
        raise Refused(
            "in_use",
            f"{channel!r} has {workers.total} worker(s) that hold or await jobs "
            f"({', '.join(workers.aliases) or 'anonymous'}); --force empties it all the same",
        )
    return {"channel": channel, "snapshot": _empty(broker, target, purge=purge)}


def _empty(broker: Broker, channel: Channel, *, purge: bool) -> str | None:
    try:
        with taking_jobs_away(broker, channel, "reset"):
            return broker.store.reset(channel, purge=purge)
    finally:  # the channel may be empty even if the disk failed
        broker.wake_all_of(channel.name)
