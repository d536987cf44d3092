"""What one group of workers has done with a channel's jobs. No log, no files and no clock.

Every job up to `position` has been reached, and is finished unless an entry says otherwise:

    (new) ------claim------> held --ack--> done
      |                      |  ^
      | not yet due    nack, |  | claim
      v                lapse v  |
    delayed ------due----> returned

A nack or a lapse leads to delayed instead if it has a delay or the group has a backoff. A last
attempt, or a message that is gone, ends in dead, and `revive` makes that returned again. `cancel`
ends any state but done. A job that has to wait for its order key or its addressees is entered as
returned too, and `turns` says when it may go. `runs` stores those with an order key in bulk.

A token is signed with the group's secret, so a job finished at its first attempt needs no entry:
only one token was ever made for it. Entries of ended jobs are kept to refuse the tokens of their
other attempts. When the oldest are dropped, `forgotten_upto` refuses those tokens instead.
A dead job's entry is dropped only once its message is gone, since until then it can be retried.
Who ran a job that has no entry, and when, is in a ring of keys, where later jobs overwrite it.

Each step is one call of `save`, and memory changes only after it returns. So a step that cannot be
stored has not happened. `finish` is the exception, since the log has stored that step already.
"""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from hashlib import blake2s
from hmac import compare_digest
from itertools import filterfalse, islice
from typing import Any

from hubbub.errors import Refused
from hubbub.wire.jobs import BACKOFF_CAP_SECONDS, DEFAULT_BACKOFF_SECONDS, DEFAULT_MAX_ATTEMPTS
from hubbub_broker.queues import runs
from hubbub_broker.queues.entries import (
    CANCELLED,
    DEAD,
    DELAYED,
    DONE,
    FAILED,
    HELD,
    LAPSED,
    NACKED,
    NO_ROUTE,
    RELEASED,
    RETURNED,
    ROUND,
    STATES,
    Attempt,
    Entry,
    More,
    RequestId,
    Route,
    Totals,
)
from hubbub_broker.queues.timers import Timers
from hubbub_broker.queues.turns import Turns

SECRET_BYTES = 16
MAX_HELD = 100_000
MAX_DELAYED = 100_000
MAX_PASSED = 1_000_000  # jobs that wait for their order key or their addressees
MAX_REMEMBERED = 10_000  # of done jobs, of cancelled ones, and of dead ones with no message
RING_IDS = 10_000
_CHANGES_PER_CALL = 100
_DEAD_DROPPED_AT_ONCE = 8
_JITTER = 0.25  # the most that is added to a backoff, as a part of it
_MOST_ISSUED = 128
_MOST_WITHDRAWN = 1000

_ENDINGS = {
    DONE: "it is finished",
    NACKED: "it was given back",
    RELEASED: "it was given back",
    FAILED: "it was ended as failed",
}

Save = Callable[[dict[str, Any]], None]

# The constructor that NamedTuple writes is Python code, and several times slower.
_new: Any = tuple.__new__
_UNTOUCHED = Entry(RETURNED, 0)[:-2]  # all but the route


