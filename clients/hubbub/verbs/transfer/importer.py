"""An import in three passes: read the whole input, check it against the channels, then store it.

In each channel the broker divides the ids in three:

    1 .. stored_upto    in the log, or gone for good: a record must be there already, and is skipped
      .. head           spent by a reset or a close: a record must be in the channel's snapshots
      .. MAX_ID         free
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from hubbub import config
from hubbub.core.log import Chunk, fetch
from hubbub.core.retry import READ, WRITE
from hubbub.core.session import Session
from hubbub.errors import HubbubError, Refused
from hubbub.steps import Steps
from hubbub.transport.dialer import LocalDialer
from hubbub.verbs import channels
from hubbub.verbs.transfer.records import Record, refusal_at
from hubbub.verbs.transfer.snapshots import retired_records
from hubbub.verbs.transfer.sources import Source
from hubbub.verbs.transfer.spool import Spool
from hubbub.wire import MAX_ID

# Called with a pass's name, the messages that it has done, and their total if that is known.
Progress = Callable[[str, int, int | None], None]

_ELSEWHERE = "import --into a new channel instead"


def run_import(
    session: Session, path: str | os.PathLike[str], into: str | None, progress: Progress
) -> Steps[dict[str, Any]]:
    source = Source(Path(path).expanduser(), into)
    with contextlib.closing(Spool(session.dialer.alias)) as spool:
        total = 0
        while count := (yield partial(spool.take_page, source.entries)):
            progress("Reading", total := total + count, None)
        if not total:
            source.warnings.append(f"{path} holds no messages")
        names = sorted(source.channels | spool.counts.keys())
        imports = [_ChannelImport(session, spool, name) for name in names]
        checked = _Meter(progress, "Checking", total)
        for each in imports:
            yield from each.check(checked)
        stored = _Meter(progress, "Storing", total - sum(each.skipped for each in imports))
        try:
            for each in imports:
                yield from each.store(stored, archive=each.channel in source.archived)
        except HubbubError as error:
            raise _stopped(error, stored.done) from None
    result = {
        "imported": stored.done,
        "skipped": total - stored.done,
        "channels": [each.outcome() for each in imports],
    }
    if source.alias and isinstance(session.dialer, LocalDialer):
        home = session.dialer.home
        try:
            if config.saved_alias(home) is None:
                yield partial(config.save_alias, home, source.alias)
                result["alias"] = source.alias
        except HubbubError as error:
            source.warnings.append(f"the alias {source.alias!r} was not saved: {error}")
    return result | {"warning": "; ".join(source.warnings)} if source.warnings else result


def _stopped(error: HubbubError, imported: int) -> HubbubError:
    advice = _ELSEWHERE if error.code == "id_used" else "running it again completes it"
    message = f"{error}. The import stopped after {imported:,} message(s); {advice}"
    return type(error)(error.code, message, **error.details | {"imported": imported})


class _Meter:
    def __init__(self, progress: Progress, stage: str, total: int) -> None:
        self._progress, self._stage, self._total = progress, stage, total
        self.done = 0

    def add(self, count: int) -> None:
        self.done += count
        self._progress(self._stage, self.done, self._total)


class _Standing(NamedTuple):
    stored_upto: int
    head: int
    archived: bool


class _ChannelImport:
    """The part of an import that goes to one channel."""

    def __init__(self, session: Session, spool: Spool, channel: str) -> None:
        self._session = session
        self._spool = spool
        self.channel = channel
        self.imported = self.skipped = 0
        self._standing = _Standing(0, 0, False)
        self._restore_upto = 0
        self._last_id = 0  # of the records that are known to be in the channel
        self._chunk = Chunk([], [], 0, 0, 0, None)
        self._in_chunk: dict[int, Record] = {}

    def outcome(self) -> dict[str, Any]:
        return {
            "name": self.channel,
            "imported": self.imported,
            "skipped": self._spool.counts[self.channel] - self.imported,
            "archived": self._standing.archived,
        }

    def _call(self, records: list[Record]) -> Steps[_Standing]:
        arguments = {"channel": self.channel, "records": records}
        reply = yield from self._session.call(
            "import", arguments | {"restore_upto": self._restore_upto}, WRITE if records else READ
        )
        return _Standing(reply["stored_upto"], reply["head"], reply["archived"])

    def _page(self, after: int, upto: int) -> Steps[list[Record]]:
        page: list[Record] = yield partial(self._spool.page, self.channel, after, upto)
        return page

    def _refusal(self, id: int, code: str, cause: str) -> Refused:
        entry = self._spool.entry(self.channel, id)
        return refusal_at(entry.path, entry.line, code, cause)

    def check(self, meter: _Meter) -> Steps[None]:
        """Refuse now whatever the broker would refuse later."""
        if self._session.publisher is not None:
            yield from self._session.publisher.flush(self.channel)
        stored_upto, head, archived = self._standing = yield from self._call([])
        while page := (yield from self._page(self._last_id, stored_upto)):
            if conflict := (yield from self._first_conflict(page)):
                raise self._refusal(conflict[0], "id_used", f"{conflict[1]}; {_ELSEWHERE}")
            self._last_id = page[-1].id
            self.skipped += len(page)
            meter.add(len(page))
        self._forget_chunk()
        if archived and (page := (yield from self._page(stored_upto, MAX_ID))):
            cause = f"{self.channel!r} is archived; `hubbub unarchive {self.channel}` undoes that"
            raise self._refusal(page[0].id, "archived", cause)
        originals = self._originals()
        after = stored_upto
        while page := (yield from self._page(after, head)):
            yield partial(self._match_originals, page, originals)
            after = self._restore_upto = page[-1].id
            meter.add(len(page))

    def _first_conflict(self, records: list[Record]) -> Steps[tuple[int, str] | None]:
        """Find a record that is not in the channel just so, and say why."""
        for record in records:
            id = record.id
            if not self._chunk.since < id <= self._chunk.upto:
                self._chunk = yield from fetch(self._session, self.channel, id - 1)
                self._in_chunk = {each.id: Record.of(each) for each in self._chunk.messages}
            stored = self._in_chunk.get(id)
            if stored is None:
                causes = (gap.reason for gap in self._chunk.gaps if gap.first <= id <= gap.last)
                why = next(causes, "gone")
                return id, f"{self.channel!r} lacks message {id} ({why}) but has gone past that id"
            if not stored.is_same(record):
                return id, f"{self.channel!r} has another message with the id {id}"
        return None

    def _forget_chunk(self) -> None:
        self._chunk, self._in_chunk = Chunk([], [], 0, 0, 0, None), {}

    def _originals(self) -> Iterator[Record]:
        dialer = self._session.dialer
        if isinstance(dialer, LocalDialer):
            yield from retired_records(Path(dialer.home.file("trash")), self.channel)

    def _match_originals(self, records: list[Record], originals: Iterator[Record]) -> None:
        for record in records:
            original = next((each for each in originals if each.id >= record.id), None)
            if original is None or not original.is_same(record):
                cause = (
                    f"{self.channel!r} has used the id {record.id} before, and no snapshot in the "
                    f"home's trash shows that it named this message; {_ELSEWHERE}"
                )
                raise self._refusal(record.id, "id_used", cause)
            if original != record:  # an export has base64 where the message had bytes
                self._spool.replace(self.channel, original)

    def store(self, meter: _Meter, *, archive: bool) -> Steps[None]:
        while page := (yield from self._page(self._last_id, MAX_ID)):
            yield from self._store_page(page)
            self._last_id = page[-1].id
            self.imported += len(page)
            meter.add(len(page))
        if not self._last_id and not self._standing.archived:
            yield from channels.open_channel(self._session, self.channel)
        # A channel that has been written to since an earlier import was reopened on purpose.
        if archive and not self._standing.archived and self._standing.head <= self._last_id:
            yield from channels.archive(self._session, self.channel)
            self._standing = self._standing._replace(archived=True)

    def _store_page(self, page: list[Record]) -> Steps[None]:
        while page:
            try:
                yield from self._call(page)
                return
            except Refused as refusal:
                if refusal.code != "id_used":
                    raise
                # The broker may have stored some of the page, and died before it could answer.
                stored_upto = (yield from self._call([])).stored_upto
                arrived = [record for record in page if record.id <= stored_upto]
                if not arrived or (yield from self._first_conflict(arrived)):
                    raise
                self._forget_chunk()
                page = page[len(arrived) :]
