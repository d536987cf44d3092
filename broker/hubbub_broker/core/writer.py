"""The write path: write, fsync if asked, fan out, reply.

Nobody hears of a change before it is stored. A batch is written at once if nothing is ahead of it.
Otherwise it is *staged*, and its fan-out and all later replies wait for `write_staged`, so that a
run of sends shares one write and one fsync.
"""

from collections.abc import Callable
from time import monotonic
from typing import Any

from msgpack import Packer, packb

from hubbub.errors import HubbubError, OutcomeUnknown
from hubbub.wire.fields import Extras, SendKey
from hubbub.wire.records import Body, seal_batch
from hubbub_broker.channels.channel import Channel, Written
from hubbub_broker.channels.store import Store
from hubbub_broker.clock import now_ms
from hubbub_broker.core.metrics import Metrics
from hubbub_broker.core.parking import Parking
from hubbub_broker.core.peers import Gate
from hubbub_broker.core.requests import Request, attempt, encode_error, explain, storage_error
from hubbub_broker.files.disk import Disk

# A larger write fans out as its last id only, which bounds what a stalled subscriber can hold.
INLINE_BYTES = 96 << 10

# A request that has been handled, with its refusal or its result.
Answer = tuple[Request, HubbubError | None, Any]

_pack = Packer().pack


