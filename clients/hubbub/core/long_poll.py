"""The rounds of one `wait`. Each is one request, which the broker holds until there is news."""

import os
from collections.abc import Mapping
from time import monotonic
from typing import Any, NamedTuple

from hubbub.core import cursors, log, tokens
from hubbub.core.cursors import Start
from hubbub.core.decoding import decode_messages
from hubbub.core.feed import Feed
from hubbub.core.log import LogSpan
from hubbub.core.requests import RANDOM_ID_BYTES
from hubbub.core.retry import (
    GRACE_SECONDS,
    PAUSE_SECONDS,
    READ,
    Retry,
    listen_until,
    raise_unless_away,
)
from hubbub.core.session import Session, WaitLink
from hubbub.errors import HubbubError, Refused, Unavailable
from hubbub.results import Page
from hubbub.steps import Steps, pause
from hubbub.transport import Disconnected

# The broker answers within this long, whatever the timeout.
_ROUND_SECONDS = 20.0
_FULL_ROUND = Retry(repeats=False, listens=True, patience=_ROUND_SECONDS + GRACE_SECONDS)


class FirstRound(NamedTuple):
    """A round that `wait_again` made, and that did not end in the usual way."""

    wait_link: WaitLink
    origins: dict[str, int]
    outcome: dict[str, Any] | HubbubError


def wait_again(
    session: Session, channel: object, deadline: float
) -> Steps[Page | FirstRound | None]:
    """The usual turn of a loop of waits on one channel: one request, which brings the news.

    The result is None if this is no such turn. `LongPoll` takes over from a `FirstRound`.
    """
    if not isinstance(channel, str) or (cursor := session.shown.get(channel)) is None:
        return None
    if (wait_link := session.take_wait_link()) is None:
        return None
    seconds = max(deadline - monotonic(), 0.0)
    arguments = {
        "token": wait_link.token,
        "alias": session.alias,
        "reader": wait_link.reader,
        "channels": {channel: "stored"},
        "commit": {channel: cursor},
        "timeout": seconds,
    }
    try:
        pages = yield from session.call("wait", arguments, _round_of(seconds))
    except HubbubError as error:
        return FirstRound(wait_link, {channel: cursor}, error)
    except BaseException:
        wait_link.link.close()
        raise
    page = pages[channel]
    since, head = page["since"], page["head"]
    if page["upto"] == head and "stays" not in page:
        messages, missing, last_id = decode_messages(
            channel, page["batches"], since, session.alias_key
        )
        if messages and not missing and last_id == head:
            session.shown[channel] = wait_link.cursors[channel] = head
            session.keep_wait_link(wait_link)
            return Page(messages, {channel: head}, 0, [])
    session.shown.committed(channel, cursor)
    return FirstRound(wait_link, {channel: cursor}, pages)


def _round_of(seconds: float) -> Retry:
    if seconds >= _ROUND_SECONDS:
        return _FULL_ROUND
    return Retry(repeats=False, listens=True, patience=seconds + GRACE_SECONDS)


