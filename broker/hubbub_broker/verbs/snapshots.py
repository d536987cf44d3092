"""The verbs by which the link saves a shared channel's copy in NATS, and restores one from there.

A *snapshot* is a replica, and the log up to the replica's last id. It stands for all of the stream
before its position, which can then be dropped.
"""

from typing import Any
from zlib import crc32

from hubbub.errors import Refused, bad_request
from hubbub.wire.records import decode_batches
from hubbub_broker.channels import replica
from hubbub_broker.core.broker import Broker
from hubbub_broker.core.requests import Request, verb
from hubbub_broker.files.compaction import records_of
from hubbub_broker.files.disk import UNFINISHED
from hubbub_broker.sharing.copier import Copier
from hubbub_broker.sharing.envelope import SharedBatch
from hubbub_broker.verbs.relaying import shared

_PAGE_BYTES = 64 << 10


@verb("snapshot", local_only=True)
def snapshot(
    broker: Broker,
    request: Request,
    *,
    channel: str,
    more: bool = False,
    since: int | None = None,
    upto: int = 0,
) -> dict[str, Any]:
    """Begin a snapshot, and say where it stands. With `more`, give the next piece of its replica.

    With `upto`, give the checksum of the batch that ends there. With `since`, give a page of the
    log up to there instead, and the id and the checksum with which the page ends.
    """
    state, copier = shared(broker, channel)
    if more:
        return {"records": next(state.snapshot, b"")}
    if since is not None:
        batches, upto = copier.log.read(since, _PAGE_BYTES, upto)
        if not batches or since < copier.log.expired_upto:
            raise Refused("not_found", f"{channel!r} no longer has message {since + 1}")
        return {"batches": batches, "upto": upto, "checksum": _checksum(copier, upto)}
    if upto:
        return {"checksum": _checksum(copier, upto)}
    if copier.is_checking or copier.needs_restoring:
        raise Refused("link_down", f"the copy of {channel!r} is not known to agree with its stream")
    state.snapshot, position = records_of(copier.replica.contents()), copier.replica.position
    expired_upto = copier.log.expired_upto
    return {"position": (position.sequence, position.ts, position.last_id, expired_upto)}


def _checksum(copier: Copier, id: int) -> int:
    # A batch ends with its own checksum, which would make that of the whole a constant.
    return crc32((copier.channel.batch_with(id) or b"")[:-5])


@verb("restore", local_only=True)
def restore(
    broker: Broker,
    request: Request,
    *,
    channel: str,
    sequence: int,
    last_id: int,
    expired_upto: int,
    batches: bytes | None = None,
    records: bytes | None = None,
    offset: int = 0,
    done: bool = False,
) -> dict[str, int]:
    """Take one step in replacing a copy by a snapshot. Return the last id that the log has.

    The first step has nothing more. Then come the log's `batches`, the replica's `records`, each at
    its `offset`, and `done`, with the replica's size as `offset`.
    """
    _, copier = shared(broker, channel)
    target, path = copier.channel, replica.path_in(copier.channel.folder)
    if batches is not None:
        _take_batches(broker, copier, batches, expired_upto)
    elif records is not None:
        broker.disk.append(path + UNFINISHED, records, offset)
    elif done:
        if target.head != last_id:
            raise Refused("nats", f"the snapshot in NATS lacks message {target.head + 1}")
        broker.store.unload(target)
        broker.disk.compactions.cancel(path)
        broker.disk.append(path + UNFINISHED, b"", offset)
        broker.disk.remove(path)
        broker.disk.move(path + UNFINISHED, path)
        broker.wake_all_of(channel)
        broker.losses.note_unknown()
    else:
        return {"head": _make_way(broker, copier, sequence, last_id, expired_upto)}
    return {"head": target.head}


def _make_way(broker: Broker, copier: Copier, sequence: int, last_id: int, expired: int) -> int:
    """Keep as much of the log as the snapshot goes on from, and return its last id."""
    channel, position = copier.channel, copier.replica.position
    if position.sequence < sequence and position.last_id > last_id:
        raise copier.loss(last_id + 1)
    kept = min(channel.stored_upto, last_id)
    if channel.meta.expired_last > expired or not copier.log.is_whole(expired) or kept <= expired:
        kept = 0
    copier.note_damage()  # so that a broker which is killed meanwhile starts over
    broker.store.unload(channel)
    broker.disk.remove(replica.path_in(channel.folder) + UNFINISHED)
    copier.log.cut_after(kept)
    channel.meta.update(expired_upto=expired, expired_last=expired)
    return max(kept, expired)


def _take_batches(broker: Broker, copier: Copier, batches: bytes, expired_upto: int) -> None:
    channel = copier.channel
    broker.will_write(channel)
    for batch in decode_batches(batches):
        first_id = batch.first_id
        if first_id > channel.head + 1:
            raise bad_request(f"the snapshot in NATS lacks message {channel.head + 1}")
        if first_id > expired_upto:
            copier.take_batch(first_id, batch.ts, SharedBatch._make(batch[3:]))
    if failure := broker.write_staged():
        raise failure
