"""`news`, which says what an alias has yet to hear of, and `shown`. `concerns` has the rules."""

import math
from bisect import bisect_left
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from time import monotonic
from typing import Any

from hubbub.errors import HubbubError, bad_request
from hubbub.wire.names import alias_key
from hubbub.wire.patterns import patterns_over
from hubbub.wire.records import unpack
from hubbub_broker.channels.channel import Channel
from hubbub_broker.channels.deferred import Deferred
from hubbub_broker.channels.glance import Glance
from hubbub_broker.clock import now_ms
from hubbub_broker.concerns import Work, jobs, messages, questions
from hubbub_broker.core import rights
from hubbub_broker.core.agents import Hook
from hubbub_broker.core.broker import Broker
from hubbub_broker.core.parking import change_of
from hubbub_broker.core.requests import PAUSE, RUN_AGAIN, WORK_SECONDS, Park, Request, verb
from hubbub_broker.invitation import READ, WORK
from hubbub_broker.queues.entries import route_of
from hubbub_broker.verbs.jobs import listing

Fields = dict[str, Any]
Pausing = Generator[Park, None, Fields]

_PAGE_SECONDS = 0.25
_PAGE_CHANNELS = 200  # that have something to report
_MOST_JOBS_SEARCHED = 200
# A waiting request looks again after a write to any channel, but only this often in one tick. So
# a quiet broker answers at once, and in a busy one the waiter does not slow every send.
_LOOKS_PER_TICK = 8
_REST_SECONDS = 0.25
# How long a hook still counts after a round of its waiting, and after a look during a turn.
_BETWEEN_ROUNDS_MS = 2000
_BETWEEN_TOOLS_MS = 120_000


@verb("news")
def news(
    broker: Broker,
    request: Request,
    *,
    alias: str,
    after: dict[str, Any] | None = None,
    told: list[str] | None = None,
    for_me: bool = False,
    hook: str | None = None,
    start: str = "",
    timeout: float = 0,
) -> Pausing:
    """Leaves out the ids up to those in `after`, and whatever has a mark that is in `told`.

    With a timeout it waits, and looks only at loaded channels, since a write loads a channel.
    """
    if not all(type(id) is int for id in (after or {}).values()):
        raise bad_request("after maps names of channels to ids")
    if not all(type(mark) is str for mark in told or ()):
        raise bad_request("told lists marks, which are strings")
    if hook not in (None, "asleep", "working"):
        raise bad_request(f"hook must be 'asleep' or 'working', not {hook!r:.80}")
    look = Look(broker, request, after or {}, told or (), for_me, hook is not None)
    seconds = min(timeout, broker.longest_round)
    if hook is not None:
        _note_hook(broker, request, alias, seconds if hook == "asleep" else None)
    if seconds:
        page = yield from _wait(broker, request, look, seconds)
    else:
        page = look.with_removed(
            (yield from page_of(broker, request, start, look.may_have_news, look.at)), start
        )
    if hook == "asleep" and page["channels"]:
        _note_hook(broker, request, alias, None)
    return page


def _note_hook(broker: Broker, request: Request, alias: str, sleeps_for: float | None) -> None:
    agents, key, now = broker.agents, alias_key(alias), now_ms()
    if sleeps_for is None or key not in agents.by_key:
        agents.check_in(alias, now)
    if sleeps_for is None:
        hook = Hook(False, now + _BETWEEN_TOOLS_MS)
    else:
        hook = Hook(True, now + int(sleeps_for * 1000) + _BETWEEN_ROUNDS_MS)
    agents.hooks[key] = hook

    def forget(_: object) -> None:
        if agents.hooks.get(key) is hook:
            del agents.hooks[key]

    request.undo = forget


