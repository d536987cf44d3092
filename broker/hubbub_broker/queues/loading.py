"""Reads a channel's queues from the jobs journal, and makes up for what a crash took from it.

The generators here yield after each slice of work, so that others can be served in between.
"""

from collections.abc import Container, Generator, Iterator

from hubbub.wire.jobs import due_at
from hubbub.wire.records import batch_head
from hubbub_broker.files.disk import Disk
from hubbub_broker.files.journal import Journal
from hubbub_broker.log import Log
from hubbub_broker.queues import Queues, runs
from hubbub_broker.queues.entries import (
    DEAD,
    RETURNED,
    Totals,
    unclaimed,
)
from hubbub_broker.queues.finishes import Finish
from hubbub_broker.queues.group import Group
from hubbub_broker.queues.job_cache import read_jobs

_ITEMS_PER_SLICE = 250
_LONG_AGO = 1  # in Unix milliseconds, where 0 stands for no time at all

Loading = Generator[None, None, Queues]


class _JobsJournal(Journal):
    @staticmethod
    def is_vital(key: str) -> bool:
        """A job whose entry is lost counts as done. Only the ring of done jobs can be spared."""
        return not key.partition("/")[2].startswith("done/")


def load(disk: Disk, path: str, log: Log, finishes: list[Finish]) -> Loading:
    """`finishes` is the ledger's list of the replies that the journal may not know of."""
    journal = _JobsJournal(disk, path, in_slices=True)
    while journal.load_some():
        yield
    if journal.was_damaged:
        yield from runs.mend(journal)
    queues = Queues(journal, disk, log, finishes)
    yield from restore(queues, journal)
    if journal.was_damaged:
        # A job with no entry counts as done, so one whose claim was in the damage would be lost.
        for name, group in queues.groups.items():
            since = Totals(*journal.before_damage.get(name, [b""])).position
            known_keys = journal.changed_after_damage
            yield from _reach(log, group, since, group.totals.position, known_keys)
    for count, (reply, name, id, attempt) in enumerate(finishes, 1):
        group = queues.groups.get(name) or queues.create(name, 0)
        yield from _reach(log, group, group.totals.position, id)  # its claim may have been lost
        if id in group.by_state[DEAD]:
            group.revive([id])
        if waiting := group.by_state[RETURNED].get(id):  # `finish` would leave it in its run
            group.reroute(id, (waiting.order_key, waiting.to))
        if group.is_open(id):
            batch, _ = log.read(reply - 1, 0, reply)
            group.finish(id, attempt, batch_head(batch)[3] if batch else 0)
        if not count % _ITEMS_PER_SLICE:
            yield
    if finishes:
        disk.note_unsynced(path, 0)  # the journal's last writer may have died before the fsync
        queues.finishes.save_after_sync(log.last_id)
    return queues


def restore(queues: Queues, journal: Journal) -> Iterator[None]:
    count = 0
    for key, value in journal.values.items():
        if (count := count + queues.restore(key, value)) >= _ITEMS_PER_SLICE:
            count = 0
            yield


def _reach(
    log: Log, group: Group, since: int, upto: int, known_keys: Container[str] = ()
) -> Iterator[None]:
    """Enter the jobs after `since` and up to `upto` as waiting, unless the journal knows them."""
    while since < upto:
        page = read_jobs(log, since)
        since = min(page.upto, upto) if page.upto > since else upto
        entries = {
            id: unclaimed(due_at(ts, extra) or _LONG_AGO, extra)
            for id, _, _, ts, extra in page.rows
            if id <= upto and f"{group.name}/{id}" not in known_keys
        }
        group.pass_over(max(since, group.totals.position), entries)
        if since < upto:
            yield
