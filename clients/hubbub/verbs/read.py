"""Reads that never block: pages within a budget, single messages, and recent history."""

import heapq
import math
from collections import deque
from collections.abc import Mapping

from hubbub.core import cursors, log
from hubbub.core.cursors import Channels, Since, Start
from hubbub.core.retry import READ, Retry
from hubbub.core.session import Session
from hubbub.errors import bad_request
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


def check_budget(limit: int | None, max_bytes: int | None) -> None:
    for name, value in (("limit", limit), ("max_bytes", max_bytes)):
        if value is not None:
            check_count(name, value)


def check_count(name: str, value: int) -> None:
    if type(value) is not int or value < 1:
        raise bad_request(f"{name} must be a whole number from 1 up, not {value!r}")


def json_bytes(message: Message) -> int:
    """What a message costs of a byte budget: its JSON, and the comma after it."""
    return len(to_json(message.to_dict()).encode()) + 1


class _Lane:
    """One channel's part in a page."""

    def __init__(self, channel: str, start: Start) -> None:
        self.channel = channel
        self.start = start
        self.fetched_upto: int | None = None
        self.head = 0  # as of the first fetch, so that a busy channel cannot prolong the read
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
    # A limit in ids would creep through a long run of skipped messages.
    ids = limit if skip_sender is None else None

    def refill(lane: _Lane) -> Steps[None]:
        reader = (readers or {}).get(lane.channel)
        while lane.needs_more:
            page = yield from log.request(
                session, lane.channel, lane.start, retry, reader, ids, size
            )
            lane.add(log.decode(lane.channel, page, skip_sender))

    lanes = [_Lane(channel, start) for channel, start in starts.items()]
    for lane in lanes:
        if (span := (fetched or {}).get(lane.channel)) and span.since == lane.start:
            lane.add(span)
        yield from refill(lane)
    # The channel that has waited longest goes first, so none starves from page to page.
    turns = deque(sorted((x for x in lanes if x.waiting), key=lambda lane: lane.waiting[0].ts))
    messages_left, bytes_left = limit or math.inf, max_bytes or math.inf
    while turns and messages_left > 0:
        lane = turns.popleft()
        if max_bytes is None and not turns and len(lane.waiting) <= messages_left:
            messages_left -= len(lane.waiting)
            lane.taken += lane.waiting
            lane.waiting.clear()
        else:
            cost = json_bytes(lane.waiting[0]) if max_bytes else 0
            if cost > bytes_left and bytes_left != max_bytes:
                continue
            messages_left, bytes_left = messages_left - 1, bytes_left - cost
            lane.taken.append(lane.waiting.popleft())
        if messages_left > 0:
            yield from refill(lane)
        if lane.waiting:
            turns.append(lane)
    return _page_of(lanes)


def _page_of(lanes: list[_Lane]) -> Page:
    messages = lanes[0].taken
    if len(lanes) > 1:
        messages = list(heapq.merge(*(lane.taken for lane in lanes), key=lambda each: each.ts))
    return Page(
        messages,
        {lane.channel: lane.cursor for lane in lanes},
        sum(max(0, lane.head - lane.cursor) for lane in lanes),
        [gap for lane in lanes for gap in lane.gaps if gap.last <= lane.cursor],
        "; ".join(lane.warning for lane in lanes if lane.warning) or None,
    )
