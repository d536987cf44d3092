"""What the subscribers of an XPUB socket have subscribed to, and a bound on that for each.

libzmq spends some 50 bytes on each byte of a subscription, sets no limit, and has no call that
drops a peer. So the connection of a peer that passes the bound is shut down under libzmq.
"""

import contextlib
import logging
import os
import socket
import stat
from collections import Counter

from hubbub_broker.gates import is_whole_prefix

logger = logging.getLogger(__name__)

# Twice what a listener needs for the most channels that it may follow, with the longest names.
MAX_SUBSCRIBED_BYTES = 128 << 10


class Subscribers:
    """XPUB reports a prefix when its first subscriber comes and when its last one goes.

    So the first is charged for it, by descriptor. A descriptor's next owner may inherit a charge,
    and at worst has to connect again.
    """

    def __init__(self, endpoint: str) -> None:
        self._endpoint = endpoint
        self._family = socket.AF_UNIX if endpoint.startswith("ipc://") else socket.AF_INET6
        self._payer_of: dict[bytes, int] = {}
        self._charges: Counter[int] = Counter()
        self._whole: set[bytes] = set()
        self._partial: set[bytes] = set()

    def may_want(self, prefix: bytes) -> bool:
        return prefix in self._whole or bool(self._partial)

    def subscribed(self, prefix: bytes, descriptor: int) -> None:
        (self._whole if is_whole_prefix(prefix) else self._partial).add(prefix)
        if prefix in self._payer_of:
            return
        self._payer_of[prefix] = descriptor
        self._charges[descriptor] += len(prefix)
        if self._charges[descriptor] > MAX_SUBSCRIBED_BYTES:
            self._cut_off(descriptor)

    def unsubscribed(self, prefix: bytes) -> None:
        (self._whole if is_whole_prefix(prefix) else self._partial).discard(prefix)
        if (descriptor := self._payer_of.pop(prefix, None)) is not None:
            self._charges[descriptor] -= len(prefix)

    def _cut_off(self, descriptor: int) -> None:
        logger.warning(
            "dropped a subscriber with over %d bytes of subscriptions", MAX_SUBSCRIBED_BYTES
        )
        self._payer_of = {prefix: d for prefix, d in self._payer_of.items() if d != descriptor}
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
