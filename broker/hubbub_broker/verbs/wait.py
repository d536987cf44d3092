"""`wait`: one request that moves cursors, joins channels, waits, returns pages and leaves."""

import math
from collections.abc import Generator, Hashable, Iterator, Sequence
from itertools import islice
from time import monotonic
from typing import Any

from hubbub.errors import bad_request
from hubbub_broker.channels import addressing, spent
from hubbub_broker.channels.channel import Channel
from hubbub_broker.channels.deferred import Deferred
from hubbub_broker.channels.family_news import FamilyNews
from hubbub_broker.core.broker import Broker
from hubbub_broker.core.events import events_for
from hubbub_broker.core.parking import change_of
from hubbub_broker.core.presence import Listener
from hubbub_broker.core.requests import (
    PAUSE,
    RUN_AGAIN,
    WORK_SECONDS,
    Park,
    Request,
    explain,
    verb,
)
from hubbub_broker.verbs import joining
from hubbub_broker.verbs.read import DEFAULT_PAGE_BYTES, MAX_PAGE_BYTES, fill_page, mark_for_me

Pages = dict[str, dict[str, Any]]

# An answer has pages of at most this many members, or of fewer if its caller has a budget.
_MOST_MEMBERS = 2000
_MOST_MEMBERS_IN_TURN = 32
_MOST_SEARCHERS = 10_000  # in one channel


@verb("wait")
def wait(
    broker: Broker,
    request: Request,
    *,
    channels: dict[str, Any],
    patterns: dict[str, Any] | None = None,
    members: dict[str, Any] | None = None,
    closed_after: int | None = None,
    token: str | None = None,
    alias: str | None = None,
    timeout: float = 0,
    commit: dict[str, Any] | None = None,
    reader: bytes | None = None,
    resume: dict[str, Any] | None = None,
    stored: list[str] | None = None,
    human: bool = False,
    include_own: bool = False,
    for_me: bool = False,
    limit: int | None = None,
    max_bytes: int = DEFAULT_PAGE_BYTES,
    stay: bool = False,
) -> Generator[Park, None, Pages]:
    """Return a page for each channel, once one has news. The caller is present while it waits."""
    if for_me and alias is None:
        raise bad_request("for_me needs an alias")
    listener = joining.new_listener(broker, request, token, alias, reader, human)
    listener.id = id = (listener.owner, reader or token or request.ref)
    listener.waits = True
    starts = patterns and _pattern_starts(patterns)
    if starts and members:
        yield from _add_members(starts, members)
    pages = yield from joining.join(
        broker, listener, channels, patterns, resume, stored or (), commit or {}
    )
    if token is not None:
        joining.check_token(broker, request, token)  # its subscriber may have gone during a pause
    waiter = Waiter(broker, listener, pages, include_own, for_me, limit, max_bytes)
    if starts:
        waiter.follow(starts, closed_after)
    # A caller that asked for longer will ask again, which renews its lease.
    presence, longest = broker.presence, broker.longest_round
    is_cut_short, seconds, park = timeout > longest, timeout, None
    while not (has_news := waiter.look()):
        if has_news is None:
            listener.is_alerted = True  # if it is not attached yet, nobody else would alert it
            yield PAUSE
        elif seconds and waiter.can_wait:
            if park is None:
                events = waiter.events() if for_me else listener.channels
                events = events if token is None else [*events, token]
                park = Park(id, longest if is_cut_short else seconds, RUN_AGAIN, events)
                request.undo = lambda _: presence.detach(id, listener)
                presence.attach(listener)
            yield park
            if for_me:
                waiter.skip_to_news()
        else:
            break
        if token is not None:
            joining.check_token(broker, request, token)
        if park is not None and not request.number:  # the round is over
            seconds = 0
    is_cut_short = not has_news and (is_cut_short or seconds > 0)
    answer = waiter.answer(waiter.match is None if for_me else is_cut_short)
    if (stay or is_cut_short) and answer:
        presence.attach(listener)
        presence.stay(listener)
        if not stay:
            presence.linger(id, monotonic())
        for page in answer.values():
            page["stays"] = True
    else:
        presence.detach(id)
    return answer


def _pattern_starts(patterns: dict[str, Any]) -> dict[str, int | str]:
    return {joining.fold_pattern(pattern): _checked(start) for pattern, start in patterns.items()}


def _add_members(starts: dict[str, int | str], members: dict[str, Any]) -> Iterator[Park]:
    for count, (name, start) in enumerate(members.items(), 1):
        if type(name) is not str or "*" in name:
            raise bad_request("members maps names of channels to where they start")
        starts[name] = _checked(start)
        if not count % _MOST_MEMBERS:
            yield PAUSE


