"""Which jobs are the children of which, and which trees of them are cancelled.

A tree may span channels and outlive some of them, so this is one journal for the whole home. The
key `CHANNEL/ID` has `[parent's channel, parent's id]`, and `/CHANNEL/ID` marks the root of a
cancelled tree. A name never gives out an id twice, so a key stays true through a close or a reset.
"""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

from hubbub.home import LINEAGE_FILE
from hubbub.wire.jobs import JobId
from hubbub_broker.files.disk import Disk
from hubbub_broker.files.journal import Journal

MAX_LINKS = 250_000  # with the marks. The oldest are forgotten.
_FORGOTTEN_AT_ONCE = 500
_JOBS_PER_SLICE = 2000


class Lineage:
    """Owned by the broker. Before each use, call `load` until that says that it is ready."""

    def __init__(self, disk: Disk, journal: Journal | None = None) -> None:
        """A shared channel gives its own `journal`."""
        self._disk, self._given = disk, journal
        self._loading = self._read()
        self._is_loaded = False
        self._children: dict[JobId, dict[JobId, None]] = {}
        # By channel, the parents there that have children in another, until they are marked here.
        self.outside: dict[str, set[JobId]] = {}
        self.cancelled: set[JobId] = set()  # the roots, and all their descendants
        self._unmarked: deque[Iterator[JobId]] = deque()  # descendants that it lacks so far

    def load(self) -> bool:
        """Do a slice of reading, or of marking cancelled trees. Return whether that was all."""
        if not self._is_loaded:
            # A step that fails leaves a new generator, so that the next call starts over.
            steps, self._loading = self._loading, self._read()
            self._is_loaded = next(steps, True)
            self._loading = steps
        room = _JOBS_PER_SLICE if self._is_loaded else 0
        while room > 0 and self._unmarked:
            jobs = [*islice(self._unmarked[0], room)]
            self.cancelled.update(jobs)
            if len(jobs) < room:
                self._unmarked.popleft()
            room -= 1 + len(jobs)
        return self._is_loaded and not self._unmarked

    def _read(self) -> Iterator[bool]:
        self._journal = self._given or Journal(
            self._disk, LINEAGE_FILE, in_slices=True, as_tuples=True
        )
        while self._journal.load_some():
            yield False
        for count, (key, parent) in enumerate(self._journal.values.items(), 1):
            if key.startswith("/"):
                self._mark(_job_in(key))
            else:
                self._link(_job_in(key), parent)
            if not count % _JOBS_PER_SLICE:
                yield False

    def adopt(self, parents: dict[JobId, JobId]) -> None:
        """Record the parent of each of some stored jobs. Repeating it changes nothing."""
        known = self._journal.values
        if changes := {_key(job): x for job, x in parents.items() if _key(job) not in known}:
            # The jobs are stored already, so their send must not seem refused.
            self._journal.update_or_remember(self._make_room() | changes)
            for job, parent in parents.items():
                if _key(job) in changes:
                    self._link(job, parent)

    def _link(self, job: JobId, parent: JobId) -> None:
        self._children.setdefault(parent, {})[job] = None
        if parent[0] != job[0]:
            self.outside.setdefault(parent[0], set()).update({parent} - self.cancelled)
        if parent in self.cancelled:
            self._mark(job)

    def _mark(self, job: JobId) -> None:
        if job not in self.cancelled and job in self._children:
            self._unmarked.append(self.descendants(job))
        self.cancelled.add(job)
        if parents := self.outside.get(job[0]):
            parents.discard(job)

    def cancel(self, root: JobId) -> None:
        """Store that a tree is cancelled. `load` marks the descendants."""
        self._journal.update(self._make_room() | {f"/{_key(root)}": (True,)})
        self._mark(root)

    def has_children(self, job: JobId) -> bool:
        return job in self._children

    def children(self, job: JobId) -> list[JobId]:
        return [*self._children.get(job, ())]

    def descendants(self, root: JobId) -> Iterator[JobId]:
        """Parents come first. Links may be added and forgotten while this is under way."""
        parents = deque([root])
        while parents:
            for job in self.children(parents.popleft()):
                # Imported jobs may name each other in a ring. Each has one parent, so a ring that
                # is reached passes through the root.
                if job != root:
                    if job in self._children:
                        parents.append(job)
                    yield job

    def _make_room(self) -> dict[str, Any]:
        """Forget the oldest keys if there are too many, and return the changes that store that."""
        values = self._journal.values
        excess = len(values) - MAX_LINKS
        keys = list(islice(values, excess + _FORGOTTEN_AT_ONCE)) if excess >= 0 else []
        for key in keys:
            job = _job_in(key)
            self.cancelled.discard(job)
            if siblings := self._children.get(values[key]):
                siblings.pop(job, None)
                if not siblings:
                    self._forget_parent(values[key])
        return dict.fromkeys(keys)

    def _forget_parent(self, parent: JobId) -> None:
        del self._children[parent]
        if (parents := self.outside.get(parent[0])) is not None:
            parents.discard(parent)
            if not parents:
                del self.outside[parent[0]]


def _key(job: JobId) -> str:
    return f"{job[0]}/{job[1]}"


def _job_in(key: str) -> JobId:
    channel, _, id = key.removeprefix("/").rpartition("/")
    return channel, int(id)
