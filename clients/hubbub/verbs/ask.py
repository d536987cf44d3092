"""`ask`, which sends a question and waits for its reply, and `gather`, which waits for many.

What has been asked and answered is read from the log, so the broker keeps nothing for a question
and any later process can resume the wait.
"""

import contextlib
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from hubbub.core import log
from hubbub.core.arguments import as_list, check_count
from hubbub.core.feed import deadline_after
from hubbub.core.limiter import Limiter
from hubbub.core.replies import Replies, in_turn
from hubbub.core.retry import LISTEN_BRIEFLY
from hubbub.core.session import Session
from hubbub.errors import HubbubError, Refused, Timeout, bad_request
from hubbub.message import Message
from hubbub.results import Receipt
from hubbub.steps import Steps
from hubbub.verbs.send import make_extra, store
from hubbub.wire.names import alias_key, channel_name


class Outcome(NamedTuple):
    """How the wait for the reply to message `id` ended."""

    id: int
    reply: Message | None
    question: Message | None  # a question that someone put to the asker meanwhile
    warning: str | None = None


class OpenQuestions:
    """Follows messages, to find the questions to one alias that no addressee has answered."""

    def __init__(self, alias: str) -> None:
        self.by_id: dict[int, Message] = {}
        self._alias = alias_key(alias)

    def see(self, message: Message) -> None:
        if not message.extra:
            return
        sender = alias_key(message.sender)
        asked = self.by_id.get(message.in_reply_to or 0)
        if asked and sender in map(alias_key, asked.to):
            del self.by_id[asked.id]
        if message.ask and sender != self._alias and self._alias in map(alias_key, message.to):
            self.by_id[message.id] = message


class Exchange:
    """Follows the messages after a question, to find its reply and any question to the asker.

    Only questions that come after this one count. In a ring of agents that wait for each other,
    the one who asked first always has such a question, so the ring cannot stall. No I/O.
    """

    def __init__(self, id: int, asker: str, addressees: Sequence[str]) -> None:
        self.id = id
        self.reply: Message | None = None
        self._asker = alias_key(asker)
        self._addressees = set(map(alias_key, addressees))
        self._questions = OpenQuestions(asker)

    @property
    def question(self) -> Message | None:
        return next(iter(self._questions.by_id.values()), None)

    def see(self, message: Message) -> None:
        if message.id <= self.id:
            return
        if message.in_reply_to == self.id and self._may_answer(alias_key(message.sender)):
            self.reply = self.reply or message
        self._questions.see(message)

    def _may_answer(self, sender: str) -> bool:
        return sender in self._addressees if self._addressees else sender != self._asker


@dataclass
class _Look:
    """The newest open question that one look at the end of a channel found."""

    began_at: float = -math.inf
    question: Message | None = None


class _QuestionFinder:
    """Finds what a session has been asked, once one of its own asks has timed out."""

    def __init__(self) -> None:
        self._limiter = Limiter(1)
        # By channel. Asks that time out together share one look, which is kept while they need it.
        self._looks: WeakValueDictionary[str, _Look] = WeakValueDictionary()

    def newest(self, session: Session, channel: str) -> Steps[Message | None]:
        look = self._looks.setdefault(channel, _Look())
        with contextlib.suppress(HubbubError):  # the timeout is the error to report
            yield from self._limiter.take(self._refresh(session, channel, look, monotonic()))
        return look.question

    def _refresh(self, session: Session, channel: str, look: _Look, as_of: float) -> Steps[None]:
        if look.began_at < as_of:
            began_at, questions = monotonic(), OpenQuestions(session.require_alias())
            span = yield from log.fetch_before(session, channel, None, retry=LISTEN_BRIEFLY)
            for message in span.messages:
                questions.see(message)
            look.began_at, look.question = began_at, next(reversed(questions.by_id.values()), None)


def ask(
    session: Session,
    channel: str,
    text: str | None = None,
    *,
    to: str | Sequence[str] | None = None,
    data: Any = None,
    timeout: float | None = 30.0,
    resume: int | None = None,
) -> Steps[Message]:
    """Send a question and return the first reply from an addressee, or without `to`, anyone else.

    Raises Timeout with the question's `id`. Pass that as `resume` to wait again without asking.
    """
    outcome = yield from converse(
        session, channel, text, to=to, data=data, timeout=timeout, resume=resume, heed_others=False
    )
    if outcome.reply is not None:
        return outcome.reply
    id, channel = outcome.id, channel_name(channel)
    message = f"no reply to message {id} on {channel!r} in {timeout:g} s; resume={id} waits again"
    if outcome.warning:
        message += f" ({outcome.warning})"
    if question := (yield from session.part(_QuestionFinder).newest(session, channel)):
        message += (
            f". You have been asked something yourself: {question.sender!r} may be waiting for "
            f"your answer to question {question.id}, so send that with in_reply_to={question.id}"
        )
    raise Timeout("timeout", message, id=id)


