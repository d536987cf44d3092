"""One channel in memory: its log, and the small files beside it.

Messages are first *staged*: numbered and entered in the ledger. `write` then appends all that is
staged at once. If that fails, memory is ahead of the disk, and the channel must be loaded anew.
"""

import os
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import msgpack

from hubbub.errors import Refused
from hubbub.wire import channel_prefix
from hubbub.wire.fields import Extra, SendKey
from hubbub.wire.records import batch_head, bodies, seal_batch
from hubbub_broker.channels.cursors import Cursors
from hubbub_broker.channels.ids import Ids
from hubbub_broker.channels.ledger import Ledger
from hubbub_broker.clock import now_ms
from hubbub_broker.files import record_file
from hubbub_broker.files.disk import Disk, parent_of
from hubbub_broker.files.journal import Journal
from hubbub_broker.log import Log
from hubbub_broker.log.retention import Retention
from hubbub_broker.queues import Queues
from hubbub_broker.settings import Settings

# A checkpoint is due after either, which bounds the work of loading after a crash.
_CHECKPOINT_BATCHES = 2000
_CHECKPOINT_BYTES = 16 << 20
# Less than this is quicker to replay than to save.
_WORTH_SAVING_BYTES = 64 << 10
_REPLAY_BYTES = 1 << 20
_REBUILD_BYTES = 32 << 20
_MAX_LOSSES = 256
_KEPT_BATCH_BYTES = 4096
_NO_BATCH = (-1, -1, b"")

_pack = msgpack.Packer().pack

Loss = tuple[int, int, str]  # first id, last id, reason


