"""A feed handed out one message at a time."""

from collections import deque
from typing import Any

from hubbub.core import cursors
from hubbub.core.cursors import Channels, Since
from hubbub.core.feed import Feed, deadline_after
from hubbub.core.retry import LISTEN_BRIEFLY, raise_unless_away
from hubbub.core.session import Session
from hubbub.errors import Timeout, Unavailable
from hubbub.message import Gap, Message
from hubbub.steps import Steps

# Iteration ends on these errors, which `recv` raises.
ENDINGS = ("closed", "client_closed")


class SubscriptionCore:
    """What the blocking and the asyncio subscription share. For one thread or task at a time."""

    def __init__(self, session: Session, feed: Feed) -> None:
        self._session = session
        self._feed = feed
        self._cursors = dict(feed.origins)
        self._last_channel = next(iter(feed.origins))
        # A stored cursor is saved before each message, so those subscriptions must go by `_recv`.
        self._quick: deque[Any] = feed.ready if not feed.readers else deque()
        # The last message given. `_cursors` learns of it later, which keeps a replay fast.
        self._given: Message | None = None
        #: The gaps passed so far.
        self.gaps: list[Gap] = []

    @property
    def cursors(self) -> dict[str, int]:
        """By channel, the last id given."""
        self._note_given()
        return self._cursors

    @property
    def cursor(self) -> int:
        """The last id given."""
        return self.cursors[self._last_channel]

    @property
    def warning(self) -> str | None:
        return "; ".join(self._feed.warnings) or None

    def _note_given(self) -> None:
        """Must come before each `fill`. What one `fill` brings is all from one channel."""
        if (message := self._given) is not None:
            self._last_channel, self._given = message.channel, None
            self._cursors[message.channel] = message.id

    def _recv(self, timeout: float | None) -> Steps[Message]:
        deadline, feed = deadline_after(timeout), self._feed
        self._note_given()
        is_told = False
        if feed.readers:
            channel, shown = self._last_channel, self._session.shown
            if timeout != 0 and len(feed.readers) == 1 and channel in feed.readers and (cursor := shown.get(channel)):
                is_told = feed.tell_cursor(channel, cursor)
            if not is_told:
                yield from self._commit()
        while feed.ready or (yield from feed.fill(deadline)):
            entry = feed.ready.popleft()
            if isinstance(entry, Message):
                self._given = entry
                if entry.channel in feed.readers:
                    self._session.shown[entry.channel] = entry.id
                return entry
            self._last_channel = entry.channel
            self._cursors[entry.channel] = entry.last
            self.gaps.append(entry)
        if is_told:
            yield from self._commit()  # the caller may now count on the cursor having moved
        raise Timeout("timeout", f"no message came in {timeout:g} s")

    def _commit(self) -> Steps[None]:
        feed = self._feed
        try:
            # As the reader, so that once superseded it cannot work through a backlog in memory.
            yield from cursors.commit_shown(self._session, feed.readers, LISTEN_BRIEFLY, feed.reader)
        except Unavailable as cause:  # the feed waits for the broker, and the next call commits
            raise_unless_away(cause)

    def _close(self, clean: bool) -> Steps[None]:
        self._feed.close()
        self._feed.ready.clear()
        if not clean:
            for channel in self._feed.readers:
                self._session.shown.pop(channel, None)
        elif not self._session.closed:
            yield from cursors.commit(self._session, self._feed.readers)


def open_feed(
    session: Session,
    channels: Channels,
    *,
    since: Since = "now",
    include_own: bool = False,
    human: bool = False,
    lurk: bool = False,
) -> Steps[Feed]:
    """Follow channels from `since` on. Returns once the subscription is live.

    `human` marks the reader in `who`, and `lurk` keeps it out of there.
    """
    starts = cursors.starts_by_channel(channels, since, "now")
    yield from cursors.commit(session, starts)
    feed = Feed(session, starts, include_own=include_own, human=human, lurk=lurk)
    yield from feed.open()
    return feed
