"""What the broker must know of a channel's past to judge a send. No I/O.

It is a function of the log: a checkpoint holds it as of one id, and later batches are replayed.
"""

from collections import OrderedDict
from typing import Any, NamedTuple

from hubbub.wire import KEY_WINDOW_SECONDS
from hubbub.wire.fields import Extras, SendKey
from hubbub.wire.names import alias_key

MAX_KEYS = 50_000
MAX_SENDERS = 10_000


class KeyedSend(NamedTuple):
    """The newest batch that a sender has stored under one send key."""

    seq: int
    first_id: int
    ts: int


class Ledger:
    """A channel's recent send keys and senders, its topic and its turns. Owned by the channel."""

    def __init__(self, topic: str | None = None, turns_from: int = 0) -> None:
        self.upto = 0
        self.topic = topic
        # Messages after the id `turns_from` and after the last one from a human.
        self.turns = 0
        self.turns_from = turns_from
        # Both maps are oldest first, and hold plain tuples because `record` is on the hot path.
        # By a sender's alias key and a send key, the fields of a `KeyedSend`.
        self.keys: OrderedDict[tuple[str, SendKey], tuple[int, int, int]] = OrderedDict()
        # By alias key: the alias as it was last spelt, and the id and time of its last message.
        self.senders: OrderedDict[str, tuple[str, int, int]] = OrderedDict()
        # The keys of the aliases that a `to` or a mention has named, as an ordered set.
        self.addressees: OrderedDict[str, None] = OrderedDict()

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
        sender_key = alias_key(sender)
        self.upto = first_id + len(texts) - 1
        self.senders[sender_key] = (sender, self.upto, ts)
        self.senders.move_to_end(sender_key)
        if len(self.senders) > MAX_SENDERS:
            self.senders.popitem(last=False)
        if key is not None:
            known = len(self.keys)
            self.keys[sender_key, key] = (seq, first_id, ts)
            self.keys.move_to_end((sender_key, key))
            if len(self.keys) > known:
                self._forget_old_keys(ts)
        if first_id > self.turns_from:
            self.turns = turns_after(self.turns, len(texts), extras)
        if extras:
            for text, extra in zip(texts, extras, strict=True):
                if extra and extra.get("kind") == "topic":
                    self.topic = text or None
                if extra and ("to" in extra or "mentions" in extra):
                    for alias in (*extra.get("to", ()), *extra.get("mentions", ())):
                        self.addressees[alias_key(alias)] = None
                    while len(self.addressees) > MAX_SENDERS:
                        self.addressees.popitem(last=False)

    def _forget_old_keys(self, now: int) -> None:
        oldest_kept = now - KEY_WINDOW_SECONDS * 1000
        while True:
            _, _, oldest_ts = next(iter(self.keys.values()))
            if len(self.keys) <= MAX_KEYS and oldest_ts >= oldest_kept:
                return
            self.keys.popitem(last=False)

    def last_send(self, sender_key: str, key: SendKey) -> KeyedSend | None:
        entry = self.keys.get((sender_key, key))
        return KeyedSend(*entry) if entry else None

    @property
    def key_count(self) -> int:
        return len(self.keys)

    @property
    def entry_count(self) -> int:
        """A measure of the memory that the ledger takes."""
        return len(self.keys) + len(self.senders) + len(self.addressees)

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
            "keys": list(self.keys.items()),
            "speakers": list(self.senders.items()),
            "addressees": list(self.addressees),
        }

    @classmethod
    def load(cls, saved: dict[str, Any]) -> "Ledger":
        ledger = cls(saved["topic"], saved["turns_from"])
        ledger.upto, ledger.turns = saved["upto"], saved["turns"]
        ledger.keys.update((tuple(key), tuple(entry)) for key, entry in saved["keys"])
        ledger.senders.update((key, tuple(entry)) for key, entry in saved["speakers"])
        ledger.addressees.update(dict.fromkeys(saved.get("addressees", ())))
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
