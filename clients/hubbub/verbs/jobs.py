"""Looking at a queue, and changing it, as someone who is not one of its workers."""

from collections.abc import Iterable
from typing import Any

from hubbub.core import log
from hubbub.core.arguments import as_list, check_count
from hubbub.core.retry import READ, WRITE, WRITE_ONCE, Retry
from hubbub.core.session import Session
from hubbub.errors import Refused
from hubbub.message import Message
from hubbub.steps import Steps
from hubbub.wire.jobs import MAX_JOBS_LISTED, is_job
from hubbub.wire.names import channel_name

LISTED_STATES = ("held", "waiting", "delayed", "dead", "cancelled")
# A listing has these only when they are not empty or 0, so that a queue which uses none of them
# is described exactly as the first release described it.
_ONLY_IF_SET = ("backoff", "delayed", "cancelled")
_PREVIEW_CHARACTERS = 100

Info = dict[str, Any]


def jobs(
    session: Session, channel: str, *, group: str | None = None, limit: int = 20
) -> Steps[Info]:
    """Count a group's jobs, and list up to `limit` of each state. With no group, do so for each."""
    check_count("limit", limit)
    channel, limit = channel_name(channel), min(limit, MAX_JOBS_LISTED)
    previews: dict[int, str | None] = {}
    if group is not None:
        return (yield from _listing(session, channel, group, limit, previews))
    listings = []
    for name in (yield from counts(session, channel)):
        listings.append((yield from _listing(session, channel, name, limit, previews)))
    warning = {} if listings else {"warning": f"no group has ever claimed from {channel!r}"}
    return {"channel": channel, "groups": listings, **warning}


def counts(session: Session, channel: str) -> Steps[dict[str, dict[str, int]]]:
    """By group, how many jobs are waiting, delayed, held, done, dead and cancelled."""
    reply = yield from _call(session, "groups", {"channel": channel_name(channel)})
    by_group: dict[str, dict[str, int]] = reply["counts"]
    return by_group


def states(session: Session, channel: str, group: str, ids: list[int]) -> Steps[list[Info]]:
    """Where each of up to 1,000 jobs stands in a group. The ids must be those of jobs.

    Each is described as in a listing, with no `text` and with its `state`. That is `unknown` for
    an old job whose outcome is no longer on record.
    """
    arguments = {"channel": channel_name(channel), "group": group, "ids": ids}
    described: list[Info] = (yield from _call(session, "group", arguments))["jobs"]
    return described


def cancel(session: Session, channel: str, id: int) -> Steps[Info]:
    """Withdraw a job from every group that has not finished it, and from those yet to begin."""
    return session.call("cancel", {"channel": channel_name(channel), "id": id}, WRITE)


def retry(
    session: Session, channel: str, ids: int | Iterable[int] | None = None, *, group: str
) -> Steps[Info]:
    """Give a group's dead jobs, or those of them that are named, a new set of attempts."""
    if ids is not None:
        ids = [ids] if isinstance(ids, int) else as_list("ids", ids, "an id or a list of ids")
    arguments = {"channel": channel_name(channel), "group": group, "ids": ids}
    return _call(session, "retry", arguments, WRITE_ONCE)


def _call(session: Session, verb: str, arguments: Info, policy: Retry = READ) -> Steps[Info]:
    """Repeat a request while the broker says that it is still counting."""
    while True:
        reply: Info = yield from session.call(verb, arguments, policy)
        if reply.get("caught_up", True):
            return reply


def _listing(
    session: Session, channel: str, group: str, limit: int, previews: dict[int, str | None]
) -> Steps[Info]:
    arguments = {"channel": channel, "group": group, "limit": limit}
    try:
        state = yield from _call(session, "group", arguments)
    except Refused as refusal:
        if refusal.code != "unsupported":
            raise
        state = yield from _from_first_release(session, arguments)
    for job in [job for name in LISTED_STATES for job in state.get(name, ())]:
        if job["id"] not in previews:
            previews[job["id"]] = yield from _preview_of(session, channel, job["id"])
        if previews[job["id"]] is not None:
            job["text"] = previews[job["id"]]
    group, groups = group.lower(), state["groups"]
    listing = {"channel": channel, "group": group} | {
        name: state.get(name) for name in ("max_attempts", "backoff", "counts", *LISTED_STATES)
    }
    if group not in groups:
        others = f"; its groups are {', '.join(groups[:20])}" if groups else ""
        listing["warning"] = f"group {group!r} has never claimed from {channel!r}{others}"
    return _without_unset(listing | {"counts": _without_unset(state["counts"])})


def _without_unset(fields: Info) -> Info:
    return {name: value for name, value in fields.items() if value or name not in _ONLY_IF_SET}


def _from_first_release(session: Session, arguments: Info) -> Steps[Info]:
    """That broker knows only the jobs that it has handed out, so the rest are counted here."""
    state: Info = yield from session.call("jobs", arguments)
    count, waiting = state["counts"].pop("returned"), state["returned"]
    since, end = state["position"], None
    while end is None or since < end:
        span = yield from log.fetch(session, arguments["channel"], since)
        since, end = span.upto, min(span.head, end or span.head)
        found = [message.id for message in span.messages if is_job(message.extra)]
        count += len(found)
        waiting += [{"id": id, "attempt": 0} for id in found[: arguments["limit"] - len(waiting)]]
    return state | {"counts": {"waiting": count, **state["counts"]}, "waiting": waiting}


def _preview_of(session: Session, channel: str, id: int) -> Steps[str | None]:
    try:
        message: Message = yield from log.read(session, channel, id)
    except Refused as refusal:
        if refusal.code != "not_found":
            raise
        return None
    text = message.summary or message.text
    return text if len(text) <= _PREVIEW_CHARACTERS else text[: _PREVIEW_CHARACTERS - 1] + "…"
