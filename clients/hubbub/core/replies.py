"""Waits for replies. A client may have thousands of waits, which share feeds and connections."""

import threading
from collections.abc import Collection
from time import monotonic

from hubbub.core import log
from hubbub.core.limiter import Limiter
from hubbub.core.retry import LISTEN_BRIEFLY, raise_unless_away
from hubbub.core.session import Session
from hubbub.core.shared_feed import SharedFeed
from hubbub.errors import Unavailable
from hubbub.message import Message
from hubbub.steps import Steps, T
from hubbub.wire import MAX_ID

_CHANNELS_PER_FEED = 500
_REQUESTS_AT_ONCE = 4
_LOG_READS_AT_ONCE = 2
_MESSAGES_PER_LOG_READ = 1000


class Replies:
    """The messages that one `ask` or `gather` waits for.

    That call owns it, and uses `join`, `expect`, `receive` as often as needed, and `close`.
    """

    def __init__(self, session: Session, channel: str) -> None:
        # Whether the messages received so far reach to the end of the log.
        self.is_caught_up = False
        self._session = session
        self._pool = pool = session.part(_Pool)
        self._position = 0
        self._backlog_end = 0  # messages up to this id come from the log, not the feed
        with pool.lock:
            self._feed = pool.feed_for(session, channel)
            self._inbox = self._feed.add(channel)

    def join(self) -> Steps[None]:
        """Return once the alias is present in the channel, which is created if it is missing."""
        if not self._inbox.channel.is_joined:
            yield from self._pool.joins.take(self._feed.join(self._inbox.channel))

    def expect(self, ids: Collection[int] | None, since: int, *, is_old: bool = False) -> None:
        """Choose what `receive` returns: the replies to `ids` after `since`, or with None, all.

        What the feed has passed already is read from the log. With `is_old`, so is everything that
        the log holds now, since a resumed wait must see all of that even if its time is up.
        """
        passed = self._feed.route(self._inbox, {None} if ids is None else set(ids))
        self._position, self._backlog_end = since, MAX_ID if is_old else passed

    @property
    def has_backlog(self) -> bool:
        """Whether `receive` has more to read without waiting for anyone."""
        return self._position < self._backlog_end

    def receive(self, deadline: float) -> Steps[list[Message]]:
        """Return the next wanted messages, once and in order. It may return early with none."""
        if self.has_backlog:
            return (yield from self._read_backlog(deadline))
        messages, self.is_caught_up = yield from self._feed.collect(self._inbox, deadline)
        fresh = []
        for message in messages:
            if message.id > self._position:
                fresh.append(message)
                self._position = message.id
        return fresh

    def _read_backlog(self, deadline: float) -> Steps[list[Message]]:
        channel, since = self._inbox.channel.name, self._position
        limit = min(self._backlog_end - since, _MESSAGES_PER_LOG_READ)
        reading = log.fetch(self._session, channel, since, LISTEN_BRIEFLY, limit=limit)
        try:
            span = yield from self._pool.log_reads.take(reading)
        except Unavailable as cause:
            raise_unless_away(cause)
            if monotonic() >= deadline:
                self._backlog_end = 0
            return []
        self._position, self.is_caught_up = span.upto, span.upto >= span.head
        self._backlog_end = min(self._backlog_end, span.head)
        ids = self._inbox.ids
        return [each for each in span.messages if None in ids or each.in_reply_to in ids]

    def close(self) -> None:
        with self._pool.lock:
            self._feed.remove(self._inbox)
            self._pool.feeds = [feed for feed in self._pool.feeds if feed.channels]


def in_turn(session: Session, request: Steps[T]) -> Steps[T]:
    """Make a request for an `ask`. These take turns, so that a crowd needs few connections."""
    return session.part(_Pool).requests.take(request)


class _Pool:
    """The feeds and the queues of requests that all of a session's waits for replies share."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.feeds: list[SharedFeed] = []
        self.joins = Limiter(1)
        self.requests = Limiter(_REQUESTS_AT_ONCE)
        self.log_reads = Limiter(_LOG_READS_AT_ONCE)

    def feed_for(self, session: Session, channel: str) -> SharedFeed:
        for feed in self.feeds:
            if channel in feed.channels:
                return feed
        for feed in self.feeds:
            if len(feed.channels) < _CHANNELS_PER_FEED:
                return feed
        self.feeds.append(SharedFeed(session, self.lock))
        return self.feeds[-1]
