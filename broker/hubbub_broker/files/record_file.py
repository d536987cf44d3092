"""Files that hold a single record and are only ever replaced whole."""

from typing import Any

from hubbub.wire.records import FILE_HEADER, bodies, seal
from hubbub.wire.scan import scan
from hubbub_broker.files.disk import Disk


def encode(body: object) -> bytes:
    return FILE_HEADER + seal(body)


def load(disk: Disk, path: str) -> Any:
    """Return the record's body, or None if the file is missing or damaged."""
    found = scan(disk.read_all(path), path)
    return bodies(found.records)[0] if found.is_clean and found.records else None
