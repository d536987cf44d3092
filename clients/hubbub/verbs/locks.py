"""Locks on paths, each held under a lease.

A `Lock` of the library belongs to one call, so threads that share an alias exclude each other. One
that `take` gets belongs to the alias, since a command or a tool call has ended by the time its
agent does the work. The alias renews it by taking it again.

No interruption or error leaves a lock held. A request that would give one back, and fails, becomes
a `Return`, which is repeated until it succeeds or the lease would have ended.
"""

import contextlib
import math
import os
from collections.abc import Iterable
from time import monotonic, time
from typing import Any, TypeVar

from hubbub import dicts
from hubbub.core.arguments import as_list
from hubbub.core.held import AGAIN, hold
from hubbub.core.renewer import Renewer
from hubbub.core.retry import KEYED_WRITE, LISTEN_BRIEFLY, WRITE, Retry, deadline_after
from hubbub.core.session import Session
from hubbub.errors import HubbubError, Refused, closed
from hubbub.steps import Steps, run
from hubbub.verbs.state import all_pages
from hubbub.wire.names import channel_name
from hubbub.wire.state import lock_name, lock_names

Name = str | os.PathLike[str]
Names = Name | Iterable[Name]

BLOCK_LEASE_SECONDS = 30.0
TAKEN_LEASE_SECONDS = 900.0
# A lease is renewed when this part of it has passed, which leaves time to try again.
RENEW_AFTER = 1 / 3
_LONGEST_RETRY_PAUSE_SECONDS = 1.0
_RELEASE_BRIEFLY = LISTEN_BRIEFLY._replace(keyed=True)
_RETURN_PAUSE_SECONDS = 0.25
# After one of these, the same request may yet succeed.
_PASSING = ("unavailable", "cannot_start", "busy", "disk_full", "storage", "internal", "link_down")


class Return:
    """A request that gives back a lock, a permit or a place in line, and is safe to repeat."""

    def __init__(self, session: Session, verb: str, arguments: dict[str, Any], ends: float) -> None:
        """By the time of day `ends`, there is nothing left to give back."""
        self._session, self._verb, self._arguments, self._ends = session, verb, arguments, ends
        self._returns = session.part(_Returns)

    def make_later(self) -> None:
        if not self._session.closed:
            self._returns.add(self, monotonic() + _RETURN_PAUSE_SECONDS)

    def make(self, retry: Retry) -> Steps[None]:
        if time() < self._ends:
            yield from self._session.call(self._verb, self._arguments, retry)
        self._returns.due.pop(self, None)

    def make_quietly(self) -> Steps[None]:
        try:
            yield from self.make(LISTEN_BRIEFLY)
        except HubbubError as error:
            if error.code not in _PASSING:
                self._returns.due.pop(self, None)

    def _renew(self) -> Steps[float]:
        yield from self.make_quietly()
        return monotonic() + _RETURN_PAUSE_SECONDS

    def make_after(self, cause: BaseException) -> None:
        """Follow a failure by trying later, and an interruption by trying at once too.

        That blocks, since a task may be cancelled again at every `await`.
        """
        self.make_later()
        if not isinstance(cause, Exception):
            run(self.make_quietly())


class _Returns(Renewer[Return]):
    """What one session has yet to give back."""