class Channel:
    def __init__(
        self, disk: Disk, settings: Settings, name: str, folder: str, spent: Loss | None
    ) -> None:
        """`spent` is the ids that the name used up before it was closed or reset."""
        self._disk = disk
        self._settings = settings
        self.name = name
        self.folder = folder
        self.prefix = channel_prefix(name)
        self._spent = spent
        self.meta = self.journal("meta")
        self.log = Log(disk, folder, settings.segment_bytes)
        accounted = max(self.log.last_id, self.meta.get("expired_upto", 0))
        self._gone_upto = max(self.meta.get("expired_upto", 0), spent[1] if spent else 0)
        floor = max(accounted, self._gone_upto, self._furthest_cursor()) + 1
        needs_ceiling = settings.fsync != "always" and not self.meta.get("shared")
        self.ids = Ids(disk, folder, self.meta, floor, needs_ceiling=needs_ceiling)
        if not self.ids.is_at_rest:
            self._note_unsynced()
        self.staged: list[bytes] = []
        # A small batch that was written last, with the ids before it and at its end.
        self.newest: tuple[int, int, bytes] = _NO_BATCH
        self._unsaved_batches = self._unsaved_bytes = self._saved_upto = 0
        self._checkpointing = False
        self.ledger = self._load_ledger(accounted)
        self._replay()
        self._loaded_upto = self.head
        self._follow_meta()
        self.meta.on_update = self._follow_meta
        self.is_loaded = True  # until the store lets go of this object
        self.is_settled = self.ids.is_at_rest and not self._worth_saving()
        self.used_at = 0.0
        # When the near match for this channel's name was last looked for, and what was found.
        self.near_match: tuple[float, str | None] = (float("-inf"), None)

    def journal(self, name: str) -> Journal:
        """Open one of the channel's journals. Each must be opened once only."""
        return Journal(self._disk, f"{self.folder}/{name}")

    @cached_property
    def cursors(self) -> Cursors:
        return Cursors(self.journal("cursors"))

    @cached_property
    def queues(self) -> Queues:
        return Queues(self.journal("jobs"))

    def _note_unsynced(self) -> None:
        """A broker that was killed may have left any of the channel's files in memory only."""
        self.log.note_unsynced()
        for entry in os.scandir(self.folder):
            if entry.is_file() and not entry.name.endswith((".log", ".idx")):
                self._disk.note_unsynced(entry.path, 0)
        for folder in (self.folder, parent_of(self.folder)):
            self._disk.note_unsynced(folder)

    def _furthest_cursor(self) -> int:
        """In a copy taken of a running home, a cursor may be ahead of the log."""
        places = () if self.meta.get("shared") else self.cursors.by_alias_key().values()
        return max((max(place.cursor, place.followed) for place in places), default=0)

    @property
    def head(self) -> int:
        """The newest id given out, whether or not its message is still there."""
        return self.ids.next - 1

    @property
    def created_at(self) -> int:
        return int(self.meta.get("created_at", 0))

    @property
    def retention(self) -> Retention:
        return self._settings.retention(self.name, self.meta.values)

    def expiry_times(self) -> Iterator[float]:
        return self.retention.expiry_times([segment.index for segment in self.log.segments])

    def _follow_meta(self) -> None:
        meta = self.meta
        self.newest = _NO_BATCH  # retention may have just removed it
        # No setting of a plain channel can refuse a send, or have it go another way.
        self.is_plain = not (meta.get("archived") or meta.get("shared") or meta.get("max_turns"))
        self.fit_segments()

    def fit_segments(self) -> None:
        """Keep segments small and young enough for retention to have whole ones to delete."""
        log, retention = self.log, self.retention
        log.limit_segments(retention.segment_bytes(self._settings.segment_bytes))
        if log.segments and retention.is_too_old_to_extend(log.segments[-1].index, now_ms()):
            log.roll()

    def check_writable(self) -> None:
        if self.meta.get("archived"):
            raise Refused(
                "archived",
                f"archived: {self.name!r} is read-only; `hubbub unarchive {self.name}` undoes that",
            )

    def stage(
        self,
        ts: int,
        sender: str,
        key: SendKey | None,
        seq: int,
        texts: list[str],
        extras: list[Extra | None] | None,
        first_id: int | None = None,
    ) -> int:
        """Number a batch and return its first id. One that is given must be past the log's end."""
        content = _pack((sender, key, seq, texts, extras))
        count = len(texts)
        if first_id is None:
            first_id = self.ids.take(count)
        else:
            self.ids.take(max(first_id + count - self.ids.next, 0))
        self.staged.append(seal_batch(first_id, count, ts, content))
        self.ledger.record(first_id, ts, sender, key, seq, texts, extras)
        return first_id

    def write(self) -> bytes:
        """Append what is staged, and return those bytes."""
        staged, self.staged = self.staged, []
        batches = b"".join(staged)
        self.log.append(batches)
        self.is_settled = False
        self._unsaved_batches += len(staged)
        self._unsaved_bytes += len(batches)
        return batches

    def note_written(self, first_id: int, last_id: int, batch: bytes) -> None:
        """What `write` notes, for one batch that a shortcut has appended to the log."""
        size = len(batch)
        self.is_settled = False
        self._unsaved_batches += 1
        self._unsaved_bytes += size
        self.newest = (first_id - 1, last_id, batch) if size <= _KEPT_BATCH_BYTES else _NO_BATCH

    def read(self, since: int, max_bytes: int, limit: int | None = None) -> tuple[bytes, int]:
        """Return batches after `since`, and the id up to which they account for everything."""
        batches, upto = self.log.read(since, max_bytes, None if limit is None else since + limit)
        return batches, upto if batches and upto < self.log.last_id else self.head

    def batch_with(self, id: int) -> bytes | None:
        batch, _ = self.log.read(id - 1, 0, id)
        return batch if batch and batch_head(batch, 0)[1] <= id else None

    def unread(self, sender_key: str, cursor: int) -> int:
        """An upper bound on the messages that an alias has yet to read. 0 if all are its own."""
        if self.ledger.last_id_by_another(sender_key) <= cursor:
            return 0
        return min(self.head - cursor, self.log.count)

    def has_news(self, since: int, skipped: str | None) -> bool:
        """Whether anyone but the alias with the key `skipped` may have written after an id."""
        if since >= self.head:
            return False
        if skipped is None:
            return True
        # A ledger that was rebuilt knows only the recent senders, so 0 proves less than an id does.
        return (self.ledger.last_id_by_another(skipped) or self._loaded_upto) > since

    def losses(self) -> list[Loss]:
        """Why ids are missing. Where two cover an id, the first counts."""
        known = [self._spent] if self._spent else []
        known += self.meta.get("losses", ())
        if expired_upto := self.meta.get("expired_upto"):
            known.append((1, expired_upto, "retention"))
        return known

    def note_loss(self, first: int, last: int, reason: str) -> None:
        earlier = [tuple(loss) for loss in self.meta.get("losses", ())]
        if (first, last, reason) not in earlier:
            self.meta.update_or_remember(
                {"losses": [*earlier, (first, last, reason)][-_MAX_LOSSES:]}
            )

    def _load_ledger(self, accounted: int) -> Ledger:
        saved = record_file.load(self._disk, f"{self.folder}/checkpoint")
        turns_from = self.meta.get("turns_from", 0)
        if saved and saved["upto"] <= accounted:
            ledger = Ledger.load(saved)
            self._saved_upto = ledger.upto
            if ledger.turns_from != turns_from:
                ledger.restart_turns(turns_from)
        else:
            if saved:
                self._disk.remove(f"{self.folder}/checkpoint")  # it knows messages that are lost
            # Keys and turns concern the recent past, so a long log is not replayed whole.
            ledger = Ledger(self.meta.get("topic"), turns_from)
            ledger.upto = self.log.id_before_last(_REBUILD_BYTES)
        return ledger

    def _replay(self) -> None:
        """Bring the ledger up to the log's end, and account for what power loss took."""
        ledger = self.ledger
        holes = []
        while batches := self.log.read(ledger.upto, _REPLAY_BYTES)[0]:
            self._unsaved_bytes += len(batches)
            for first_id, _, *fields in bodies(batches):
                if first_id > ledger.upto + 1:
                    holes.append((ledger.upto + 1, first_id - 1))
                ledger.record(first_id, *fields)
                self._unsaved_batches += 1
        if self.ids.jumped:
            # Blocks and files reach the disk in any order, so it may have taken more than the end.
            holes.append((self.log.last_id + 1, self.head))
            for first, last in holes:
                self._blame_power_loss(max(first, self._gone_upto + 1), last)

    def _blame_power_loss(self, first: int, last: int) -> None:
        explained = any(low <= first and last <= high for low, high, _ in self.losses())
        if first <= last and not explained:
            self.note_loss(first, last, "power_loss")

    def keep_topic(self) -> None:
        """Copy the topic to `meta`, where it outlives its message and the checkpoint."""
        if self.meta.get("topic") != self.ledger.topic:
            self.meta.update({"topic": self.ledger.topic})

    def _worth_saving(self) -> bool:
        unindexed = sum(each.index.size - each.saved_bytes for each in self.log.segments)
        return max(self._unsaved_bytes, unindexed) > _WORTH_SAVING_BYTES

    def checkpoint_if_due(self) -> None:
        # A checkpoint's cost grows with the keys in it, and so must the distance between two.
        batches = max(_CHECKPOINT_BATCHES, self.ledger.key_count)
        if self._unsaved_batches > batches or self._unsaved_bytes > _CHECKPOINT_BYTES:
            self._checkpoint()

    def save_ledger_upto(self, id: int) -> bool:
        """See to it that the next fsync saves what the ledger knows of the log up to an id.

        Return False if an earlier checkpoint, which falls short of that, has to finish first.
        """
        if self._saved_upto < id:
            self._checkpoint()
        return self._saved_upto >= id

    def _checkpoint(self) -> None:
        """Save the ledger and indexes as they are now, once the log is durable that far."""
        if self._checkpointing:
            return
        ledger = record_file.encode(self.ledger.dump())
        segments = [each for each in self.log.segments if each.saved_bytes < each.index.size]
        index_saves = [segment.prepare_index_save() for segment in segments]
        self._unsaved_batches = self._unsaved_bytes = 0
        self._saved_upto = self.ledger.upto

        def save() -> None:
            self._checkpointing = False
            if self.is_loaded:
                self.keep_topic()
                for save_index in index_saves:
                    save_index()
                self._disk.replace(f"{self.folder}/checkpoint", ledger, durable=False)

        self._checkpointing = True
        self._disk.after_sync(save)

    def settle(self) -> None:
        """Begin to put an idle channel to rest. `is_settled` says when that is done."""
        if self._worth_saving():
            self._checkpoint()
        last_id = self.log.last_id

        def finish() -> None:
            if self.is_loaded and self.log.last_id == last_id:
                self.is_settled = True
                self.ids.lower_ceiling()

        self._disk.after_sync(finish)

    def describe(self) -> dict[str, Any]:
        limits = {"max_turns": self.meta.get("max_turns"), **self.retention._asdict()}
        return {
            "name": self.name,
            "created_at": self.created_at,
            "message_count": self.log.count,
            "last_id": self.head,
            "last_activity": self.log.last_ts or self.meta.get("expired_ts") or self.created_at,
            "archived": bool(self.meta.get("archived")),
            "topic": self.ledger.topic,
        } | {name: limit for name, limit in limits.items() if limit}
