"""The cache of a channel's summaries: one file in its folder, so it goes wherever the log goes.

A memo is `{upto, text, omitted}`: a summary of the ids up to `upto`, and the stretches of them that
its writer did not see. It can always be written again, so it is not synced, and damage empties it.
"""

from typing import Any

from hubbub.errors import bad_request, too_large
from hubbub_broker.channels.channel import Channel
from hubbub_broker.core.broker import Broker
from hubbub_broker.core.requests import Request, verb
from hubbub_broker.files import record_file

# Older memos serve requests for an earlier `upto`.
_MEMOS_KEPT = 4
_MOST_BYTES = 128 << 10

Memo = dict[str, Any]


@verb("recall")
def recall(broker: Broker, request: Request, *, channel: str, upto: int) -> Memo | None:
    """Return the memo that covers most without going past `upto`."""
    usable = [memo for memo in _load(broker, broker.store.get(channel)) if memo["upto"] <= upto]
    return max(usable, key=lambda memo: memo["upto"], default=None)


@verb("remember")
def remember(
    broker: Broker, request: Request, *, channel: str, upto: int, text: str, omitted: list[Any]
) -> None:
    if request.size > _MOST_BYTES:
        raise too_large("the memo", request.size, _MOST_BYTES)
    if not all(type(ids) is list and [*map(type, ids)] == [int, int] for ids in omitted):
        raise bad_request("omitted must be a list of [first, last] ids")
    target = broker.store.get(channel)
    # A summary that was being written during a reset must not bring the old conversation back.
    retired = broker.store.retired_ids(channel)
    if not (retired[1] if retired else 0) < upto <= target.head:
        raise bad_request(f"{upto} is not an id in the present log of {channel!r}")
    memos = [memo for memo in _load(broker, target) if memo["upto"] != upto]
    memos.append({"upto": upto, "text": text, "omitted": omitted})
    broker.disk.replace(_path(target), record_file.encode(memos[-_MEMOS_KEPT:]), durable=False)


def _path(channel: Channel) -> str:
    return f"{channel.folder}/memos"


def _load(broker: Broker, channel: Channel) -> list[Memo]:
    return record_file.load(broker.disk, _path(channel)) or []
