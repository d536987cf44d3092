"""The part of an import that brings back a snapshot's shared values, and its groups' progress.

Each step can be repeated, so running an interrupted import again completes it. Locks are not
restored, since their holders were told that they had lost them.
"""

from collections.abc import Iterator
from math import inf
from pathlib import Path
from time import time
from typing import Any

from hubbub.core.retry import KEYED_WRITE
from hubbub.core.session import Session
from hubbub.errors import Refused
from hubbub.steps import Steps
from hubbub.verbs import jobs
from hubbub.verbs.transfer.channel_import import ELSEWHERE
from hubbub.verbs.transfer.records import refusal_at
from hubbub.verbs.transfer.snapshots import read_batches, read_journal
from hubbub.wire.jobs import DEFAULT_MAX_ATTEMPTS, MAX_JOBS_LISTED

Fields = dict[str, Any]


class _Group:
    """One group as a `jobs` journal has it. The layout is in docs/file-format.md."""

    def __init__(self, name: str, journal: Fields) -> None:
        _, max_attempts, self.position, *_ = journal.get(name, (b"", DEFAULT_MAX_ATTEMPTS, 0))
        backoff_ms, *_ = more = journal.get(f"{name}/more", (0,))
        self.settings: Fields = {}
        if max_attempts != DEFAULT_MAX_ATTEMPTS:
            self.settings["max_attempts"] = max_attempts
        if backoff_ms or any(more[2:]):
            self.settings["backoff"] = backoff_ms / 1000
        self.jobs: dict[int, list[Any]] = {}  # as `restore_jobs` takes them

    def note_finished(self, id: int) -> None:
        if id in self.jobs or id > self.position:
            self.jobs[id] = [id, "done", 1, 0, ""]

    def pages(self) -> Iterator[Fields]:
        rows = sorted(self.jobs.values())
        for start in range(0, len(rows), MAX_JOBS_LISTED):
            page = rows[start : start + MAX_JOBS_LISTED]
            yield {"jobs": page, "upto": page[-1][0]}
        yield {"jobs": [], "upto": self.position}


class Restore:
    """All but the messages of one snapshot. Call `begin` before they are stored, and then `end`."""

    def __init__(self, session: Session, folder: Path, channel: str) -> None:
        """Read the snapshot."""
        self._session, self._folder, self._channel = session, folder, channel
        state, journal = read_journal(folder / "state"), read_journal(folder / "jobs")
        entries = {name[1:]: entry for name, entry in state.items() if name[0] == "v"}
        self._expiries = {name: x[2] / 1000 for name, x in entries.items() if len(x) > 2}
        self._values = {name: x[1] for name, x in entries.items() if self._life_of(name) > 0}
        self._groups: dict[str, _Group] = {}
        self._cancelled: list[int] = []
        self._first_id = 0
        if journal:
            self._read_queues(journal)

    def _life_of(self, name: str) -> float:
        """The seconds that are left of a value's `ttl`, which has run on since the snapshot."""
        return float(self._expiries.get(name, inf)) - time()

    def _read_queues(self, journal: Fields) -> None:
        def group(name: str) -> _Group:
            if name not in self._groups:
                self._groups[name] = _Group(name, journal)
            return self._groups[name]

        for key, value in journal.items():
            name, _, id = key.partition("/")
            if not name:
                self._cancelled.append(int(id))
            elif not id:
                group(name)
            elif id.isdigit():
                state, attempt, _, _, until, _, reason, *more = value
                past = more[1] if more else ()
                group(name).jobs[int(id)] = [int(id), state, attempt, until, reason or "", *past]
        # The journal may lack the latest `finish`es, whose replies are the record of them.
        for first_id, _, _, _, key, seq, _, extras in read_batches(self._folder):
            self._first_id = self._first_id or first_id
            if seq < 0 and isinstance(key, str):
                group(key).note_finished(extras[0]["in_reply_to"])

    def _call(self, verb: str, **arguments: Any) -> Steps[Any]:
        return self._session.call(verb, {"channel": self._channel, **arguments}, KEYED_WRITE)

    def begin(self, *, is_repeat: bool) -> Steps[list[str]]:
        """Refuse what cannot be restored, and hold back claims. Return any warning.

        With `is_repeat`, the channel has all the messages already, and may have been used since.
        """
        changed = yield from self._leave_out_present_values()
        cause = f"{self._channel!r} has other values for {len(changed):,} key(s), such as "
        cause += ", ".join(map(repr, changed[:3]))
        if changed and not is_repeat:
            raise refusal_at(
                str(self._folder), 0, "in_use", f"{cause}; delete them, or {ELSEWHERE}"
            )
        if (self._groups or self._cancelled) and not is_repeat:
            yield from self._call("restoring")
        return [f"{cause}, and keeps them"] if changed else []

    def _leave_out_present_values(self) -> Steps[list[str]]:
        """Return the keys that have another value in the channel."""
        changed = []
        for name, value in list(self._values.items()):
            try:
                found = yield from self._session.call(
                    "get", {"channel": self._channel, "name": name}
                )
            except Refused as refusal:
                if refusal.code != "not_found":
                    raise
                break
            if found["version"]:
                del self._values[name]
                if found["value"] != value:
                    changed.append(name)
        return changed

    def end(self) -> Steps[None]:
        for name, value in self._values.items():
            arguments = {"channel": self._channel, "name": name, "value": value, "if_version": 0}
            if (life := self._life_of(name)) > 0:
                arguments["ttl"] = None if life == inf else life
                yield from self._session.call("put", arguments, KEYED_WRITE)
        for name, group in self._groups.items():
            done = {"done_after": max(self._first_id - 1, 0), "done_upto": group.position}
            for page in group.pages():
                yield from self._call("restore_jobs", group=name, **done, **page, **group.settings)
        for id in self._cancelled:
            try:
                yield from jobs.cancel(self._session, self._channel, id)
            except Refused as refusal:
                if refusal.code != "not_found":  # retention had removed its message
                    raise
        if self._groups or self._cancelled:
            yield from self._call("restoring", done=True)
