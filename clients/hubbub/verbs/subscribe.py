"""A feed handed out one message at a time."""

from hubbub.core import cursors
from hubbub.core.cursors import Channels, Since
from hubbub.core.feed import Feed, deadline_after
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
        self._ready = feed.ready
        # Not while a stored cursor must be moved before each message.
        self._direct = not feed.readers
        self._last_channel = next(iter(feed.origins))
        #: By channel, the last id given.
        self.cursors = dict(feed.origins)
        #: The gaps passed so far.
        self.gaps: list[Gap] = []

    @property
    def cursor(self) -> int:
        """The last id given."""
        return self.cursors[self._last_channel]

    @property
    def warning(self) -> str | None:
        return "; ".join(self._feed.warnings) or None

    def _take(self) -> Message | None:
        """Return the next message if it is already here."""
        while self._ready:
            entry = self._ready.popleft()
            self._last_channel = channel = entry.channel
            if isinstance(entry, Message):
                self.cursors[channel] = entry.id
                if not self._direct and channel in self._feed.readers:
                    self._session.shown[channel] = entry.id
                return entry
            self.cursors[channel] = entry.last
            self.gaps.append(entry)
        return None

    def _recv(self, timeout: float | None) -> Steps[Message]:
        deadline = deadline_after(timeout)
        if not self._direct:
            yield from self._commit_if_possible()
        while (yield from self._feed.fill(deadline)):
            if (message := self._take()) is not None:
                return message
        raise Timeout("timeout", f"no message came in {timeout:g} s")

    def _commit_if_possible(self) -> Steps[None]:
        """Waiting for a stopped broker is the feed's job: the cursor can move next time."""
        feed = self._feed
        try:
            # As its reader, so that once superseded it cannot work through a backlog in memory.
            yield from cursors.commit_shown(
                self._session, feed.readers, feed.reader, **feed.call_options(deadline=0)
            )
        except Unavailable as cause:
            if cause.code != "unavailable":
                raise

    def _close(self, clean: bool) -> Steps[None]:
        self._feed.close()
        self._ready.clear()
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