class LongPoll:
    """For one caller, who calls `next` until it has what it wants, and then `close`."""

    def __init__(
        self,
        session: Session,
        starts: Mapping[str, Start],
        include_own: bool,
        human: bool,
        max_bytes: int | None,
        first_round: FirstRound | None,
    ) -> None:
        self._first_round = first_round
        self._session = session
        self._starts = starts
        self._include_own, self._human, self._max_bytes = include_own, human, max_bytes
        self.skip_sender = None if include_own else session.alias_key
        self.stored = cursors.stored_channels(session, starts)
        # By channel: the id after which the wait began, and the last id that it has seen.
        self.origins: dict[str, int] = {}
        self.positions: dict[str, int] = {}
        self.warnings: list[str] = []
        self.reader = b""
        self.stays = False  # whether the last answer left the caller in `who`
        self._created_at: dict[str, int] = {}
        self._wait_link: WaitLink | None = None
        # From when the origins are known, a broker that is away is waited for and is no error.
        self.has_begun = False
        self._feed: Feed | None = None  # used only with a broker that lacks the verb `wait`

    def next(self, deadline: float, stay: bool) -> Steps[dict[str, LogSpan] | None]:
        """Return what follows `positions` in each open channel, once there is news or time is up.

        The result is None if the broker is away at the deadline. With `stay`, the caller remains in
        `who` until its next round.
        """
        session = self._session
        while True:
            try:
                if session.broker_can_wait:
                    pages = yield from self._ask(deadline, stay)
                else:
                    pages = yield from self._ask_older_broker(deadline)
                return self._decode(pages)
            except Refused as refusal:
                if refusal.code == "unsupported" and session.broker_can_wait:
                    session.broker_can_wait = False
                elif refusal.code != "not_subscribed":
                    raise
                self.hang_up()
            except (Disconnected, Unavailable) as cause:
                self.hang_up()
                raise_unless_away(cause)
                if not self.has_begun:
                    raise
                if monotonic() >= deadline:
                    return None
                yield from pause(PAUSE_SECONDS)

    def _ask(self, deadline: float, stay: bool) -> Steps[dict[str, Any]]:
        if self._first_round is not None:
            (self._wait_link, self.origins, outcome), self._first_round = self._first_round, None
            self.reader, self.has_begun = self._wait_link.reader, True
            if isinstance(outcome, HubbubError):
                raise outcome
            return outcome
        session = self._session
        wait_link = self._wait_link or session.take_wait_link()
        if wait_link is None:
            if self.has_begun:
                link, token = yield from tokens.subscribe_again(session.dialer, (), deadline)
            else:
                link, token = yield from tokens.subscribe(session.dialer, ())
            wait_link = WaitLink(link, token, self.reader or os.urandom(RANDOM_ID_BYTES))
        self._wait_link = wait_link
        self.reader = self.reader or wait_link.reader
        arguments: dict[str, Any] = {"token": wait_link.token, "alias": session.alias}
        arguments["reader"] = self.reader
        shown = session.shown.among(self._starts)
        if self._created_at:
            arguments.update(channels=self.positions, resume=self._created_at, stored=self.stored)
        else:
            arguments.update(channels=self._starts, commit=shown)
            self.has_begun = self.has_begun or self._guess_origins(wait_link.cursors)
        if stay:
            arguments["stay"] = True
        if self._human:
            arguments["human"] = True
        if self._include_own:
            arguments["include_own"] = True
        if self._max_bytes is not None:
            arguments["max_bytes"] = min(self._max_bytes, log.SPAN_BYTES)
        retry = READ
        if self.has_begun:
            seconds = max(deadline - monotonic(), 0)
            arguments["timeout"] = seconds
            retry = _round_of(seconds)
        pages: dict[str, Any] = yield from session.call("wait", arguments, retry)
        if "commit" in arguments:
            for name, cursor in shown.items():
                session.shown.committed(name, cursor)
        return pages

    def _guess_origins(self, last_cursors: Mapping[str, int]) -> bool:
        """The first round may block only if a lost answer would not leave the start unknown."""
        for name, start in self._starts.items():
            origin = last_cursors.get(name) if start == "stored" else start
            if not isinstance(origin, int):
                return False
            self.origins[name] = origin
        return True

    def _ask_older_broker(self, deadline: float) -> Steps[dict[str, Any]]:
        """A feed keeps the caller present and hears of news, and the pages are then pulled."""
        session, feed = self._session, self._feed
        if feed is None:
            self.has_begun = False
            yield from cursors.commit(session, self._starts)
            feed = Feed(session, self._starts, include_own=self._include_own, human=self._human)
            yield from feed.open()
            self._feed, self.has_begun, self.reader = feed, True, feed.reader
            self.origins, self.positions = dict(feed.origins), dict(feed.origins)
            self._created_at = {name: state["created_at"] for name, state in feed.joined.items()}
            self.warnings += feed.warnings
        if all(id <= self.positions[name] for name, id in feed.positions.items()):
            yield from feed.fill(deadline)
            feed.ready.clear()
        pages = {}
        for name in feed.positions:
            pages[name] = yield from log.request(
                session, name, self.positions[name], listen_until(deadline), feed.readers.get(name)
            )
        return pages

    def _decode(self, pages: dict[str, Any]) -> dict[str, LogSpan]:
        if not pages:
            raise cursors.all_closed(self._starts)
        is_first, self.has_begun = not self._created_at, True
        spans = {}
        for name, page in pages.items():
            span = spans[name] = log.decode(name, page, self.skip_sender)
            self.stays = "stays" in page
            if is_first:
                self.origins[name], self._created_at[name] = span.since, page["created_at"]
            if span.warning:
                self.warnings.append(span.warning)
        # An answer may have no room for every channel, so those that gave nothing go first.
        names = sorted(spans, key=lambda name: spans[name].upto > spans[name].since)
        self.positions = {name: spans[name].upto for name in names}
        return spans

    def leave(self) -> Steps[None]:
        """End a `stay`, without moving on."""
        positions = self.positions
        yield from self.next(0, False)
        self.positions = positions

    def rewind(self) -> None:
        self.positions = {name: self.origins[name] for name in self.positions}

    def hang_up(self) -> None:
        wait_link, self._wait_link = self._wait_link, None
        if wait_link is not None:
            wait_link.link.close()

    def close(self, cursors_reached: dict[str, int] | None) -> None:
        """With None, the broker may still list the caller, and only hanging up ends that."""
        if self._feed is not None:
            self._feed.close()
        if self._wait_link is None or cursors_reached is None:
            self.hang_up()
        else:
            self._wait_link.cursors = dict(cursors_reached)
            self._session.keep_wait_link(self._wait_link)
