"""One channel in memory: its log, and the small files beside it.

A lone batch is appended at once. Others are first *staged*: numbered and entered in the ledger,
until `write` appends all that is staged. If an append fails, memory is ahead of the disk, and the
channel must be loaded anew.
"""

import heapq
import math
import os
from collections.abc import Generator, Iterator
from contextlib import suppress
from functools import cached_property
from hashlib import blake2s
from typing import Any, Self

import msgpack

from hubbub.errors import Refused
from hubbub.wire import channel_prefix
from hubbub.wire.fields import Extra, Extras, SendKey
from hubbub.wire.patterns import patterns_over
from hubbub.wire.records import Body, first_id_of, seal_batch
from hubbub_broker.channels import recovery, spent
from hubbub_broker.channels.ceilings import Ceilings
from hubbub_broker.channels.checkpoints import Checkpoints
from hubbub_broker.channels.cursors import MAX_READERS, Cursors
from hubbub_broker.channels.ids import Ids
from hubbub_broker.channels.meta import Loss, Meta
from hubbub_broker.channels.replica import JOBS, STATE, Replica
from hubbub_broker.clock import now_ms
from hubbub_broker.files.disk import Disk
from hubbub_broker.files.journal import Journal
from hubbub_broker.log import Log
from hubbub_broker.log.retention import Retention
from hubbub_broker.log.segment import Segment
from hubbub_broker.log.shared import SharedLog
from hubbub_broker.queues import Queues
from hubbub_broker.queues.job_cache import Newest
from hubbub_broker.queues.loading import Loading, load, restore
from hubbub_broker.settings import Settings
from hubbub_broker.state import State

_KEPT_BATCH_BYTES = 4096
_DAMAGE_WARNED_OF_MS = 7 * 86_400_000
_MANY_ENTRIES = 2000  # a ledger with more has taken a slice of time to load
_USES_NOTED_PER_SPAN = 10
_NO_BATCH = (-1, -1, b"", None)

# The batches of one write, the id before them, and their extras.
Written = tuple[bytes, int, Extras]

_pack = msgpack.Packer().pack


