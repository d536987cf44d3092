"""The channels of a home: which exist, which are in memory, and how one is retired.

A channel is loaded, and so recovered, on first use, and let go when it has been idle. So starting
takes the same time whatever the home holds, and a channel that cannot be loaded fails alone.
"""

import logging
import math
import os
import time
from bisect import bisect_left, insort
from collections.abc import Iterator
from contextlib import contextmanager

from hubbub.errors import HubbubError, Refused
from hubbub.wire.names import channel_name
from hubbub.wire.records import FORMAT, check_format
from hubbub_broker import onefile
from hubbub_broker.channel import Channel, Loss
from hubbub_broker.clock import now_ms
from hubbub_broker.disk import Disk
from hubbub_broker.settings import Settings

logger = logging.getLogger(__name__)

MAX_CHANNELS = 100_000
MAX_LOADED = 2048
_IDLE_SECONDS = 600.0
_SWEEP_SECONDS = 1.0

CHANNELS = "channels"
RETIRED = "retired"  # for each name ever closed or reset, the ids that it has used up
TRASH = "trash"


class Store:
    def __init__(self, disk: Disk, settings: Settings) -> None:
        self._disk = disk
        self._settings = settings
        self._claim_format()
        for folder in (CHANNELS, RETIRED, TRASH):
            disk.make_folder(folder)
        disk.sync_now(["."])
        self.names = sorted(filter(_is_channel_name, os.listdir(CHANNELS)))
        self.loaded: dict[str, Channel] = {}
        self._now = time.monotonic()
        self._sweep_at = 0.0

    def _claim_format(self) -> None:
        stated = self._disk.read_all("format").strip()
        if stated.isdigit():
            check_format(int(stated), os.getcwd())
        else:
            self._disk.replace("format", b"%d\n" % FORMAT)

    def exists(self, name: str) -> bool:
        place = bisect_left(self.names, name)
        return self.names[place : place + 1] == [name]

    def find(self, name: str) -> Channel | None:
        channel = self.loaded.get(name)
        if channel is None:
            if not self.exists(name):
                return None
            channel = self._load(name)
        channel.used_at = self._now
        return channel

    def get(self, name: str) -> Channel:
        if channel := self.find(name):
            return channel
        raise Refused("not_found", f"there is no channel {name!r}; `hubbub list` shows them all")

    def get_or_create(self, name: str) -> Channel:
        return self.find(name) or self._create(name)

    @contextmanager
    def visit(self, name: str) -> Iterator[Channel]:
        """Lend a channel that exists, without that counting as use or keeping it in memory."""
        if channel := self.loaded.get(name):
            yield channel
            return
        channel = self._load(name)
        channel.used_at = -math.inf
        yield channel
        if channel.is_settled:
            self.unload(channel)

    def _load(self, name: str) -> Channel:
        folder = f"{CHANNELS}/{name}"
        self._disk.make_folder(folder)
        channel = Channel(self._disk, self._settings, name, folder, self.retired_ids(name))
        channel.used_at = self._now
        self.loaded[name] = channel
        return channel

    def _create(self, name: str) -> Channel:
        if len(self.names) >= MAX_CHANNELS:
            raise Refused(
                "too_many_channels",
                f"this home has {len(self.names):,} channels, and the limit is {MAX_CHANNELS:,}; "
                "close some",
                limit=MAX_CHANNELS,
            )
        channel = self._load(name)
        insort(self.names, name)
        channel.meta.update({"created_at": now_ms()})
        return channel

    def unload(self, channel: Channel) -> None:
        channel.is_loaded = False
        self.loaded.pop(channel.name, None)

    def retired_ids(self, name: str) -> Loss | None:
        saved = onefile.load(self._disk, f"{RETIRED}/{name}")
        return (1, saved["last_id"], saved["reason"]) if saved else None

    def retire(self, channel: Channel, reason: str, *, purge: bool) -> str | None:
        """Take a channel out of the home. Return where its folder now is, unless it is purged."""
        if channel.head:
            record = onefile.encode({"last_id": channel.head, "reason": reason})
            self._disk.replace(f"{RETIRED}/{channel.name}", record)
        # A purged folder is dated 0, so it counts as long expired if the broker dies first.
        stamp = now_ms()
        while os.path.exists(target := f"{TRASH}/{'0.' * purge}{stamp}.{channel.name}"):
            stamp += 1
        self.unload(channel)
        try:
            self._disk.move(channel.folder, target)
        finally:
            if not os.path.exists(channel.folder):
                self.names.remove(channel.name)
        if purge:
            self._disk.remove_folder_later(target)
        return None if purge else os.path.abspath(target)

    def tick(self, now: float) -> None:
        self._now = now
        if now < self._sweep_at:
            return
        self._sweep_at = now + _SWEEP_SECONDS
        by_use = sorted(self.loaded.values(), key=lambda channel: channel.used_at)
        for place, channel in enumerate(by_use):
            if len(by_use) - place <= MAX_LOADED and now - channel.used_at < _IDLE_SECONDS:
                channel.checkpoint_if_due()
            elif channel.is_settled:
                self.unload(channel)
            elif not self._disk.failure:
                channel.settle()

    def close(self) -> None:
        """Leave everything durable, and quick to open again."""
        try:
            self._disk.sync_all()  # lets a checkpoint that is under way finish
            for channel in self.loaded.values():
                if not channel.is_settled:
                    channel.settle()
            self._disk.sync_all()
            self._disk.sync_all()  # what settling wrote
        except (OSError, HubbubError) as error:
            logger.error("could not make everything durable before stopping: %s", error)


def _is_channel_name(name: str) -> bool:
    try:
        return channel_name(name) == name and os.path.isdir(f"{CHANNELS}/{name}")
    except Refused:
        return False
