"""Work queues: each job of a channel goes to one worker of each group, under a lease."""

import contextlib
from collections.abc import Callable
from time import monotonic
from typing import Any, TypeVar

from hubbub.core import log
from hubbub.core.arguments import check_count
from hubbub.core.feed import deadline_after
from hubbub.core.retry import (
    CLAIM,
    KEYED_WRITE,
    LISTEN_BRIEFLY,
    PAUSE_SECONDS,
    WRITE,
    Retry,
    claim_within,
    raise_unless_away,
)
from hubbub.core.session import Connection, Session
from hubbub.errors import HubbubError, Refused, Unavailable
from hubbub.message import Message, new_tuple
from hubbub.steps import Steps, pause
from hubbub.wire.jobs import MAX_JOBS_LISTED, is_job
from hubbub.wire.names import channel_name

# How long one request waits in the broker.
_ROUND_SECONDS = 15.0
_PREVIEW_CHARACTERS = 100


class JobCore:
    """What the blocking and the asyncio `Job` share.

    `attempt` counts from 1, and `token` proves that the worker holds the lease.
    """

    __slots__ = ("_finish", "_session", "attempt", "group", "message", "token")

    def __init__(self, session: Session, channel: str, group: str, reply: dict[str, Any]) -> None:
        id, sender, text, ts, extra = reply["message"]
        self._session = session
        self.message: Message = new_tuple(Message, (id, channel, sender, text, ts, extra))
        self.group = group
        self.attempt: int = reply["attempt"]
        self.token: str = reply["token"]
        self._finish: Callable[[JobCore], Steps[object]] = _ack_job

    def __repr__(self) -> str:
        return f"Job(group={self.group!r}, attempt={self.attempt}, message={self.message!r})"


def _ack_job(job: JobCore) -> Steps[object]:
    return ack(job._session, job.message.channel, job.token, group=job.group)


def claim_result(job: JobCore | None) -> dict[str, Any]:
    """A claim's outcome as the command line and the MCP server show it."""
    if job is None:
        return {"message": None, "attempt": None, "token": None, "timed_out": True}
    message = job.message.to_dict()
    return {"message": message, "attempt": job.attempt, "token": job.token, "timed_out": False}


J = TypeVar("J", bound=JobCore)


class Claims:
    """The claims that one call of `claim` or `work` makes. Only the first may create the channel.

    A claim that is interrupted may still get a job. That call must end with `hand_back`.
    """

    def __init__(
        self, session: Session, channel: str, group: str, lease: float, max_attempts: int | None
    ) -> None:
        self.session = session
        self.channel = channel_name(channel)
        self.group = group
        self.arguments = {
            "channel": self.channel,
            "group": group,
            "alias": session.alias,
            "lease": lease,
            "create": False,
        }
        self._latest_claim: dict[str, Any] = {}
        # Claims that may have got a job which the worker never saw.
        self._unwanted: list[dict[str, Any]] = []
        self._first_only = {"create": True, "max_attempts": max_attempts}

    def next(self, job_type: type[J], timeout: float | None) -> Steps[J | None]:
        """Return the oldest waiting job as a front's own type, or None after the timeout."""
        deadline = deadline_after(timeout)
        options, self._first_only = self._first_only, {}
        # The first request does not wait for a job. Unlike later ones, it starts a stopped broker.
        reply = yield from self._request(self.arguments | options)
        while "token" not in reply:
            left = min(max(deadline - monotonic(), 0), _ROUND_SECONDS)
            if not left and reply["caught_up"]:
                return None
            reply = yield from self._wait(left)
        return job_type(self.session, self.channel, self.group, reply)

    def _wait(self, seconds: float) -> Steps[dict[str, Any]]:
        retry = claim_within(seconds)
        try:
            return (yield from self._request(self.arguments | {"timeout": seconds}, retry))
        except Unavailable as cause:
            raise_unless_away(cause)
        yield from pause(PAUSE_SECONDS)
        return {"caught_up": True}

    def _request(
        self, claim: dict[str, Any], retry: Retry = CLAIM, begun: Connection | None = None
    ) -> Steps[dict[str, Any]]:
        self._latest_claim = claim
        try:
            reply: dict[str, Any] = yield from self.session.call("claim", claim, retry, begun)
        except BaseException as error:
            if not isinstance(error, HubbubError):
                self._unwanted.append(claim)
            raise
        return reply

    def hand_back(self) -> Steps[None]:
        """Return once each job that was claimed and never shown is back in the queue.

        A claim stays listed until it is undone. So a second thread that calls this meanwhile undoes
        it too, and does not return while the job is still held.
        """
        for claim in self._unwanted.copy():
            yield from self.undo(claim)
            with contextlib.suppress(ValueError):
                self._unwanted.remove(claim)

    def undo_latest(self) -> Steps[None]:
        """Hand back the job, if any, of a `next` whose result never reached the worker."""
        return self.undo(self._latest_claim)

    def undo(self, claim: dict[str, Any]) -> Steps[None]:
        """Give back the job of the request with these arguments, without counting an attempt."""
        if "key" not in claim:  # it was never sent
            return
        arguments = {name: claim[name] for name in ("channel", "group", "key", "seq")}
        with contextlib.suppress(HubbubError):  # if this fails, the lease brings the job back
            yield from self.session.call("unclaim", arguments, LISTEN_BRIEFLY)


