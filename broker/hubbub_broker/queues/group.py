"""What one group of workers has done with a channel's jobs. No log, no files and no clock.

Every job up to `position` has been reached, and is finished unless an entry says otherwise:

    (new) ------claim------> held --ack--> done
      |                      |  ^
      | not yet due    nack, |  | claim
      v                lapse v  |
    delayed ------due----> returned

A nack or a lapse leads to delayed instead if it has a delay or the group has a backoff. A last
attempt, or a message that is gone, ends in dead, and `revive` makes that returned again. `cancel`
ends any state but done.

A token is signed with the group's secret, so a job finished at its first attempt needs no entry:
only one token was ever made for it. Entries of ended jobs are kept to refuse the tokens of their
other attempts. When the oldest are dropped, `forgotten_upto` refuses those tokens instead.

Each step is one call of `save`, and memory changes only after it returns. So a step that cannot be
stored has not happened.
"""

import heapq
import math
from collections.abc import Callable, Mapping
from hashlib import blake2s
from hmac import compare_digest
from itertools import islice
from typing import Any

from hubbub.errors import Refused
from hubbub.wire.jobs import BACKOFF_CAP_SECONDS
from hubbub_broker.queues.entries import (
    CANCELLED,
    DEAD,
    DELAYED,
    DONE,
    HELD,
    RETURNED,
    ROUND,
    STATES,
    Entry,
    More,
    RequestId,
    Totals,
)

SECRET_BYTES = 16
MAX_HELD = 100_000
MAX_DELAYED = 100_000
MAX_REMEMBERED = 10_000  # of done jobs, of dead ones and of cancelled ones
_CHANGES_PER_CALL = 2000

# The constructor that NamedTuple writes is Python code, and several times slower.
_new: Any = tuple.__new__


