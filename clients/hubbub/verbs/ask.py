"""`ask`, which sends a question and waits for its reply, and `gather`, which waits for many.

Each is a held request, and the broker finds the replies. What has been asked and answered follows
from the log, so any later process can resume the wait.
"""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from time import monotonic
from typing import Any, NamedTuple

from hubbub.core.arguments import as_list, check_count
from hubbub.core.held import AGAIN, hold_present
from hubbub.core.holdings import Holdings
from hubbub.core.requests import explain_size
from hubbub.core.retry import LISTEN_BRIEFLY, Retry, deadline_after
from hubbub.core.session import Session
from hubbub.core.tracing import API, modules, spans
from hubbub.errors import HubbubError, JobFailed, Refused, Timeout, bad_request
from hubbub.message import Message, new_tuple
from hubbub.results import Receipt
from hubbub.steps import Steps
from hubbub.verbs.notes import claimed, running, with_job_fields
from hubbub.verbs.send import make_extra
from hubbub.wire import MAX_GATHERED_IDS
from hubbub.wire.jobs import JobId
from hubbub.wire.names import channel_name

# A question is sent again by its key. Once it has gone out, its asker is a listener.
_QUESTION = Retry(writes=True, keyed=True, listens=True, starts=True)
_KEYED_BY_CALLER = _QUESTION._replace(keyed=False)


class Outcome(NamedTuple):
    """How the wait for the reply to message `id` ended."""

    id: int
    reply: Message | None
    question: Message | None  # a question that someone put to the asker meanwhile
    warning: str | None = None
    failure: JobFailed | None = None
    message: Message | None = None  # what an addressee sent to the asker, but not as a reply


class Gathered(dict[int, list[Message]]):
    """The replies that `gather` found, by the id of the message that they answer."""

    failed: dict[int, JobFailed]
    """The jobs that lack replies and are dead or cancelled in every group, by id."""


def ask(
    session: Session,
    channel: str,
    text: str | None = None,
    to: str | Sequence[str] | None = None,
    data: Any = None,
    timeout: float | None = 30.0,
    resume: int | None = None,
    to_human: bool = False,
    key: str | None = None,
    order_key: str | None = None,
    parent: object = None,
) -> Steps[Message]:
    """Send a question and return its reply. Raise Timeout, which says why there may be none."""
    outcome = yield from converse(
        session, channel, text, to, data, timeout, resume, to_human, key, order_key, parent
    )
    if outcome.reply is not None:
        return outcome.reply
    if outcome.failure is not None:
        raise outcome.failure
    id, channel = outcome.id, channel_name(channel)
    message = f"no reply to message {id} on {channel!r} in {timeout:g} s; resume={id} waits again"
    if outcome.warning:
        message += f" ({outcome.warning})"
    with contextlib.suppress(HubbubError):  # the timeout is the error to report
        arguments = {"channel": channel, "alias": session.alias}
        if asked := (yield from session.call("asked", arguments, LISTEN_BRIEFLY)):
            message += (
                ". You have been asked something yourself: {sender!r} may be waiting for your "
                "answer to question {id}, so send that with in_reply_to={id}"
            ).format_map(asked)
    raise Timeout("timeout", message, id=id)


def converse(
    session: Session,
    channel: str,
    text: str | None = None,
    to: str | Sequence[str] | None = None,
    data: Any = None,
    timeout: float | None = 30.0,
    resume: int | None = None,
    to_human: bool = False,
    key: str | None = None,
    order_key: str | None = None,
    parent: object = None,
    *,
    about: int | None = None,
    heed_others: bool = False,
    on_sent: Callable[[Receipt], None] | None = None,
) -> Steps[Outcome]:
    """Ask, or resume, and wait. With `heed_others`, a question for the asker ends the wait too."""
    deadline, channel = deadline_after(timeout), channel_name(channel)
    arguments: dict[str, Any] = {"channel": channel, "alias": session.require_alias()}
    if heed_others:
        arguments["heed"] = True
    if resume is not None:
        if to or not (text is data is key is order_key is parent is about is None):
            raise bad_request(
                "resume waits for a question already asked; give no text, to, data or keys"
            )
        arguments["id"] = resume
        return _resume(session, arguments, deadline, None)
    if text is None and data is None:
        raise bad_request("a question needs a text or data")
    if session.encode is not None:
        data = session.encode(data)
    extra = make_extra(text or "", data, to=to)
    if to_human:
        extra = {**(extra or {}), "to_human": True}
    if running.get() or claimed.get() or not (order_key is parent is about is None):
        extra = with_job_fields(extra, channel, order_key, parent, about, _job_in_hand(session))
    question = {**arguments, "text": text or "", "extra": extra}
    if key is not None:
        question["key"] = key
    steps = _put(session, question, arguments, deadline, on_sent)
    return tracer.ask(steps, question) if API in modules and (tracer := spans()) else steps


