"""Reads a log from both ends, no further than a budget can show."""

from hubbub.core import log
from hubbub.core.session import Session
from hubbub.message import Gap, Message
from hubbub.steps import Steps
from hubbub.verbs.context.entries import Entry, Style, step_facts
from hubbub.verbs.context.fitting import Transcript, fit

# A gap with one of these reasons is not shown: its ids belonged to an earlier conversation.
_NEW_BEGINNINGS = ("reset", "closed")
_LEAST_READ_BYTES = 16 << 10


def transcript(
    session: Session, channel: str, since: int, upto: int, style: Style, budget: int
) -> Steps[Transcript]:
    """Render the ids after `since`, up to and including `upto`."""
    opening, since = yield from _opening(session, channel, since, upto)
    newest = yield from _newest(session, channel, since, upto, style, budget)
    return fit(channel, [style.entry(item) for item in opening], newest, budget)


def _opening(
    session: Session, channel: str, since: int, upto: int
) -> Steps[tuple[list[Message | Gap], int]]:
    """Return the first message, or the first two if it is a topic, and the last id passed."""
    opening: list[Message | Gap] = []
    has_topic = False
    while since < upto:
        span = yield from log.fetch(session, channel, since, limit=2)
        for item in _items(span, since, upto):
            opening.append(item)
            if isinstance(item, Message):
                if has_topic or item.kind != "topic":
                    return opening, item.id
                has_topic = True
        if span.upto <= since:  # the channel was closed meanwhile
            break
        since = span.upto
    return opening, upto


def _newest(
    session: Session, channel: str, since: int, upto: int, style: Style, budget: int
) -> Steps[list[Entry]]:
    """Return entries back from `upto`, until they pass the budget or reach `since`."""
    entries: list[Entry] = []
    answered = None
    read_bytes = min(max(budget, _LEAST_READ_BYTES), log.SPAN_BYTES)
    while upto > since:
        span = yield from log.fetch_before(session, channel, upto + 1, max_bytes=read_bytes)
        for item in reversed(_items(span, since, upto)):
            if isinstance(item, Message) and style.compact:
                # Of a pipeline's step, a compact view shows the answer and skips the task.
                if item.id == answered:
                    continue
                is_answer = step_facts(item) and item.in_reply_to == item.id - 1
                answered = item.in_reply_to if is_answer else None
            entries.append(style.entry(item))
            budget -= entries[-1].size
            if budget < 0:
                return entries[::-1]
        upto = span.since
    return entries[::-1]


def _items(span: log.LogSpan, since: int, upto: int) -> list[Message | Gap]:
    messages = [message for message in span.messages if since < message.id <= upto]
    gaps = [
        gap._replace(first=max(gap.first, since + 1), last=min(gap.last, upto))
        for gap in span.gaps
        if gap.reason not in _NEW_BEGINNINGS and gap.last > since and gap.first <= upto
    ]
    items: list[Message | Gap] = [*messages, *gaps]
    return sorted(items, key=lambda item: item.first if isinstance(item, Gap) else item.id)