def converse(
    session: Session,
    channel: str,
    text: str | None = None,
    *,
    to: str | Sequence[str] | None = None,
    data: Any = None,
    timeout: float | None = 30.0,
    resume: int | None = None,
    heed_others: bool = True,
    on_sent: Callable[[Receipt], None] | None = None,
) -> Steps[Outcome]:
    """Ask, or resume, and wait. With `heed_others`, a question for the asker ends the wait too."""
    deadline, channel = deadline_after(timeout), channel_name(channel)
    asker = session.require_alias()
    if resume is not None:
        if text is not None or to or data is not None:
            raise bad_request("resume waits for a question already asked; give no text, to or data")
        addressees = yield from in_turn(session, _addressees_of(session, channel, resume))
    else:
        if text is None and data is None:
            raise bad_request("a question needs a text or data")
        if session.encode is not None:
            data = session.encode(data)
        extra = make_extra(text or "", data, to=to) or {}
        extra["ask"] = True
    replies = Replies(session, channel)
    try:
        # Joining first makes the asker present by the time that anyone can answer.
        yield from replies.join()
        if resume is not None:
            exchange, warning = Exchange(resume, asker, addressees), None
        else:
            arguments = {"texts": [text or ""], "extras": [extra]}
            receipt = yield from in_turn(session, store(session, channel, arguments))
            exchange, warning = Exchange(receipt.id, asker, extra.get("to", ())), receipt.warning
            if on_sent is not None:
                on_sent(receipt)
        replies.expect(None if heed_others else [exchange.id], exchange.id, is_old=bool(resume))
        yield from _follow(replies, exchange, deadline, heed_others)
    finally:
        replies.close()
    question = exchange.question if replies.is_caught_up else None
    return Outcome(exchange.id, exchange.reply, question, None if exchange.reply else warning)


def _addressees_of(session: Session, channel: str, id: int) -> Steps[list[str]]:
    asked = yield from log.read(session, channel, id)
    if not asked.ask:
        raise bad_request(f"message {id} on {channel!r} is not a question; resume an ask's id")
    if alias_key(asked.sender) != session.alias_key:
        raise bad_request(
            f"question {id} on {channel!r} was asked by {asked.sender!r}, not {session.alias!r}; "
            "resume the id of your own ask"
        )
    return asked.to


def _follow(
    replies: Replies, exchange: Exchange, deadline: float, heed_others: bool
) -> Steps[None]:
    while True:
        for message in (yield from replies.receive(deadline)):
            exchange.see(message)
        # A question to the asker counts only at the end of the log, since its answer may follow.
        if exchange.reply or (heed_others and exchange.question and replies.is_caught_up):
            return
        if monotonic() >= deadline and not replies.has_backlog:
            return


def gather(
    session: Session,
    channel: str,
    ids: Iterable[int],
    *,
    timeout: float | None = 30.0,
    replies: int = 1,
) -> Steps[dict[int, list[Message]]]:
    """Return the first `replies` replies from others to each id, or those that came in time."""
    deadline, channel = deadline_after(timeout), channel_name(channel)
    check_count("replies", replies)
    found: dict[int, list[Message]] = {}
    for id in as_list("ids", ids, "a list of message ids"):
        check_count("each of ids", id)
        found[id] = []
    if not found:
        return found
    head = (yield from in_turn(session, log.fetch(session, channel, "now"))).head
    if max(found) > head:
        raise Refused("not_found", f"there is no message {max(found)} on {channel!r}")
    wanted = replies * len(found)
    inbox = Replies(session, channel)
    try:
        yield from inbox.join()
        inbox.expect(found, min(found), is_old=True)
        while wanted and (inbox.has_backlog or monotonic() < deadline):
            for message in (yield from inbox.receive(deadline)):
                so_far = found[message.in_reply_to or 0]
                if len(so_far) < replies and alias_key(message.sender) != session.alias_key:
                    so_far.append(message)
                    wanted -= 1
    finally:
        inbox.close()
    return found