def _wait(broker: Broker, request: Request, look: "Look", seconds: float) -> Pausing:
    store, deadline = broker.store, monotonic() + seconds
    wait_key, looked_at, looks = request, -math.inf, 0
    while True:
        names = [
            name
            for name, channel in store.loaded.items()
            if channel.used_at >= looked_at or name in look.queues
        ]
        if rights.limits_of(request):
            names = rights.visible(request, sorted(names), READ, WORK)
        looks, looked_at = looks + 1 if looked_at == store.now else 1, store.now
        look.next_change = math.inf
        page = yield from _visit(broker, names, look.may_have_news, look.at, math.inf)
        if look.with_removed(page, "")["channels"] or (seconds := deadline - monotonic()) <= 0:
            return page | {"next": None}
        if look.next_change < math.inf:
            broker.wake_after(wait_key, max((look.next_change - now_ms()) / 1000, 0.01))
        if looks > _LOOKS_PER_TICK:
            broker.wake_after(wait_key, _REST_SECONDS)
        events = (
            ["*", *look.queues, *map(change_of, look.queues)] if looks <= _LOOKS_PER_TICK else []
        )
        yield Park(wait_key, seconds, RUN_AGAIN, events)
        if not request.number:  # the round is over
            return page


def page_of(
    broker: Broker,
    request: Request,
    start: str,
    may_matter: Callable[[str, Glance], bool],
    look: Callable[[Channel], Work[Fields]],
) -> Pausing:
    """Return `{channels, next}`: what `look` finds in each channel, from the name `start` on.

    It visits the channels that the caller may read or work on, so `look` must tell the two apart.
    A channel that is at rest is loaded only if `may_matter` says so of its glance.
    """
    names = rights.visible(request, broker.store.names, READ, WORK)
    names = names[bisect_left(names, start) :]
    return _visit(broker, names, may_matter, look, monotonic() + _PAGE_SECONDS)


def _visit(
    broker: Broker,
    names: list[str],
    may_matter: Callable[[str, Glance], bool],
    look: Callable[[Channel], Work[Fields]],
    deadline: float,
) -> Pausing:
    found: Fields = {}

    def in_channel(name: str) -> Work[None]:
        store = broker.store
        while store.exists(name):
            try:
                glance = store.glance(name)
                if glance is not None and not may_matter(name, glance):
                    return
                # To look at a loaded channel is no use of it, or a waiter would keep all loaded.
                channel = store.loaded.get(name) or store.keep_loaded(name)
            except Deferred:
                yield
                continue
            steps = look(channel)
            try:
                while channel.is_loaded:  # after a pause it may not be, and the look starts over
                    next(steps)
                    yield
            except StopIteration as end:
                if end.value:
                    found[name] = end.value
                return

    pause_at = monotonic() + WORK_SECONDS
    for name in names:
        if name != names[0] and (monotonic() > deadline or len(found) >= _PAGE_CHANNELS):
            return {"channels": found, "next": name}
        with suppress(OSError, HubbubError):  # one bad channel must not hide the others
            for _ in _then_yield(in_channel(name)):
                if monotonic() > pause_at:
                    yield PAUSE
                    pause_at = monotonic() + WORK_SECONDS
    return {"channels": found, "next": None}


def _then_yield(work: Work[None]) -> Work[None]:
    yield from work
    yield