class Channel:
    """One channel's log and all that is kept beside it. Owned by the store, which may unload it.

    Do not keep one from one request to the next without checking `is_loaded`.
    """

    @classmethod
    def load(
        cls, disk: Disk, settings: Settings, ceilings: Ceilings, meta: Meta
    ) -> Generator[None, None, Self]:
        """Load and recover a channel. If that is long, it yields at times."""
        files = os.listdir(meta.folder)
        log = (SharedLog if meta.shared else Log)(disk, meta.folder, settings.segment_bytes)
        yield from log.load(files)
        channel = cls(disk, settings, ceilings, meta, log, files)
        # Ids at rest show that the log is durable, but locks and state change without using any.
        if not channel.ids.is_at_rest or "state" in files or meta.shared:
            recovery.note_unsynced(disk, meta.folder, files, log)
        if channel.ledger.entry_count > _MANY_ENTRIES:
            yield
        yield from channel._replay()
        if meta.shared:
            yield from channel._load_replica(meta.shared["identity"])
        if "cursors" in files:
            with suppress(OSError):  # only what needs the cursors fails for want of them
                yield from channel._load_cursors()
        channel.is_settled = channel.ids.is_at_rest and not channel.checkpoints.is_worth_saving()
        channel._apply_meta()
        meta.on_change = channel._apply_meta
        return channel

    def __init__(
        self,
        disk: Disk,
        settings: Settings,
        ceilings: Ceilings,
        meta: Meta,
        log: Log,
        files: list[str],
    ) -> None:
        """Only `load` calls this. `files` are the names in the channel's folder."""
        self.folder = folder = meta.folder
        self.name = name = os.path.basename(folder)
        self._disk = disk
        self._settings = settings
        self._spent = spent.load_ids(disk, name)  # before the last close or reset
        self.closed_upto = self._spent.last if self._spent and self._spent.reason == "closed" else 0
        self.prefix = channel_prefix(name)
        self.scopes = (name, *patterns_over(name))  # all that a listener may name it by
        self.events_for_everyone = [(scope, None) for scope in self.scopes]  # see `core.events`
        self.meta = meta
        self.log = log
        recovery.note_tombstone(self.meta, self.log)
        first_free_id = max(self.stored_upto, self._spent.last if self._spent else 0) + 1
        needs_ceiling = settings.fsync != "always" and not self.meta.shared
        self.ids = Ids(
            disk,
            ceilings,
            meta,
            first_free_id,
            needs_ceiling=needs_ceiling,
            has_mark="mark" in files,
        )
        spent_keys = spent.load_keys(disk, name) if self._spent else b""
        self.checkpoints = Checkpoints(
            disk, folder, self.meta, self.log, spent_keys, is_saved="checkpoint" in files
        )
        self.ledger = self.checkpoints.ledger
        self.staged: list[bytes] = []
        self._staged_extras: list[Extra | None] = []
        self._last_staged: Body | None = None
        self.newest: Newest = _NO_BATCH  # the last write, if it was one small batch
        self._second_newest: Newest = _NO_BATCH
        # By searcher, a range of ids that has no message for it, as (the id before, the last).
        self.searched: dict[tuple[str | None, str | None], tuple[int, int]] = {}
        self.is_loaded = True
        self.replica: Replica | None = None  # of a shared channel
        self.due_upto = 0  # the id up to which a shared channel's retention would have it expire
        self.has_read_queues = False
        self._queue_loading: Loading | None = None
        # Whether everything is durable and checkpointed, so that unloading costs nothing later.
        self.is_settled = False
        self.used_at = 0.0
        self.may_ask_human = True  # unless a search since the last write found no such question

    def _replay(self) -> Iterator[None]:
        """Bring the ledger up to the log's end, and note what power loss has taken."""
        holes = yield from recovery.replay(self.log, self.checkpoints)
        if self.ids.jumped:
            # Blocks and files reach the disk in any order, so more than the end may be missing.
            holes.append((self.log.last_id + 1, self.head))
            recovery.note_power_loss(self.meta, self._spent, holes)
        self._loaded_upto = self.head

    def _load_replica(self, identity: str) -> Iterator[None]:
        """Load a shared channel's queues and state. No command can pause for them."""
        self.replica = yield from Replica.load(self._disk, self.folder)
        jobs = self.replica.parts[JOBS]
        self.queues = Queues(jobs, self._disk, self.log, self.ledger.finishes)
        self.ledger.finishes.clear()  # the replica has them, or their commands will run again
        # A token must be good on every machine, and only they know the stream's identity.
        self.queues.new_secret = lambda name: blake2s(f"{identity}/{name}".encode()).digest()[:16]
        yield from restore(self.queues, jobs)
        self.state, self.has_read_queues = State(self.replica.parts[STATE]), True
        while self.state.table.load_some():
            yield
        self.state.is_loading = False

    def now_ms(self) -> int:
        """The time by which the channel's leases end."""
        if self.replica is None or self.replica.is_open:  # a command has the stream's time already
            return now_ms()
        return now_ms() + (self.meta.clock_offset or 0)

    def _load_cursors(self) -> Iterator[None]:
        journal = Journal(self._disk, f"{self.folder}/cursors", in_slices=True)
        while journal.load_some():
            yield
        self.cursors = self._cursors_in(journal)
        if not self.meta.shared:
            # In a copy taken of a running home, a cursor may be ahead of the log.
            self.ids.next = max([self.head, *self.cursors.places().values()]) + 1

    def unload(self) -> None:
        """Called by the store. Work that is waiting for an fsync will leave the files alone."""
        self.is_loaded = False
        self.checkpoints.close()
        if self.has_read_queues:
            self.queues.finishes.is_closed = True
        self.meta.on_change = None  # a reference cycle would keep the channel in memory for longer

    def journal(self, name: str) -> Journal:
        """Open one of the channel's journals. Each must be opened once only."""
        return Journal(self._disk, f"{self.folder}/{name}")

    @cached_property
    def cursors(self) -> Cursors:
        return self._cursors_in(self.journal("cursors"))

    def _cursors_in(self, journal: Journal) -> Cursors:
        journal.tidy()
        if journal.was_damaged:
            self.meta.update_or_remember(cursors_damaged=(now_ms(), self.head))
        return Cursors(journal)

    def cursor_warning(self, alias: str) -> str | None:
        """The warning for a reader whose stored cursor may have been dropped or set back."""
        found_at, head = self.meta.cursors_damaged
        if not head and len(self.cursors.journal.values) < MAX_READERS:
            return None
        record = self.cursors.get(alias)
        if not record.ts and len(self.cursors.journal.values) >= MAX_READERS:
            return (
                f"{self.name!r} keeps the cursors of {MAX_READERS:,} aliases and has none for you, "
                "so you start from 0, and the alias that has been away longest loses its cursor"
            )
        if record.cursor >= head or record.ts > found_at:
            return None
        if now_ms() - found_at > _DAMAGE_WARNED_OF_MS:
            return None
        return (
            f"the stored cursors of {self.name!r} were damaged, so you may already have read "
            f"the messages up to id {head}; see `hubbub doctor`"
        )

    def tidy_journals(self) -> None:
        """Shorten the journals that loading reads."""
        self.meta.tidy()
        if "cursors" in vars(self):
            self.cursors.journal.tidy()

    @cached_property
    def queues(self) -> Queues:
        """To use this loads whatever `load_queues` has left."""
        while not self.load_queues():
            pass
        return self.queues

    def load_queues(self) -> bool:
        """Load a slice of the queues, if any is left. Return whether they are ready."""
        if not self.has_read_queues:
            # A step that fails leaves nothing behind, so that the next call starts over.
            steps, self._queue_loading = self._queue_loading, None
            steps = steps or load(self._disk, f"{self.folder}/jobs", self.log, self.ledger.finishes)
            try:
                next(steps)
                self._queue_loading = steps
            except StopIteration as stop:
                self.queues, self.has_read_queues = stop.value, True
        return self.has_read_queues

    @cached_property
    def state(self) -> State:
        return State(Journal(self._disk, f"{self.folder}/state", in_slices=True, as_tuples=True))

    @property
    def has_state(self) -> bool:
        """Whether it may have locks or values. To ask this loads neither."""
        return "state" in vars(self) or os.path.exists(f"{self.folder}/state")

    @property
    def entry_count(self) -> int:
        """A measure of the memory that the channel takes."""
        return self.ledger.entry_count + (self.state.entry_count if "state" in vars(self) else 0)

    @property
    def head(self) -> int:
        """The newest id given out, whether or not its message is still there."""
        return self.ids.next - 1

    @property
    def stored_upto(self) -> int:
        """The newest id that has reached the log, whether or not it has expired since."""
        return max(self.log.last_id, self.meta.expired_last)

    @property
    def retention(self) -> Retention:
        """What `open` set wins over broker.toml. Nothing expires from an archived channel."""
        if self.meta.archived:
            return Retention()
        # The machines of a shared channel must agree, so no broker.toml has a say there.
        configured = Retention() if self.meta.shared else self._settings.retention(self.name)
        return Retention(
            self.meta.retain_age or configured.retain_age,
            self.meta.retain_bytes or configured.retain_bytes,
        )

    def expiry_times(self) -> Iterator[float]:
        retention, segments = self.retention, self.log.segments
        times = retention.expiry_times([segment.index for segment in segments])
        return map(max, times, (retention.kept_until(each.last_due) for each in segments))

    @property
    def closes_at(self) -> float:
        """When it will have been idle for its `expire_after`, or 0 if no use is on record."""
        if not self.expire_after:
            return math.inf
        if not self.meta.used_until:
            return 0
        return max(self.meta.used_until, self.log.last_ts or 0) + self.expire_after * 1000

    def note_use(self) -> None:
        """Put off `closes_at`. The record runs a little ahead, so a busy channel seldom writes."""
        now, step = now_ms(), math.ceil(self.expire_after * 1000 / _USES_NOTED_PER_SPAN)
        if not now <= self.meta.used_until <= now + step:
            self.meta.note_use(now + step)

    def _apply_meta(self) -> None:
        meta = self.meta
        self.newest = _NO_BATCH  # retention may have just removed it
        if isinstance(self.log, SharedLog):
            self.log.expired_upto = meta.expired_upto
        # What `open` set wins over broker.toml, which has no say in a shared channel.
        default = 0 if meta.shared else self._settings.turn_limit(self.name)
        self.max_turns = default if meta.max_turns is None else meta.max_turns
        span = meta.expire_after
        span = self._settings.idle_limit(self.name) if span is None else span
        self.expire_after: float = 0 if meta.archived or meta.shared else span
        if meta.used_until and not self.expire_after:
            meta.note_use(0)  # use goes unrecorded from now on
        self.fit_segments()

    def fit_segments(self) -> None:
        """Keep segments small and young enough for retention to have whole ones to delete."""
        log, retention = self.log, self.retention
        log.limit_segments(retention.segment_bytes(self._settings.segment_bytes))
        if log.segments and retention.is_too_old_to_extend(log.segments[-1].index, now_ms()):
            log.roll()

    def discard(self, segments: list[Segment], reason: str) -> None:
        """Delete segments at once, in a way that needs no room on the disk."""
        if segments:
            last_ts = segments[-1].index.last_ts
            self.log.discard(segments, reason)
            recovery.note_tombstone(self.meta, self.log)
            self.meta.update_or_remember(topic=self.ledger.topic, expired_ts=last_ts)

    def check_writable(self) -> None:
        if self.meta.archived:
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
        extras: Extras,
        first_id: int | None = None,
    ) -> int:
        """Number a batch and return its first id. A given `first_id` must follow the log's end."""
        content = _pack((sender, key, seq, texts, extras))
        count = len(texts)
        if first_id is None:
            first_id = self.ids.take(count)
        else:
            self.ids.take(max(first_id + count - self.ids.next, 0))
        self.staged.append(seal_batch(first_id, count, ts, content))
        self._staged_extras += extras or ()
        self._last_staged = first_id, count, ts, sender, key, seq, texts, extras
        self.ledger.record(first_id, ts, sender, key, seq, texts, extras)
        return first_id

    def write(self) -> Written:
        """Append what is staged."""
        staged, self.staged = self.staged, []
        extras, self._staged_extras = self._staged_extras, []
        batches = b"".join(staged)
        self.log.append(batches)
        since = first_id_of(batches) - 1
        body, self._last_staged = self._last_staged, None
        self._note_written(since, batches, len(staged), body)
        return batches, since, extras

    def note_appended(self, batch: bytes, body: Body) -> None:
        """Do the bookkeeping for a batch that was numbered and appended without being staged."""
        first_id, count, ts, sender, key, seq, texts, extras = body
        self.log.segments[-1].index.add_batch(len(batch), first_id, count, ts)
        self.ledger.record(first_id, ts, sender, key, seq, texts, extras)
        self._note_written(first_id - 1, batch, 1, body)

    def _note_written(self, since: int, batches: bytes, count: int, body: Body | None) -> None:
        size, checkpoints = len(batches), self.checkpoints
        self.is_settled, self.may_ask_human = False, True
        checkpoints.unsaved_batches += count
        checkpoints.unsaved_bytes += size
        is_kept = count == 1 and size <= _KEPT_BATCH_BYTES
        self._second_newest = self.newest
        self.newest = (since, self.ledger.upto, batches, body) if is_kept else _NO_BATCH

    def kept_after(self, since: int) -> Newest | None:
        """All that the log has after an id, if that is the last small batch or two."""
        before, upto, batch, _ = newest = self.newest
        if since == before:
            return newest
        # One who answers is two batches behind: its own answer, and the next message.
        start, end, earlier, _ = self._second_newest
        return (since, upto, earlier + batch, None) if since == start and end == before else None

    def read(self, since: int, max_bytes: int, limit: int | None = None) -> tuple[bytes, int]:
        """Return batches after `since`, and the id that the next read should start after."""
        if (kept := self.kept_after(since)) and kept[1] == self.ids.next - 1:
            _, upto, batches, _ = kept
            if kept is self.newest or (limit is None and len(batches) <= max_bytes):
                return batches, upto
        last_id = None if limit is None else since + limit
        batches, upto = self.log.read_page(since, max_bytes, last_id)
        if batches and upto < self.log.last_id:
            return batches, upto
        return batches, self.head  # any ids between the log's end and the head are lost

    def batch_with(self, id: int, *, whole: bool = True) -> bytes | None:
        if self.newest[0] == id - 1 and id > self.meta.expired_last:
            return self.newest[2]
        batch, _ = self.log.read(id - 1, 0, id, whole=whole)
        return batch if batch and first_id_of(batch) <= id else None

    def knows(self, key: str) -> bool:
        """Whether the alias with this key has written or listened here."""
        return key in self.ledger.senders or key in self.cursors.journal.values

    def unread(self, sender_key: str, cursor: int) -> int:
        """An upper bound on the messages that an alias has yet to read. 0 if all are its own."""
        if self.ledger.last_id_by_another(sender_key) <= cursor:
            return 0
        return min(self.head - cursor, self.log.count)

    def has_news(self, since: int, skipped: str | None) -> bool:
        """Whether anyone but the alias with the key `skipped` may have written after an id."""
        if since >= self.ids.next - 1:
            return False
        if skipped is None:
            return True
        # A rebuilt ledger knows only recent senders. If it knows no other sender, one may still
        # have written at any id up to where the channel was loaded.
        return (self.ledger.last_id_by_another(skipped) or self._loaded_upto) > since

    def stored_cursor(self, key: str | None) -> int:
        """Where the alias with this key stands, which may be in an earlier channel of the name."""
        if (cursor := self.cursors.stored(key)) < self.closed_upto:
            return max(cursor, spent.load_end(self._disk, self.name, key)[1] or 0)
        return cursor

    def last_cursors(self) -> dict[str, int]:
        """By alias key, where the most recent readers stand. Their own messages count as read."""
        try:
            records = self.cursors.by_alias_key()
        except OSError:  # which must not keep the channel from being closed
            return {}
        recent = heapq.nlargest(spent.MAX_CURSORS, records.items(), key=lambda each: each[1].ts)
        places = {key: record.cursor for key, record in recent}
        last_sender = next(reversed(self.ledger.senders), None)
        if last_sender and not self.closed_upto and not self.has_news(0, last_sender):
            places[last_sender] = 0  # the only writer may read by a pattern, with no cursor here
        return {key: at if self.has_news(at, key) else self.head for key, at in places.items()}

    def losses(self) -> list[Loss]:
        """Why ids are missing. Where two losses cover an id, the first counts."""
        known = [self._spent] if self._spent else []
        known += self.meta.losses
        if self.meta.expired_last:
            known.append(Loss(1, self.meta.expired_last, "retention"))
        return known

    def settle(self) -> None:
        """Begin to get an idle channel ready for unloading. `is_settled` says when it is."""
        if self.checkpoints.is_worth_saving():
            self.checkpoints.save()
        last_id = self.log.last_id

        def finish() -> None:
            if self.is_loaded and self.log.last_id == last_id:
                self.is_settled = True
                self.ids.lower_ceiling()

        self._disk.after_sync(finish)

    def describe(self) -> dict[str, Any]:
        limits = {name: limit for name, limit in self.retention._asdict().items() if limit}
        if self.max_turns:
            limits |= {"max_turns": self.max_turns, "turns": self.ledger.turns}
        if self.expire_after:
            limits["expire_after"] = self.expire_after
        return {
            "name": self.name,
            "created_at": self.meta.created_at,
            "message_count": self.log.count,
            "last_id": self.head,
            "last_activity": self.log.last_ts or self.meta.expired_ts or self.meta.created_at,
            "archived": self.meta.archived,
            "topic": self.ledger.topic,
        } | limits
