"""What one group of workers has done with a channel's jobs. No log, no files and no clock.

Every job up to `position` has been handed out, and is finished unless an entry says otherwise:

    (new) --claim--> held --ack--> done
                     |  ^
       nack or lapse |  | claim
                     v  |
                   returned        a last attempt, or a message that is gone, ends in dead

A token is signed with the group's secret, so a job finished at its first attempt needs no entry:
only one token was ever made for it. Entries of done and dead jobs are kept to refuse the tokens of
their other attempts. When the oldest are dropped, `forgotten_upto` refuses those tokens instead.

Each step is one call of `save`, with the keys `GROUP` for the totals and `GROUP/ID` for an entry.
Memory changes only after it returns, so a step that cannot be stored has not happened.
"""

import heapq
from collections.abc import Callable, Mapping
from hashlib import blake2s
from hmac import compare_digest
from itertools import islice
from typing import Any, NamedTuple

from hubbub.errors import Refused
from hubbub.wire.jobs import DEFAULT_MAX_ATTEMPTS

SECRET_BYTES = 16
MAX_HELD = 100_000
MAX_REMEMBERED = 10_000  # of done jobs, and of dead ones
_CHANGES_PER_STEP = 1000

HELD, RETURNED, DONE, DEAD = "held", "returned", "done", "dead"

# The `key` and `seq` by which a client's retry is recognised.
RequestId = tuple[bytes, int]


class Totals(NamedTuple):
    """What is stored for the group as a whole."""

    secret: bytes
    max_attempts: int = DEFAULT_MAX_ATTEMPTS
    position: int = 0
    done: int = 0
    dead: int = 0
    expired: int = 0  # ids that retention removed before `position` reached them
    forgotten_upto: int = 0


