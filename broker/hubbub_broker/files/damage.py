"""Keeps damaged bytes for a person to look at. Hubbub never deletes them."""

import logging
from zlib import crc32

from hubbub.home import DAMAGED_FOLDER
from hubbub_broker.files.disk import Disk

logger = logging.getLogger(__name__)


def set_aside(disk: Disk, path: str, data: bytes, damage: list[tuple[int, int]]) -> None:
    """Copy the damaged ranges of a file's `data` to `damaged/`, named for where they were."""
    disk.make_folder(DAMAGED_FOLDER)
    disk.sync_now(["."])
    damaged = b"".join(data[start:end] for start, end in damage)
    # The same damage gets the same name, so a repair that keeps failing leaves one copy.
    copy = f"{DAMAGED_FOLDER}/{path.replace('/', '+')}+{damage[0][0]}+{crc32(damaged):08x}"
    disk.replace(copy, damaged)
    logger.error("%s is damaged at bytes %.200s; they are kept in %s", path, damage, copy)
