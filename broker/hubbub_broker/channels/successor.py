"""The empty channel that a reset puts in the place of the old one, whole or not at all.

It is made durable beside the old folder, as `NAME~`. The reset takes effect when the old folder
leaves: a successor found beside it is dropped, and one found alone takes the name.
"""

import contextlib
import logging
import os

from hubbub_broker.channels.channel import Channel
from hubbub_broker.files import reserve
from hubbub_broker.files.disk import UNFINISHED, Disk, parent_of
from hubbub_broker.files.journal import Journal

logger = logging.getLogger(__name__)

_KEPT_SETTINGS = ("created_at", "max_turns", "retain_age", "retain_bytes")


def prepare(disk: Disk, old: Channel) -> None:
    folder = old.folder + UNFINISHED
    meta, cursors = f"{folder}/meta", f"{folder}/cursors"

    def write_settings() -> None:
        disk.make_folder(folder)
        Journal(disk, meta).update({name: old.meta.get(name) for name in _KEPT_SETTINGS})

    _drop(disk, folder)
    reserve.write_even_if_full(disk, write_settings)
    if places := old.cursors.journal.values:
        # They may not fit on a full disk, and must not stop the reset that would make room.
        Journal(disk, cursors).update_or_remember(places)
    disk.sync_now([meta, cursors, folder, parent_of(folder)])


def conclude(disk: Disk, channel_folder: str) -> None:
    if os.path.exists(channel_folder):
        _drop(disk, channel_folder + UNFINISHED)
    else:
        disk.move(channel_folder + UNFINISHED, channel_folder)


def conclude_all(disk: Disk, channels_folder: str) -> None:
    """Finish or undo the resets that a crash interrupted."""
    for name in os.listdir(channels_folder):
        if name.endswith(UNFINISHED) and os.path.isdir(f"{channels_folder}/{name}"):
            try:
                conclude(disk, f"{channels_folder}/{name.removesuffix(UNFINISHED)}")
            except OSError as error:  # one channel must not keep the broker from starting
                logger.error("cannot conclude the reset that left %s: %s", name, error)


def _drop(disk: Disk, folder: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        # Anything else in it, as in a copy that a person made, is refused rather than deleted.
        if strangers := set(os.listdir(folder)) - {"meta", "cursors"}:
            raise FileExistsError(f"{folder} holds {min(strangers)}; move that folder away")
        disk.remove(f"{folder}/meta")
        disk.remove(f"{folder}/cursors")
        os.rmdir(folder)
        disk.note_unsynced(parent_of(folder))
