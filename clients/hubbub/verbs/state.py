"""Shared state: values by key, each with a version that a writer can make its condition."""

from time import monotonic
from typing import Any

from msgpack import packb, unpackb

from hubbub.core.feed import deadline_after
from hubbub.core.requests import cannot_encode
from hubbub.core.retry import GRACE_SECONDS, KEYED_WRITE, PAUSE_SECONDS, Retry, raise_unless_away
from hubbub.core.session import Session
from hubbub.errors import Conflict, Refused, Unavailable, too_large
from hubbub.results import Entry
from hubbub.steps import Steps, pause
from hubbub.wire.fields import check_data
from hubbub.wire.names import channel_name
from hubbub.wire.state import MAX_VALUE_BYTES

# How long one request waits in the broker.
_ROUND_SECONDS = 15.0


def put_arguments(
    session: Session, channel: str, key: str, value: Any, if_version: int | None
) -> dict[str, Any]:
    """Return the request for a `put`. A front sends it, and passes the reply to `stored_entry`."""
    if session.encode is not None:
        value = session.encode(value)
    check_data(value)
    try:
        packed = packb(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise cannot_encode("value", error) from None
    if len(packed) > MAX_VALUE_BYTES:
        raise too_large("the value", len(packed), MAX_VALUE_BYTES)
    return {"channel": channel, "name": key, "value": packed, "if_version": if_version}


def stored_entry(arguments: dict[str, Any], reply: dict[str, Any]) -> Entry:
    return Entry(arguments["name"], unpackb(arguments["value"]), reply["version"])


def _entry(key: str, found: dict[str, Any]) -> Entry | None:
    return Entry(key, unpackb(found["value"]), found["version"]) if found["version"] else None


def explained(refusal: Refused, key: str) -> Refused:
    """Turn a refusal for a stale version into a Conflict, which holds the present entry."""
    if refusal.code != "conflict":
        return refusal
    return Conflict(refusal.code, refusal.message, entry=_entry(key, refusal.details))


def _change(session: Session, verb: str, arguments: dict[str, Any]) -> Steps[dict[str, Any]]:
    try:
        reply: dict[str, Any] = yield from session.call(verb, arguments, KEYED_WRITE)
    except Refused as refusal:
        raise explained(refusal, arguments["name"]) from None
    return reply


def put(
    session: Session, channel: str, key: str, value: Any, if_version: int | None = None
) -> Steps[Entry]:
    """Store a value, if the key is at `if_version` or that is None. Version 0 is a missing key."""
    arguments = put_arguments(session, channel, key, value, if_version)
    return stored_entry(arguments, (yield from _change(session, "put", arguments)))


def delete(session: Session, channel: str, key: str, if_version: int | None = None) -> Steps[bool]:
    """Remove a key, and return whether it was there."""
    arguments = {"channel": channel, "name": key, "if_version": if_version}
    return bool((yield from _change(session, "delete", arguments))["deleted"])


def get(
    session: Session,
    channel: str,
    key: str,
    *,
    after_version: int | None = None,
    timeout: float | None = 30.0,
) -> Steps[Entry | None]:
    """Return a key's entry, once its version is not `after_version` or the time is up."""
    deadline = deadline_after(timeout)
    arguments = {"channel": channel, "name": key, "after_version": after_version}
    # The first request does not wait. Unlike later ones, it starts a stopped broker.
    found = yield from session.call("get", arguments)
    while found["version"] == after_version and monotonic() < deadline:
        found = (yield from wait_round(session, "get", arguments, deadline)) or found
    return _entry(key, found)


def wait_round(
    session: Session, verb: str, arguments: dict[str, Any], deadline: float
) -> Steps[dict[str, Any] | None]:
    """Make one request that the broker may hold. Return None if it is away and there is time."""
    seconds = min(max(deadline - monotonic(), 0), _ROUND_SECONDS)
    retry = Retry(listens=True, repeats=False, patience=seconds + GRACE_SECONDS)
    try:
        reply: dict[str, Any] = yield from session.call(
            verb, arguments | {"timeout": seconds}, retry
        )
    except Unavailable as cause:
        raise_unless_away(cause)
        if monotonic() >= deadline + GRACE_SECONDS:
            raise
        yield from pause(PAUSE_SECONDS)
        return None
    return reply


def keys(session: Session, channel: str, prefix: str = "") -> Steps[list[str]]:
    """List the keys that begin with a prefix, in order."""
    found: list[str] = []
    while True:
        after = found[-1] if found else ""
        arguments = {"channel": channel_name(channel), "prefix": prefix, "after": after}
        page = yield from session.call("keys", arguments)
        found += page["keys"]
        if not page["more"]:
            return found