class Entry(NamedTuple):
    """What is stored for one job, unless it was finished at its first attempt."""

    state: str
    attempt: int
    worker: str | None = None
    lease_ms: int = 0
    lease_ends: int = 0  # Unix milliseconds, which mean the same after a restart
    request: RequestId | None = None  # the claim or nack that made this entry
    reason: str | None = None  # why the last attempt failed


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
        self._signer = blake2s(key=self.totals.secret, digest_size=8)
        self._entries: dict[int, Entry] = {}
        self.by_state: dict[str, dict[int, Entry]] = {HELD: {}, RETURNED: {}, DONE: {}, DEAD: {}}
        self._held = self.by_state[HELD]
        self._held_by_request: dict[RequestId | None, int] = {}
        # Heaps of (end of lease, id) and of ids. An item that is out of date is dropped when it
        # reaches the top.
        self._lease_ends: list[tuple[int, int]] = []
        self._returned: list[int] = []
        for key, value in saved.items():
            if key != name:
                entry = Entry(*value)
                if entry.request:  # msgpack gives a list, which cannot be a dict's key
                    request_key, seq = entry.request
                    entry = entry._replace(request=(request_key, seq))
                self._apply(int(key.removeprefix(f"{name}/")), entry)

    def limit_attempts(self, max_attempts: int) -> None:
        if max_attempts != self.totals.max_attempts:
            self._step(self.totals._replace(max_attempts=max_attempts), {})

    def pass_over(self, position: int) -> None:
        """Note that no job is waiting up to an id."""
        self._step(self.totals._replace(position=position), {})

    def catch_up(self, now_ms: int, expired_upto: int) -> None:
        """Take back the jobs whose leases have lapsed, and give up on those that have expired."""
        ends = self._lease_ends
        for _ in range(_CHANGES_PER_STEP):
            if not ends or ends[0][0] > now_ms:
                break
            id = ends[0][1]
            if (entry := self._held.get(id)) and entry.lease_ends <= now_ms:
                self._fail(id, entry, "lapsed", None)
            heapq.heappop(ends)
        if not expired_upto:
            return
        if (missed := expired_upto - self.totals.position) > 0:
            expired = self.totals.expired + missed
            self._step(self.totals._replace(position=expired_upto, expired=expired), {})
        for _ in range(_CHANGES_PER_STEP):
            oldest = self.oldest_returned()
            if oldest is None or oldest > expired_upto:
                break
            self.give_up(oldest, "expired")

    def oldest_returned(self) -> int | None:
        returned = self._returned
        while returned and returned[0] not in self.by_state[RETURNED]:
            heapq.heappop(returned)
        return returned[0] if returned else None

    def held_for(self, request: RequestId | None) -> int | None:
        """The job that an earlier copy of this claim was given."""
        return self._held_by_request.get(request) if request else None

    def next_attempt(self, id: int) -> int:
        return 1 if id > self.totals.position else self._entries[id].attempt + 1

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
        self._end(id, self._entries[id]._replace(state=DEAD, request=None, reason=reason))

    def token(self, id: int, attempt: int) -> str:
        claim = f"{id}.{attempt}"
        signer = self._signer.copy()
        signer.update(claim.encode())
        return f"{claim}.{signer.hexdigest()}"

    def ack(self, token: str, now_ms: int) -> int:
        """Finish a job, or find that this token has finished it. Return its id."""
        id, attempt = self._verify(token)
        totals, entry = self.totals, self._entries.get(id)
        if entry is None:
            if attempt == 1 and totals.forgotten_upto < id <= totals.position:
                return id
        elif entry.state == DONE and entry.attempt == attempt:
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
        None.
        """
        secret, max_attempts, _, done, dead, expired, forgotten_upto = self.totals
        held, by_request, name = self._held, self._held_by_request, self.name
        done_id = int(token.partition(".")[0])
        old = held.get(done_id)
        if old is None or old.attempt != 1 or done_id <= forgotten_upto or max_attempts == 1:
            return None
        if request in by_request or self.by_state[RETURNED] or self._lease_ends[0][0] <= now_ms:
            return None
        if not compare_digest(token, self.token(done_id, 1)):
            return None
        totals = _new(Totals, (secret, max_attempts, id, done + 1, dead, expired, forgotten_upto))
        entry = _new(Entry, (HELD, 1, worker, lease_ms, now_ms + lease_ms, request, None))
        self._save({name: totals, f"{name}/{done_id}": None, f"{name}/{id}": entry})
        self.totals = totals
        del self._entries[done_id], held[done_id]
        by_request.pop(old.request, None)
        self._entries[id] = held[id] = entry
        self._note_held(id, entry)
        return self.token(id, 1)

    def nack(self, token: str, now_ms: int, request: RequestId | None) -> tuple[int, bool]:
        """Give a job back. Return its id, and whether that was its last attempt."""
        id, attempt = self._verify(token)
        entry = self._entries.get(id)
        is_retry = entry and request and entry.request == request and entry.state != HELD
        if not is_retry:
            self._fail(id, self._lease(id, attempt, now_ms), "nacked", request)
        return id, id in self.by_state[DEAD]

    def extend(self, token: str, now_ms: int, lease_ms: int | None) -> tuple[int, int]:
        """Start a job's lease anew, by default at its last length. Return its id and the end."""
        id, attempt = self._verify(token)
        entry = self._lease(id, attempt, now_ms)
        lease_ms = lease_ms or entry.lease_ms
        renewed = entry._replace(lease_ms=lease_ms, lease_ends=now_ms + lease_ms)
        self._step(self.totals, {id: renewed})
        return id, renewed.lease_ends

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
        entry = self._entries.get(id)
        if entry is None:
            is_done = self.totals.forgotten_upto < id <= self.totals.position
            cause = "it is finished" if is_done else "its outcome is no longer on record"
        elif entry.state == DONE:
            cause = f"attempt {entry.attempt} finished it"
        elif entry.attempt != attempt:
            cause = f"it has gone on to attempt {entry.attempt}"
        elif entry.reason == "nacked":
            cause = "it was given back"
        elif entry.state != HELD or entry.lease_ends <= now_ms:
            cause = "the lease lapsed; claim with a longer lease, or extend it in time"
        else:
            return entry
        raise Refused("lease_lost", f"attempt {attempt} no longer holds job {id}: {cause}", id=id)

    def _fail(self, id: int, held: Entry, reason: str, request: RequestId | None) -> None:
        failed = Entry(RETURNED, held.attempt, held.worker, request=request, reason=reason)
        if held.attempt < self.totals.max_attempts:
            self._step(self.totals, {id: failed})
        else:
            self._end(id, failed._replace(state=DEAD))

    def _end(self, id: int, entry: Entry) -> None:
        """Record a job as done or dead, in place of the oldest such record if there are many."""
        totals, kept = self.totals, self.by_state[entry.state]
        dropped = list(islice(kept, max(len(kept) + 1 - MAX_REMEMBERED, 0)))
        totals = totals._replace(
            done=totals.done + (entry.state == DONE),
            dead=totals.dead + (entry.state == DEAD),
            forgotten_upto=max([totals.forgotten_upto, *dropped]),
        )
        self._step(totals, {**dict.fromkeys(dropped), id: entry})

    def _step(self, totals: Totals, entries: Mapping[int, Entry | None]) -> None:
        changes: dict[str, Any] = {self.name: totals}
        for id, entry in entries.items():
            changes[f"{self.name}/{id}"] = entry
        self._save(changes)
        self.totals = totals
        for id, entry in entries.items():
            self._apply(id, entry)

    def _apply(self, id: int, entry: Entry | None) -> None:
        if old := self._entries.pop(id, None):
            del self.by_state[old.state][id]
            self._held_by_request.pop(old.request, None)
        if entry is None:
            return
        self._entries[id] = self.by_state[entry.state][id] = entry
        if entry.state == HELD:
            self._note_held(id, entry)
        elif entry.state == RETURNED:
            heapq.heappush(self._returned, id)

    def _note_held(self, id: int, entry: Entry) -> None:
        self._held_by_request[entry.request] = id
        heapq.heappush(self._lease_ends, (entry.lease_ends, id))
        if len(self._lease_ends) > 2 * len(self._held) + 64:
            self._lease_ends = sorted((held.lease_ends, id) for id, held in self._held.items())


def bad_token(token: str, group: str) -> Refused:
    return Refused(
        "bad_token",
        f"{token!r:.80} is not a token of group {group!r} on this channel; "
        "give the channel, group and token of the claim",
    )
