"""`wait`: sleep until there is something worth waking for, then return a page as `pull` does."""

import contextlib
from collections.abc import Iterable
from time import monotonic

from hubbub.core import cursors, families, log
from hubbub.core.arguments import check_budget
from hubbub.core.cursors import Channels, Since
from hubbub.core.family_feed import FamilyFeed
from hubbub.core.feed import Feed, deadline_after
from hubbub.core.log import LogSpan
from hubbub.core.long_poll import LongPoll, wait_again
from hubbub.core.retry import listen_until, raise_unless_away
from hubbub.core.session import Session
from hubbub.errors import Refused, Unavailable
from hubbub.message import Message
from hubbub.results import Page
from hubbub.steps import Steps
from hubbub.verbs.read import read_page
from hubbub.wire.names import alias_key


def wait(
    session: Session,
    channels: Channels,
    *,
    since: Since = "stored",
    timeout: float | None = 30.0,
    limit: int | None = None,
    max_bytes: int | None = None,
    for_me: bool = False,
    include_own: bool = False,
    human: bool = False,
) -> Steps[Page]:
    """Return the messages after `since`, blocking until there is one or the timeout ends.

    With `for_me`, only a message for this alias ends the wait. The page then starts with the oldest
    unread message as usual, and `Page.for_me` lists the ids that are for this alias.
    """
    deadline = deadline_after(timeout)
    first_round = None
    has_options = for_me or include_own or human
    if since == "stored" and limit is None and max_bytes is None and not has_options:
        again = yield from wait_again(session, channels, deadline)
        if isinstance(again, Page):
            return again
        first_round = again
    check_budget(limit, max_bytes)
    selection = families.select(channels, since, "stored")
    addressee = Addressee(session, deadline) if for_me else None
    if selection.patterns:
        yield from cursors.commit(session, selection.names)
        feed = FamilyFeed(session, selection, include_own=include_own, human=human)
        return (yield from _wait_on_feed(session, feed, addressee, deadline, limit, max_bytes))
    poll = LongPoll(session, selection.named, include_own, human, max_bytes, first_round)
    page = None
    try:
        while page is None:
            try:
                if addressee is None:
                    spans = yield from poll.next(deadline, False)
                    if spans is not None and not _ends_wait(spans, deadline):
                        continue
                    if poll.stays and spans is not None:
                        yield from poll.leave()
                else:
                    spans = yield from addressee.await_match(poll)
                if spans is None:
                    break
                found = yield from _read(session, poll, spans, deadline, limit, max_bytes)
                if addressee is not None:
                    found.for_me = yield from addressee.ids_in(found)
            except Unavailable as cause:
                if not poll.has_begun:
                    raise
                raise_unless_away(cause)
                poll.hang_up()
                if monotonic() >= deadline:
                    break
                poll.rewind()
            else:
                # The messages that ended the wait may have been reset away before they were read.
                if found.messages or monotonic() >= deadline:
                    page = found
        if page is None:
            unread = sum(id - poll.origins[name] for name, id in poll.positions.items())
            page = Page([], dict(poll.origins), max(unread, 0), [])
    finally:
        poll.close(page.cursors if page else None)
    return _conclude(session, page, poll.origins, poll.stored, poll.warnings)


def _conclude(
    session: Session, page: Page, origins: dict[str, int], stored: Iterable[str], notes: list[str]
) -> Page:
    page.timed_out = not page.messages
    page.warning = "; ".join(notes) or None
    for channel in stored:
        if page.cursors[channel] > origins[channel]:
            session.shown[channel] = page.cursors[channel]
    return page


def _wait_on_feed(
    session: Session,
    feed: Feed,
    addressee: "Addressee | None",
    deadline: float,
    limit: int | None,
    max_bytes: int | None,
) -> Steps[Page]:
    """The wait for patterns. A feed hears of the news, and the page is then read from the logs."""
    page = None
    yield from feed.open()
    with contextlib.closing(feed):
        while page is None:
            try:
                has_news = yield from feed.fill(deadline)
                # `ready` is kept until the page is read, in case the broker goes away meanwhile.
                messages = [entry for entry in feed.ready if isinstance(entry, Message)]
                is_woken = (yield from addressee.is_among(messages)) if addressee else messages
                is_over = not has_news or (monotonic() >= deadline and feed.is_caught_up)
                if is_woken or (is_over and addressee is None and feed.is_connected):
                    found = yield from _read_feed(session, feed, deadline, limit, max_bytes)
                    if addressee is not None:
                        found.for_me = yield from addressee.ids_in(found)
                    # The messages that ended the wait may have been reset away since.
                    page = found if found.messages or is_over else None
                elif is_over:
                    break
                feed.ready.clear()
            except Unavailable as cause:
                raise_unless_away(cause)
                if monotonic() >= deadline:
                    break
    if page is None:
        unread = sum(id - feed.origins[name] for name, id in feed.heads.items())
        page = Page([], dict(feed.origins), max(unread, 0), [])
    return _conclude(session, page, feed.origins, feed.readers, feed.warnings)