def _checked(start: int | str) -> int | str:
    if start != "stored" and (type(start) is not int or start < 0):
        raise bad_request("in a wait, a pattern or a member starts at an id or at 'stored'")
    return start


class Waiter:
    """What a `wait` keeps from its arrival until its answer."""

    family: FamilyNews | None = None
    match: tuple[str, int] | None = None  # the message for the alias, and its channel
    _found: tuple[Channel, addressing.Found] | None = None  # the search that gave `match`
    _turn: Sequence[Channel] = ()  # the members with news that the answer has room for
    _deadline = 0.0
    _has_missed = False  # whether a close may have taken messages that the reader has not had

    def __init__(
        self,
        broker: Broker,
        listener: Listener,
        pages: Pages,
        include_own: bool,
        for_me: bool,
        limit: int | None,
        max_bytes: int,
    ) -> None:
        self._broker, self._listener = broker, listener
        self._pages = pages  # of the named channels, each with `since` and `created_at`
        self._skipped = None if include_own else listener.alias_key
        self._addressee = listener.alias_key if for_me else None
        self._limit, self._max_bytes = limit, max_bytes
        self.can_wait = bool(listener.channels)  # whether this round has anything to wait for
        self._sources: dict[str, Channel] = {}  # the named channels, as of the last look
        if not listener.is_alerted:  # then it has not paused, and they are all still loaded
            for name in pages:
                self._sources[name] = broker.store.loaded[name]

    def follow(self, starts: dict[str, int | str], closed_after: int | None) -> None:
        self._closed_after = math.inf if closed_after is None else closed_after
        options = self._skipped, self._addressee
        named, key = [*self._pages], self._listener.alias_key
        self.family = self._broker.families.news(starts, named, key, options)
        self._passed: dict[str, int] = {}  # members with only the alias's own, and their heads
        if self.family.failures:
            self.family.look_again(self.family.failures)

    def events(self) -> Sequence[Hashable]:
        """What wakes a waiter that sleeps until a message is for its alias."""
        for_alias = events_for(self._listener.channels, self._addressee or "")
        return [*for_alias, *map(change_of, self._listener.channels)]

    def skip_to_news(self) -> None:
        """Skip what came before the write that ended the sleep. None of it is for the alias."""
        news = self._broker.news
        for name, channel in self._sources.items():
            if channel.is_loaded:
                self._note_searched(channel, self._pages[name]["since"], news.get(name))

    def look(self) -> bool | None:
        """Return whether there is something to answer with, or None if it needs more time.

        It drops the channels that were closed, and raises `superseded` if a cursor was taken.
        """
        pages, sources, listener = self._pages, self._sources, self._listener
        self._deadline = monotonic() + WORK_SECONDS
        has_news: bool | None = False
        try:
            for name in pages:
                if name not in sources or not sources[name].is_loaded:
                    if not self._find_sources():
                        return None
                    break
            if listener.is_alerted:
                joining.check_still_reader(self._broker, listener, pages)
                listener.is_alerted = False
            for name, channel in sources.items():
                if channel.has_news(since := pages[name]["since"], self._skipped):
                    if since < channel.closed_upto:
                        since = self._note_missed(channel, pages[name])
                        if not channel.has_news(since, self._skipped):
                            continue
                    has_news = self._addressee is None or self._search(channel, since)
                    if has_news is not False:
                        break
            if self.family is not None and has_news is not None:
                has_news = self._look_at_family(self.family, has_news)
            return self._has_missed if has_news is False else has_news
        except Deferred:
            return None

    def _note_missed(self, channel: Channel, page: dict[str, Any]) -> int:
        """Deal with a start that lies in an earlier channel of the name. Return the true start.

        The gap is news only to someone who was reading that channel.
        """
        _, cursor = spent.load_end(self._broker.disk, channel.name, self._listener.alias_key)
        if cursor is not None and channel.name in self._listener.cursors:
            page["since"] = max(page["since"], cursor)
        since: int = page["since"]
        if (since or cursor is not None) and since < channel.closed_upto:
            page["missed"], self._has_missed = channel.closed_upto, True
        return since

    def _find_sources(self) -> bool:
        """Find the named channels, and drop those that were closed. False if time ran out."""
        store, pages = self._broker.store, self._pages
        for name, page in [*pages.items()]:
            was_loaded = name in store.loaded
            if (channel := store.find(name)) and channel.meta.created_at == page["created_at"]:
                self._sources[name] = channel
            else:
                self._has_missed |= page["since"] < store.spent_upto(name)
                del pages[name]
                self._sources.pop(name, None)
                # A channel that was named may now be a member, which takes a new round.
                self.can_wait = bool(pages) and self.family is None
            if not was_loaded and monotonic() > self._deadline:
                return False
        return True

    def _look_at_family(self, family: FamilyNews, has_news: bool) -> bool | None:
        self._turn = ()
        if (closures := self._broker.closures).latest > self._closed_after:
            self._has_missed |= any(closures.after(int(self._closed_after), family.stems))
        if not family.catch_up(self._deadline):
            return None
        if not family.unread:
            return has_news
        is_picky = self._addressee is not None and not has_news
        if is_picky and not (has_match := self._search_family(family)):
            return has_match
        if not self._choose_members(family):
            return None
        return has_news or bool(self._turn)

    def _search(self, channel: Channel, since: int) -> bool | None:
        """Return whether a message after `since` is for the alias, or None if time ran out."""
        position = self._searched_upto(channel, since)
        while position < channel.head:
            batches, upto = channel.read(position, DEFAULT_PAGE_BYTES)
            found = addressing.find_in(
                channel, batches, position, self._addressee or "", self._skipped, self._deadline
            )
            if found.ids:
                self.match, self._found = (channel.name, found.ids[0]), (channel, found)
                return True
            position = upto if found.size == len(batches) else found.upto
            self._note_searched(channel, since, position)
            if monotonic() > self._deadline:
                return None
        return False

    def _searched_upto(self, channel: Channel, since: int) -> int:
        first, last = channel.searched.get((self._addressee, self._skipped), (0, 0))
        return max(since, last) if first <= since else since

    def _note_searched(self, channel: Channel, since: int, upto: int | None) -> None:
        if len(channel.searched) >= _MOST_SEARCHERS:
            channel.searched.clear()
        last = channel.log.last_id if upto is None else upto
        channel.searched[self._addressee, self._skipped] = since, last

    def _member(self, family: FamilyNews, name: str) -> Channel | None:
        """Return a member if it has news, and otherwise take it off the family's list."""
        channel = family.load(name)
        if channel is not None:
            since = family.start_in(channel)
            if channel.has_news(since, self._skipped):
                return channel
            self._passed[name] = channel.head
        family.set_unread(name, 0)
        return None

    def _search_family(self, family: FamilyNews) -> bool | None:
        while family.unsearched:
            for name in [*islice(family.unsearched, _MOST_MEMBERS)]:
                if channel := self._member(family, name):
                    if (has_match := self._search(channel, family.start_in(channel))) is not False:
                        return has_match
                    del family.unsearched[name]
                if monotonic() > self._deadline:
                    return None
        return False

    def _choose_members(self, family: FamilyNews) -> bool:
        """Fill `_turn`. Return False if time ran out before it found any."""
        has_budget = self._limit or self._max_bytes != DEFAULT_PAGE_BYTES
        most = _MOST_MEMBERS_IN_TURN if has_budget else _MOST_MEMBERS
        most = min(most, self._limit or most)
        turn: list[Channel] = []
        self._turn = turn
        while len(turn) < most and len(turn) < len(family.unread):
            for name in [*islice(family.unread, len(turn), most)]:
                if channel := self._member(family, name):
                    turn.append(channel)
                if monotonic() > self._deadline:
                    return bool(turn)
        return True

    def _mark(self, page: dict[str, Any], channel: Channel, key: str) -> None:
        """Add the ids that are for the alias to a page. The search has usually seen them all."""
        if self._found and self._found[0] is channel and self._found[1].upto == page["upto"]:
            page["for_me"] = self._found[1].ids
        else:
            mark_for_me(page, channel, key, self._skipped)

    def answer(self, is_empty: bool) -> Pages:
        """Make the result. Pages past its room, or its time, are left for the caller to pull."""
        answer, sources = self._pages, self._sources
        if (family := self.family) is not None:
            remaining = family.total
            for channel in self._turn:
                answer[channel.name] = {"since": family.start_in(channel)}
                sources[channel.name] = channel
                remaining -= family.unread[channel.name]
                family.unread.move_to_end(channel.name)
            failures = {name: explain(error).message for name, error in family.failures.items()}
            answer["*"] = {"remaining": remaining, "passed": self._passed, "failures": failures}
            if self._broker.closures.latest > self._closed_after:
                answer["*"]["closed"] = True
        room, deadline = 0 if is_empty else MAX_PAGE_BYTES, monotonic() + WORK_SECONDS
        for name, channel in sources.items():
            page, head = answer[name], channel.head
            if room > 0 and page["since"] < head and monotonic() < deadline:
                fill_page(page, channel, self._max_bytes, self._limit)
                if self._addressee is not None:
                    self._mark(page, channel, self._addressee)
                room -= len(page["batches"])
            else:
                page |= {"batches": b"", "upto": page["since"], "head": head, "losses": ()}
        if self.match is not None:
            name, id = self.match
            answer.get(name, answer.get("*", {}))["match"] = name, id
        return answer