class Look:
    """One request's search for an alias's news."""

    def __init__(
        self,
        broker: Broker,
        request: Request,
        after: dict[str, int],
        told: Iterable[str] = (),
        for_me: bool = False,
        is_hook: bool = False,
    ) -> None:
        self._broker, self._request, self._agents = broker, request, broker.agents
        self._key, self._after = alias_key(request.arguments["alias"]), after
        self._told, self._for_me, self._is_hook = set(told), for_me, is_hook
        # The queues that it has a part in. They change without a write, and with time alone.
        # Those that it works for are watched from the start, since they may be at rest.
        agent = self._agents.by_key.get(self._key)
        self.queues = {name for name, group in agent.enrolments if group} if agent else set()
        self.next_change = math.inf

    def may_have_news(self, name: str, glance: Glance) -> bool:
        key, agents = self._key, self._agents
        if glance.backlogs is None or glance.cursors is None or agents.groups(key, name):
            return True
        if glance.held_until is not None and key in glance.cursors:
            return True
        if key not in glance.cursors and agents.reads(key, (name, *patterns_over(name))):
            return self._after.get(name, 0) < glance.head
        since, head = glance.backlogs.get(key, (0, 0))
        return max(since, self._after.get(name, 0)) < head

    def with_removed(self, page: Fields, start: str) -> Fields:
        """Add to a page the jobs that went with their channels, which may exist no more."""
        for name, events in self._agents.removed.get(self._key, {}).items():
            untold = [each for each in events if each["mark"] not in self._told]
            is_visible = any(rights.may(self._request, right, name) for right in (READ, WORK))
            if (
                untold
                and is_visible
                and start <= name
                and (page["next"] is None or name < page["next"])
            ):
                page["channels"].setdefault(name, {}).setdefault("events", []).extend(untold)
        return page

    def at(self, channel: Channel) -> Work[Fields]:
        """Return those of `messages` with `upto`, `jobs` and `events` that the channel has."""
        key, name, found = self._key, channel.name, Fields()
        after = self._after.get(name, 0)
        if may_read := rights.may(self._request, READ, name):
            tally = yield from messages.count(self._agents, channel, key, after, self._for_me)
            if tally.messages:
                found |= tally._asdict()
        groups = self._agents.groups(key, name)
        if not (groups or (channel.meta.has_groups and channel.knows(key))):
            return found
        self.queues.add(name)
        while not channel.load_queues():
            yield
        waiting = []
        for group in () if channel.meta.archived else groups:
            waiting += yield from self._claimable(channel, group)
        events = jobs.losses(channel, key, groups, now_ms())
        shown = self._agents.shown(key, name)
        if may_read and key in channel.ledger.senders:
            events |= jobs.failures(channel, key, (yield from questions.open_in(channel)), shown)
        fresh = [x | {"mark": f"{name} {mark}"} for mark, x in events.items() if mark not in shown]
        for kind, items in (("jobs", waiting), ("events", fresh)):
            if untold := [each for each in items if each["mark"] not in self._told]:
                found[kind] = untold
        self.next_change = min(self.next_change, jobs.next_change(channel))
        return found

    def _claimable(self, channel: Channel, group: str) -> Work[list[Fields]]:
        """The count of a group's jobs that the alias could claim, with a mark that follows them."""
        find = self._broker.store.get
        while (steps := listing(find(channel.name), group, _MOST_JOBS_SEARCHED, [])) is None:
            yield
        listed = yield from steps
        self.next_change = min([self.next_change, *(each["due"] for each in listed["delayed"])])
        held = (x.worker for of, _, x in jobs.held(channel, channel.now_ms()) if of.name == group)
        if self._is_hook and self._key in map(alias_key, filter(None, held)):
            return []  # an agent does one job at a time, and is told of the next when it is free
        total, oldest = listed["counts"]["waiting"], listed["waiting"]
        queue, mine, order_keys = channel.queues.groups.get(group), [], set()
        for job in oldest:
            id, extra = job["id"], _extra_of(channel, job["id"])
            order_key, addressees = route_of(extra)
            # Of the jobs with one order key, only the oldest that is unfinished has its turn.
            line = queue.turns.by_key.get(order_key) if queue and order_key else None
            has_turn = line[0] == id if line else not order_key or order_key not in order_keys
            order_keys.add(order_key)
            if has_turn and (not addressees or self._key in addressees):
                mine.append(f"{id}.{job['attempt']}")
            yield
        if not mine:
            return []
        mark = f"{channel.name} waiting {group} {mine[0]} {mine[-1]}"
        return [{"group": group, "count": total - len(oldest) + len(mine), "mark": mark}]


def _extra_of(channel: Channel, id: int) -> Fields | None:
    for _, (first_id, *_, extras), _ in unpack(channel.batch_with(id, whole=False) or b""):
        return extras[id - first_id] if extras else None
    return None


@verb("shown")
def shown(broker: Broker, request: Request, *, channel: str, alias: str, ids: list[int]) -> None:
    """Note that an alias has seen some messages out of turn, or the failures of its questions."""
    if not all(type(id) is int and id > 0 for id in ids):
        raise bad_request("ids must be whole numbers from 1 up")
    source = broker.store.get(channel)
    broker.agents.note_shown(alias, channel, (id for id in ids if id <= source.head))
