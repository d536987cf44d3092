"""Runs the messages of a shared channel's stream, so that every machine ends up the same.

While a command runs, the clock stands at the channel's time, and the broker's own records are
replaced by the channel's (`sharing.stand_ins`). A handler that pauses is called again at once, so
where it pauses, which differs by machine, changes nothing.
"""

import logging
from dataclasses import replace
from time import monotonic
from typing import Any

from msgpack import packb, unpackb

from hubbub.errors import HubbubError, bad_request
from hubbub.wire import PROTOCOL
from hubbub_broker import clock
from hubbub_broker.core.broker import Broker
from hubbub_broker.core.requests import PAUSE, Park, Request, explain
from hubbub_broker.invitation import Invitation
from hubbub_broker.sharing import time
from hubbub_broker.sharing.copier import Copier
from hubbub_broker.sharing.envelope import Envelope, SharedBatch
from hubbub_broker.sharing.outbox import Pending
from hubbub_broker.sharing.shares import Share
from hubbub_broker.verbs.commands import COMMANDS
from hubbub_broker.verbs.ordering import ORDERED
from hubbub_broker.verbs.queues import group_name
from hubbub_broker.verbs.relaying import Run, Waiting

logger = logging.getLogger(__name__)

_SAVED_WITHIN_MS = 50  # a smaller change in the offset of this machine's clock is not stored
# Another machine would not have met these, so the command must be run again.
_LOCAL_FAILURES = ("disk_full", "storage")


class _Caller:
    """Stands for the peer that made a request, on whichever machine."""

    is_publisher = False

    def __init__(self, record: Any) -> None:
        self.invitation = record and Invitation.from_record(record)


