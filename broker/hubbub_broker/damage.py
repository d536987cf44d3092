"""Keeps damaged bytes for a person to look at. Hubbub never deletes them."""

import logging
import os
import time

from hubbub_broker.disk import Disk

logger = logging.getLogger(__name__)

FOLDER = "damaged"


def set_aside(disk: Disk, path: str, data: bytes, damage: list[tuple[int, int]]) -> None:
    """Copy the damaged ranges of a file's `data` to `damaged/`, named for where they were."""
    disk.make_folder(FOLDER)
    disk.sync_now(["."])
    origin = path.replace("/", "+")
    copy = os.path.join(FOLDER, f"{time.time_ns() // 1_000_000}+{origin}+{damage[0][0]}")
    disk.replace(copy, b"".join(data[start:end] for start, end in damage))
    logger.error("%s is damaged at bytes %.200s; they are kept in %s", path, damage, copy)