def _read_feed(
    session: Session, feed: Feed, deadline: float, limit: int | None, max_bytes: int | None
) -> Steps[Page]:
    origins = feed.origins
    heads = {channel: head for channel, head in feed.heads.items() if head > origins[channel]}
    page = yield from read_page(
        session,
        {channel: origins[channel] for channel in heads},
        limit=limit,
        max_bytes=max_bytes,
        skip_sender=feed.skip_sender,
        readers=feed.readers,
        retry=listen_until(deadline),
        heads=heads,
    )
    page.cursors = origins | page.cursors
    return page


def _ends_wait(spans: dict[str, LogSpan], deadline: float) -> bool:
    for span in spans.values():
        if span.messages:
            return True
    return _is_over(spans, deadline)


def _is_over(spans: dict[str, LogSpan], deadline: float) -> bool:
    """Whether time is up and no backlog is left. So a timeout of 0 still reads what is there."""
    return monotonic() >= deadline and all(each.upto >= each.head for each in spans.values())


def _read(
    session: Session,
    poll: LongPoll,
    spans: dict[str, LogSpan],
    deadline: float,
    limit: int | None,
    max_bytes: int | None,
) -> Steps[Page]:
    """Return the page that starts where the wait began. Usually the last round holds all of it."""
    if limit is None and max_bytes is None and len(poll.origins) == 1:
        [(channel, span)] = spans.items()
        if span.since == poll.origins[channel] and span.upto >= span.head:
            return Page(span.messages, {channel: span.upto}, 0, span.gaps)
    page = yield from read_page(
        session,
        {channel: origin for channel, origin in poll.origins.items() if channel in spans},
        limit=limit,
        max_bytes=max_bytes,
        skip_sender=poll.skip_sender,
        readers=dict.fromkeys(poll.stored, poll.reader),
        retry=listen_until(deadline),
        fetched=spans,
    )
    page.cursors = poll.origins | page.cursors
    return page


class Addressee:
    """Decides which messages are for a session's alias, during one wait."""

    def __init__(self, session: Session, deadline: float) -> None:
        self._session = session
        self._alias_key = alias_key(session.require_alias())
        self._deadline = deadline
        self._match: Message | None = None  # the message that ended the wait

    def await_match(self, poll: LongPoll) -> Steps[dict[str, LogSpan] | None]:
        """Return the spans from where the wait began, or None if nothing came for this alias."""
        self._match = None
        while spans := (yield from poll.next(self._deadline, True)):
            if (yield from self.is_among(x for span in spans.values() for x in span.messages)):
                poll.rewind()
                return (yield from poll.next(self._deadline, False))
            if _is_over(spans, self._deadline):
                yield from poll.leave()
                break
        return None

    def is_among(self, messages: Iterable[Message]) -> Steps[bool]:
        """Whether one of these is for this alias, and so ends the wait."""
        for message in messages:
            if (yield from self.wants(message)):
                self._match = message
                return True
        return False

    def wants(self, message: Message) -> Steps[bool]:
        if not message.extra:
            return False
        if message == self._match or message.done or message.kind == "announcement":
            return True
        if self._alias_key in map(alias_key, message.to + message.mentions):
            return True
        if message.in_reply_to is None:
            return False
        retry = listen_until(self._deadline)
        try:
            parent = yield from log.read(self._session, message.channel, message.in_reply_to, retry)
        except Refused as refusal:
            if refusal.code != "not_found":
                raise
            return False
        return alias_key(parent.sender) == self._alias_key

    def ids_in(self, page: Page) -> Steps[list[int]]:
        """Return the ids of the page's messages that are for this alias.

        The one that ended the wait is listed even if the budget left it for a later page.
        """
        ids = []
        for message in page.messages:
            if (yield from self.wants(message)):
                ids.append(message.id)
        match = self._match
        if match is not None and match.id > page.cursors[match.channel]:
            ids.append(match.id)
        return ids
