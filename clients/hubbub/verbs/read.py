"""Reads that never block: pages within a budget, single messages, and recent history."""

import heapq
import math
from collections import deque
from collections.abc import Mapping

from hubbub.core import cursors, log
from hubbub.core.arguments import check_budget, check_count
from hubbub.core.cursors import Channels, Since, Start
from hubbub.core.retry import READ, Retry
from hubbub.core.session import Session
from hubbub.jsontext import to_json
from hubbub.message import Gap, Message
from hubbub.results import Page
from hubbub.steps import Steps


def pull(
    session: Session,
    channels: Channels,
    *,
    since: Since = "stored",
    limit: int | None = None,
    max_bytes: int | None = None,
    include_own: bool = False,
) -> Steps[Page]:
    """Return what is there after `since`, at once. `max_bytes` counts the messages as JSON.

    A read by stored cursor skips the alias's own messages unless `include_own` is set.
    """
    starts = cursors.starts_by_channel(channels, since, "stored")
    stored = cursors.stored_channels(session, starts)
    yield from cursors.commit(session, starts)
    skip_sender = session.alias_key if stored and not include_own else None
    page = yield from read_page(
        session, starts, limit=limit, max_bytes=max_bytes, skip_sender=skip_sender
    )
    session.shown.note(page.cursors, stored)
    return page


def read(session: Session, channel: str, id: int) -> Steps[Message]:
    """Return one message, whole. Raises the error `not_found` if there is none with that id."""
    return log.read(session, channel, id)


def history(
    session: Session, channel: str, *, last: int = 50, before: int | None = None
) -> Steps[list[Message]]:
    """Return the `last` messages of a channel, or those before an id, oldest first."""
    check_count("last", last)
    if before is not None:
        check_count("before", before)
    found: deque[Message] = deque()
    while len(found) < last and (before is None or before > 1):
        size = min(log.SPAN_BYTES, 1024 * (last - len(found)))
        span = yield from log.fetch_before(session, channel, before, max_bytes=size)
        found.extendleft(reversed(span.messages))
        before = span.since + 1
    return list(found)[-last:]


def json_bytes(message: Message) -> int:
    """What a message costs of a byte budget: its JSON, and the comma after it."""
    return len(to_json(message.to_dict()).encode()) + 1


class _ChannelRead:
    """One channel's part in a page: the messages taken for it, and those fetched but not taken."""

    def __init__(self, channel: str, start: Start) -> None:
        self.channel = channel
        self.start = start
        self.fetched_upto: int | None = None
        self.head = 0  # never above that of the first fetch, so a busy channel cannot prolong this
        self.waiting: deque[Message] = deque()
        self.taken: list[Message] = []
        self.gaps: list[Gap] = []
        self.warning: str | None = None

    @property
    def needs_more(self) -> bool:
        return not self.waiting and (self.fetched_upto is None or self.fetched_upto < self.head)

    def add(self, span: log.LogSpan) -> None:
        self.head = span.head if self.fetched_upto is None else min(self.head, span.head)
        self.start = self.fetched_upto = span.upto
        self.waiting += span.messages
        self.gaps += span.gaps
        self.warning = self.warning or span.warning

    @property
    def cursor(self) -> int:
        return self.waiting[0].id - 1 if self.waiting else self.fetched_upto or 0


def read_page(
    session: Session,
    starts: Mapping[str, Start],
    *,
    limit: int | None = None,
    max_bytes: int | None = None,
    skip_sender: str | None = None,
    readers: Mapping[str, bytes] | None = None,
    retry: Retry = READ,
    fetched: Mapping[str, log.LogSpan] | None = None,
) -> Steps[Page]:
    """Take messages from the channels in turn until a budget is spent. Moves no cursor.

    A message larger than `max_bytes` makes a page by itself, so a reader always gets past it.
    `fetched` has spans that the caller holds already, which are used if they begin at the start.
    """
    check_budget(limit, max_bytes)
    size = min(max_bytes or log.SPAN_BYTES, log.SPAN_BYTES)
    # The broker's limit counts skipped messages too, so with many of them it would take many reads.
    fetch_limit = limit if skip_sender is None else None

    def refill(part: _ChannelRead) -> Steps[None]:
        reader = (readers or {}).get(part.channel)
        while part.needs_more:
            page = yield from log.request(
                session, part.channel, part.start, retry, reader, fetch_limit, size
            )
            part.add(log.decode(part.channel, page, skip_sender))

    parts = [_ChannelRead(channel, start) for channel, start in starts.items()]
    for part in parts:
        if (span := (fetched or {}).get(part.channel)) and span.since == part.start:
            part.add(span)
        yield from refill(part)
    # The channel that has waited longest goes first, so none starves from page to page.
    turns = deque(
        sorted((part for part in parts if part.waiting), key=lambda part: part.waiting[0].ts)
    )
    messages_left, bytes_left = limit or math.inf, max_bytes or math.inf
    while turns and messages_left > 0:
        part = turns.popleft()
        if max_bytes is None and not turns and len(part.waiting) <= messages_left:
            # No other channel wants a turn and nothing has to be measured, so take them all.
            messages_left -= len(part.waiting)
            part.taken += part.waiting
            part.waiting.clear()
        else:
            cost = json_bytes(part.waiting[0]) if max_bytes else 0
            is_first = bytes_left == max_bytes
            if cost > bytes_left and not is_first:
                continue
            messages_left, bytes_left = messages_left - 1, bytes_left - cost
            part.taken.append(part.waiting.popleft())
        if messages_left > 0:
            yield from refill(part)
        if part.waiting:
            turns.append(part)
    return _page_of(parts)


def _page_of(parts: list[_ChannelRead]) -> Page:
    messages = parts[0].taken
    if len(parts) > 1:
        messages = list(heapq.merge(*(part.taken for part in parts), key=lambda each: each.ts))
    return Page(
        messages,
        {part.channel: part.cursor for part in parts},
        sum(max(0, part.head - part.cursor) for part in parts),
        [gap for part in parts for gap in part.gaps if gap.last <= part.cursor],
        "; ".join(part.warning for part in parts if part.warning) or None,
    )
