"""Keeps one loaded channel in step with its stream: where it stands, and whether it agrees.

Ids are not in the stream. Each broker counts them, and so arrives at the same ones.

A stream can lose its end, and then gives the same sequence numbers to other messages. So copying
always resumes with the last message that was applied, which must come again as it was. That is
stored with the position, so a restart forgets no difference.
"""

from collections.abc import Callable, Hashable
from itertools import islice
from operator import attrgetter
from typing import Any
from zlib import crc32

from hubbub.errors import Refused
from hubbub.wire.names import alias_key
from hubbub.wire.records import decode_batches
from hubbub_broker.channels import replica as parts
from hubbub_broker.channels.channel import Channel
from hubbub_broker.channels.send_keys import KEY_WINDOW_MS, MAX_KEYS, KeyedSend, digest_of
from hubbub_broker.files.disk import Disk
from hubbub_broker.log.shared import SharedLog
from hubbub_broker.queues.job_cache import JobCache
from hubbub_broker.queues.lineage import Lineage
from hubbub_broker.sharing import time, trail
from hubbub_broker.sharing.envelope import Envelope, SharedBatch
from hubbub_broker.sharing.stand_ins import SharedLines, SharedOutcomes, SharedVersions

# A snapshot is due when the messages since the last outweigh both this and the replica.
_LEAST_SNAPSHOT_WEIGHT = 1 << 20
_MESSAGE_WEIGHT = 200  # beyond its bytes
_ENTRY_WEIGHT = 100
_MOST_ORIGINS = 1000
# All of `meta` that a command reads. A channel may have some from before it was shared.
_SETTINGS = (
    *("max_turns", "turns_from", "retain_age", "retain_bytes"),
    *("has_groups", "group_settings", "is_restoring"),
)
_settings_of = attrgetter(*_SETTINGS)


