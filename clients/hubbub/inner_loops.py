"""The two loops that run once for each message of a replay.

An install compiles this file with Cython if a C compiler is at hand (see `hatch_build.py`), and
Python then imports the compiled module instead. So after a change here, install again.
`inner_loops.pxd` gives the compiler the types. `kind` is always `Message`.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    new_tuple: Any
# The compiled module has its own `new_tuple`, and Cython allows no plain assignment to that name.
globals()["new_tuple"] = tuple.__new__


def of_batch(
    kind: Any, first_id: int, channel: str, sender: str, texts: list[str], ts: int, extras: Any
) -> list[Any]:
    extras = extras or [None] * len(texts)
    return [
        new_tuple(kind, (first_id + n, channel, sender, texts[n], ts, extras[n]))  # noqa: F821
        for n in range(len(texts))
    ]


def of_singles(kind: Any, channel: str, records: Iterable[Any]) -> list[Any]:
    """Raises ValueError if a record is a batch of several messages."""
    return [
        new_tuple(kind, (id, channel, sender, text, ts, extras and extras[0]))  # noqa: F821
        for _, (id, _, ts, sender, _, _, (text,), extras), _ in records
    ]