class Writer:
    """Stores batches and sends replies, in the right order. Owned by the broker."""

    def __init__(
        self,
        disk: Disk,
        store: Store,
        parking: Parking,
        metrics: Metrics,
        gates: list[Gate],
        on_write: Callable[[Channel, int, Extras, bytes], None],
        *,
        sync_each_write: bool,
    ) -> None:
        """`on_write` gets a channel, the id before a write, and the write's extras and bytes."""
        self._disk, self._store, self._parking, self._metrics = disk, store, parking, metrics
        self._gates, self._on_write, self._sync_each_write = gates, on_write, sync_each_write
        # A gate sets this while it hands over many requests, whose batches then share writes.
        self.is_in_burst = False
        self.staged: dict[str, Channel] = {}
        self.staged_bytes = 0
        self.answers: list[Answer] = []  # those that wait for what is staged
        self.parked_meanwhile: list[Request] = []  # while something was staged
        # What `note_batch` needs, for a batch whose reply has yet to go out.
        self.unnoted: tuple[Channel, bytes, float, Body] | None = None
        self._unmarked: set[Channel] = set()  # written to since their ids were last marked

    def answer(self, request: Request, refusal: HubbubError | None, result: Any) -> None:
        """Reply at once, unless the reply must wait for a write or an fsync."""
        if self.answers or self.staged or self._sync_each_write:
            self.answers.append((request, refusal, result))
        else:
            peer = request.peer
            if refusal is not None or not (
                peer.is_publisher or peer.reply(request.ref, None, result)
            ):
                if request.number:
                    self._parking.remove(request)  # `undo` must not find it waiting
                _fail(request, refusal)
        if request.number:
            self._parking.remove(request)

    def will_write(self, channel: Channel, count: int = 1) -> None:
        """Say that `count` messages are about to be staged in a channel.

        It is refused if the disk is failing, and raises `Deferred` if their ids need an fsync.
        """
        if self._disk.failure:
            raise storage_error(self._disk.failure)
        channel.ids.reserve(count)
        if self.unnoted:
            self.note_batch()
        self.staged[channel.name] = channel

    def write(
        self,
        channel: Channel,
        sender: str,
        key: SendKey | None,
        seq: int,
        texts: list[str],
        extras: Extras,
    ) -> int:
        """Store a checked batch, or stage it if it cannot go at once. Return its first id.

        The channel's log and ledger show the batch only after the handler has returned, so that
        the reply waits for no bookkeeping. A handler that needs them calls `write_staged`.
        """
        if self.unnoted:
            self.note_batch()
        is_shared = self.staged or self.is_in_burst or self._sync_each_write
        if is_shared or self._disk.failure or (segment := channel.log.open_segment()) is None:
            self.will_write(channel, len(texts))
            return channel.stage(now_ms(), sender, key, seq, texts, extras)
        began, ts, count = monotonic(), now_ms(), len(texts)
        content = _pack((sender, key, seq, texts, extras))
        first_id = channel.ids.take(count)
        batch = seal_batch(first_id, count, ts, content)
        try:
            self._disk.append(segment.path, batch, segment.index.size)
        except OSError:
            self._store.unload(channel)  # its ids are now ahead of its log
            raise
        seconds = monotonic() - began
        news = batch if len(batch) <= INLINE_BYTES else packb(channel.head)
        for gate in self._gates:
            gate.fan_out(channel.prefix, news)
        body = first_id, count, ts, sender, key, seq, texts, extras
        self.unnoted = channel, batch, seconds, body
        return first_id

    def note_batch(self) -> None:
        """Do the bookkeeping for the batch that `write` has stored."""
        assert self.unnoted is not None
        channel, batch, seconds, body = self.unnoted
        self.unnoted = None
        try:
            channel.note_appended(batch, body)
        except Exception as error:
            # The batch is in the log and its sender has been told. Loading reads it from there.
            explain(error)
            self._store.unload(channel)
        self._unmarked.add(channel)
        self._metrics.count_write(seconds, len(batch))
        self._on_write(channel, body[0] - 1, body[7], batch)

    def write_staged(self) -> HubbubError | None:
        """Store what is staged, and send the replies that waited for it. Return any failure.

        A handler may call this, in order to read what it and those before it have written.
        """
        if self.unnoted:
            self.note_batch()
        answers, self.answers, self.staged_bytes = self.answers, [], 0
        parked, self.parked_meanwhile = self.parked_meanwhile, []
        began = monotonic()
        written: list[tuple[Channel, Written]] = []
        failure: HubbubError | None = None
        while self.staged:
            name, channel = self.staged.popitem()
            try:
                if channel.staged:
                    written.append((channel, channel.write()))
            except OSError as error:
                self._store.unload(channel)
                failure = storage_error(error)
                answers = self._overrule(answers, parked, failure, name)
        if self._sync_each_write and self._disk.unsynced:
            try:
                if written:
                    self._disk.check_sound()
                self._disk.sync_unsynced()
            except OSError as error:
                failure = self._take_back(written, error)
                answers = self._overrule(answers, parked, failure)
                written = []
        seconds = monotonic() - began
        for channel, (batches, _, _) in written:
            news = batches if len(batches) <= INLINE_BYTES else packb(channel.head)
            for gate in self._gates:
                gate.fan_out(channel.prefix, news)
        for request, refusal, result in answers:
            peer = request.peer
            if refusal is not None or not (
                peer.is_publisher or peer.reply(request.ref, None, result)
            ):
                _fail(request, refusal)
        for channel, (batches, since, extras) in written:
            self._unmarked.add(channel)
            self._metrics.count_write(seconds, len(batches))
            self._on_write(channel, since, extras, batches)
        return failure

    def _overrule(
        self,
        answers: list[Answer],
        parked: list[Request],
        failure: HubbubError,
        channel: str | None = None,
    ) -> list[Answer]:
        """Turn the successes, or those on one channel, into a failure.

        A request that was parked meanwhile fails too, since it may have staged a batch.
        """
        for request in parked:
            if request.number and channel in (None, request.arguments.get("channel")):
                self._parking.remove(request)
                answers.append((request, None, None))
        return [
            (request, failure, None)
            if refusal is None and channel in (None, request.arguments.get("channel"))
            else (request, refusal, result)
            for request, refusal, result in answers
        ]

    def write_marks(self, deadline: float) -> bool:
        """Save the next id of each channel written to. Return False if time ran out first."""
        while self._unmarked:
            if monotonic() > deadline:
                return False
            channel = self._unmarked.pop()
            if channel.is_loaded and not channel.replica:  # whose ids come from its stream
                channel.ids.mark()
        return True

    def _take_back(self, written: list[tuple[Channel, Written]], error: OSError) -> HubbubError:
        """Remove batches whose fsync failed. A reboot may bring them back, hence the error."""
        for channel, (batches, _, _) in written:
            attempt(channel.log.take_back, batches)
            self._store.unload(channel)
        return OutcomeUnknown("outcome_unknown", f"the broker's fsync failed: {error.strerror}")


def _fail(request: Request, refusal: HubbubError | None) -> None:
    """End a request with a refusal or, if there is none, as one whose reply did not get through."""
    if refusal is not None and not request.peer.is_publisher:
        request.peer.reply(request.ref, encode_error(refusal), None)
    if request.undo is not None:
        attempt(request.undo, refusal)
