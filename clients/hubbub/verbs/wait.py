"""`wait`: sleep on a feed until something worth waking for, then read a page as `pull` does."""

from time import monotonic
from typing import Any

from hubbub.core import cursors, log
from hubbub.core.cursors import Channels, Since
from hubbub.core.feed import Feed, deadline_after
from hubbub.core.session import Session
from hubbub.errors import Refused, Unavailable
from hubbub.message import Message
from hubbub.results import Page
from hubbub.steps import Steps
from hubbub.verbs.read import check_budget, read_page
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
    check_budget(limit, max_bytes)
    starts = cursors.starts_by_channel(channels, since, "stored")
    yield from cursors.commit(session, starts)
    feed = Feed(session, starts, include_own=include_own, human=human)
    addressee = _Addressee(session) if for_me else None
    yield from feed.open()
    try:
        page = yield from _next_page(session, feed, addressee, deadline, limit, max_bytes)
    finally:
        feed.close()
    page.timed_out = not page.messages
    page.warning = "; ".join(feed.warnings) or None
    session.shown.update(
        (channel, cursor)
        for channel, cursor in page.cursors.items()
        if channel in feed.readers and cursor > feed.origins[channel]
    )
    return page


def _next_page(
    session: Session,
    feed: Feed,
    addressee: "_Addressee | None",
    deadline: float,
    limit: int | None,
    max_bytes: int | None,
) -> Steps[Page]:
    waker = None
    while True:
        try:
            waker = waker or (yield from _first_waker(feed, addressee, deadline))
            if waker is None and (addressee or feed.positions == feed.origins):
                break
            page = yield from read_page(
                session,
                {channel: feed.origins[channel] for channel in feed.positions},
                limit=limit,
                max_bytes=max_bytes,
                skip_sender=feed.skip_sender,
                readers=feed.readers,
                **feed.call_options(deadline),
            )
            if addressee and waker:
                page.for_me = yield from addressee.ids_in(page, waker, feed.call_options(deadline))
            if page.messages or monotonic() >= deadline:
                page.cursors = feed.origins | page.cursors
                return page
            waker = None  # it was reset away in the meantime
        except Unavailable as cause:
            if cause.code != "unavailable":
                raise
            if monotonic() >= deadline:
                break
    unread = sum(feed.positions[name] - feed.origins[name] for name in feed.positions)
    return Page([], dict(feed.origins), max(unread, 0), [])


def _first_waker(
    feed: Feed, addressee: "_Addressee | None", deadline: float
) -> Steps[Message | None]:
    while (yield from feed.fill(deadline)):
        # Judged before it is taken, so that a broker restart in between loses nothing.
        entry = feed.ready[0]
        if isinstance(entry, Message) and (
            addressee is None or (yield from addressee.wants(entry, feed.call_options(deadline)))
        ):
            return entry
        feed.ready.popleft()
        if not feed.ready and feed.is_caught_up and monotonic() >= deadline:
            break
    return None


class _Addressee:
    """Decides which messages are for a session's alias."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._key = alias_key(session.speaker())

    def wants(self, message: Message, call_options: dict[str, Any]) -> Steps[bool]:
        if not message.extra:
            return False
        if message.done or message.kind == "announcement":
            return True
        if self._key in map(alias_key, message.to + message.mentions):
            return True
        if message.in_reply_to is None:
            return False
        try:
            parent = yield from log.read(
                self._session, message.channel, message.in_reply_to, **call_options
            )
        except Refused as refusal:
            if refusal.code != "not_found":
                raise
            return False
        return alias_key(parent.sender) == self._key

    def ids_in(self, page: Page, waker: Message, call_options: dict[str, Any]) -> Steps[list[int]]:
        """The waker is listed even when the budget left it for a later page."""
        ids = []
        for message in page.messages:
            if (yield from self.wants(message, call_options)):
                ids.append(message.id)
        return ids if waker.id <= page.cursors[waker.channel] else [*ids, waker.id]
