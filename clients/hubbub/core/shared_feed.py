"""One feed for many waiters, who are threads or tasks.

No thread is started. One waiter at a time reads the feed and hands each message to those who want
it. The others sleep, and one of them takes over when the reader goes. A lock guards all the state
here, and is never held over a wait.
"""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from time import monotonic

from hubbub.core.cursors import Start, all_closed
from hubbub.core.feed import Feed
from hubbub.core.retry import GRACE_SECONDS
from hubbub.core.session import Session
from hubbub.errors import HubbubError, Refused
from hubbub.message import Message
from hubbub.steps import Steps
from hubbub.steps.signals import Signal

# How often a feed of several channels leaves those that nobody waits on, and notices closed ones.
_TIDY_SECONDS = 0.1
# The most channels to join in one request. Creating many at once would hold up the broker.
_JOINED_AT_ONCE = 50


@dataclass(eq=False)
class FollowedChannel:
    """A channel of a shared feed, and who waits on it."""

    name: str
    inboxes: set[Inbox] = field(default_factory=set)
    # Inboxes by the id whose replies they want. Those under None want every message.
    routes: dict[int | None, set[Inbox]] = field(default_factory=dict)
    position: int = 0  # the last id that was handed out
    created_at: object = None
    is_joined: bool = False
    is_closed: bool = False


@dataclass(eq=False)
class Inbox:
    """One waiter's share of the feed. A message may come twice when the feed is replaced."""

    channel: FollowedChannel
    ids: Collection[int | None] = ()
    messages: list[Message] = field(default_factory=list)
    news: Signal = field(default_factory=Signal)


class SharedFeed:
    """Hands the messages of one `Feed` to many inboxes. A session's pool of waits owns it.

    A `Feed` cannot gain channels, so to join one, a new `Feed` takes the place of the old.
    """

    def __init__(self, session: Session, lock: threading.RLock) -> None:
        self.channels: dict[str, FollowedChannel] = {}
        self._session = session
        self._lock = lock
        self._feed: Feed | None = None
        self._reader: Inbox | None = None
        self._waiting: dict[Inbox, None] = {}
        self._is_caught_up = True
        self._tidy_at = 0.0

    def add(self, name: str) -> Inbox:
        with self._lock:
            inbox = Inbox(self.channels.setdefault(name, FollowedChannel(name)))
            inbox.channel.inboxes.add(inbox)
            return inbox

    def route(self, inbox: Inbox, ids: Collection[int | None]) -> int:
        """Begin to fill an inbox. Return the id after which it will miss nothing."""
        with self._lock:
            inbox.ids = ids
            for id in ids:
                inbox.channel.routes.setdefault(id, set()).add(inbox)
            return inbox.channel.position

    def remove(self, inbox: Inbox) -> None:
        channel = inbox.channel
        with self._lock:
            for id in inbox.ids:
                channel.routes[id].remove(inbox)
                if not channel.routes[id]:
                    del channel.routes[id]
            channel.inboxes.remove(inbox)
            if not channel.inboxes and not channel.is_closed:
                del self.channels[channel.name]
            if not self.channels and self._feed is not None:
                self._feed.close()

    def join(self, channel: FollowedChannel) -> Steps[None]:
        """Join this channel, along with others that wait to be joined. One caller at a time."""
        if channel.is_joined:
            return
        with self._lock:
            due = [c for c in self.channels.values() if not c.is_joined and c is not channel]
        try:
            yield from self._grow([channel, *due[: _JOINED_AT_ONCE - 1]])
        except Refused:
            if not due:
                raise
            yield from self._grow([channel])  # the refusal may have been another channel's

    def _grow(self, new: list[FollowedChannel]) -> Steps[None]:
        feed = yield from self._open({each.name: "now" for each in new})
        for each in new:
            each.position = feed.origins[each.name]
            each.created_at = feed.joined[each.name]["created_at"]
        with self._lock:
            every = [each for each in self.channels.values() if each.is_joined] + new
            starts = {each.name: each.position for each in every}
        if every != new:
            # The feed above has created the new channels. The one for all of them must resume, or
            # it would also create again any older channel that has been closed meanwhile.
            feed.close()
            feed = yield from self._open(starts, {each.name: each.created_at for each in every})
        with self._lock:
            for each in new:
                each.is_joined = True
            if self._feed is not None:
                self._feed.close()  # only now, so that the alias is never missing from `who`
            self._feed = feed

    def _open(
        self, starts: Mapping[str, Start], resume: Mapping[str, object] | None = None
    ) -> Steps[Feed]:
        feed = Feed(self._session, starts, include_own=True, reads=False, resume=resume)
        yield from feed.open()
        return feed

    def collect(self, inbox: Inbox, deadline: float) -> Steps[tuple[list[Message], bool]]:
        """Wait for news or the deadline. Return what came, and whether the feed is caught up."""
        try:
            with self._lock:
                self._waiting[inbox] = None
                self._reader = self._reader or inbox
            while not inbox.news.is_set and not inbox.channel.is_closed:
                if self._reader is inbox:
                    yield from self._read(deadline)
                else:
                    yield inbox.news, deadline
                if monotonic() >= deadline:
                    break
        finally:
            self._step_down(inbox)
        with self._lock:
            messages, inbox.messages, inbox.news = inbox.messages, [], Signal()
            if inbox.channel.is_closed and not messages:
                raise all_closed([inbox.channel.name])
            return messages, self._is_caught_up

    def _step_down(self, inbox: Inbox) -> None:
        """If this leaves no reader, wake the newest waiter, who is likely to stay the longest."""
        with self._lock:
            self._waiting.pop(inbox, None)
            if self._reader is inbox:
                self._reader = None
            if self._reader is None and self._waiting:
                next(reversed(self._waiting)).news.set()

    def _read(self, deadline: float) -> Steps[None]:
        with self._lock:
            feed = self._feed
            assert feed is not None
            if len(feed.origins) > 1:
                if monotonic() >= self._tidy_at and self._tidy(feed):
                    return
                # Connecting again may take longer than the time between two tidyings.
                seconds = _TIDY_SECONDS if feed.is_connected else GRACE_SECONDS
                deadline = min(deadline, monotonic() + seconds)
        try:
            yield from feed.fill(deadline)
        except HubbubError:
            with self._lock:
                if feed is self._feed and not self._tidy(feed):
                    raise
        with self._lock:
            if feed is self._feed:
                self._hand_out(feed)

    def _hand_out(self, feed: Feed) -> None:
        for entry in feed.ready:
            channel = self.channels.get(entry.channel)
            if channel and channel.is_joined and isinstance(entry, Message):
                channel.position = entry.id
                for id in {None, entry.in_reply_to}:
                    for inbox in channel.routes.get(id, ()):
                        inbox.messages.append(entry)
                        inbox.news.set()
        feed.ready.clear()
        was_caught_up, self._is_caught_up = self._is_caught_up, feed.is_caught_up
        if self._is_caught_up and not was_caught_up:
            for channel in self.channels.values():
                for inbox in channel.routes.get(None, ()):
                    inbox.news.set()

    def _tidy(self, feed: Feed) -> bool:
        """Leave channels that nobody waits on. Return whether any of the others has been closed."""
        self._tidy_at = monotonic() + _TIDY_SECONDS
        joined = {name for name, channel in self.channels.items() if channel.is_joined}
        for name in feed.positions.keys() - joined:
            feed.leave(name)
        closed = joined - feed.positions.keys()
        for name in closed:
            channel = self.channels.pop(name)
            channel.is_closed = True
            for inbox in channel.inboxes:
                inbox.news.set()
        return bool(closed)
