"""Reads a snapshot: the folder of a channel that was closed or reset, `trash/<ms>.<channel>/`."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from hubbub.core.decoding import decode_messages
from hubbub.verbs.transfer.records import Record
from hubbub.wire.records import is_batch, stated_size
from hubbub.wire.scan import scan

_STAMPED_NAME = re.compile(r"([0-9]{13,})\.(.+)")
_SEGMENTS = "[0-9]" * 20 + ".log"


def is_snapshot(folder: Path) -> bool:
    return (folder / "meta").is_file() or any(folder.glob(_SEGMENTS))


def channel_of(folder: Path) -> str:
    """The channel that a folder is named after. A copy of a live one has no time in its name."""
    stamped = _STAMPED_NAME.fullmatch(folder.name)
    return stamped[2] if stamped else folder.name


def read_snapshot(folder: Path, warn: Callable[[str], None]) -> Iterator[Record]:
    """Yield whatever is intact, with rising ids. One segment is in memory at a time."""
    last_id = 0
    for segment in sorted(folder.glob(_SEGMENTS)):
        records, damage, torn_bytes = scan(segment.read_bytes(), str(segment))
        if lost := torn_bytes + sum(end - start for start, end in damage):
            warn(f"{segment}: left out {lost:,} damaged bytes")
        start = 0
        while start < len(records):
            end = start + stated_size(records, start)
            if is_batch(records, start):
                messages, _, last_id = decode_messages("", records[start:end], last_id)
                yield from map(Record.of, messages)
            start = end
        del records


def records_in_trash(trash: Path, channel: str) -> Iterator[Record]:
    """Yield the messages of all of a channel's snapshots in a home's trash, with rising ids."""
    stamped = (folder for folder in trash.glob("*") if _STAMPED_NAME.fullmatch(folder.name))
    last_id = 0
    for folder in sorted(folder for folder in stamped if channel_of(folder) == channel):
        # A later snapshot repeats an id only if an earlier one was restored.
        for record in read_snapshot(folder, lambda warning: None):
            if record.id > last_id:
                last_id = record.id
                yield record
