"""Keeps damaged bytes for a person to look at. Hubbub never deletes them."""

import logging

from zlib_ng.zlib_ng import crc32

from hubbub.home import DAMAGED_FOLDER
from hubbub_broker.files import reserve
from hubbub_broker.files.disk import Disk

logger = logging.getLogger(__name__)


def set_aside(disk: Disk, path: str, data: bytes, damage: list[tuple[int, int]]) -> None:
    """Copy the damaged ranges of a file's `data` to `damaged/`, named for where they were."""
    disk.make_folder(DAMAGED_FOLDER)
    disk.sync_now(["."])
    damaged = b"".join(data[start:end] for start, end in damage)
    copy = _path_for(path, damage[0][0], damaged)
    disk.replace(copy, damaged)
    logger.error("%s is damaged at bytes %.200s; they are kept in %s", path, damage, copy)


def move_aside(disk: Disk, path: str, data: bytes) -> None:
    """Move a file that is all damage to `damaged/`, even on a full disk."""
    target = _path_for(path, 0, data)

    def move() -> None:
        disk.make_folder(DAMAGED_FOLDER)
        disk.move(path, target)

    if data:
        reserve.write_even_if_full(disk, move)
        logger.error("all of %s is damaged; it is kept as %s", path, target)


def _path_for(path: str, position: int, damaged: bytes) -> str:
    """The same damage gets the same name, so a repair that keeps failing leaves one copy."""
    return f"{DAMAGED_FOLDER}/{path.replace('/', '+')}+{position}+{crc32(damaged):08x}"
