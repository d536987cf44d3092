"""Keeps snapshots of a shared channel in a NATS object store, so that its stream can be short.

The log is saved in pieces, each once. A replica is saved whole, and the stream is then purged up to
the replica's position. So the stream's first message says which replica goes with it.
"""

import asyncio
import contextlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from hashlib import sha256
from typing import Any, NamedTuple

from nats.js.api import ObjectMeta, ObjectMetaOptions, ObjectStoreConfig, StreamInfo
from nats.js.errors import NotFoundError

from hubbub.apps.nats_link.connection import REQUEST_SECONDS, Connection, ShareSettings
from hubbub.apps.nats_link.stream import drop_before, replicate, with_most_replicas
from hubbub.core.session import Session
from hubbub.errors import Refused
from hubbub.steps.eventloop import run
from hubbub.wire.records import batch_heads

_PIECE_BYTES = 1 << 20
_CHUNK_BYTES = 128 << 10
_PAGE_BYTES = 32 << 10
# Brokers that are only a moment behind can then go on without the snapshot.
_PURGE_AFTER_SECONDS = 1.0


class Piece(NamedTuple):
    """Names some batches of the log. The checksum is that of the last one."""

    last_id: int
    first_id: int
    checksum: int


class Replica(NamedTuple):
    """Names a replica, by the message of the stream that it ends with."""

    sequence: int = 0
    ts: int = 0
    last_id: int = 0
    expired_upto: int = 0


def _name(saved: Piece | Replica) -> str:
    return "-".join([type(saved).__name__.lower(), *map(str, saved)])