def ack(session: Session, channel: str, token: str, *, group: str) -> Steps[dict[str, Any]]:
    """Finish a job: `{"id"}`. Repeating it succeeds. Raises `lease_lost` if it is too late."""
    return session.call("ack", {"channel": channel, "group": group, "token": token}, WRITE)


def nack(session: Session, channel: str, token: str, *, group: str) -> Steps[dict[str, Any]]:
    """Give a job back for another attempt: `{"id", "dead"}`, dead if that was the last."""
    arguments = {"channel": channel, "group": group, "token": token}
    return session.call("nack", arguments, KEYED_WRITE)


def extend(
    session: Session, channel: str, token: str, *, group: str, lease: float | None = None
) -> Steps[dict[str, Any]]:
    """Start a job's lease anew, by default at its last length: `{"id", "lease_ends"}`."""
    arguments = {"channel": channel, "group": group, "token": token, "lease": lease}
    return session.call("extend", arguments, WRITE)


def jobs(session: Session, channel: str, *, group: str, limit: int = 20) -> Steps[dict[str, Any]]:
    """Count a group's jobs, and list up to `limit` each of the `waiting`, `held` and `dead`."""
    check_count("limit", limit)
    channel, limit = channel_name(channel), min(limit, MAX_JOBS_LISTED)
    state = yield from session.call("jobs", {"channel": channel, "group": group, "limit": limit})
    for job in state["returned"] + state["held"] + state["dead"]:
        try:
            job["text"] = _preview((yield from log.read(session, channel, job["id"])))
        except Refused as refusal:
            if refusal.code != "not_found":
                raise
    new_count, new = yield from _never_claimed(session, channel, state["position"], limit)
    counts, group = state["counts"], group.lower()
    listing = {
        "channel": channel,
        "group": group,
        "max_attempts": state["max_attempts"],
        "counts": {"waiting": counts.pop("returned") + new_count, **counts},
        "waiting": (state["returned"] + new)[:limit],
        "held": state["held"],
        "dead": state["dead"],
    }
    if group not in state["groups"]:
        others = f"; its groups are {', '.join(state['groups'][:20])}" if state["groups"] else ""
        listing["warning"] = f"group {group!r} has never claimed from {channel!r}{others}"
    return listing


def _never_claimed(
    session: Session, channel: str, since: int, limit: int
) -> Steps[tuple[int, list[dict[str, Any]]]]:
    """Count the jobs after an id, and describe the first of them."""
    count, end = 0, None
    first: list[Message] = []
    while end is None or since < end:
        span = yield from log.fetch(session, channel, since)
        since, end = span.upto, min(span.head, end or span.head)
        found = [message for message in span.messages if is_job(message.extra)]
        count += len(found)
        first += found[: limit - len(first)]
    return count, [{"id": job.id, "attempt": 0, "text": _preview(job)} for job in first]


def _preview(message: Message) -> str:
    text = message.summary or message.text
    return text if len(text) <= _PREVIEW_CHARACTERS else text[: _PREVIEW_CHARACTERS - 1] + "…"