class Group:
    """One group's progress through a channel's jobs. Owned by the channel's `Queues`."""

    def __init__(
        self,
        name: str,
        saved: Mapping[str, Any],
        save: Save,
        new_secret: bytes,
    ) -> None:
        """Take the totals from `saved`. The caller then gives each entry to `restore`."""
        self.name = name
        self._saved, self._save = saved, save
        self.totals = Totals(*saved.get(name, [new_secret]))
        self._more_key = f"{name}/more"
        self.more = More(*saved.get(self._more_key, ()))
        self._expired_upto = 0  # as `catch_up` was last told
        self._signer = blake2s(key=self.totals.secret, digest_size=8)
        self.entries: dict[int, Entry] = {}
        self.by_state: dict[str, dict[int, Entry]] = {state: {} for state in STATES}
        self._held = self.by_state[HELD]
        self._held_by_request: dict[RequestId | None, int] = {}
        self._timers = Timers(self.entries)
        self.turns = Turns(self.entries, self.by_state[RETURNED])
        # The jobs that are done by `finish`, and that the journal and `totals` do not yet count.
        # Each has its record for the ring.
        self._finished: dict[int, tuple[Any, ...]] = {}
        # The latest claims that were undone before they had got a job, as an ordered set.
        self.withdrawn: dict[RequestId, None] = {}
        # The id and attempt of tokens that were handed out lately, which spares signing them again.
        self._issued: dict[str, tuple[int, int]] = {}

    def restore(self, id: int, saved: Sequence[Any]) -> None:
        """Take in a job's stored entry."""
        entry = Entry(*saved)
        if entry.request:  # msgpack gives a list, which cannot be a dict's key
            request_key, seq = entry.request
            entry = entry._replace(request=(request_key, seq))
        self._apply(id, entry)

    def restore_run(self, route: Route, ids: list[int]) -> None:
        """Take in stored jobs that wait behind their order key. They all share one entry."""
        if ids := [*filterfalse(self.entries.__contains__, ids)]:  # only damage leaves any out
            entries = dict.fromkeys(ids, _new(Entry, (*_UNTOUCHED, *route)))
            self.entries.update(entries)
            self.by_state[RETURNED].update(entries)
            self.turns.note_run(ids)

    @property
    def backoff_ms(self) -> int:
        default = 0 if self.more.is_configured else DEFAULT_BACKOFF_SECONDS * 1000
        return self.more.backoff_ms or default

    @property
    def is_configured(self) -> bool:
        # Version 0.2 stored the settings without the mark.
        differs = self.more.backoff_ms > 0 or self.totals.max_attempts != DEFAULT_MAX_ATTEMPTS
        return self.more.is_configured or differs

    def configure(self, max_attempts: int | None, backoff_ms: int | None) -> None:
        """Change the settings. None leaves one as it is."""
        totals = self.totals._replace(max_attempts=max_attempts or self.totals.max_attempts)
        backoff_ms = self.backoff_ms if backoff_ms is None else backoff_ms
        more = self.more._replace(backoff_ms=backoff_ms, is_configured=True)
        if (totals, more) != (self.totals, self.more):
            self._step(totals, {}, more)

    def begin(self, position: int, settings: Sequence[int] | None) -> None:
        """Store a new group, with the `max_attempts` and `backoff_ms` that it inherits, if any."""
        totals, more = self.totals.at(position), None
        if settings:
            totals = totals._replace(max_attempts=settings[0])
            more = More(backoff_ms=settings[1], is_configured=True)
        self._step(totals, {}, more)

    def pass_over(
        self,
        position: int,
        entries: Mapping[int, Entry],
        lines: Mapping[Route, list[int]] | None = None,
    ) -> None:
        """Move on to an id, past jobs that cannot be handed out yet.

        `lines` has those that are due and have an order key, and `entries` the others.
        """
        stored: dict[str, Any] = {}
        for route, ids in lines.items() if lines else ():
            runs.add(stored, self._saved, self.name, route, ids)
        self._step(self.totals.at(position), entries, also=stored)
        for route, ids in lines.items() if lines else ():
            self.restore_run(route, ids)

    def reroute(self, id: int, route: Route) -> None:
        """Store a waiting job's own entry, with addressees that an earlier version left out."""
        self._step(self.totals._replace(), {id: self.entries[id].routed(route)})

    def advance(
        self,
        position: int,
        entries: Mapping[int, Entry],
        *,
        done: int = 0,
        expired: int = 0,
        save: Save | None = None,
    ) -> None:
        """Move past jobs without handing them out. Each has an entry, or is done or expired."""
        totals, states = self.totals, Counter(entry.state for entry in entries.values())
        totals = totals._replace(
            position=position,
            done=totals.done + done,
            dead=totals.dead + states[DEAD],
            expired=totals.expired + expired,
        )
        more = self.more._replace(cancelled=self.more.cancelled + states[CANCELLED])
        self._step(totals, entries, more, save)

    def skip(self, id: int) -> None:
        """Pass over a stored message that is no job, if it is next. A later step saves that."""
        if id == self.totals.position + 1:
            self.totals = self.totals.at(id)

    @property
    def done(self) -> int:
        return self.totals.done + len(self._finished)

    def room_for(self, state: str) -> int:
        """How many more jobs the group may pass over, as DELAYED or as RETURNED."""
        return (MAX_DELAYED if state == DELAYED else MAX_PASSED) - len(self.by_state[state])

    def next_timer(self) -> float:
        """No lease lapses, and no job becomes due, before this time."""
        self._timers.first()
        return self._timers.earliest

    def idle_until(self, last_id: int) -> float:
        """The time before which no job will wait, if the log ends at this id. 0 if one does."""
        if self.totals.position < last_id or self.by_state[RETURNED] or self.turns.called:
            return 0
        return self._timers.earliest

    def catch_up(self, now_ms: int, expired_upto: int) -> bool:
        """Deal with lapsed leases, jobs that are due, and jobs that have expired.

        One call does a bounded amount. Return whether that was all.
        """
        timers, budget, self._expired_upto = self._timers, _CHANGES_PER_CALL, expired_upto
        while timers.earliest <= now_ms:
            id = timers.first()
            if timers.earliest > now_ms:
                break
            if id is None or (budget := budget - 1) < 0:
                return False
            if (entry := self.entries[id]).state == HELD:
                self._fail(id, entry, LAPSED, None, entry.until)
            else:
                self._step(self.totals, {id: entry._replace(state=RETURNED, until=0)})
        if not expired_upto:
            return True
        if (missed := expired_upto - self.totals.position) > 0:
            expired = self.totals.expired + missed
            self._step(self.totals._replace(position=expired_upto, expired=expired), {})
        for _ in range(_CHANGES_PER_CALL):
            oldest = self.turns.oldest()
            if oldest is None or oldest > expired_upto:
                return True
            self.give_up(oldest, "expired")
        return False

    def held_for(self, request: RequestId | None) -> int | None:
        """The job that an earlier copy of this claim was given."""
        return self._held_by_request.get(request) if request else None

    def withdraw(self, request: RequestId) -> None:
        """Note that a claim wants no job. It may be parked, or still on its way."""
        self.withdrawn[request] = None
        if len(self.withdrawn) > _MOST_WITHDRAWN:
            del self.withdrawn[next(iter(self.withdrawn))]

    def next_attempt(self, id: int) -> int:
        return 1 if id > self.totals.position else self.entries[id].attempt + 1

    def hold(
        self,
        id: int,
        worker: str | None,
        lease_ms: int,
        now_ms: int,
        request: RequestId | None,
        route: Route = NO_ROUTE,
    ) -> str:
        """Hand out a job that has its turn, or the first one past `position`. Return its token."""
        if len(self._held) >= MAX_HELD:
            raise Refused(
                "too_many_jobs",
                f"group {self.name!r} holds {len(self._held):,} jobs, and the limit is "
                f"{MAX_HELD:,}; ack or nack some",
                limit=MAX_HELD,
            )
        totals, attempt, past = self.totals, 1, None
        if id <= totals.position:
            attempt, past = self.entries[id].attempt + 1, self.entries[id].past
        else:
            totals = totals.at(id)
        until, (key, to), name = now_ms + lease_ms, route, self.name
        fields = HELD, attempt, worker, lease_ms, until, request, None, now_ms, past or (), key, to
        entry = _new(Entry, fields)
        changes = {name: totals, f"{name}/{id}": entry}
        if key and attempt == 1 and id in self.entries:
            runs.remove(changes, self._saved, name, route, id)
        self._save(changes)
        self.totals = totals
        self._apply(id, entry)
        return self._issue(id, attempt)

    def put_back(self, id: int) -> None:
        """Undo a `hold` whose reply reached no worker. It does not count as an attempt."""
        held = self._held[id]
        self._step(self.totals, {id: held.moved(RETURNED, held.attempt - 1)})

    def give_up(self, id: int, reason: str) -> None:
        """Record a job as dead because its message is gone."""
        self._end(id, self.entries[id]._replace(state=DEAD, request=None, reason=reason))

    def revive(self, ids: list[int]) -> None:
        """Return dead jobs to the queue, each with a full set of attempts."""
        dead = self.by_state[DEAD]
        revived = {
            id: dead[id].moved(RETURNED, (dead[id].attempt // ROUND + 1) * ROUND) for id in ids
        }
        self._step(self.totals._replace(dead=self.totals.dead - len(ids)), revived)

    def dies_at(self, id: int) -> int:
        """When the lease of a job's last attempt ends, or 0 if that is not under way."""
        held = self._held.get(id)
        return held.until if held and held.attempt % ROUND >= self.totals.max_attempts else 0

    def has_finished(self, id: int) -> bool:
        entry = self.entries.get(id)
        return entry.state == DONE if entry else id <= self.totals.position

    def is_open(self, id: int) -> bool:
        """Whether a job has been reached, and is neither done nor cancelled."""
        return id in self.entries and self.entries[id].state not in (DONE, CANCELLED)

    def cancel(self, id: int, now_ms: int = 0) -> None:
        """Withdraw a job that has been reached, or the first one past `position`."""
        if not self.has_finished(id) and id not in self.by_state[CANCELLED]:
            # Only a held job has `lease_ms`. It stays, so that the holder's token is recognised.
            old = self.entries.get(id, Entry(RETURNED, 0))
            entry = old.moved(CANCELLED, old.attempt)
            if old.state == HELD:
                entry = old.after_attempt(CANCELLED, CANCELLED, now_ms)
            self._end(id, entry._replace(worker=old.worker, lease_ms=old.lease_ms))

    def attempts(self, id: int) -> list[Attempt]:
        """The attempts at a job that have ended, as far as they are on record."""
        if entry := self.entries.get(id):
            return entry.attempts
        record = self._finished.get(id) or self._saved.get(self._ring_key(id))
        if not record or record[0] != id:
            return []
        return [Attempt(1, record[1], record[2], record[3], DONE)]

    def was_given_up(self, token: str) -> bool:
        """Whether the worker with this token has itself ended its attempt."""
        id, attempt = self._verify(token)
        return self._outcome_of(id, attempt) in _ENDINGS

    def _outcome_of(self, id: int, attempt: int) -> str | None:
        return next((each.outcome for each in self.attempts(id) if each.attempt == attempt), None)

    def _ring_key(self, id: int) -> str:
        return f"{self.name}/done/{id % RING_IDS}"

    def token(self, id: int, attempt: int) -> str:
        claim = f"{id}.{attempt}"
        signer = self._signer.copy()
        signer.update(claim.encode())
        return f"{claim}.{signer.hexdigest()}"

    def _issue(self, id: int, attempt: int) -> str:
        if len(self._issued) > _MOST_ISSUED:
            self._issued.clear()
        token = self.token(id, attempt)
        self._issued[token] = id, attempt
        return token

    def check(self, token: str, now_ms: int) -> tuple[int, int, str]:
        """Return a token's job, its attempt, and what that attempt has made of the job so far.

        That is HELD, DONE or CANCELLED. A token that has lost its job in any other way is refused.
        """
        id, attempt = self._verify(token)
        entry = self.entries.get(id)
        if entry is None:
            if attempt == 1 and self.totals.forgotten_upto < id <= self.totals.position:
                return id, attempt, DONE
        elif entry.attempt == attempt and (
            entry.until > now_ms
            if entry.state == HELD
            else entry.state == DONE or _was_taken_away(entry)
        ):
            return id, attempt, entry.state
        raise self._loss(id, attempt)

    def ack(self, token: str, now_ms: int) -> tuple[int, Entry | None]:
        """Finish a job, unless this token has. Return its id, and its entry if it was held."""
        id, attempt, state = self.check(token, now_ms)
        held = self._held.get(id)
        if held and state == HELD:
            if entry := self._entry_when_done(id, attempt, now_ms):
                self._end(id, entry)
            else:
                secret, max_attempts, position, done, *counts = self.totals
                totals = _new(Totals, (secret, max_attempts, position, done + 1, *counts))
                record, name = (id, held.worker, held.began, now_ms), self.name
                self._save({name: totals, f"{name}/{id}": None, self._ring_key(id): record})
                self.totals = totals
                self._apply(id, None)
        return id, held

    def finish(self, id: int, attempt: int, now_ms: int) -> None:
        """Acknowledge a job whose reply is in the log, in memory only until `save_finished`."""
        old = self.entries[id]
        self._apply(id, self._entry_when_done(id, attempt, now_ms))
        self._finished[id] = id, old.worker, old.began, now_ms

    def save_finished(self, ids: Iterable[int]) -> None:
        if saved := {id: self.entries.get(id) for id in ids if id in self._finished}:
            dropped = self._oldest(DONE, len(self.by_state[DONE]) - MAX_REMEMBERED, saved)
            totals = self.totals._replace(
                done=self.totals.done + len(saved),
                forgotten_upto=max([self.totals.forgotten_upto, *dropped]),
            )
            ring = {self._ring_key(id): self._finished[id] for id in saved if not saved[id]}
            entries = saved | dict.fromkeys(dropped)
            self._step(totals, entries, also=ring)
            for id in saved:
                del self._finished[id]

    def _entry_when_done(self, id: int, attempt: int, now_ms: int) -> Entry | None:
        if attempt == 1 and id > self.totals.forgotten_upto:
            return None
        return self.entries[id]._replace(attempt=attempt).after_attempt(DONE, DONE, now_ms)

    def swap(self, token: str, id: int, lease_ms: int, now_ms: int) -> tuple[int, str] | None:
        """`ack` a job and `hold` the first one past `position` for its worker, in one step.

        Return the first job's id and the second's token. Return None, with nothing changed, unless
        the token holds a first attempt and the second job is the one to hand out.
        """
        secret, max_attempts, _, done, dead, expired, forgotten_upto = self.totals
        held, by_request, name = self._held, self._held_by_request, self.name
        done_id, attempt = self._verify(token)
        old = held.get(done_id)
        if old is None or not old.attempt == attempt == 1 or done_id <= forgotten_upto:
            return None
        request = token.encode(), 0
        if self.by_state[RETURNED] or max_attempts == 1 or old.order_key:
            return None
        if self._timers.earliest <= now_ms or request in self.withdrawn:
            return None
        until = now_ms + lease_ms
        totals = _new(Totals, (secret, max_attempts, id, done + 1, dead, expired, forgotten_upto))
        worker = old.worker
        entry = _new(Entry, (HELD, 1, worker, lease_ms, until, request, None, now_ms, (), None, ()))
        self._save(
            {
                name: totals,
                f"{name}/{done_id}": None,
                f"{name}/{id}": entry,
                f"{name}/done/{done_id % RING_IDS}": (done_id, worker, old.began, now_ms),
            }
        )
        self.totals = totals
        del self.entries[done_id], held[done_id]
        by_request.pop(old.request, None)
        self.entries[id] = held[id] = entry
        by_request[request] = id
        self._timers.add(until, id)
        return done_id, self._issue(id, 1)

    def nack(
        self,
        token: str,
        now_ms: int,
        request: RequestId | None,
        delay_ms: int | None = None,
        error: str | None = None,
        outcome: str = NACKED,
    ) -> tuple[int, bool]:
        """End an attempt as NACKED, FAILED or RELEASED. Return the job, and whether it is dead."""
        id, attempt = self._verify(token)
        entry = self.entries.get(id)
        is_retry = entry and request and entry.request == request and entry.state != HELD
        if not is_retry and not (entry and entry.attempt == attempt and _was_taken_away(entry)):
            held = self._lease(id, attempt, now_ms)
            self._fail(id, held, outcome, request, now_ms, delay_ms, error)
        return id, id in self.by_state[DEAD]

    def extend(self, token: str, now_ms: int, lease_ms: int | None) -> tuple[int, int]:
        """Start a job's lease anew, by default at its last length. Return its id and the end."""
        id, attempt = self._verify(token)
        entry = self._lease(id, attempt, now_ms)
        lease_ms = lease_ms or entry.lease_ms
        renewed = entry._replace(lease_ms=lease_ms, until=now_ms + lease_ms)
        if renewed != entry:
            self._step(self.totals, {id: renewed})
        return id, renewed.until

    def _verify(self, token: str) -> tuple[int, int]:
        """Return the id and the attempt that a token of this group was made for."""
        if issued := self._issued.pop(token, None):
            return issued
        try:
            id_text, attempt_text, _ = token.split(".")
            id, attempt = int(id_text), int(attempt_text)
            if compare_digest(token, self.token(id, attempt)):
                return id, attempt
        except (ValueError, TypeError):
            pass
        raise bad_token(token, self.name)

    def _lease(self, id: int, attempt: int, now_ms: int) -> Entry:
        """Return the entry of a job that this attempt still holds."""
        entry = self._held.get(id)
        if entry is None or entry.attempt != attempt or entry.until <= now_ms:
            raise self._loss(id, attempt)
        return entry

    def _loss(self, id: int, attempt: int) -> Refused:
        """The refusal that says why an attempt no longer holds its job."""
        entry = self.entries.get(id)
        if entry is None:
            is_done = self.totals.forgotten_upto < id <= self.totals.position
            cause = "it is finished" if is_done else "its outcome is no longer on record"
        elif entry.state == DONE:
            cause = f"attempt {entry.attempt % ROUND} finished it"
        elif entry.state == CANCELLED:
            cause = "it was cancelled"
        elif (outcome := self._outcome_of(id, attempt)) in (RELEASED, FAILED):
            cause = _ENDINGS[outcome]
        elif entry.attempt // ROUND != attempt // ROUND:
            cause = "it has been retried or released since"
        elif entry.attempt != attempt:
            cause = f"it has gone on to attempt {entry.attempt % ROUND}"
        elif entry.reason == NACKED:
            cause = _ENDINGS[NACKED]
        else:
            cause = "the lease lapsed; claim with a longer lease, or extend it in time"
        message = f"attempt {attempt % ROUND} no longer holds job {id}: {cause}"
        return Refused("lease_lost", message, id=id)

    def _fail(
        self,
        id: int,
        held: Entry,
        reason: str,
        request: RequestId | None,
        failed_at: int,
        delay_ms: int | None = None,
        error: str | None = None,
    ) -> None:
        failed = held.after_attempt(RETURNED, reason, failed_at, error)
        failed, attempt = failed._replace(request=request, reason=reason), held.attempt % ROUND
        if reason == RELEASED:
            failed, delay_ms = failed._replace(attempt=held.attempt + ROUND - 1), delay_ms or 0
        elif reason == FAILED or attempt >= self.totals.max_attempts:
            self._end(id, failed._replace(state=DEAD))
            return
        if delay_ms is None:
            # Jobs that failed together come back apart. A token's signature is as good as random.
            chance = int(self.token(id, held.attempt)[-4:], 16) / 0x10000
            delay_ms = int(backoff_after(attempt, self.backoff_ms) * (1 + _JITTER * chance))
        if delay_ms:
            failed = failed._replace(state=DELAYED, until=failed_at + delay_ms)
        self._step(self.totals, {id: failed})

    def _end(self, id: int, entry: Entry) -> None:
        """Record how a job ended, in place of the oldest such record if there are many."""
        totals, more = self.totals, self.more
        excess = len(self.by_state[entry.state]) + 1 - MAX_REMEMBERED
        if entry.state == DEAD:
            oldest = self._oldest(DEAD, min(excess, _DEAD_DROPPED_AT_ONCE))
            dropped = [each for each in oldest if each <= self._expired_upto]
        else:
            dropped = self._oldest(entry.state, excess)
        totals = totals._replace(
            position=max(totals.position, id),
            done=totals.done + (entry.state == DONE),
            dead=totals.dead + (entry.state == DEAD) - (id in self.by_state[DEAD]),
            forgotten_upto=max([totals.forgotten_upto, *dropped]),
        )
        counted = more._replace(cancelled=more.cancelled + 1) if entry.state == CANCELLED else None
        self._step(totals, {**dict.fromkeys(dropped), id: entry}, counted)

    def _oldest(self, state: str, count: int, saving: Container[int] = ()) -> list[int]:
        """The first jobs of those that have ended in a state, as far as the journal knows."""
        saved = (id for id in self.by_state[state] if id in saving or id not in self._finished)
        return list(islice(saved, max(count, 0)))

    def _step(
        self,
        totals: Totals,
        entries: Mapping[int, Entry | None],
        more: More | None = None,
        save: Save | None = None,
        also: Mapping[str, Any] | None = None,
    ) -> None:
        changes: dict[str, Any] = {self.name: totals}
        if more is not None:
            changes[self._more_key] = more if any(more) else None
        for id, entry in entries.items():
            changes[f"{self.name}/{id}"] = entry
            if (old := self.entries.get(id)) and old.order_key and not old.attempt:
                runs.remove(changes, self._saved, self.name, (old.order_key, old.to), id)
        if also:
            changes.update(also)
        (save or self._save)(changes)
        self.totals, self.more = totals, more or self.more
        for id, entry in entries.items():
            self._apply(id, entry)

    def _apply(self, id: int, entry: Entry | None) -> None:
        if old := self.entries.pop(id, None):
            del self.by_state[old.state][id]
            self._held_by_request.pop(old.request, None)
        if entry is None:
            if old and old.order_key:
                self.turns.note(id, old, None)
            return
        state = entry.state
        self.entries[id] = self.by_state[state][id] = entry
        if state == HELD:
            self._held_by_request[entry.request] = id
        if state in (HELD, DELAYED):
            self._timers.add(entry.until, id)
        if state == RETURNED or entry.order_key:
            self.turns.note(id, old, entry)


def backoff_after(attempt: int, backoff_ms: int) -> int:
    """How long a job waits after this attempt failed. A backoff above the cap does not double."""
    cap_ms = BACKOFF_CAP_SECONDS * 1000
    doublings = min(attempt - 1, cap_ms.bit_length())
    return min(backoff_ms << doublings, max(cap_ms, backoff_ms))


def _was_taken_away(entry: Entry) -> bool:
    """Whether a job was cancelled while held. Its worker may still ack or nack it, to no effect."""
    return entry.state == CANCELLED and entry.lease_ms > 0


def bad_token(token: str, group: str) -> Refused:
    return Refused(
        "bad_token",
        f"{token!r:.80} is not a token of group {group!r} on this channel; "
        "give the channel, group and token of the claim",
    )