class Group:
    """One group's progress through a channel's jobs. Owned by the channel's `Queues`."""

    def __init__(
        self,
        name: str,
        saved: Mapping[str, Any],
        save: Callable[[dict[str, Any]], None],
        new_secret: bytes,
    ) -> None:
        self.name = name
        self._save = save
        self.totals = Totals(*saved.get(name, [new_secret]))
        self._more_key = f"{name}/more"
        self.more = More(*saved.get(self._more_key, ()))
        self._signer = blake2s(key=self.totals.secret, digest_size=8)
        self.entries: dict[int, Entry] = {}
        self.by_state: dict[str, dict[int, Entry]] = {state: {} for state in STATES}
        self._held = self.by_state[HELD]
        self._held_by_request: dict[RequestId | None, int] = {}
        # Heaps of (until, id) for the held and the delayed jobs, and of ids for the returned ones.
        # An item that is out of date is dropped when it reaches the top.
        self._timers: list[tuple[int, int]] = []
        self._returned: list[int] = []
        self._most_timers = 0
        # What `_verify` would say of the tokens that `swap` made, which spares signing them again.
        self._swapped: dict[str, tuple[int, int]] = {}
        for key, value in saved.items():
            if key not in (name, self._more_key):
                entry = Entry(*value)
                if entry.request:  # msgpack gives a list, which cannot be a dict's key
                    request_key, seq = entry.request
                    entry = entry._replace(request=(request_key, seq))
                self._apply(int(key.removeprefix(f"{name}/")), entry)

    def limit_attempts(self, max_attempts: int) -> None:
        if max_attempts != self.totals.max_attempts:
            self._step(self.totals._replace(max_attempts=max_attempts), {})

    def set_backoff(self, backoff_ms: int) -> None:
        if backoff_ms != self.more.backoff_ms:
            self._step(self.totals, {}, self.more._replace(backoff_ms=backoff_ms))

    def pass_over(self, position: int, due_by_id: Mapping[int, int] | None = None) -> None:
        """Note that no job is waiting up to an id, except some that are not yet due."""
        delayed = {id: Entry(DELAYED, 0, until=due) for id, due in (due_by_id or {}).items()}
        self._step(self.totals._replace(position=position), delayed)

    @property
    def room_for_delayed(self) -> int:
        return MAX_DELAYED - len(self.by_state[DELAYED])

    @property
    def next_timer(self) -> float:
        """No lease lapses, and no job becomes due, before this time."""
        return self._timers[0][0] if self._timers else math.inf

    def catch_up(self, now_ms: int, expired_upto: int) -> bool:
        """Deal with lapsed leases, jobs that are due, and jobs that have expired.

        One call does a bounded amount. Return whether that was all.
        """
        budget = _CHANGES_PER_CALL
        while self._timers and self._timers[0][0] <= now_ms:
            if (budget := budget - 1) < 0:
                return False
            until, id = self._timers[0]
            entry = self.entries.get(id)
            if entry is None or entry.until != until:
                heapq.heappop(self._timers)
            elif entry.state == HELD:
                self._fail(id, entry, "lapsed", None, until, None)
            else:
                self._step(self.totals, {id: entry._replace(state=RETURNED, until=0)})
        if not expired_upto:
            return True
        if (missed := expired_upto - self.totals.position) > 0:
            expired = self.totals.expired + missed
            self._step(self.totals._replace(position=expired_upto, expired=expired), {})
        for _ in range(_CHANGES_PER_CALL):
            oldest = self.oldest_returned()
            if oldest is None or oldest > expired_upto:
                return True
            self.give_up(oldest, "expired")
        return False

    def oldest_returned(self) -> int | None:
        returned = self._returned
        while returned and returned[0] not in self.by_state[RETURNED]:
            heapq.heappop(returned)
        return returned[0] if returned else None

    def held_for(self, request: RequestId | None) -> int | None:
        """The job that an earlier copy of this claim was given."""
        return self._held_by_request.get(request) if request else None

    def next_attempt(self, id: int) -> int:
        return 1 if id > self.totals.position else self.entries[id].attempt + 1

    def hold(
        self, id: int, worker: str | None, lease_ms: int, now_ms: int, request: RequestId | None
    ) -> None:
        """Hand out the oldest returned job, or the first one past `position`."""
        if len(self._held) >= MAX_HELD:
            raise Refused(
                "too_many_jobs",
                f"group {self.name!r} holds {len(self._held):,} jobs, and the limit is "
                f"{MAX_HELD:,}; ack or nack some",
                limit=MAX_HELD,
            )
        secret, max_attempts, position, *counts = self.totals
        self._step(
            Totals(secret, max_attempts, max(id, position), *counts),
            {id: Entry(HELD, self.next_attempt(id), worker, lease_ms, now_ms + lease_ms, request)},
        )

    def put_back(self, id: int) -> None:
        """Undo a `hold` whose reply reached no worker. It does not count as an attempt."""
        self._step(self.totals, {id: Entry(RETURNED, self._held[id].attempt - 1)})

    def give_up(self, id: int, reason: str) -> None:
        """Record a job as dead because its message is gone."""
        self._end(id, self.entries[id]._replace(state=DEAD, request=None, reason=reason))

    def revive(self, ids: list[int]) -> None:
        """Return dead jobs to the queue, each with a full set of attempts."""
        dead = self.by_state[DEAD]
        revived = {id: Entry(RETURNED, (dead[id].attempt // ROUND + 1) * ROUND) for id in ids}
        self._step(self.totals._replace(dead=self.totals.dead - len(ids)), revived)

    def has_finished(self, id: int) -> bool:
        entry = self.entries.get(id)
        return entry.state == DONE if entry else id <= self.totals.position

    def cancel(self, id: int) -> None:
        """Withdraw a job that has been reached, or the first one past `position`."""
        if not self.has_finished(id) and id not in self.by_state[CANCELLED]:
            # Only a held job has `lease_ms`. It stays, so that the holder's token is recognised.
            old = self.entries.get(id, Entry(RETURNED, 0))
            self._end(id, Entry(CANCELLED, old.attempt, old.worker, old.lease_ms))

    def token(self, id: int, attempt: int) -> str:
        claim = f"{id}.{attempt}"
        signer = self._signer.copy()
        signer.update(claim.encode())
        return f"{claim}.{signer.hexdigest()}"

    def ack(self, token: str, now_ms: int) -> int:
        """Finish a job, or find that this token has finished it. Return its id."""
        id, attempt = self._verify(token)
        totals, entry = self.totals, self.entries.get(id)
        if entry is None:
            if attempt == 1 and totals.forgotten_upto < id <= totals.position:
                return id
        elif entry.attempt == attempt and (entry.state == DONE or _was_taken_away(entry)):
            return id
        worker = self._lease(id, attempt, now_ms).worker
        if attempt == 1 and id > totals.forgotten_upto:
            secret, max_attempts, position, done, *counts = totals
            self._step(Totals(secret, max_attempts, position, done + 1, *counts), {id: None})
        else:
            self._end(id, Entry(DONE, attempt, worker))
        return id

    def swap(
        self,
        token: str,
        id: int,
        worker: str | None,
        lease_ms: int,
        now_ms: int,
        request: RequestId,
    ) -> str | None:
        """`ack` a job's first attempt and `hold` the next new job, in one step. Return its token.

        This is the claim shortcut's step. If any rarer case applies, it changes nothing and returns
        None. A token that is not this group's is refused.
        """
        secret, max_attempts, _, done, dead, expired, forgotten_upto = self.totals
        held, by_request, name = self._held, self._held_by_request, self.name
        known = self._swapped.pop(token, None)
        done_id, attempt = known or self._verify(token)
        old = held.get(done_id)
        if old is None or old.attempt != 1 or done_id <= forgotten_upto or max_attempts == 1:
            return None
        if request in by_request or self.by_state[RETURNED] or self._timers[0][0] <= now_ms:
            return None
        if attempt != 1:
            return None
        totals = _new(Totals, (secret, max_attempts, id, done + 1, dead, expired, forgotten_upto))
        entry = _new(Entry, (HELD, 1, worker, lease_ms, now_ms + lease_ms, request, None))
        self._save({name: totals, f"{name}/{done_id}": None, f"{name}/{id}": entry})
        self.totals = totals
        del self.entries[done_id], held[done_id]
        by_request.pop(old.request, None)
        self.entries[id] = held[id] = entry
        by_request[request] = id
        self._add_timer(id, entry)
        if len(self._swapped) > 2 * len(held):  # most are of jobs that ended some other way
            self._swapped.clear()
        token = self.token(id, 1)
        self._swapped[token] = id, 1
        return token

    def nack(
        self, token: str, now_ms: int, request: RequestId | None, delay_ms: int | None = None
    ) -> tuple[int, bool]:
        """Give a job back. Return its id, and whether that was its last attempt."""
        id, attempt = self._verify(token)
        entry = self.entries.get(id)
        is_retry = entry and request and entry.request == request and entry.state != HELD
        if not is_retry and not (entry and entry.attempt == attempt and _was_taken_away(entry)):
            self._fail(id, self._lease(id, attempt, now_ms), "nacked", request, now_ms, delay_ms)
        return id, id in self.by_state[DEAD]

    def extend(self, token: str, now_ms: int, lease_ms: int | None) -> tuple[int, int]:
        """Start a job's lease anew, by default at its last length. Return its id and the end."""
        id, attempt = self._verify(token)
        entry = self._lease(id, attempt, now_ms)
        lease_ms = lease_ms or entry.lease_ms
        renewed = entry._replace(lease_ms=lease_ms, until=now_ms + lease_ms)
        self._step(self.totals, {id: renewed})
        return id, renewed.until

    def _verify(self, token: str) -> tuple[int, int]:
        """Return the id and the attempt that a token of this group was made for."""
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
        entry = self.entries.get(id)
        if entry is None:
            is_done = self.totals.forgotten_upto < id <= self.totals.position
            cause = "it is finished" if is_done else "its outcome is no longer on record"
        elif entry.state == DONE:
            cause = f"attempt {entry.attempt % ROUND} finished it"
        elif entry.state == CANCELLED:
            cause = "it was cancelled"
        elif entry.attempt // ROUND != attempt // ROUND:
            cause = "it died, and has been retried"
        elif entry.attempt != attempt:
            cause = f"it has gone on to attempt {entry.attempt % ROUND}"
        elif entry.reason == "nacked":
            cause = "it was given back"
        elif entry.state != HELD or entry.until <= now_ms:
            cause = "the lease lapsed; claim with a longer lease, or extend it in time"
        else:
            return entry
        message = f"attempt {attempt % ROUND} no longer holds job {id}: {cause}"
        raise Refused("lease_lost", message, id=id)

    def _fail(
        self,
        id: int,
        held: Entry,
        reason: str,
        request: RequestId | None,
        failed_at: int,
        delay_ms: int | None,
    ) -> None:
        failed = Entry(RETURNED, held.attempt, held.worker, request=request, reason=reason)
        attempt = held.attempt % ROUND
        if attempt >= self.totals.max_attempts:
            self._end(id, failed._replace(state=DEAD))
            return
        if delay_ms is None:
            delay_ms = backoff_after(attempt, self.more.backoff_ms)
        if delay_ms:
            failed = failed._replace(state=DELAYED, until=failed_at + delay_ms)
        self._step(self.totals, {id: failed})

    def _end(self, id: int, entry: Entry) -> None:
        """Record how a job ended, in place of the oldest such record if there are many."""
        totals, more, kept = self.totals, self.more, self.by_state[entry.state]
        dropped = list(islice(kept, max(len(kept) + 1 - MAX_REMEMBERED, 0)))
        totals = totals._replace(
            position=max(totals.position, id),
            done=totals.done + (entry.state == DONE),
            dead=totals.dead + (entry.state == DEAD) - (id in self.by_state[DEAD]),
            forgotten_upto=max([totals.forgotten_upto, *dropped]),
        )
        counted = more._replace(cancelled=more.cancelled + 1) if entry.state == CANCELLED else None
        self._step(totals, {**dict.fromkeys(dropped), id: entry}, counted)

    def _step(
        self, totals: Totals, entries: Mapping[int, Entry | None], more: More | None = None
    ) -> None:
        changes: dict[str, Any] = {self.name: totals}
        if more is not None:
            changes[self._more_key] = more if any(more) else None
        for id, entry in entries.items():
            changes[f"{self.name}/{id}"] = entry
        self._save(changes)
        self.totals, self.more = totals, more or self.more
        for id, entry in entries.items():
            self._apply(id, entry)

    def _apply(self, id: int, entry: Entry | None) -> None:
        if old := self.entries.pop(id, None):
            del self.by_state[old.state][id]
            self._held_by_request.pop(old.request, None)
        if entry is None:
            return
        self.entries[id] = self.by_state[entry.state][id] = entry
        if entry.state == HELD:
            self._held_by_request[entry.request] = id
        if entry.state in (HELD, DELAYED):
            self._add_timer(id, entry)
        elif entry.state == RETURNED:
            heapq.heappush(self._returned, id)

    def _add_timer(self, id: int, entry: Entry) -> None:
        heapq.heappush(self._timers, (entry.until, id))
        if len(self._timers) > self._most_timers:
            timed = self._held | self.by_state[DELAYED]
            self._timers = sorted((each.until, id) for id, each in timed.items())
            self._most_timers = 2 * len(timed) + 64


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
