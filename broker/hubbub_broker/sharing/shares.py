"""A home's shared channels, and the link process that serves them all."""

import logging
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from time import monotonic
from typing import Any

from hubbub.home import SHARED_FILE, SHARED_PATTERNS_FILE
from hubbub.wire.patterns import patterns_over
from hubbub.wire.sharing import stream_name, without_secrets
from hubbub_broker.files import record_file
from hubbub_broker.files.disk import Disk
from hubbub_broker.sharing.copier import Copier
from hubbub_broker.sharing.elsewhere import Announcement, Elsewhere
from hubbub_broker.sharing.outbox import Outbox

logger = logging.getLogger(__name__)

_RESPAWN_SECONDS = 2.0
SETTINGS_CHANGED = ("shares",)  # a wait key


class Share:
    """What the broker keeps in memory for one shared channel, whether or not that is loaded."""

    def __init__(self, name: str) -> None:
        self.outbox = Outbox(name, monotonic())
        self.lag: int | None = None  # the stream's messages not yet copied, if that is known
        # Until the copy has caught up, the stream may hold unseen commands from before a restart.
        self.has_caught_up = False
        self.copier: Copier | None = None  # whose channel may have been unloaded since
        self.must_correct = False  # whether the stream's clock has been seen to jump ahead
        self.upkeep_at = 0.0  # the broker sends no command of its own accord before this
        self.elsewhere = Elsewhere()
        self.announced, self.announce_at = Announcement(), 0.0
        # The streams that have something to send, as an ordered set.
        self.grown: dict[Any, None] = {}
        self.is_sending_pieces, self.sign_of_life_at = False, 0.0
        self.offered: dict[tuple[bytes, int], Any] = {}  # the requests of claims that may stand
        self.jobless: tuple[int, int] = (0, 0)  # no job lies after the one id and up to the other
        self.is_snapshot_due = False
        self.snapshot: Iterator[bytes] = iter(())  # the records that the link has yet to fetch

    def describe(self, settings: dict[str, Any]) -> dict[str, Any]:
        problem = self.outbox.problem
        description = {
            "url": without_secrets(settings["url"]),
            "stream": settings["stream"],
            "connected": problem is None,
            "lag": None if problem else self.lag,
        }
        if problem:
            description["error"] = problem
        return description


class Shares:
    """The shared channels by name. It keeps the link running for them. Owned by the broker."""

    def __init__(self, disk: Disk, wake: Callable[[Hashable], None]) -> None:
        self._disk, self._wake = disk, wake
        self.by_name = {name: Share(name) for name in record_file.load(disk, SHARED_FILE) or ()}
        # By pattern, how its members reach NATS.
        self.patterns: dict[str, Any] = record_file.load(disk, SHARED_PATTERNS_FILE) or {}
        self.is_any = bool(self.by_name or self.patterns)
        self.revision = 1  # rises when the link has new settings to fetch
        # The work of withdrawing local jobs whose shared ancestors have been cancelled.
        self.withdrawals: deque[Iterator[None]] = deque()
        self._link: subprocess.Popen[bytes] | None = None
        self._respawn_at = 0.0

    def get(self, name: str) -> Share:
        """Return a shared channel's state. If the list of names lacks the channel, add it."""
        if name not in self.by_name:
            self._save([*self.by_name, name])
            self.by_name[name] = Share(name)
        return self.by_name[name]

    def remove(self, name: str) -> None:
        self._save([each for each in self.by_name if each != name])
        if share := self.by_name.pop(name, None):
            share.outbox.report("the channel is no longer shared", monotonic())
            share.outbox.expire(monotonic(), all_at_once=True)

    def _save(self, names: list[str]) -> None:
        self._disk.replace(SHARED_FILE, record_file.encode(names))
        self.is_any = bool(names or self.patterns)
        self.note_change()

    def note_change(self) -> None:
        self.revision += 1
        self._wake(SETTINGS_CHANGED)

    def set_pattern(self, pattern: str, link: dict[str, Any] | None) -> None:
        """Have new members of a pattern shared or, with no `link`, no longer."""
        patterns = {name: x for name, x in (self.patterns | {pattern: link}).items() if x}
        self._disk.replace(SHARED_PATTERNS_FILE, record_file.encode(patterns))
        self.patterns, self.is_any = patterns, bool(self.by_name or patterns)
        self.note_change()

    def link_by_pattern(self, name: str) -> dict[str, Any] | None:
        """The settings with which a new channel is shared. The link then finds its stream."""
        for pattern in patterns_over(name) if self.patterns else ():
            if link := self.patterns.get(pattern):
                return {**link, "stream": stream_name(name), "identity": ""}
        return None

    def tick(self, now: float) -> None:
        if self._link is not None and (not self.is_any or self._link.poll() is not None):
            self._link_ended(now)
        if self.is_any and self._link is None and now >= self._respawn_at:
            self._respawn_at = now + _RESPAWN_SECONDS
            # The link exits when its stdin closes, so it cannot outlive even a killed broker.
            command = [sys.executable, "-P", "-m", "hubbub.apps.nats_link"]
            self._link = subprocess.Popen(command, stdin=subprocess.PIPE)
        for share in self.by_name.values():
            share.outbox.expire(now)

    def _link_ended(self, now: float) -> None:
        self.close()
        for name, share in self.by_name.items():
            logger.warning("the link of %s ended; starting it again", name)
            share.outbox.report("the link process ended; see broker.log", now)

    def close(self) -> None:
        if self._link is not None:
            with self._link as link:  # closes the pipe, and reaps
                link.kill()
            self._link = None