def _put(
    session: Session,
    question: dict[str, Any],
    arguments: dict[str, Any],
    deadline: float,
    on_sent: Callable[[Receipt], None] | None,
) -> Steps[Outcome]:
    """Send a question and wait. `arguments` are those of any later round."""
    channel, extra = question["channel"], question["extra"]
    if session.publisher is not None and channel in session.publisher.unconfirmed:
        yield from session.publisher.flush(channel)  # the question must not overtake them
    if on_sent is None:
        question["timeout"] = max(deadline - monotonic(), 0.0)
    else:
        question["stay"] = monotonic() < deadline
    try:
        result = yield from session.call(
            "ask", question, _KEYED_BY_CALLER if "key" in question else _QUESTION
        )
    except Refused as refusal:
        explain_size(refusal, {"texts": [question["text"]], "extras": [extra]})
        raise
    if on_sent is not None:
        on_sent(Receipt(channel, 1, result))
    if "reply" in result:
        return Outcome(result["id"], _message(channel, *result["reply"]), None)
    arguments["id"], arguments["to"] = result["id"], extra and extra.get("to")
    if extra and "to_human" in extra:
        arguments["to_human"] = True
    verdict = _take_round(arguments, result)
    if verdict is AGAIN or (not verdict and monotonic() < deadline):
        return (yield from _resume(session, arguments, deadline, result.get("warning")))
    return _outcome(arguments, result, result.get("warning"))


def _job_in_hand(session: Session) -> JobId | None:
    """The job that the asker is running, or that its thread or task has claimed and still holds."""
    if job := running.get():
        return job
    last = claimed.get()
    if last and last[1] in session.part(Holdings).jobs:
        return last[0].channel, last[0].id
    return None


def _resume(
    session: Session, arguments: dict[str, Any], deadline: float, warning: str | None
) -> Steps[Outcome]:
    starts, arguments["failures"] = "since" not in arguments, True
    result = yield from hold_present(
        session, "resume", arguments, deadline, lambda x: _take_round(arguments, x), starts
    )
    return _outcome(arguments, result or {}, warning)


def _take_round(arguments: dict[str, Any], result: dict[str, Any]) -> object:
    """Say whether a round ended the wait. If it did not, prepare the arguments of the next."""
    if "reply" in result or result.get("question") or result.get("message"):
        return True
    if type(result.get("failed")) is dict:
        return True
    arguments["since"], arguments["created_at"] = result["since"], result["created_at"]
    if "to" in result:
        arguments["to"] = result["to"]
        if "to_human" in result:
            arguments["to_human"] = True
    return result["more"] and AGAIN


def _outcome(arguments: dict[str, Any], result: dict[str, Any], warning: str | None) -> Outcome:
    id, channel = arguments["id"], arguments["channel"]
    if "reply" in result:
        return Outcome(id, _message(channel, *result["reply"]), None)
    if "failed" in result:
        return Outcome(id, None, None, None, _failure(channel, result["failed"]))
    question, message = (
        _message(channel, *record) if (record := result.get(name)) else None
        for name in ("question", "message")
    )
    return Outcome(id, None, question, warning, None, message)


def _failure(channel: str, failed: dict[str, Any]) -> JobFailed:
    how = "was cancelled" if failed["state"] == "cancelled" else f"is dead ({failed.get('reason')})"
    cause = f": {failed['error']}" if "error" in failed else ""
    return JobFailed("job_failed", f"job {failed['id']} on {channel!r} {how}{cause}", **failed)


def _message(channel: str, id: int, ts: int, sender: str, text: str, extra: object) -> Message:
    message: Message = new_tuple(Message, (id, channel, sender, text, ts, extra))
    return message


def gather(
    session: Session, channel: str, ids: Iterable[int], timeout: float | None, replies: int
) -> Steps[Gathered]:
    """Return the first `replies` replies from others to each id, or those that came in time."""
    deadline, channel = deadline_after(timeout), channel_name(channel)
    check_count("replies", replies)
    found = Gathered()
    found.failed = {}
    for id in as_list("ids", ids, "a list of message ids"):
        check_count("each of ids", id)
        found[id] = []
    if not found:
        return found
    missing = dict.fromkeys(found, replies)
    arguments: dict[str, Any] = {"channel": channel, "alias": session.alias}
    arguments["since"], arguments["last_id"] = min(found), max(found)

    def name_missing() -> None:
        # While there are too many to name, the broker gives every reply.
        arguments["wanted"] = list(missing.items()) if len(missing) <= MAX_GATHERED_IDS else None
        arguments["failures"] = list(islice(missing, MAX_GATHERED_IDS))

    def take_round(result: dict[str, Any]) -> object:
        for record in result["replies"]:
            message = _message(channel, *record)
            if (id := message.in_reply_to or 0) in missing:
                found[id].append(message)
                missing[id] -= 1
                if not missing[id]:
                    del missing[id]
        for failed in result.get("failed", ()):
            if missing.pop(failed["id"], None):
                found.failed[failed["id"]] = _failure(channel, failed)
        name_missing()
        return not missing or _take_round(arguments, result)

    name_missing()
    yield from hold_present(session, "gather", arguments, deadline, take_round, starts=True)
    return found