class Snapshots:
    """The snapshots of one channel, by way of one connection."""

    def __init__(
        self, session: Session, channel: str, settings: ShareSettings, connection: Connection
    ) -> None:
        self._session, self._channel, self._stream = session, channel, settings["stream"]
        self._connection = connection
        self._jetstream = connection.jetstream(timeout=REQUEST_SECONDS)
        self._bucket = "hubbub-" + settings["identity"].rpartition(" ")[2]

    async def _call(self, verb: str, **arguments: Any) -> Any:
        return await run(self._session.call(verb, {"channel": self._channel, **arguments}))

    async def _list(self) -> tuple[list[Piece], list[Replica]]:
        """What is saved, in order. An object's name is in the subject of its description."""
        found: dict[str, list[list[int]]] = {"piece": [], "replica": []}
        with contextlib.suppress(NotFoundError):
            subjects = f"$O.{self._bucket}.M.>"
            info = await self._jetstream.stream_info(f"OBJ_{self._bucket}", subjects)
            for subject in info.state.subjects or ():
                kind, *numbers = urlsafe_b64decode(subject.rpartition(".")[2]).decode().split("-")
                found[kind].append([*map(int, numbers)])
        return sorted(map(Piece._make, found["piece"])), sorted(
            map(Replica._make, found["replica"])
        )

    async def save(self) -> None:
        """Save the broker's copy as it is now, and drop what that makes needless."""
        info = await self._jetstream.stream_info(self._stream)
        replica = Replica(*(await self._call("snapshot"))["position"])
        records = bytearray()
        while more := (await self._call("snapshot", more=True))["records"]:
            records += more
        await self._open(info)
        pieces, replicas = await self._list()
        await self._save_log(replica, pieces)
        await self._put(replica, records)
        await asyncio.sleep(_PURGE_AFTER_SECONDS)
        await drop_before(self._jetstream, self._stream, replica.sequence)
        for older in replicas:
            if older.sequence < replica.sequence:
                await self._delete(older)
        for piece in pieces:
            if piece.last_id <= replica.expired_upto:
                await self._delete(piece)

    async def _open(self, stream: StreamInfo) -> None:
        """Make the object store, with the stream's number of replicas and its bound on size."""

        async def make(replicas: int) -> None:
            config = ObjectStoreConfig(
                description=f"Snapshots of {self._stream}",
                max_bytes=stream.config.max_bytes,
                replicas=replicas,
            )
            await self._jetstream.create_object_store(self._bucket, config)

        wanted = stream.config.num_replicas or 1
        try:
            await replicate(self._jetstream, f"OBJ_{self._bucket}", wanted)
        except NotFoundError:
            await with_most_replicas(make, wanted)  # a server may be lost for good

    async def _save_log(self, replica: Replica, pieces: list[Piece]) -> None:
        since = replica.expired_upto
        for piece in reversed(pieces):
            if since < piece.last_id <= replica.last_id:
                if (await self._call("snapshot", upto=piece.last_id))["checksum"] == piece.checksum:
                    since = piece.last_id
                else:  # it is from an end that the stream has lost
                    await self._delete(piece)
        while since < replica.last_id:
            first_id, batches = since + 1, bytearray()
            while since < replica.last_id and len(batches) < _PIECE_BYTES:
                page = await self._call("snapshot", since=since, upto=replica.last_id)
                batches += page["batches"]
                since = page["upto"]
            await self._put(Piece(since, first_id, page["checksum"]), batches)

    async def _put(self, saved: Piece | Replica, data: bytearray) -> None:
        store = await self._jetstream.object_store(self._bucket)
        options = ObjectMetaOptions(max_chunk_size=min(_CHUNK_BYTES, self._connection.max_payload))
        await store.put(_name(saved), bytes(data), ObjectMeta(options=options))

    async def _get(self, saved: Piece | Replica) -> bytes:
        """Ask for each chunk. nats-py would use a consumer, which a lost server may be given."""
        store = await self._jetstream.object_store(self._bucket)
        info, chunks, sequence = await store.get_info(_name(saved)), [], 0
        for _ in range(info.chunks or 0):
            chunk = await self._jetstream.get_msg(
                f"OBJ_{self._bucket}", sequence + 1, f"$O.{self._bucket}.C.{info.nuid}", next=True
            )
            chunks.append(chunk.data or b"")
            sequence = chunk.seq or 0
        data = b"".join(chunks)
        if info.digest != f"SHA-256={urlsafe_b64encode(sha256(data).digest()).decode()}":
            raise ConnectionError(f"the snapshot's {_name(saved)} is damaged in NATS")
        return data

    async def _delete(self, saved: Piece | Replica) -> None:
        """An object store keeps a note of each deletion for ever, so that is purged too."""
        store = await self._jetstream.object_store(self._bucket)
        with contextlib.suppress(NotFoundError):
            await store.delete(_name(saved))
        subject = f"$O.{self._bucket}.M.{urlsafe_b64encode(_name(saved).encode()).decode()}"
        await self._jetstream.purge_stream(f"OBJ_{self._bucket}", subject=subject)

    async def restore(self, first_sequence: int) -> None:
        """Bring the broker's copy to where the stream now begins."""
        pieces: list[Piece] = []
        replica, records = Replica(), b""
        if first_sequence > 1:
            pieces, replicas = await self._list()
            if not (fitting := [each for each in replicas if each.sequence >= first_sequence]):
                raise Refused(
                    "nats", f"the stream {self._stream} has dropped messages that this copy needs"
                )
            replica = min(fitting, key=lambda each: (each.sequence, -each.ts))
            records = await self._get(replica)
        step = {name: getattr(replica, name) for name in ("sequence", "last_id", "expired_upto")}
        # The piece with the log's last message is fetched too, and shows whether the two agree.
        head = (await self._call("restore", **step))["head"]
        for piece in pieces:
            if max(head, replica.expired_upto + 1) <= piece.last_id <= replica.last_id:
                for page in _pages(await self._get(piece)):
                    await self._call("restore", **step, batches=page)
        for offset in range(0, len(records), _PIECE_BYTES):
            part = records[offset : offset + _PIECE_BYTES]
            await self._call("restore", **step, records=part, offset=offset)
        await self._call("restore", **step, done=True, offset=len(records))


def _pages(batches: bytes) -> list[bytes]:
    """Split batches into runs that the broker takes in without a long pause."""
    starts = [0]
    for position, *_ in batch_heads(batches):
        if position - starts[-1] >= _PAGE_BYTES:
            starts.append(position)
    return [batches[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]
