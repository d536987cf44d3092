"""Stretches of a channel's log, for the page's window onto it.

A page accounts for every id after its `since` up to its `upto`, as a message or within a gap. So
pages that meet end to end have no hole and no repeat, whatever became of connections in between.
"""

from hubbub.apps.watch.markup import code_at
from hubbub.apps.watch.views import View, quote, view
from hubbub.core import log
from hubbub.core.log import LogSpan
from hubbub.core.session import Session
from hubbub.errors import Refused
from hubbub.message import Message
from hubbub.steps import Steps

_PAGE_MESSAGES = 50
_PAGE_BYTES = 32 << 10


def page_before(session: Session, channel: str, before: int | None) -> Steps[View]:
    """The page that ends just before an id, or the last page."""
    span = yield from log.fetch_before(session, channel, before, max_bytes=_PAGE_BYTES)
    messages = span.messages[-_PAGE_MESSAGES:]
    since = messages[0].id - 1 if len(messages) < len(span.messages) else span.since
    return (yield from _page(session, span, messages, since, span.upto))


def page_after(session: Session, channel: str, since: int) -> Steps[View]:
    span = yield from log.fetch(
        session, channel, since, limit=_PAGE_MESSAGES, max_bytes=_PAGE_BYTES
    )
    messages = span.messages[:_PAGE_MESSAGES]
    upto = messages[-1].id if len(messages) < len(span.messages) else span.upto
    return (yield from _page(session, span, messages, span.since, upto))


def whole_message(session: Session, channel: str, id: int) -> Steps[View]:
    message = yield from log.read(session, channel, id)
    return (yield from _views(session, [message], [], whole=True))[0]


def whole_text(session: Session, channel: str, id: int, line: int | None) -> Steps[str]:
    """A message's text as it was sent or, given a line, the code block that begins there."""
    text = (yield from log.read(session, channel, id)).text
    if line is None:
        return text
    code: str | None = yield lambda: code_at(text, line)
    if code is None:
        raise Refused("not_found", f"no code block of message {id} begins on line {line}")
    return code


def _page(
    session: Session, span: LogSpan, messages: list[Message], since: int, upto: int
) -> Steps[View]:
    return {
        "since": since,
        "upto": upto,
        "messages": (yield from _views(session, messages, span.messages)),
        "gaps": [gap._asdict() for gap in span.gaps if since < gap.first <= upto],
    }


def _views(
    session: Session, messages: list[Message], nearby: list[Message], *, whole: bool = False
) -> Steps[list[View]]:
    """Render messages, each reply with a `quote` of its source if that still exists."""
    sources = {message.in_reply_to: message.channel for message in messages}
    # Yielded, so that a page's worth of Markdown is parsed off the event loop.
    quotes = yield lambda: {each.id: quote(each) for each in nearby if each.id in sources}
    for id, channel in sources.items():
        if id is not None and id not in quotes:
            try:
                quotes[id] = quote((yield from log.read(session, channel, id)))
            except Refused as refusal:
                if refusal.code != "not_found":
                    raise
    views: list[View] = yield lambda: [view(message, whole=whole) for message in messages]
    for each in views:
        if each.get("in_reply_to") in quotes:
            each["quote"] = quotes[each["in_reply_to"]]
    return views
