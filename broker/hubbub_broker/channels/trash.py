"""The folders of closed and reset channels, each named `<Unix milliseconds>.<channel>`."""

import contextlib
import os

from hubbub_broker.files.disk import Disk

FOLDER = "trash"
KEPT_MS = 7 * 86_400_000


def new_path(channel: str, now_ms: int, *, purge: bool) -> str:
    # A purged folder is dated 0, so it counts as long expired if the broker dies first.
    while os.path.exists(path := f"{FOLDER}/{'0.' * purge}{now_ms}.{channel}"):
        now_ms += 1
    return path


def remove_expired(disk: Disk, now_ms: int) -> None:
    with contextlib.suppress(FileNotFoundError):
        for name in os.listdir(FOLDER):
            stamp, _, channel = name.partition(".")
            if channel and stamp.isdecimal() and now_ms - int(stamp) >= KEPT_MS:
                disk.remove_folder_later(f"{FOLDER}/{name}")
