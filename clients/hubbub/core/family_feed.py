"""A feed of patterns, which gains each channel of a family as it is created.

It subscribes to a pattern's prefix, so fan-out brings new channels too. Wherever a plain feed would
ask for the heads of its channels, this one also asks for the patterns' members. Either way, a
channel that was not there when the feed opened is read from its start. So its first message cannot
be missed, even if it came while the broker was away.
"""

from hubbub.core.families import Members, Selection, find_members
from hubbub.core.feed import Feed
from hubbub.core.retry import READ, listen_until
from hubbub.core.session import Session
from hubbub.steps import Steps
from hubbub.wire import channel_in, channel_prefix
from hubbub.wire.patterns import pattern_prefix

_CLOSED_REMEMBERED = 10_000


class FamilyFeed(Feed):
    """`joined` has only the named channels. `origins`, `positions` and `readers` have members too.

    It never ends for lack of channels. A member's stored cursor is moved with no reader id, since
    the broker keeps one reader for the whole pattern.
    """

    def __init__(
        self,
        session: Session,
        selection: Selection,
        *,
        include_own: bool = False,
        human: bool = False,
        lurk: bool = False,
    ) -> None:
        super().__init__(session, selection.named, include_own=include_own, human=human, lurk=lurk)
        self._selection = selection
        self._presence["patterns"] = selection.patterns
        self._prefixes += map(pattern_prefix, selection.patterns)
        # Where the feed was in members that have gone. A name never uses an id twice, so this is
        # the place to go on from if the channel is made anew, or a late frame of it comes.
        self._closed_at: dict[str, int] = {}
        self._failures: list[str] = []

    def tell_cursor(self, channel: str, cursor: int) -> bool:
        return False

    def _take_unknown(self, frame: bytes, prefix: bytes, now: float) -> None:
        channel = channel_in(prefix)
        if channel is None:
            super()._take_unknown(frame, prefix, now)
            return
        if channel not in self.positions:
            if not self._selection.matches(channel):
                return  # it was named, and has been closed and made anew
            self.positions[channel] = self._closed_at.pop(channel, 0)
            self.origins.setdefault(channel, self.positions[channel])
            if self._session.alias is not None and self._selection.start_in(channel) == "stored":
                self.readers[channel] = None
        self._channel_of[prefix] = channel
        self._take(frame, now)

    def _attach(self, deadline: float) -> Steps[None]:
        # Nothing changes until both requests are answered, so an interruption loses nothing.
        selection, before = self._selection, self.positions
        retry = listen_until(deadline) if self._has_joined else READ
        members = yield from find_members(self._session, selection, retry)
        yield from super()._attach(deadline)
        self._is_over = False
        named = {name: selection.named[name] for name in self.positions}
        if len(named) < len(selection.named):
            self._renew_at = 0.0  # a named channel that was closed may be a member by now
        self._selection = _from_now_on(selection._replace(named=named))
        self._follow(members, before)

    def _follow(self, members: Members, before: dict[str, int]) -> None:
        """Add the members to `positions`, which has only the named channels at this point."""
        named = self._selection.named
        for channel in members.starts.keys() & self._closed_at.keys():
            members.move(channel, self._closed_at.pop(channel))
        for channel, position in before.items():
            if channel in members.starts:
                members.move(channel, position)
            elif channel not in named:
                self._closed_at[channel] = position
                self.joined.pop(channel, None)
                del self.origins[channel]
        for channel in list(self._closed_at)[:-_CLOSED_REMEMBERED]:
            del self._closed_at[channel]
        heads = members.heads()
        # A `wait` fills its page in the order of `positions`, so the oldest news goes in first.
        self.positions |= heads | members.starts
        self.origins = members.starts | self.origins
        self._behind |= heads
        self._channel_of = {channel_prefix(channel): channel for channel in named}
        held = {channel: self.reader for channel in named if channel in self.readers}
        self.readers = dict.fromkeys(members.stored) | held
        if members.warnings != self._failures:
            self._failures = members.warnings
            self.warnings += members.warnings


def _from_now_on(selection: Selection) -> Selection:
    """Once a feed is open, a member that it does not know is new, and is read from its start."""
    patterns = {name: x if x == "stored" else 0 for name, x in selection.patterns.items()}
    # A member's own start still says whether it is read by stored cursor.
    members = {name: x if x == "stored" else 0 for name, x in selection.members.items()}
    return Selection(selection.named, patterns, members)


def feed_for(
    session: Session,
    selection: Selection,
    *,
    include_own: bool = False,
    human: bool = False,
    lurk: bool = False,
) -> Feed:
    """A feed that has yet to be opened."""
    if selection.patterns:
        return FamilyFeed(session, selection, include_own=include_own, human=human, lurk=lurk)
    return Feed(session, selection.named, include_own=include_own, human=human, lurk=lurk)
