"""Numbered message bodies, and the check that all of them arrived in order.

A body is a label, `sender:number `, padded with filler to the wanted size.
"""

import base64
import random
from collections.abc import Sequence
from functools import cache
from typing import Any
from uuid import uuid4

from bench.errors import TrialFailed

# Text or bytes, whichever a system's client takes, so that no system is timed converting.
Body = Any

LABEL_BYTES = 12


def new_channel() -> str:
    return f"c{uuid4().hex[:8]}"


@cache
def _filler(size: int) -> str:
    return base64.b64encode(random.Random(0).randbytes(size)).decode()[: size - LABEL_BYTES]


def numbered_texts(count: int, size: int, sender: int = 0, first: int = 0) -> list[str]:
    filler = _filler(size)
    return [f"{sender:02}:{number:08} {filler}" for number in range(first, first + count)]


def in_batches(bodies: Sequence[Body], batch_size: int) -> list[Sequence[Body]]:
    return [bodies[start : start + batch_size] for start in range(0, len(bodies), batch_size)]


def sender_of(body: Body) -> int:
    return int(body[:2])


def check_delivery(sent: Sequence[Body], received: Sequence[Body]) -> None:
    """Raise unless every message arrived once, unchanged and in order."""
    for place, (expected, actual) in enumerate(zip(sent, received, strict=False)):
        if actual != expected:
            raise TrialFailed(
                f"message {place} is not what was sent: expected {expected[:LABEL_BYTES]!r}, "
                f"got {actual[:LABEL_BYTES]!r} ({len(actual)} of {len(expected)} bytes)"
            )
    if len(received) != len(sent):
        raise TrialFailed(f"sent {len(sent)} messages, but {len(received)} arrived")


def check_merged(sent_by_sender: Sequence[Sequence[Body]], received: Sequence[Body]) -> None:
    """Raise unless `received` is an interleaving of what each sender sent."""
    for sender, sent in enumerate(sent_by_sender):
        check_delivery(sent, [body for body in received if sender_of(body) == sender])
    if len(received) != sum(map(len, sent_by_sender)):
        raise TrialFailed("a message arrived that nobody sent")


def check_shared_out(sent: Sequence[Body], shares: Sequence[Sequence[Body]]) -> None:
    """Raise unless each message went to exactly one worker, and each worker's came in order."""
    if any(list(share) != sorted(share) for share in shares):
        raise TrialFailed("a worker was given jobs out of order")
    check_delivery(sent, sorted(body for share in shares for body in share))
