"""Judges what senders and readers recorded against the log that the broker ended with. No I/O."""

from collections import defaultdict
from typing import NamedTuple


class Stored(NamedTuple):
    """One message of the final log. A sender numbers its messages in rising order."""

    id: int
    sender: str
    number: int
    digest: int


class Attempt(NamedTuple):
    sender: str
    channel: str
    numbers: range
    atomic: bool  # a batch is stored whole or not at all; of publishes, the first few may be
    acknowledged: bool
    first_id: int | None = None  # what the acknowledgement said, if it named an id


def check_log(channel, log, attempts):
    """Yield each way in which a channel's log breaks a promise made to its senders."""
    id_of = {}
    newest = defaultdict(int)
    expected = 1
    for id, sender, number, _ in log:
        if id != expected:
            yield f"gap: {channel} goes from id {expected - 1} to {id}"
        if (sender, number) in id_of:
            yield f"doubled: {sender}'s {number} is ids {id_of[sender, number]} and {id}"
        elif number < newest[sender]:
            yield f"reordered: {sender}'s {number} is id {id}, after its {newest[sender]}"
        id_of.setdefault((sender, number), id)
        newest[sender] = max(newest[sender], number)
        expected = id + 1
    unexplained = set(id_of)
    for attempt in attempts:
        if attempt.channel == channel:
            names = [(attempt.sender, number) for number in attempt.numbers]
            unexplained.difference_update(names)
            yield from _check_attempt(attempt, [id_of.get(name) for name in names])
    for sender, number in sorted(unexplained):
        yield f"invented: {sender} never sent {number} to {channel}"


def _check_attempt(attempt, ids):
    what = f"{attempt.sender}'s {attempt.numbers.start} to {attempt.numbers[-1]}"
    stored = len(ids) - ids.count(None)
    if stored < len(ids) and attempt.acknowledged:
        yield f"lost: {len(ids) - stored} of {what}, which were acknowledged"
    elif None in ids[:stored] or (attempt.atomic and 0 < stored < len(ids)):
        yield f"torn: only {stored} of {what} are stored"
    elif (first := attempt.first_id) and ids != list(range(first, first + len(ids))):
        yield f"misnamed: {what} were acknowledged from id {first}, and are from {ids[0]}"


def check_reader(name, lives, log, *, stored_cursor):
    """Yield each way in which a reader saw something other than the log, once and in order.

    `lives` has, for each process of the reader, its pages of (id, digest). One that reads by stored
    cursor may begin with the last page that it was shown before it was killed.
    """
    digest_of = {entry.id: entry.digest for entry in log}
    seen = confirmed = 0
    for pages in lives:
        earliest = confirmed if stored_cursor else seen
        for page in filter(None, pages):
            confirmed = page[0][0] - 1
            for id, digest in page:
                if id > seen + 1:
                    yield f"skipped: {name} went from id {seen} to {id}"
                elif id <= earliest:
                    yield f"repeated: {name} got id {id} after {seen}"
                if digest_of.get(id) != digest:
                    yield f"disagrees: {name} got an id {id} that is not the log's"
                seen = earliest = id
    if log and seen < log[-1].id:
        yield f"stuck: {name} ended at id {seen} of {log[-1].id}"
