"""Verbs that return stored batches as they are, and the one that moves a stored cursor."""

from typing import Any

from hubbub.errors import Refused, bad_request
from hubbub_broker.channels.channel import Channel
from hubbub_broker.clock import now_ms
from hubbub_broker.core.broker import Broker
from hubbub_broker.core.requests import Request, verb
from hubbub_broker.verbs import hints

_DEFAULT_BYTES = 256 << 10
_MOST_BYTES = 1 << 20


def resolve_since(
    name: str, channel: Channel | None, head: int, since: object, alias: str | None
) -> dict[str, Any]:
    """Turn a starting point into `{"since": id}`, with a `warning` if it lay past the end."""
    if since == "now":
        since = head
    elif since == "stored":
        since = min(channel.cursors.place(alias).cursor, head) if channel and alias else 0
    elif type(since) is not int or since < 0:
        shown = repr(since) if type(since) in (int, str) else type(since).__name__
        raise bad_request(f"since must be an id from 0 up, 'now' or 'stored', not {shown:.80}")
    elif since > head:
        warning = f"since {since} is past the end of {name!r}; going on from its last id, {head}"
        return {"since": head, "warning": warning}
    return {"since": since}


def _nothing(broker: Broker, name: str, since: int | str) -> dict[str, Any]:
    """The page of a channel that does not exist."""
    retired = broker.store.retired_ids(name)
    head = retired[1] if retired else 0
    return resolve_since(name, None, head, since, None) | {
        "upto": head,
        "head": head,
        "batches": b"",
        "losses": [retired] if retired else [],
        "warning": f"there is no channel {name!r}" + hints.similar_channel(broker, name),
    }


@verb("pull")
def pull(
    broker: Broker,
    request: Request,
    *,
    channel: str,
    since: int | str = 0,
    limit: int | None = None,
    max_bytes: int = _DEFAULT_BYTES,
    alias: str | None = None,
    reader: bytes | None = None,
) -> dict[str, Any]:
    source = broker.store.find(channel)
    if source is None:
        return _nothing(broker, channel, since)
    if alias is not None and reader is not None:
        source.cursors.check_reader(alias, reader, channel)
    page = resolve_since(channel, source, source.head, since, alias)
    batches, upto = source.read(page["since"], min(max_bytes, _MOST_BYTES), limit)
    return page | {"upto": upto, "head": source.head, "batches": batches, "losses": source.losses()}


@verb("history")
def history(
    broker: Broker,
    request: Request,
    *,
    channel: str,
    before: int | None = None,
    max_bytes: int = _DEFAULT_BYTES,
) -> dict[str, Any]:
    source = broker.store.find(channel)
    if source is None:
        return _nothing(broker, channel, 0)
    upto = source.head if before is None else min(max(before - 1, 0), source.head)
    batches, first_id = source.log.read_before(upto + 1, min(max_bytes, _MOST_BYTES))
    return {
        "since": first_id - 1,
        "upto": upto,
        "head": source.head,
        "batches": batches,
        "losses": source.losses(),
    }


@verb("read")
def read(broker: Broker, request: Request, *, channel: str, id: int) -> bytes:
    source = broker.store.get(channel)
    if not 1 <= id <= source.head:
        cause = f"its last id is {source.head}"
    elif batch := source.batch_with(id):
        return batch
    else:
        reasons = (reason for first, last, reason in source.losses() if first <= id <= last)
        cause = f"it is gone ({next(reasons, 'damage')})"
    raise Refused("not_found", f"{channel!r} has no message {id}: {cause}")


@verb("commit", batched=True)
def commit(
    broker: Broker,
    request: Request,
    *,
    channel: str,
    alias: str,
    cursor: int | str,
    reader: bytes | None = None,
) -> dict[str, int]:
    source = broker.store.find(channel)
    if source is None:
        return {"cursor": 0}
    if source.staged:  # "now" must not name an id that may yet fail to be written
        broker.commit_staged()
        source = broker.store.get(channel)
    if reader is not None:
        source.cursors.check_reader(alias, reader, channel)
    place = source.cursors.place(alias)
    wanted = resolve_since(channel, source, source.head, cursor, alias)["since"]
    # Never backwards: a slow reader must not undo what a newer one has been shown.
    moved = max(wanted, min(place.cursor, source.head))
    if moved != place.cursor:
        source.cursors.save(place._replace(alias=alias, cursor=moved), now_ms())
    return {"cursor": moved}
