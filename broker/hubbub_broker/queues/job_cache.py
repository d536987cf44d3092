"""Finds jobs in a log. A page of it is decoded once, and then serves a claim for each job in it."""

from bisect import bisect_right
from collections.abc import Container, Hashable
from dataclasses import dataclass
from operator import itemgetter

from hubbub.wire.fields import Extra
from hubbub.wire.jobs import JOB_FIELDS, due_at, is_job
from hubbub.wire.records import Body, bodies
from hubbub_broker.clock import now_ms
from hubbub_broker.log import Log

_PAGE_BYTES = 64 << 10
_PAGE_IDS = 512
_KEPT_BYTES = 32 << 20
# About what Python spends on a page and on a row, beyond the bytes that they were read from.
_PAGE_COST, _ROW_COST, _EXTRA_COST = 8 << 10, 200, 300
_SPECIAL_FIELDS = frozenset(("to", *JOB_FIELDS))

Row = tuple[int, str, str, int, Extra | None]  # id, sender, text, ts, extra
ID_OF = itemgetter(0)
# The end of a log: the id before it, its last id, its bytes, and its body if it is one batch.
Newest = tuple[int, int, bytes, Body | None]


@dataclass(slots=True)
class JobPage:
    """All the jobs with ids after `since` and up to `upto`."""

    since: int
    upto: int
    rows: list[Row]
    size: int
    # No job of the page up to this id is delayed or cancelled, or has any of `_SPECIAL_FIELDS`.
    plain_upto: int = 0


class JobCache:
    """The page that each group read last, within a bound on memory. Owned by the broker.

    A page is filed under its group's secret, which no other group has, not even after a reset.
    """

    def __init__(self) -> None:
        self._kept: dict[Hashable, JobPage] = {}
        self._bytes = 0

    def plain_after(self, cache_key: Hashable, since: int) -> Row | None:
        """The first job after `since`, if a kept page shows that any worker may have it."""
        page = self._kept.get(cache_key)
        if page is not None and page.since <= since < page.plain_upto:
            return page.rows[bisect_right(page.rows, since, key=ID_OF)]
        return None

    def after(
        self,
        cache_key: Hashable,
        log: Log,
        since: int,
        cancelled: Container[int] = (),
        newest: Newest | None = None,
    ) -> JobPage:
        """A page that covers the id after `since`, or an empty one at the end of the log.

        A cache key must never be used with two logs, and must be forgotten when `cancelled` grows.
        """
        if page := self._kept.get(cache_key):
            if page.since <= since < page.upto:
                return page
            self.forget(cache_key)
        page = read_jobs(log, since, newest)
        for id, _, _, ts, extra in page.rows:
            if id in cancelled or (extra and not _SPECIAL_FIELDS.isdisjoint(extra)):
                break
            if extra and "delay_ms" in extra and due_at(ts, extra) > now_ms():
                break
            page.plain_upto = id
        if page.upto > since + 1:  # a page of one message is used up at once
            with_extra = sum(map(bool, map(itemgetter(4), page.rows)))
            page.size += _PAGE_COST + _ROW_COST * len(page.rows) + _EXTRA_COST * with_extra
            self._bytes += page.size
            while self._kept and self._bytes > _KEPT_BYTES:
                self.forget(next(iter(self._kept)))
            self._kept[cache_key] = page
        return page

    def forget(self, cache_key: Hashable) -> None:
        if page := self._kept.pop(cache_key, None):
            self._bytes -= page.size


def only_job(newest: Newest) -> Row | None:
    """The job that is all of a log's end, as it is for a worker that has been waiting."""
    if (body := newest[3]) is None:
        return None
    id, count, ts, sender, _, _, texts, extras = body
    extra = extras[0] if extras else None
    return (id, sender, texts[0], ts, extra) if count == 1 and is_job(extra) else None


def read_jobs(log: Log, since: int, newest: Newest | None = None) -> JobPage:
    """Decode the page after an id. `newest` spares the read, and must begin after that id."""
    if newest:
        _, upto, batches, body = newest
    else:
        body, (batches, upto) = None, log.read_page(since, _PAGE_BYTES, since + _PAGE_IDS)
    decoded = [body] if body else bodies(batches)
    if upto > since + _PAGE_IDS and decoded:  # ids may skip, so count from the first message
        upto = min(upto, max(since, decoded[0][0] - 1) + _PAGE_IDS)
    rows: list[Row] = []
    for first_id, count, ts, sender, _, _, texts, extras in decoded:
        start = since + 1 if since >= first_id else first_id
        for id in range(start, first_id + count if first_id + count <= upto else upto + 1):
            if not (extra := extras and extras[id - first_id]) or is_job(extra):
                rows.append((id, sender, texts[id - first_id], ts, extra))
    return JobPage(since, upto, rows, len(batches))
