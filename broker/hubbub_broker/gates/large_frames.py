"""Shares out the memory for large frames that are still coming. No sockets and no clock."""

from typing import Generic, TypeVar

Sender = TypeVar("Sender")

# A frame with at most this much still to come is read without asking.
FREE_BYTES = 256 << 10
_BUDGET_BYTES = 64 << 20
# How long a sender may go without progress, and how long it may take in all, while others wait.
_STALL_SECONDS = 2.0
_SLOWEST_SECONDS = 10.0


class LargeFrames(Generic[Sender]):
    """Admits senders in the order in which they asked. Owned by the direct gate."""

    def __init__(self) -> None:
        self._admitted: dict[Sender, tuple[int, float]] = {}  # the bytes granted, and when
        self._heard_at: dict[Sender, float] = {}
        self._waiting: dict[Sender, int] = {}
        self._free_bytes = _BUDGET_BYTES

    def may_go_on(self, sender: Sender, missing_bytes: int, now: float) -> bool:
        """Note a sender's progress. After False, wait until `release` returns that sender."""
        if sender not in self._admitted:
            if self._waiting or missing_bytes > self._free_bytes:
                self._waiting[sender] = missing_bytes
                return False
            self._admit(sender, missing_bytes, now)
        self._heard_at[sender] = now
        return True

    def _admit(self, sender: Sender, size: int, now: float) -> None:
        self._admitted[sender] = (size, now)
        self._heard_at[sender] = now
        self._free_bytes -= size

    def release(self, sender: Sender, now: float) -> list[Sender]:
        """Forget a sender, and return those that are admitted in its place."""
        self._waiting.pop(sender, None)
        self._heard_at.pop(sender, None)
        granted, _ = self._admitted.pop(sender, (0, now))
        self._free_bytes += granted
        admitted = []
        for waiter, size in list(self._waiting.items()):
            if size > self._free_bytes:
                break
            del self._waiting[waiter]
            self._admit(waiter, size, now)
            admitted.append(waiter)
        return admitted

    def stalled(self, now: float) -> list[Sender]:
        """The senders that keep others waiting for too long."""
        if not self._waiting:
            return []
        return [
            sender
            for sender, (_, admitted_at) in self._admitted.items()
            if now - self._heard_at[sender] > _STALL_SECONDS or now - admitted_at > _SLOWEST_SECONDS
        ]
