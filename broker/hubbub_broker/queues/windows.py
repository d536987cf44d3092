"""Finds jobs in a log. A stretch of it is decoded once, and then serves a claim for each job."""

from collections.abc import Hashable
from typing import NamedTuple

from hubbub.wire.fields import Extra
from hubbub.wire.jobs import is_job
from hubbub.wire.records import bodies
from hubbub_broker.log import Log

_WINDOW_BYTES = 64 << 10
_KEPT_BYTES = 32 << 20
_KEPT_WINDOWS = 4096

Row = tuple[int, str, str, int, Extra | None]  # id, sender, text, ts, extra


class Window(NamedTuple):
    """All the jobs with ids after `since` and up to `upto`."""

    since: int
    upto: int
    ids: list[int]
    rows: list[Row]
    size: int


class Windows:
    """The window that each reader used last, within a budget for the whole broker."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, Window] = {}
        self._bytes = 0

    def kept(self, reader: Hashable, since: int) -> Window | None:
        """The reader's window, if it covers the id after `since`."""
        window = self._kept.get(reader)
        return window if window is not None and window.since <= since < window.upto else None

    def after(self, reader: Hashable, log: Log, since: int) -> Window:
        """A window that covers the id after `since`, or an empty one at the end of the log.

        `reader` must never be used with another log.
        """
        if window := self.kept(reader, since):
            return window
        self._forget(reader)
        window = _read(log, since)
        if window.size:
            self._bytes += window.size
            while self._kept and (self._bytes > _KEPT_BYTES or len(self._kept) >= _KEPT_WINDOWS):
                self._forget(next(iter(self._kept)))
            self._kept[reader] = window
        return window

    def _forget(self, reader: Hashable) -> None:
        if window := self._kept.pop(reader, None):
            self._bytes -= window.size


def _read(log: Log, since: int) -> Window:
    batches, upto = log.read(since, _WINDOW_BYTES)
    rows: list[Row] = [
        (id, sender, text, ts, extra)
        for first_id, count, ts, sender, _, _, texts, extras in (bodies(batches) if batches else ())
        for id, text, extra in zip(
            range(first_id, first_id + count), texts, extras or [None] * count, strict=True
        )
        if id > since and (extra is None or is_job(extra))
    ]
    return Window(since, upto, [row[0] for row in rows], rows, len(batches))
