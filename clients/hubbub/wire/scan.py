"""Sorts the bytes of a file into whole records, damage and a torn tail. Trusts nothing in it."""

from typing import NamedTuple

from hubbub.wire.records import (
    RECORD_MARK,
    batch_head,
    bodies,
    check_format,
    is_batch,
    is_intact,
    stated_size,
)

_HEADER_BODY = b"\x92\xa6hubbub"
_BODY_OFFSET = 6


class Scan(NamedTuple):
    records: bytes  # every intact record after the file's header, in order
    damage: list[tuple[int, int]]  # start and end of each run of bytes that is no record
    torn_bytes: int  # an unfinished write at the very end; not counted as damage

    @property
    def is_clean(self) -> bool:
        return not self.damage and not self.torn_bytes


def scan(data: bytes, where: str) -> Scan:
    """Scan a file, or its tail from a record's start. A newer format is refused by name."""
    position = _skip_header(data, where)
    runs = []
    damage: list[tuple[int, int]] = []
    while True:
        end = _end_of_intact_run(data, position)
        runs.append(data[position:end])
        if end == len(data):
            return Scan(b"".join(runs), damage, 0)
        position = _next_record(data, end)
        if position == len(data) and _is_torn(data, end):
            return Scan(b"".join(runs), damage, len(data) - end)
        damage.append((end, position))


def _skip_header(data: bytes, where: str) -> int:
    if not data.startswith(_HEADER_BODY, _BODY_OFFSET) or not _is_record(data, 0):
        return 0
    size = stated_size(data, 0)
    check_format(bodies(data[:size])[0][1], where)
    return size


def _end_of_intact_run(data: bytes, start: int) -> int:
    end = start
    while (size := stated_size(data, end)) and end + size <= len(data):
        end += size
    if is_intact(memoryview(data)[start:end]):
        return end
    while _is_record(data, start):
        start += stated_size(data, start)
    return start


def _is_record(data: bytes, position: int) -> bool:
    size = stated_size(data, position)
    return 0 < size <= len(data) - position and is_intact(
        memoryview(data)[position : position + size]
    )


def _next_record(data: bytes, damaged: int) -> int:
    """Find where records resume after a bad one, or return the end of the data."""
    stated_end = damaged + stated_size(data, damaged)
    if _is_record(data, stated_end):
        return stated_end
    # A message may itself contain sealed records. Inside the extent that a bad batch claims, only
    # the batch that continues its ids is believed: then it was the size field that was damaged.
    ids = _ids_of_batch(data, damaged)
    position = damaged
    while (position := data.find(RECORD_MARK, position + 1)) >= 0:
        if ids and position < stated_end:
            found = _ids_of_batch(data, position)
            if not found or found.start != ids.stop:
                continue
        if _is_record(data, position):
            return position
    return len(data)


def _ids_of_batch(data: bytes, position: int) -> range | None:
    if not is_batch(data, position):
        return None
    _, first_id, count, _ = batch_head(data, position)
    return range(first_id, first_id + count)


def _is_torn(data: bytes, position: int) -> bool:
    """Whether the tail is the start of a record, perhaps followed by blocks never written."""
    written = data[position:].rstrip(b"\0")
    if len(written) < _BODY_OFFSET:
        return RECORD_MARK.startswith(written[:2])
    return stated_size(written, 0) > len(written)