class LockCore:
    """What the blocking and the asyncio `Lock` share."""

    __slots__ = (
        "_ends",
        "_held",
        "_is_lost",
        "_lease",
        "_return",
        "_session",
        "channel",
        "names",
        "token",
    )

    def __init__(self, session: Session, request: dict[str, Any], token: int, began: float) -> None:
        """`began` is a time of day before the broker began the lease."""
        self._session = session
        self.channel: str = request["channel"]
        self.names: list[str] = request["names"]
        self.token = token
        self._lease: float = request["lease"]
        # This is a time of day because the monotonic clock stands still while a laptop sleeps.
        self._ends = began + self._lease
        self._is_lost = False
        self._return: Return | None = None  # of a release that has failed
        self._held = session.part(HeldLocks)
        self._held.add(self, monotonic() + began - time() + self._lease * RENEW_AFTER)

    def __repr__(self) -> str:
        return f"Lock(channel={self.channel!r}, names={self.names!r}, token={self.token})"

    @property
    def lost(self) -> bool:
        """Whether a renewal was refused or the lease ran out, so that another may hold the lock."""
        if time() >= self._ends and self in self._held.due:
            self._is_lost = True
        return self._is_lost

    @property
    def _grant(self) -> dict[str, Any]:
        alias = self._session.alias
        return {"channel": self.channel, "names": self.names, "alias": alias, "token": self.token}

    def _renew(self) -> Steps[float]:
        if self.lost:
            return math.inf
        began, interval = time(), self._lease * RENEW_AFTER
        retry = Retry(listens=True, patience=min(self._ends - began, BLOCK_LEASE_SECONDS))
        try:
            yield from self._session.call("renew", self._grant | {"lease": self._lease}, retry)
        except HubbubError as error:
            if error.code == "lease_lost" and self in self._held.due:
                self._is_lost = True
            return monotonic() + min(interval / 4, _LONGEST_RETRY_PAUSE_SECONDS)
        self._ends = began + self._lease
        return monotonic() + began - time() + interval

    def _release(self, retry: Retry = KEYED_WRITE) -> Steps[None]:
        # A forked child has a `HeldLocks` of its own, so it leaves its parent's lock alone.
        if self._session.part(HeldLocks).due.pop(self, None) is None:
            if self._return and self._return in self._session.part(_Returns).due:
                yield from self._return.make(retry)
            return
        try:
            reply = yield from self._session.call("unlock", self._grant, retry)
        except BaseException as error:
            self._is_lost |= time() >= self._ends
            # A renewal may have been on its way.
            self._return = Return(self._session, "unlock", self._grant, time() + self._lease)
            self._return.make_after(error)
            raise
        if reply["unlocked"] < len(self.names):
            self._is_lost = True
            raise Refused(
                "lease_lost",
                f"the lock on {', '.join(self.names):.200} was lost before it was released, so "
                "another may have held it meanwhile",
            )

    def _release_quietly(self) -> Steps[None]:
        """For a holder who is leaving anyway."""
        with contextlib.suppress(HubbubError):
            yield from self._release(_RELEASE_BRIEFLY)


class HeldLocks(Renewer[LockCore]):
    """The locks that one session holds, and its requests for more."""

    def __init__(self) -> None:
        super().__init__()
        self.requests: dict[int, dict[str, Any]] = {}  # by `id`
        self.is_closing = False


L = TypeVar("L", bound=LockCore)


def lock_request(
    session: Session, channel: str, name: Names, lease: float, timeout: float | None
) -> dict[str, Any]:
    """The arguments of every request of one call. All have the first one's send key and `seq`."""
    return {
        "channel": channel_name(channel),
        "names": _exclusive(_checked(name)),
        "alias": session.alias or session.require_alias(),
        "lease": lease,
        "timeout": math.inf if timeout is None else timeout,
    }


def lock(session: Session, request: dict[str, Any], lock_type: type[L]) -> Steps[L]:
    """Return the lock as a front's own type."""
    began, deadline = time(), deadline_after(request["timeout"])
    held = session.part(HeldLocks)
    held.requests[number := id(request)] = request
    try:
        if held.is_closing:
            raise closed("client")
        reply = yield from session.call("lock", request, KEYED_WRITE)
        if "place" in reply:
            reply = yield from _wait_for_grant(session, request | reply, deadline)
        if time() - began >= request["lease"] * RENEW_AFTER:
            began = time()  # The lease began at some time during the wait, and may even be over.
            if not (yield from _renew_late_grant(session, request, reply["token"])):
                reply = yield from _wait_for_grant(session, request, deadline)
        if held.is_closing:
            raise closed("client")
        return lock_type(session, request, reply["token"], began)
    except BaseException as error:
        _withdraw(session, request, error)
        if held.is_closing and isinstance(error, Refused):
            raise closed("client") from None
        raise
    finally:
        del held.requests[number]


def _renew_late_grant(session: Session, request: dict[str, Any], token: int) -> Steps[bool]:
    """Return whether the lock was still held."""
    arguments = {name: request[name] for name in ("channel", "names", "alias", "lease")}
    try:
        yield from session.call("renew", arguments | {"token": token}, WRITE)
    except Refused as refusal:
        if refusal.code != "lease_lost":
            raise
        return False
    return True


def _wait_for_grant(session: Session, request: dict[str, Any], deadline: float) -> Steps[Any]:
    """Past the deadline a request has no timeout, so it is granted or refused."""

    def is_grant(reply: dict[str, Any]) -> object:
        request["place"] = reply.get("place")
        return "token" in reply or AGAIN

    grant = yield from hold(session, "lock", request, deadline, is_grant, starts=False)
    return grant or (yield from session.call("lock", request | {"timeout": 0}, LISTEN_BRIEFLY))


