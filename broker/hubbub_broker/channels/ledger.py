"""What the broker must know of a channel's past to judge a send. No I/O.

It is a function of the log: a checkpoint holds it as of one id, and later batches are replayed.
Only the keys that are held for a repeated run of sends are not.
"""

from collections import OrderedDict
from typing import Any

from hubbub.wire.fields import Extras, SendKey
from hubbub.wire.names import alias_key
from hubbub_broker.channels import send_keys
from hubbub_broker.channels.send_keys import KEY_WINDOW_MS, KeyedSend, digest_of

MAX_SENDERS = 10_000
# Packing copies the older keys and hashes the new ones while everyone waits. With this many, it
# takes a few milliseconds.
_MOST_UNPACKED_KEYS = 1000
_NOTED_FIELDS = frozenset(("kind", "to", "mentions", "human"))
_PACKED_BYTES_PER_ENTRY = 400  # about the memory that an entry of a map takes


class Ledger:
    """A channel's recent send keys and senders, its topic and its turns. Owned by the channel."""

    def __init__(
        self, topic: str | None = None, turns_from: int = 0, packed_keys: bytes = b""
    ) -> None:
        self.upto = 0
        self.topic = topic
        # Messages after the id `turns_from` and after the last one from a human.
        self.turns = 0
        self.turns_from = turns_from
        # The send keys used since the last packing, and the earlier ones.
        self.keys: send_keys.Unpacked = {}
        self.packed_keys = packed_keys
        # The keys, packed, as they were when a sender began to repeat old sends, and when that was.
        # That is noticed a few sends late, so those from before the last trimming are held too.
        self._held_keys: list[bytes] = []
        self._held_at = 0
        self._untrimmed_keys = b""
        # By alias key, oldest first: the alias as last spelt, and its last message's id and time.
        self.senders: OrderedDict[str, tuple[str, int, int]] = OrderedDict()
        # The keys of the aliases that a `to` or a mention has named, as an ordered set.
        self.addressees: OrderedDict[str, None] = OrderedDict()
        # The replies that finished a job, oldest first: (reply id, group, job id, attempt).
        # The channel's `Queues` removes each once the jobs journal has it.
        self.finishes: list[tuple[int, str, int, int]] = []

    def record(
        self,
        first_id: int,
        ts: int,
        sender: str,
        key: SendKey | None,
        seq: int,
        texts: list[str],
        extras: Extras,
    ) -> None:
        sender_key, senders, count = alias_key(sender), self.senders, len(texts)
        self.upto = upto = first_id + count - 1
        senders[sender_key] = (sender, upto, ts)
        senders.move_to_end(sender_key)
        if len(senders) > MAX_SENDERS:
            senders.popitem(last=False)
        if seq < 0:
            if type(key) is str and extras and extras[0]:
                self.finishes.append((first_id, key, extras[0]["in_reply_to"], -seq))
        elif key is not None:
            # A binary key with a `seq` is a connection's own count, which never names two bodies.
            digest = 0 if seq and type(key) is bytes else digest_of(texts, extras)
            self.keys[sender_key, key] = (seq, first_id, ts, digest)
            if len(self.keys) > _MOST_UNPACKED_KEYS:
                self._trim_or_pack(ts)
        turns = self.turns + count
        for extra in extras or ():
            if extra and not _NOTED_FIELDS.isdisjoint(extra):
                turns = turns_after(self.turns, count, extras)
                self._note_fields(texts, extras)
                break
        if first_id > self.turns_from:
            self.turns = turns

    def _note_fields(self, texts: list[str], extras: Extras) -> None:
        for index, extra in enumerate(extras or ()):
            if extra:
                if extra.get("kind") == "topic":
                    self.topic = texts[index] or None
                for alias in (*extra.get("to", ()), *extra.get("mentions", ())):
                    self.addressees[alias_key(alias)] = None
        while len(self.addressees) > MAX_SENDERS:
            self.addressees.popitem(last=False)

    def _trim_or_pack(self, now_ms: int) -> None:
        """Do one of the two. If it is the trimming, the next send packs."""
        if now_ms - self._held_at >= KEY_WINDOW_MS:
            self._held_keys = []
        if send_keys.is_worth_trimming(self.packed_keys, now_ms):
            is_full = self.key_count > send_keys.MAX_KEYS
            self._untrimmed_keys = self.packed_keys if is_full else b""
            self.packed_keys = send_keys.trimmed(self.packed_keys, now_ms)
        else:
            self.packed_keys, self.keys = send_keys.merged(self.packed_keys, self.keys), {}

    def pack_keys(self) -> None:
        """Pack every key, and drop those that had expired by the newest or are too many."""
        if self.keys:
            _, newest_ts = max((first_id, ts) for _, first_id, ts, _ in self.keys.values())
            packed = send_keys.merged(self.packed_keys, self.keys)
            self.packed_keys, self.keys = send_keys.trimmed(packed, newest_ts), {}

    def pack_keys_if_due(self) -> None:
        """Pack if some keys have expired, which packing drops."""
        times = [ts for _, _, ts, _ in self.keys.values()]
        if times and max(times) - min(times) > KEY_WINDOW_MS:
            self.pack_keys()

    def last_send(self, sender_key: str, key: SendKey) -> KeyedSend | None:
        name = sender_key, key
        if entry := self.keys.get(name):
            return KeyedSend(*entry)
        if self._held_keys:
            return send_keys.find(self.packed_keys, name) or self._held_send(name)
        return send_keys.find(self.packed_keys, name)

    def _held_send(self, name: send_keys.KeyName) -> KeyedSend | None:
        return next(filter(None, (send_keys.find(each, name) for each in self._held_keys)), None)

    def note_repeat(self, sender_key: str, key: SendKey, now_ms: int) -> None:
        """Forget a key that has expired. If it is merely old, hold on to all that are known.

        Its sender may be repeating a long run. Each forgotten send is stored again, and its key
        would otherwise push out one that is still to come, so that the whole run was stored twice.
        """
        name, earlier = (sender_key, key), self.last_send(sender_key, key)
        if earlier and now_ms - earlier.ts >= KEY_WINDOW_MS:
            self.keys.pop(name, None)
            self.packed_keys = send_keys.without(self.packed_keys, name)
            self._held_keys = [send_keys.without(each, name) for each in self._held_keys]
        elif name not in self.keys and not self._held_send(name):
            self._held_keys = [send_keys.merged(self.packed_keys, self.keys), self._untrimmed_keys]
            self._held_at = now_ms

    @property
    def key_count(self) -> int:
        return len(self.keys) + len(self.packed_keys) // send_keys.ENTRY_BYTES

    @property
    def entry_count(self) -> int:
        """A measure of the memory that the ledger takes."""
        packed_bytes = sum(map(len, (self.packed_keys, self._untrimmed_keys, *self._held_keys)))
        return len(self.keys) + len(self.senders) + packed_bytes // _PACKED_BYTES_PER_ENTRY

    def last_id_by_another(self, sender_key: str) -> int:
        for other_key in reversed(self.senders):
            if other_key != sender_key:
                _, last_id, _ = self.senders[other_key]
                return last_id
        return 0

    def restart_turns(self, after_id: int) -> None:
        self.turns, self.turns_from = 0, after_id

    def dump(self) -> dict[str, Any]:
        return {
            "upto": self.upto,
            "topic": self.topic,
            "turns": self.turns,
            "turns_from": self.turns_from,
            "keys": [(name, entry[:3]) for name, entry in self.keys.items()],
            "digests": [digest for *_, digest in self.keys.values()],
            "packed_keys": self.packed_keys,
            "speakers": list(self.senders.items()),
            "addressees": list(self.addressees),
            "finishes": self.finishes,
        }

    @classmethod
    def load(cls, saved: dict[str, Any]) -> "Ledger":
        ledger = cls(saved["topic"], saved["turns_from"], saved.get("packed_keys", b""))
        ledger.upto, ledger.turns = saved["upto"], saved["turns"]
        digests = saved.get("digests") or [0] * len(saved["keys"])  # version 0.1 took none
        for (name, (seq, first_id, ts)), digest in zip(saved["keys"], digests, strict=True):
            ledger.keys[tuple(name)] = (seq, first_id, ts, digest)
        ledger.senders.update((key, tuple(entry)) for key, entry in saved["speakers"])
        ledger.addressees.update(dict.fromkeys(saved.get("addressees", ())))
        ledger.finishes += map(tuple, saved.get("finishes", ()))
        return ledger


def turns_after(turns: int, count: int, extras: Extras) -> int:
    """The turn count after a batch. Topics and announcements do not count as turns."""
    if not extras:
        return turns + count
    for extra in extras:
        if extra and extra.get("human"):
            turns = 0
        elif not extra or extra.get("kind", "message") == "message":
            turns += 1
    return turns
