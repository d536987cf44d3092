"""Finds jobs in a log. A page of it is decoded once, and then serves a claim for each job in it."""

from collections.abc import Hashable
from typing import NamedTuple

from hubbub.wire.fields import Extra
from hubbub.wire.jobs import is_job
from hubbub.wire.records import bodies
from hubbub_broker.log import Log

_PAGE_BYTES = 64 << 10
_KEPT_BYTES = 32 << 20
_KEPT_PAGES = 4096

Row = tuple[int, str, str, int, Extra | None]  # id, sender, text, ts, extra


class JobPage(NamedTuple):
    """All the jobs with ids after `since` and up to `upto`."""

    since: int
    upto: int
    ids: list[int]
    rows: list[Row]
    size: int


class JobCache:
    """The page that each group read last, within a bound on memory. Owned by the broker.

    A page is filed under its group's secret, which no other group has, not even after a reset.
    """

    def __init__(self) -> None:
        self._kept: dict[Hashable, JobPage] = {}
        self._bytes = 0

    def kept(self, cache_key: Hashable, since: int) -> JobPage | None:
        """The page filed under a cache key, if it covers the id after `since`."""
        page = self._kept.get(cache_key)
        return page if page is not None and page.since <= since < page.upto else None

    def after(self, cache_key: Hashable, log: Log, since: int) -> JobPage:
        """A page that covers the id after `since`, or an empty one at the end of the log.

        A cache key must never be used with two logs.
        """
        if page := self.kept(cache_key, since):
            return page
        self._forget(cache_key)
        page = _read_page(log, since)
        if page.size:
            self._bytes += page.size
            while self._kept and (self._bytes > _KEPT_BYTES or len(self._kept) >= _KEPT_PAGES):
                self._forget(next(iter(self._kept)))
            self._kept[cache_key] = page
        return page

    def _forget(self, cache_key: Hashable) -> None:
        if page := self._kept.pop(cache_key, None):
            self._bytes -= page.size


def _read_page(log: Log, since: int) -> JobPage:
    batches, upto = log.read(since, _PAGE_BYTES)
    rows: list[Row] = [
        (id, sender, text, ts, extra)
        for first_id, count, ts, sender, _, _, texts, extras in (bodies(batches) if batches else ())
        for id, text, extra in zip(
            range(first_id, first_id + count), texts, extras or [None] * count, strict=True
        )
        if id > since and (extra is None or is_job(extra))
    ]
    return JobPage(since, upto, [id for id, _, _, _, _ in rows], rows, len(batches))