class Copier:
    """Owned by the channel's `Share`.

    A failed write unloads the channel, and the next copier starts again from the saved position.
    """

    def __init__(self, disk: Disk, channel: Channel, wake: Callable[[Hashable], None]) -> None:
        assert channel.replica is not None and isinstance(channel.log, SharedLog)
        self.channel, self.replica, self.log = channel, channel.replica, channel.log
        part = self.replica.parts
        self.facts, self._keys = part[parts.FACTS], part[parts.KEYS]
        self.endings, self._origins = part[parts.ENDINGS], part[parts.ORIGINS]
        self.versions = SharedVersions(self.facts)
        self.outcomes = SharedOutcomes(part[parts.OUTCOMES])
        self.lines = SharedLines(part[parts.WAITERS], self.facts, wake)
        self.lineage = Lineage(disk, part[parts.LINEAGE])
        self.job_cache = JobCache()
        self._saved_settings: object = None  # as `_settings_of` gave them for the last save
        self.rewind()
        self._restore_facts()

    def _restore_facts(self) -> None:
        """Have `meta` and the ledger say what they did at the position, whatever a crash left."""
        channel, facts = self.channel, self.facts
        settings: Any = {name: facts.get(name) for name in _SETTINGS}
        if settings != self._settings():
            channel.meta.update_or_remember(**settings)
        ledger = channel.ledger
        ledger.turns_from = channel.meta.turns_from
        channel.queues.withdrawn.update(dict.fromkeys(map(tuple, facts.get("withdrawn", ()))))
        if self.replica.position.last_id == channel.head:
            ledger.turns, ledger.topic = facts.get("turns", 0), facts.get("topic")
            for key, *last in facts.get("speakers", ()):
                ledger.senders[key] = tuple(last)
                ledger.senders.move_to_end(key)

    def _settings(self) -> dict[str, Any]:
        return {name: getattr(self.channel.meta, name) or None for name in _SETTINGS}

    def save(self) -> None:
        """Store the replica, with all else that commands depend on."""
        channel, facts = self.channel, self.facts
        if not self.is_log_ahead:
            ledger, withdrawn = channel.ledger, channel.queues.withdrawn
            latest = islice(reversed(ledger.senders.items()), 2)
            speakers = tuple([(key, *last) for key, last in latest][::-1])
            now: dict[str, Any] = {"turns": ledger.turns, "topic": ledger.topic}
            now["speakers"] = speakers
            if (settings := _settings_of(channel.meta)) != self._saved_settings:
                now, self._saved_settings = now | self._settings(), settings
            saved = facts.get("withdrawn", ())
            if withdrawn and (not saved or tuple(saved[-1]) != next(reversed(withdrawn))):
                now["withdrawn"] = tuple(withdrawn)
            with self.replica:
                facts.update({name: new for name, new in now.items() if new != facts.get(name)})
        self.replica.save()

    def rewind(self) -> None:
        """Have the stream show the last message again."""
        self._is_verified = not self.replica.position.sequence

    @property
    def next(self) -> int:
        """The sequence number of the message that is needed."""
        return self.replica.position.sequence + self._is_verified

    @property
    def is_log_ahead(self) -> bool:
        """As after a crash between the two writes, or in a copy that release 0.2.0 made."""
        return self.replica.position.last_id < self.channel.stored_upto

    @property
    def is_checking(self) -> bool:
        """Whether the stream has yet to show again some of what this machine has."""
        return not self._is_verified or self.is_log_ahead

    @property
    def needs_restoring(self) -> bool:
        """Whether the copy has lost something that commands depend on, which the stream has not."""
        expired_upto = self.facts.get("expired_upto", 0)
        if self.facts.get("is_damaged") or self.is_checking:
            return self._is_verified and "is_damaged" in self.facts.values
        return (
            self.channel.stored_upto < self.replica.position.last_id
            or self.channel.meta.expired_last != expired_upto
            or not self.log.is_whole(expired_upto)
        )

    def note_damage(self) -> None:
        """Have the copy restored before anything more is applied to it."""
        with self.replica:
            self.facts.update({"is_damaged": True})
        self.replica.save()

    def is_new(self, ts: int, payload: bytes) -> bool:
        """Return False for the message that was to come again. Refused if it is another."""
        if self._is_verified:
            return True
        if (ts, crc32(payload)) != self.replica.position[1:3]:
            raise self.loss()
        self._is_verified = True
        return False

    def advance(self, ts: int, payload: bytes, envelope: Envelope | None) -> bool:
        """Move the position to the next message. Return whether a snapshot falls due with it."""
        last = self.replica.position
        now, skew, confirmed = last.time, last.skew, last.confirmed
        if envelope:
            if (agreed := trail.confirmed_by(last, envelope.basis, envelope.trail)) is None:
                raise Refused(
                    "nats",
                    "NATS has shown another machine other messages than this one, so the latest "
                    f"ids up to {last.last_id} may mean others there; copying has stopped",
                )
            confirmed = agreed
            now, skew = time.advance(last, ts, envelope.estimate, envelope.corrects)
        weight = last.weight + len(payload) + _MESSAGE_WEIGHT
        own_weight = self.replica.entry_count * _ENTRY_WEIGHT + self.channel.state.table.value_bytes
        is_due = envelope is not None and _passes_step(last.weight, weight, own_weight)
        self.replica.position = parts.Position(
            last.sequence + 1,
            ts,
            crc32(payload),
            last.last_id,
            now,
            skew,
            weight,
            trail.extended(last, ts, payload),
            confirmed,
        )
        return is_due

    def reach(self, last_id: int) -> None:
        """Note the last id that the message at the position has left."""
        if last_id != self.replica.position.last_id:
            self.replica.position = self.replica.position._replace(last_id=last_id)

    def unseen(self, envelope: Envelope) -> list[tuple[int, bytes]]:
        """Leave out commands that have been run, or that later ones have overtaken."""
        seen = self._origins.get(origin := envelope.origin.hex(), 0)
        if commands := [each for each in envelope.commands if each[0] > seen]:
            self._origins.update({origin: commands[-1][0]})
            self._origins.keep_newest(_MOST_ORIGINS)
        return commands

    def take_batch(self, first_id: int, ts: int, batch: SharedBatch) -> None:
        """Stage a batch that needs no judging. If the log has its ids, compare it instead."""
        channel = self.channel
        is_newest = first_id + len(batch.texts) - 1 == channel.meta.expired_last == channel.head
        if first_id > channel.head:
            channel.stage(ts, *batch, first_id=first_id)
        elif packed := channel.batch_with(first_id):
            # Extras are left out, because a NaN in them does not equal itself.
            if decode_batches(packed)[0][:-1] != (first_id, len(batch.texts), ts, *batch[:-1]):
                raise self.loss(first_id)
        # If retention has removed even the newest message, its time is still known.
        elif is_newest and channel.meta.expired_ts not in (0, ts):
            raise self.loss(first_id)

    def loss(self, id: int = 0) -> Refused:
        """The error for a stream that does not go on as this copy does."""
        id = id or max(self.replica.position.last_id + self._is_verified, 1)
        return Refused(
            "nats",
            f"the stream has lost messages that this copy has, so id {id} may be another message "
            "on other machines; copying has stopped",
        )

    def last_send(self, batch: SharedBatch, now: int) -> KeyedSend | None:
        """The last batch under the same send key. Ledgers forget at times of their own."""
        saved = self._keys.get(_name_of_key(batch))
        return KeyedSend(*saved) if saved and now - saved[2] < KEY_WINDOW_MS else None

    def note_send(self, batch: SharedBatch, first_id: int, now: int) -> KeyedSend:
        is_counter = batch.seq and type(batch.key) is bytes
        digest = 0 if is_counter else digest_of(batch.texts, batch.extras)
        send, keys = KeyedSend(batch.seq, first_id, now, digest), self._keys
        keys.update({_name_of_key(batch): send})
        keys.keep_newest(MAX_KEYS)
        while now - keys.values[name := next(iter(keys.values))][2] >= KEY_WINDOW_MS:
            keys.forget(name)
        return send


def _name_of_key(batch: SharedBatch) -> str:
    key = batch.key
    return f"{alias_key(batch.sender)}\0{'b' + key.hex() if isinstance(key, bytes) else 's' + key}"


def _passes_step(before: int, after: int, own_weight: int) -> bool:
    """Whether a weight passes a multiple of the first power of two that is heavy enough."""
    bits = (max(own_weight, _LEAST_SNAPSHOT_WEIGHT) - 1).bit_length()
    return before >> bits != after >> bits