class Applier:
    """Applies some messages, and then `save`s. Nobody gets a result before that."""

    def __init__(self, broker: Broker, share: Share, copier: Copier) -> None:
        self._broker, self._share, self._copier = broker, share, copier
        self._results: list[tuple[Pending, Any]] = []
        self._saved = copier.replica.position

    def apply(self, ts: int, payload: bytes, message: Envelope | SharedBatch | None) -> None:
        copier = self._copier
        if isinstance(message, Envelope):
            is_snapshot_due = copier.advance(ts, payload, message)
            run = Run(self._broker, self._share, copier, message.origin, self._perform)
            self._share.is_snapshot_due |= is_snapshot_due and run.is_own
            self._apply_envelope(run, message)
            copier.reach(copier.channel.head)
        elif message is None:
            logger.warning("%s: skipped a foreign message in its stream", copier.channel.name)
            copier.advance(ts, payload, None)
        else:
            self._broker.will_write(copier.channel)
            first_id = copier.replica.position.last_id + 1
            copier.take_batch(first_id, ts, message)
            with copier.replica:
                copier.note_send(message, first_id, ts)
            copier.advance(ts, payload, None)
            copier.reach(first_id + len(message.texts) - 1)

    def _apply_envelope(self, run: Run, envelope: Envelope) -> None:
        outbox = self._share.outbox
        with self._copier.replica:
            commands = self._copier.unseen(envelope)
        for index, (number, command) in enumerate(commands):
            outcome = self._run(run, command)
            if not (run.is_own and (pending := outbox.pending.get(number))):
                continue
            if not index:
                self._calibrate(pending.sent_at)
                outbox.note_progress(monotonic())
            if type(outcome) is Waiting:
                self._write()
                outbox.end(pending, outcome)
                self._write()
            else:
                self._results.append((pending, outcome))

    def _run(self, run: Run, command: bytes) -> Any:
        """Return the command's result or its error."""
        broker, copier, store = self._broker, self._copier, self._broker.store
        own = broker.versions, broker.lines, broker.lineage, broker.job_cache, store.outcomes
        was_in_burst = broker.writer.is_in_burst
        broker.versions, broker.lines, broker.lineage = (
            copier.versions,
            copier.lines,
            copier.lineage,
        )
        broker.job_cache, store.outcomes = copier.job_cache, copier.outcomes
        broker.writer.is_in_burst = True  # so that every machine stages what it writes
        try:
            with copier.replica, clock.StandingAt(copier.replica.position.time):
                copier.lines.drop_absent(clock.now_ms())
                outcome = self._perform(run, command)
        except Exception as error:
            outcome = explain(error)
            if outcome.code == "unsupported":
                message = "the stream has a command of a newer Hubbub; upgrade this machine"
                raise HubbubError("newer_format", message) from None
            is_of_disk = isinstance(error, OSError) or isinstance(error.__context__, OSError)
            if is_of_disk or outcome.code in _LOCAL_FAILURES:
                raise outcome from None
        finally:
            broker.versions, broker.lines, broker.lineage, broker.job_cache, store.outcomes = own
            broker.writer.is_in_burst = was_in_burst
        self._check_loaded()
        return outcome

    def _perform(self, run: Run, command: bytes) -> Any:
        name, arguments, invitation = unpackb(command)
        if name != "append":  # which alone reads no message
            self._write()
        if name in COMMANDS:
            return COMMANDS[name](run, *arguments)
        try:
            return self._run_verb(name, arguments, invitation)
        finally:
            self._copier.channel.queues.finishes.save_now()

    def _run_verb(self, name: str, arguments: dict[str, Any], invitation: Any) -> Any:
        request: Any = Request()
        request.peer, request.number = _Caller(invitation), -1  # so that it serves nobody else
        verb = request.decode(packb((PROTOCOL, 0, name, arguments)))
        arguments = request.arguments
        if name not in ORDERED:
            raise HubbubError("unsupported", name)
        if arguments["channel"] != self._copier.channel.name or arguments.get("also"):
            raise bad_request("a command concerns the channel of its stream, and no other")
        if "group" in arguments:
            self._catch_up(group_name(arguments["group"]))
        notes: dict[str, Any] = {}
        while True:
            try:
                result = verb.handler(self._broker, request, **arguments)
            except HubbubError as refusal:
                if request.undo is not None:  # as when a waiter is refused, and leaves its line
                    request.undo(refusal)
                raise
            if type(result) is Park and result is not PAUSE:
                otherwise = result.otherwise() if callable(result.otherwise) else result.otherwise
                otherwise = notes | otherwise if notes else otherwise
                return Waiting(replace(result, otherwise=otherwise), arguments, request.progress)
            if name == "claim" and result is not PAUSE and result.get("caught_up") is False:
                notes |= {key: value for key, value in result.items() if key != "caught_up"}
            elif result is not PAUSE:
                return notes | result if notes else result

    def _catch_up(self, group: str) -> None:
        """Bring a group wholly up to date. How far a handler would get differs by machine."""
        channel = self._copier.channel
        if queue := channel.queues.groups.get(group):
            while not queue.catch_up(clock.now_ms(), channel.meta.expired_upto):
                pass

    def _calibrate(self, sent_at: int) -> None:
        meta, position = self._copier.channel.meta, self._copier.replica.position
        saved, reading = meta.clock_offset, position.ts + position.skew
        offset = time.calibrate(saved, reading, sent_at, clock.now_ms())
        self._share.must_correct = offset is None
        if offset is not None and (saved is None or abs(offset - saved) > _SAVED_WITHIN_MS):
            meta.update_or_remember(clock_offset=offset)

    def _write(self) -> None:
        writer = self._broker.writer
        if (writer.staged or writer.answers) and (failure := writer.write_staged()):
            raise failure

    def _check_loaded(self) -> None:
        if not self._copier.channel.is_loaded:
            raise HubbubError("storage", "the broker could not write the channel's log")

    def save(self) -> None:
        """Store the position, unless the log has been found damaged, and give the results."""
        self._write()
        self._check_loaded()
        copier = self._copier
        if copier.replica.position is self._saved:
            return
        if not copier.is_log_ahead and not copier.log.is_whole(copier.channel.meta.expired_upto):
            raise HubbubError("storage", "the channel's log is damaged, and will be fetched again")
        copier.save()
        for pending, outcome in self._results:
            self._share.outbox.end(pending, outcome)
