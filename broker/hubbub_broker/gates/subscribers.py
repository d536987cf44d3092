"""Bounds what one subscriber may subscribe to. libzmq spends some 50 bytes on each byte of a topic,
sets no limit, and has no call that drops a peer: so the peer's connection is shut down under it.
"""

import contextlib
import logging
import os
import socket
import stat
from collections import Counter

logger = logging.getLogger(__name__)

# Twice what a listener needs for the most channels that it may follow, with the longest names.
MAX_SUBSCRIBED_BYTES = 128 << 10


class Subscribers:
    """XPUB reports a topic when its first subscriber comes and when its last one goes.

    So the first is charged for it, by descriptor. A descriptor's next owner may inherit a charge,
    and at worst has to connect again.
    """

    def __init__(self, endpoint: str) -> None:
        self._endpoint = endpoint
        self._family = socket.AF_UNIX if endpoint.startswith("ipc://") else socket.AF_INET6
        self._payer_of: dict[bytes, int] = {}
        self._charges: Counter[int] = Counter()

    def subscribed(self, topic: bytes, descriptor: int) -> None:
        if topic in self._payer_of:
            return
        self._payer_of[topic] = descriptor
        self._charges[descriptor] += len(topic)
        if self._charges[descriptor] > MAX_SUBSCRIBED_BYTES:
            self._cut_off(descriptor)

    def unsubscribed(self, topic: bytes) -> None:
        if (descriptor := self._payer_of.pop(topic, None)) is not None:
            self._charges[descriptor] -= len(topic)

    def _cut_off(self, descriptor: int) -> None:
        logger.warning("dropped a subscriber with over %d bytes of topics", MAX_SUBSCRIBED_BYTES)
        self._payer_of = {topic: d for topic, d in self._payer_of.items() if d != descriptor}
        del self._charges[descriptor]
        with contextlib.suppress(OSError):
            self._hang_up(descriptor)

    def _hang_up(self, descriptor: int) -> None:
        # By now the number may name a file, of which `fromfd` would leak a copy, or another socket.
        if not stat.S_ISSOCK(os.fstat(descriptor).st_mode):
            return
        with socket.fromfd(descriptor, self._family, socket.SOCK_STREAM) as connection:
            address = connection.getsockname()
            place = f":{address[1]}" if isinstance(address, tuple) else f"//{address}"
            if self._endpoint.endswith(place):
                connection.shutdown(socket.SHUT_RDWR)
