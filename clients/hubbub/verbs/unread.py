"""`unread`: how many messages await an alias, in every channel that it has a part in.

The broker says which channels may have some, and the counting is done here, from their logs.
"""

from collections.abc import Mapping
from time import monotonic
from typing import Any, NamedTuple

from hubbub.core import log
from hubbub.core.feed import deadline_after
from hubbub.core.retry import (
    GRACE_SECONDS,
    PAUSE_SECONDS,
    READ,
    Retry,
    listen_until,
    raise_unless_away,
)
from hubbub.core.session import Session
from hubbub.errors import Unavailable
from hubbub.steps import Steps, pause
from hubbub.verbs.wait import Addressee

_ROUND_SECONDS = 15.0  # how long one request waits in the broker
# Past this many in one channel, the ids that are left are counted without being read.
_EXACT_COUNT = 1000


class Tally(NamedTuple):
    """The unread messages of one channel."""

    messages: int
    upto: int  # the last id that the count covers


def unread(
    session: Session, *, for_me: bool = False, timeout: float | None = 0
) -> Steps[dict[str, Any]]:
    """Return `{"channels": {name: count}, "total"}`, waiting up to the timeout for any message."""
    tallies = yield from tally_unread(session, {}, for_me=for_me, timeout=timeout)
    counts = {channel: tally.messages for channel, tally in tallies.items()}
    return {"channels": counts, "total": sum(counts.values())}


def tally_unread(
    session: Session, after: Mapping[str, int], *, for_me: bool, timeout: float | None
) -> Steps[dict[str, Tally]]:
    """Count by channel, leaving out the ids up to those in `after`. Moves no cursor."""
    deadline = deadline_after(timeout)
    search = _Search(session, after, for_me)
    tallies = yield from search.everywhere(READ)
    while not tallies and monotonic() < deadline:
        try:
            tallies = yield from search.wait(min(deadline, monotonic() + _ROUND_SECONDS))
            # A waiting request sees only the channels that the broker has in memory.
            tallies = tallies or (yield from search.everywhere(listen_until(deadline)))
        except Unavailable as cause:
            raise_unless_away(cause)
            yield from pause(PAUSE_SECONDS)
    return dict(sorted(tallies.items()))


class _Search:
    """One call's progress. It does not read twice what it has found to be of no interest."""

    def __init__(self, session: Session, after: Mapping[str, int], for_me: bool) -> None:
        self._session = session
        self._after = dict(after)
        self._for_me = for_me
        self._arguments = {"alias": session.require_alias(), "after": self._after}

    def everywhere(self, retry: Retry) -> Steps[dict[str, Tally]]:
        tallies: dict[str, Tally] = {}
        start = ""
        while start is not None:
            page = yield from self._session.call(
                "unread", self._arguments | {"start": start}, retry
            )
            tallies |= yield from self._count(page["channels"], retry)
            start = page["next"]
        return tallies

    def wait(self, deadline: float) -> Steps[dict[str, Tally]]:
        while (seconds := deadline - monotonic()) > 0:
            retry = Retry(repeats=False, listens=True, patience=seconds + GRACE_SECONDS)
            arguments = {**self._arguments, "timeout": seconds}
            page = yield from self._session.call("unread", arguments, retry)
            if tallies := (yield from self._count(page["channels"], listen_until(deadline))):
                return tallies
        return {}

    def _count(self, ranges: dict[str, list[int]], retry: Retry) -> Steps[dict[str, Tally]]:
        session, tallies = self._session, {}
        addressee = Addressee(session, monotonic())
        for channel, (since, head) in ranges.items():
            count = 0
            while since < head and (self._for_me or count < _EXACT_COUNT):
                span = yield from log.fetch(
                    session, channel, since, retry, skip_sender=session.alias_key
                )
                if self._for_me:
                    for message in span.messages:
                        count += yield from addressee.wants(message)
                else:
                    count += len(span.messages)
                since, head = span.upto, min(head, span.head)
            if count:
                tallies[channel] = Tally(count + max(head - since, 0), max(since, head))
            else:
                self._after[channel] = since
        return tallies
