"""`import`: stores records under the ids and times that they already have."""

from itertools import groupby, pairwise
from typing import Any

from hubbub.errors import Refused, bad_request, too_large
from hubbub.wire import MAX_MESSAGE_BYTES
from hubbub.wire.fields import check_sizes
from hubbub.wire.imports import MAX_IMPORT_RECORDS, check_record, check_sender
from hubbub_broker.channels.channel import Channel
from hubbub_broker.core.broker import Broker
from hubbub_broker.core.requests import Request, verb
from hubbub_broker.verbs.relaying import refuse_if_shared

# A remote caller must not be able to use up a channel's ids by skipping them.
_HIGHEST_REMOTE_ID = 1 << 40
# A channel remembers only so many losses. Past this, those of imports are noted as one range.
_SEPARATE_LOSSES = 64


@verb("import")
def import_records(
    broker: Broker,
    request: Request,
    *,
    channel: str,
    records: list[list[Any]],
    restore_upto: int = 0,
) -> dict[str, Any]:
    """Store all the records or none, and say how the channel stood before. No records, no change.

    Ids must rise, from past `head`. Those past `stored_upto` that a reset or a close has spent are
    allowed up to `restore_upto`, by which the caller vouches that a snapshot has the same records.
    """
    _check_records(request, records, restore_upto)
    target = broker.store.find(channel)
    if target is not None:
        refuse_if_shared(target, "an import")
    spent = broker.store.spent_ids(channel)
    spent_upto = spent[1] if spent else 0
    standing = {
        "head": target.head if target else spent_upto,
        "stored_upto": max(target.log.last_id, target.meta.get("expired_upto", 0)) if target else 0,
        "archived": bool(target and target.meta.get("archived")),
    }
    if records:
        if target is not None:
            target.check_writable()
        restorable = range(standing["stored_upto"] + 1, min(restore_upto, spent_upto) + 1)
        for id, *_ in records:
            if id <= standing["head"] and id not in restorable:
                raise Refused("id_used", f"{channel!r} has already used the id {id}", id=id)
        _stage(broker, target or broker.store.get_or_create(channel), records)
    return standing


def _check_records(request: Request, records: list[list[Any]], restore_upto: int) -> None:
    if len(records) > MAX_IMPORT_RECORDS:
        raise too_large("this import request", len(records), MAX_IMPORT_RECORDS, "records")
    last_id = 0
    for record in records:
        if type(record) is not list or len(record) != 5:
            raise bad_request("a record is the array [id, ts, sender, text, extra]")
        check_record(*record)
        check_sender(record[2], request.peer.remote_alias)
        if record[0] <= last_id:
            raise bad_request(f"ids must rise, and {record[0]} follows {last_id}")
        last_id = record[0]
    if request.size > MAX_MESSAGE_BYTES:
        check_sizes([record[3] for record in records], [record[4] for record in records])
    if request.peer.remote_alias is not None and (restore_upto or last_id > _HIGHEST_REMOTE_ID):
        raise Refused(
            "forbidden",
            "only the broker's own machine may restore a snapshot, "
            f"or import ids past {_HIGHEST_REMOTE_ID}",
        )


def _stage(broker: Broker, channel: Channel, records: list[list[Any]]) -> None:
    broker.will_write(channel)
    if new_ids := [record[0] for record in records if record[0] > channel.head]:
        _note_skipped(channel, new_ids)
        # All at once: taking ids may mark those taken earlier as given out, and a broker killed
        # before the write would then refuse to complete this import.
        channel.ids.take(new_ids[-1] - channel.head)
    # A batch has one time, one sender and consecutive ids.
    runs = groupby(enumerate(records), lambda each: (each[1][0] - each[0], *each[1][1:3]))
    for (_, ts, sender), run in runs:
        ids, _, _, texts, extras = map(list, zip(*(record for _, record in run), strict=True))
        channel.stage(ts, sender, None, 0, texts, extras if any(extras) else None, ids[0])


def _note_skipped(channel: Channel, new_ids: list[int]) -> None:
    """One range covers them all, since a loss speaks only for the ids in it that are missing."""
    holes = [(a + 1, b - 1) for a, b in pairwise([channel.head, *new_ids]) if b > a + 1]
    if holes:
        earlier = [first for first, _, reason in channel.losses() if reason == "import"]
        first = min(earlier) if len(earlier) >= _SEPARATE_LOSSES else holes[0][0]
        channel.note_loss(first, holes[-1][1], "import")
