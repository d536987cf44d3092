"""Judges a long frame before it is unpacked, since its cost is not in proportion to its size.

One byte can unpack to an empty list of 64, and five bytes can claim a list as long as the frame,
which msgpack allocates before it finds the items missing.
"""

import gc
from typing import Any

import msgpack

from hubbub.wire import MAX_VALUES
from hubbub.wire.values import check_values, unpacker_of

# A shorter frame is harmless whatever it holds.
TRUSTED_BYTES = 64 << 10


def unpack_long(frame: bytes) -> Any:
    check_cost(frame)
    gc.disable()  # it would walk the growing result again and again, and find no cycle
    try:
        return msgpack.unpackb(frame)
    finally:
        gc.enable()


def check_cost(frame: bytes) -> None:
    """Refuse a frame with too many values. Raises ValueError if it is not whole msgpack."""
    try:
        unpacker_of(frame).skip()
    except msgpack.OutOfData:
        raise ValueError("incomplete input") from None
    check_values("the request", frame, MAX_VALUES)
