"""What a shared channel's commands have made, apart from its messages: its `replica` journal.

Every machine must hold the same, so only a command from the stream may change it. The journal has
several *parts*, each of which stands in for a journal of a local channel. Their changes are stored
in one record with the *position* in the stream, so a crash leaves the outcome of whole commands.

Keys keep the order in which they were last written, also through a restart. So "the oldest" means
the same on every machine.
"""

import errno
from collections.abc import Generator
from typing import Any, NamedTuple, Self

from hubbub_broker.files.disk import Disk
from hubbub_broker.files.journal import Journal

# The first letter of a key names its part. docs/file-format.md says what each holds.
PARTS = tuple("jsfkowleb")
JOBS, STATE, FACTS, KEYS, OUTCOMES, WAITERS, LINEAGE, ENDINGS, ORIGINS = PARTS
_POSITION = "@"
_KEYS_PER_SLICE = 4000


class Position(NamedTuple):
    """The last message of the stream that has been applied, and what it left."""

    sequence: int = 0
    ts: int = 0  # as NATS gave it
    checksum: int = 0
    last_id: int = 0
    time: int = 0  # these two are explained in `sharing.time`
    skew: int = 0
    weight: int = 0  # a measure of all the messages so far
    trail: bytes = b""  # these two are explained in `sharing.trail`
    confirmed: int = 0


class _OrderedJournal(Journal):
    def _apply(self, changes: dict[str, Any]) -> None:
        self._change_count += len(changes)
        values = self.values
        for key, value in changes.items():
            if key in values:
                del values[key]
            if value is not None:
                values[key] = value


class Part(Journal):
    """One part of a replica, as a journal. It has no file, and its replica stores its changes."""

    def __init__(self, replica: "Replica", letter: str) -> None:
        self._replica, self._letter = replica, letter
        self.values = {}
        self.get = self.values.get

    def load_some(self) -> bool:
        return False

    def update(self, changes: dict[str, Any]) -> None:
        if not self._replica.is_open:
            # Code that only tidies takes this as it takes a failing disk, and leaves things alone.
            raise OSError(errno.EROFS, "only its stream may change a shared channel")
        values, unsaved = self.values, self._replica.unsaved
        for key, value in changes.items():
            values.pop(key, None)
            unsaved.pop(name := self._letter + key, None)
            unsaved[name] = value
            if value is not None:
                values[key] = value

    update_or_remember = update

    @property
    def may_forget(self) -> bool:
        return self._replica.is_open

    def forget(self, key: str) -> None:
        self.update({key: None})

    def keep_newest(self, count: int) -> None:
        while len(self.values) > count:
            self.forget(next(iter(self.values)))


class Replica:
    """Owned by its channel. If `save` fails, the channel must be loaded anew."""

    @classmethod
    def load(cls, disk: Disk, folder: str) -> Generator[None, None, Self]:
        journal = _OrderedJournal(disk, path_in(folder), in_slices=True)
        while journal.load_some():
            yield
        replica = cls(journal)
        for count, (key, value) in enumerate(journal.values.items(), 1):
            if key != _POSITION:
                value = tuple(value) if type(value) is list else value
                replica.parts[key[0]].values[key[1:]] = value
            if not count % _KEYS_PER_SLICE:
                yield
        return replica

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.parts = {letter: Part(self, letter) for letter in PARTS}
        self.position = Position(*journal.get(_POSITION, ()))
        self.unsaved: dict[str, Any] = {}
        self.is_open = False  # whether it may be changed, as within `with`
        if journal.was_damaged:  # the file has been mended, so the next broker would not know
            journal.update_or_remember({FACTS + "is_damaged": True})

    def __enter__(self) -> None:
        self.is_open = True

    def __exit__(self, *_: object) -> None:
        self.is_open = False

    @property
    def entry_count(self) -> int:
        return len(self._journal.values)

    def save(self) -> None:
        changes, self.unsaved = self.unsaved, {}
        self._journal.update(changes | {_POSITION: self.position})

    def contents(self) -> dict[str, Any]:
        """A copy of all that is saved, which later commands leave alone."""
        return self._journal.values.copy()


def path_in(folder: str) -> str:
    return f"{folder}/replica"
