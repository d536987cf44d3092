"""Questions: a message marked `ask`, and the wait for a reply to it.

What has been asked and answered is read from the log, so the broker keeps nothing for a question
and any later process can resume the wait.
"""

from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any, NamedTuple

from hubbub.core import log
from hubbub.core.feed import deadline_after
from hubbub.core.replies import Replies, in_turn
from hubbub.core.session import Session
from hubbub.errors import Timeout, bad_request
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

    def to_dict(self) -> dict[str, Any]:
        fields = {
            "id": self.id,
            "reply": self.reply and self.reply.to_dict(),
            "question": self.question and self.question.to_dict(),
            "timed_out": self.reply is None and self.question is None,
        }
        return fields | {"warning": self.warning} if self.warning else fields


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
        self._unanswered: dict[int, Message] = {}

    @property
    def question(self) -> Message | None:
        return next(iter(self._unanswered.values()), None)

    def see(self, message: Message) -> None:
        if message.id <= self.id or not message.extra:
            return
        sender = alias_key(message.sender)
        if message.in_reply_to == self.id and sender in self._addressees:
            self.reply = self.reply or message
        asked = self._unanswered.get(message.in_reply_to or 0)
        if asked and sender in map(alias_key, asked.to):
            del self._unanswered[asked.id]
        if message.ask and sender != self._asker and self._asker in map(alias_key, message.to):
            self._unanswered[message.id] = message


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
    """Send a question and return an addressee's first reply to it.

    Raises Timeout with the question's `id`. Pass that as `resume` to wait again without asking.
    """
    outcome = yield from converse(
        session, channel, text, to=to, data=data, timeout=timeout, resume=resume, heed_others=False
    )
    if outcome.reply is None:
        warning = f" ({outcome.warning})" if outcome.warning else ""
        raise Timeout(
            "timeout",
            f"no reply to message {outcome.id} on {channel!r} in {timeout:g} s; "
            f"resume={outcome.id} waits again{warning}",
            id=outcome.id,
        )
    return outcome.reply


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
    deadline, channel, asker = (
        deadline_after(timeout),
        channel_name(channel),
        session.require_alias(),
    )
    if resume is not None:
        if text is not None or to or data is not None:
            raise bad_request("resume waits for a question already asked; give no text, to or data")
        addressees = yield from in_turn(session, _addressees_of(session, channel, resume))
    else:
        if not to or (text is None and data is None):
            raise bad_request("a question needs a text, and `to` must name who is to answer it")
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
            exchange, warning = Exchange(receipt.id, asker, extra["to"]), receipt.warning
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
