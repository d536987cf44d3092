"""How the `jobs` journal stores the jobs that wait behind their order key, and that nobody has had.

A claim may have to pass very many of them, so they share their keys. A *run* is those of one route
in one block of 256 ids, and its value is the last byte of each id, in order. A job leaves its run
in the step that first changes it.

Blocks are fixed, so every machine of a shared channel stores the same, however it pages the log.
"""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hubbub_broker.files.journal import Journal
from hubbub_broker.queues.entries import Route

PREFIX = "run/"  # of a run's key, after the group's name and a slash


def _key(group: str, id: int, route: Route) -> str:
    """No alias has a tab or a line break."""
    addressees = "\t".join(route[1])
    return f"{group}/{PREFIX}{id >> 8}/{addressees}\n{route[0]}"


def decode(key: str, value: bytes) -> tuple[Route, list[int]]:
    _, _, block, route = key.split("/", 3)
    addressees, _, order_key = route.partition("\n")
    first = int(block) << 8
    to = tuple(addressees.split("\t")) if addressees else ()
    return (order_key, to), [first + byte for byte in value]


def add(
    changes: dict[str, Any], saved: Mapping[str, Any], group: str, route: Route, ids: Sequence[int]
) -> None:
    """Put in `changes` what stores some jobs, whose ids rise from past the group's position."""
    start = 0
    while start < len(ids):
        end, key = bisect_right(ids, ids[start] | 255), _key(group, ids[start], route)
        changes[key] = saved.get(key, b"") + bytes([id & 255 for id in ids[start:end]])
        start = end


def remove(
    changes: dict[str, Any], saved: Mapping[str, Any], group: str, route: Route, id: int
) -> None:
    """Put in `changes` what takes a job out of its run, if it is in one."""
    key = _key(group, id, route)
    if (run := changes.get(key, saved.get(key))) and id & 255 in run:
        changes[key] = run.replace(bytes([id & 255]), b"") or None


def mend(journal: Journal) -> Iterator[None]:
    """After damage, keep each job in its run unless an intact record tells what became of it."""
    for key in journal.before_damage | journal.values:
        group, _, rest = key.partition("/")
        if rest.startswith(PREFIX):
            _, ids = decode(key, journal.before_damage.get(key, b"") + journal.get(key, b""))
            kept = {id for id in ids if f"{group}/{id}" not in journal.changed_after_damage}
            if (run := bytes(id & 255 for id in sorted(kept)) or None) != journal.get(key):
                journal.update_or_remember({key: run})
            yield
