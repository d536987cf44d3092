"""Which subscribers get a frame. As in ZeroMQ, a subscription matches the frames that it begins."""

from collections import Counter
from collections.abc import Collection
from typing import Generic, TypeVar

from hubbub_broker.gates import is_whole_prefix

Subscriber = TypeVar("Subscriber")


class Audience(Generic[Subscriber]):
    """Finding a frame's subscribers costs the same however many other subscriptions there are."""

    def __init__(self) -> None:
        self._subscribers: dict[bytes, dict[Subscriber, None]] = {}
        # The lengths of the subscriptions that are not the whole prefix of a channel or token.
        self._partial_lengths: Counter[int] = Counter()

    @property
    def distinct_subscriptions(self) -> int:
        return len(self._subscribers)

    def add(self, subscription: bytes, subscriber: Subscriber) -> None:
        if subscription not in self._subscribers:
            self._subscribers[subscription] = {}
            if not is_whole_prefix(subscription):
                self._partial_lengths[len(subscription)] += 1
        self._subscribers[subscription][subscriber] = None

    def remove(self, subscription: bytes, subscriber: Subscriber) -> bool:
        """Return whether that was the subscription's last subscriber."""
        subscribers = self._subscribers[subscription]
        del subscribers[subscriber]
        if subscribers:
            return False
        del self._subscribers[subscription]
        if not is_whole_prefix(subscription):
            self._partial_lengths[len(subscription)] -= 1
            if not self._partial_lengths[len(subscription)]:
                del self._partial_lengths[len(subscription)]
        return True

    def of(self, prefix: bytes, body: bytes) -> Collection[Subscriber] | None:
        """Each subscriber of the frame `prefix + body`, once. None or empty if there is none."""
        if not self._partial_lengths:
            return self._subscribers.get(prefix)
        frame = prefix + body
        found: dict[Subscriber, None] = {}
        for length in (len(prefix), *self._partial_lengths):
            found.update(self._subscribers.get(frame[:length], ()))
        return found
