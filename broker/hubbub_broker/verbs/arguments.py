"""Checks on the arguments that verbs of several files share."""

import math

from hubbub.errors import bad_request
from hubbub.wire import MAX_KEY_LENGTH
from hubbub.wire.jobs import MAX_LEASE_SECONDS


def lease_ms(seconds: float) -> int:
    if not 0 < seconds <= MAX_LEASE_SECONDS:
        raise bad_request(
            f"a lease is more than 0 and at most {MAX_LEASE_SECONDS:,} seconds, not {seconds:g}"
        )
    return math.ceil(seconds * 1000)


def request_id(key: bytes | None, seq: int) -> tuple[bytes, int] | None:
    """What a request has in common with its retries, if it has a send key."""
    if key is None:
        return None
    if len(key) > MAX_KEY_LENGTH:
        raise bad_request(f"key has {len(key)} bytes; the limit is {MAX_KEY_LENGTH}")
    return key, seq