def _withdraw(session: Session, request: dict[str, Any], cause: BaseException) -> None:
    """Leave the line, and give back whatever a call that has failed may have been granted."""
    got_nothing = isinstance(cause, Refused) and cause.code in ("locked", "bad_request")
    if "key" in request and not got_nothing:
        _withdrawal(session, request).make_after(cause)


def _withdrawal(session: Session, request: dict[str, Any]) -> Return:
    arguments = {name: request[name] for name in ("channel", "alias", "key", "seq")}
    return Return(session, "withdraw", arguments, time() + request["lease"])


def _exclusive(names: list[str]) -> list[str]:
    """Refuse a name that would not keep others from the files that it seems to mean."""
    for name in names:
        if "*" in name:
            raise _bad_name(name, "is no pattern; lock the folder, or name each file")
        if name[0] == "/":
            raise _bad_name(name, "is absolute; give its path from the top of the project")
    return names


def _bad_name(name: str, cause: str) -> Refused:
    return Refused("bad_name", f"the lock {name!r:.80} {cause}")


def _checked(name: Names) -> list[str]:
    """The names in their plain form, without repeats."""
    if isinstance(name, str):
        return [lock_name(name).name]
    expected = "a name or a list of names"
    given: list[Any] = [name] if isinstance(name, os.PathLike) else as_list("name", name, expected)
    texts = [os.fspath(each) if isinstance(each, os.PathLike) else each for each in given]
    return [each.name for each in lock_names(texts)]


def take(
    session: Session, channel: str, name: Names, lease: float, timeout: float | None
) -> Steps[dict[str, Any]]:
    """Lock names for the alias, with no renewal. Return the grant, its `channel` and `names`."""
    request = lock_request(session, channel, name, lease, timeout)
    request["reentrant"] = True
    for each in request["names"]:
        if "," in each:
            raise _bad_name(each, "has a comma; give names separately, or lock the file's folder")
    deadline = deadline_after(timeout)
    try:
        reply = yield from session.call("lock", request, KEYED_WRITE)
        if "place" in reply:
            reply = yield from _wait_for_grant(session, request | reply, deadline)
    except BaseException as error:
        _withdraw(session, request, error)
        raise
    return {"channel": request["channel"], "names": request["names"], **reply}


def unlock(session: Session, channel: str, name: Names = ".") -> Steps[int]:
    """Release every lock of the alias at or under the names, and return how many there were."""
    channel, names = channel_name(channel), _checked(name)
    arguments = {"channel": channel, "names": names, "alias": session.require_alias()}
    reply = yield from session.call("unlock", arguments, KEYED_WRITE)
    paths = tuple(each.path for each in lock_names(names))
    for lock in list(due := session.part(HeldLocks).due):
        if lock.channel == channel:
            covered = [each.path.startswith(paths) for each in lock_names(lock.names)]
            if all(covered):
                due.pop(lock, None)
            elif any(covered):
                lock._is_lost = True
    return int(reply["unlocked"])


def unlock_held(session: Session, channel: str, name: Names) -> Steps[int]:
    """As `unlock`, for a caller who believes that it holds the names, and must learn if not."""
    count = yield from unlock(session, channel, name)
    if not count and (names := _checked(name)) != ["."]:
        raise Refused(
            "lease_lost",
            f"you hold no lock on {', '.join(names):.200}; if its lease has ended, another may "
            "have held it meanwhile",
        )
    return count


def release_all(session: Session) -> Steps[None]:
    """Release the locks of a client that is closing."""
    held, returns = session.part(HeldLocks), session.part(_Returns)
    held.is_closing = True
    # These go first, or a release below could hand its lock to a waiter of this same client.
    for request in list(held.requests.values()):
        if "key" in request:
            _withdrawal(session, request).make_later()
    for each in list(returns.due):
        yield from each.make_quietly()
    for lock in list(held.due):
        try:
            yield from lock._release_quietly()
        finally:
            lock._is_lost = True  # a block that is still running must not go on
    held.end()
    returns.end()


def held_in(session: Session, channel: str) -> list[LockCore]:
    return [lock for lock in list(session.part(HeldLocks).due) if lock.channel == channel]


def locks(session: Session, channel: str) -> Steps[list[dicts.HeldLock]]:
    """List the locks that are held, in the order of their paths."""
    return all_pages(session, "locks", {"channel": channel}, "locks", "name")
