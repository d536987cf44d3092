"""Work queues: each job of a channel goes to one worker of each group, under a lease."""

import contextlib
import os
from collections.abc import Callable, Sequence
from itertools import count
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar

from hubbub import dicts
from hubbub.core.arguments import name_list
from hubbub.core.held import AGAIN, hold
from hubbub.core.holdings import LOSSES, WAS_CANCELLED, ClaimId, Holdings, cause_of
from hubbub.core.requests import RANDOM_ID_BYTES
from hubbub.core.retry import KEYED_WRITE, LISTEN_BRIEFLY, WRITE, Retry, deadline_after
from hubbub.core.session import Session
from hubbub.core.tracing import API, modules, spans
from hubbub.errors import HubbubError, Refused, bad_request, closed
from hubbub.message import Message, new_tuple
from hubbub.steps import Steps, T, despite_interruption, pause
from hubbub.verbs.send import make_extra
from hubbub.wire.jobs import DEFAULT_LEASE_SECONDS, clipped_error, delay_ms
from hubbub.wire.names import channel_name

if TYPE_CHECKING:
    from hubbub.core.spans import Attempt

Fields = dict[str, Any]

FULL_DISK_PAUSE_SECONDS = 0.25
# A worker waits for these to pass: a full disk, and a shared channel that is cut off.
WAITED_OUT = ("disk_full", "link_down")


class JobCore:
    """A claimed job, which may outlive its client. `holding.HeldJob` is one that does not."""

    __slots__ = ("_claims", "_holding", "attempt", "group", "message", "token")

    def __init__(self, claims: "Claims", reply: Fields) -> None:
        id, sender, text, ts, extra = reply["message"]
        channel, self._claims = reply.get("channel", claims.channel), claims
        self.group: str = claims.group
        self.message: Message = new_tuple(Message, (id, channel, sender, text, ts, extra))
        self.attempt: int = reply["attempt"]
        self.token: str = reply["token"]
        self._holding = {"channel": channel, "group": self.group, "token": self.token}

    def __repr__(self) -> str:
        return f"Job(group={self.group!r}, attempt={self.attempt}, message={self.message!r})"


J = TypeVar("J", bound=JobCore)


class Claims:
    """The claims that one call of `claim` or `work` makes. Only the first may create the channel.

    A claim that is interrupted may still get a job. That call must end with `hand_back`.
    """

    def __init__(
        self,
        session: Session,
        channel: str | Sequence[str],
        group: str,
        lease: float,
        max_attempts: int | None,
        backoff: float | None = None,
    ) -> None:
        self.session, self.group = session, group
        self.lease_seconds = DEFAULT_LEASE_SECONDS if lease is None else lease
        self._latest_token = ""
        self.channels = list(dict.fromkeys(map(channel_name, name_list("channel", channel))))
        if not self.channels:
            raise bad_request("name at least one channel to claim from")
        self.channel, *also = self.channels
        self._claim: Fields = {"channel": self.channel, "group": group, "alias": session.alias}
        self._claim |= {"lease": lease, "create": False} | ({"also": also} if also else {})
        if max_attempts is not None or backoff is not None:
            # Later claims repeat the settings, in case the channel is closed and made anew.
            self._claim |= {"max_attempts": max_attempts, "backoff": backoff, "if_unset": True}
        self._first_only: Fields = {"create": True, "if_unset": False}
        self._seqs, self._latest = count(1), (b"", 0)
        self._awaits_room = False
        self.warn: Callable[[str], None] = _log_warning
        self.after_fork()

    def refuse_slips(self) -> None:
        """Do not begin a group whose name looks like a slip for one that has finished jobs."""
        self._first_only["refuse_slip"] = True

    def after_fork(self) -> None:
        self._claim["key"] = os.urandom(RANDOM_ID_BYTES)
        # The key and `seq` of each claim that may have got a job which nobody has seen.
        self._unwanted: set[ClaimId] = set()

    def next(self, job_type: type[J], timeout: float | None) -> Steps[J | None]:
        """Return the oldest waiting job as a front's own type, or None after the timeout."""
        deadline, reply = deadline_after(timeout), None
        claim = {**self._claim, "seq": next(self._seqs)}
        self._latest = id = claim["key"], claim["seq"]
        first_only, self._first_only = self._first_only, {}
        holdings = self.session.part(Holdings)
        holdings.claiming[id] = self
        try:
            if holdings.is_closing:
                raise closed("client")
            if first_only:  # It does not wait, since a resend could bring back a closed channel.
                reply = yield from self.session.call("claim", claim | first_only)
                if "warning" in reply:
                    self.warn(reply["warning"])
            if reply is None or ("token" not in reply and (timeout != 0 or not reply["caught_up"])):
                rounds = hold(self.session, "claim", claim, deadline, _ends, starts=not first_only)
                reply = yield from rounds
        except Refused as refusal:
            if refusal.code not in WAITED_OUT or self._awaits_room:
                raise

            def again() -> Steps[J | None]:
                self._first_only = first_only
                return self.next(job_type, max(deadline - monotonic(), 0))

            return (yield from self.when_there_is_room(refusal, again, deadline))
        except BaseException as error:
            if not isinstance(error, HubbubError):
                self._unwanted.add(id)
            raise
        finally:
            if not holdings.is_closing:
                del holdings.claiming[id]
        if id in holdings.claiming:  # a close has left it listed, and gives back any job
            raise closed("client")
        self._latest_token = reply.get("token", "") if reply else ""
        return job_type(self, reply) if reply and self._latest_token else None

    def when_there_is_room(
        self, refusal: Refused, again: Callable[[], Steps[T]], deadline: float
    ) -> Steps[T]:
        """Repeat steps that were refused with one of `WAITED_OUT`, or raise that at the end."""
        if monotonic() < deadline:
            self.warn(f"waiting, because {refusal.message}")
        self._awaits_room = True
        try:
            while (seconds := deadline - monotonic()) > 0:
                yield from pause(min(seconds, FULL_DISK_PAUSE_SECONDS))
                try:
                    return (yield from again())
                except Refused as error:
                    if error.code not in WAITED_OUT:
                        raise
            raise refusal
        finally:
            self._awaits_room = False

    def trace(self, attempt: "Attempt") -> None:
        """Take note of the span of a job that has just been claimed."""

    def settle(self, job: JobCore, verb: Callable[..., Steps[T]], *reply: Any) -> Steps[T]:
        """End a job with `ack` or `finish`."""
        return verb(self.session, job._holding, *reply)

    def hand_back(self) -> Steps[None]:
        """Return once each job that was claimed and never shown is back in the queue.

        A claim stays listed until it is undone, so a second thread that calls this waits too.
        """
        if self._unwanted:
            yield from despite_interruption(self._unclaim)

    def withdraw(self, claim: ClaimId) -> Steps[None]:
        """Undo a claim, whether or not it has been given a job yet."""
        self._unwanted.add(claim)
        yield from self.hand_back()

    def undo_latest(self) -> Steps[None]:
        """Hand back the job, if any, of a `next` whose result never reached the worker."""
        # The job's next worker gets the same token, so a close must not release it.
        self.session.part(Holdings).jobs.pop(self._latest_token, None)
        yield from self.withdraw(self._latest)

    def _unclaim(self) -> Steps[None]:
        for key, seq in self._unwanted.copy():
            for channel in self.channels:
                arguments = {"channel": channel, "group": self.group, "key": key, "seq": seq}
                with contextlib.suppress(HubbubError):  # the lease then brings the job back
                    yield from self.session.call("unclaim", arguments, LISTEN_BRIEFLY)
            self._unwanted.discard((key, seq))


def _log_warning(warning: str) -> None:
    import logging  # only here, so that the command line starts sooner

    logging.getLogger("hubbub").warning("%s", warning)


def _ends(reply: Fields) -> object:
    return "token" in reply or (not reply["caught_up"] and AGAIN)


def holding(channel: str, token: str, group: str) -> Fields:
    """The arguments that name a held job, for the verbs below."""
    return {"channel": channel, "group": group, "token": token}


def ack(session: Session, job: Fields) -> Steps[dicts.Acked]:
    return _end(session, "ack", job, WRITE)


def finish(session: Session, job: Fields, text: str, data: Any = None) -> Steps[dicts.Finished]:
    extra = make_extra(text, data if session.encode is None else session.encode(data))
    arguments = {**job, "alias": session.alias or session.require_alias(), "text": text}
    if extra is not None:
        arguments["extra"] = extra
    ending = _end(session, "finish", arguments, WRITE)
    if session.publisher is None:
        return ending
    # Publishes take another socket, and the reply must not overtake them.
    return _after(session.publisher.flush(channel_name(job["channel"])), ending)


def _after(first: Steps[object], then: Steps[T]) -> Steps[T]:
    yield from first
    return (yield from then)


def nack(
    session: Session, job: Fields, delay: float | None = None, error: object = None
) -> Steps[dicts.Nacked]:
    fields = {"delay": _checked(delay), "error": None if error is None else _error_text(error)}
    return _end(session, "nack", job | fields, KEYED_WRITE)


def fail(session: Session, job: Fields, error: object) -> Steps[dicts.Nacked]:
    fields = {"outcome": "failed", "error": _error_text(error)}
    return _end(session, "nack", job | fields, KEYED_WRITE)


def release(session: Session, job: Fields, delay: float | None = None) -> Steps[dicts.Nacked]:
    fields = {"outcome": "released", "delay": _checked(delay)}
    return _end(session, "nack", job | fields, KEYED_WRITE)


def _checked(delay: float | None) -> float | None:
    if delay is not None:
        delay_ms("delay", delay)
    return delay


def _error_text(error: object) -> str:
    if isinstance(error, BaseException):
        error = f"{type(error).__name__}: {error}".removesuffix(": ")
    if not isinstance(error, str):
        raise bad_request(f"error must be a string or an exception, not {type(error).__name__}")
    # An error may quote a file name that is not UTF-8, and must be stored even so.
    return clipped_error(error).encode(errors="replace").decode()


def _end(session: Session, verb: str, arguments: Fields, retry: Retry) -> Steps[Any]:
    """Make a request that ends an attempt, after which the client no longer holds the job."""
    request = session.call(verb, arguments, retry)
    if API in modules and (tracer := spans()):
        request = tracer.settle(request, verb, arguments, arguments)
    try:
        result = yield from request
    except Refused as refusal:
        _note_refusal(session, arguments, refusal)
        raise
    if "cancelled" in result:
        session.part(Holdings).lose(arguments["token"], WAS_CANCELLED)
    else:
        session.part(Holdings).jobs.pop(arguments["token"], None)
    return result


def _note_refusal(session: Session, arguments: Fields, refusal: Refused) -> None:
    holdings = session.part(Holdings)
    job = holdings.jobs.get(arguments["token"]) if refusal.code in LOSSES else None
    # A token that was given with another channel or group is refused, and still holds its job.
    if job and job._holding.items() <= arguments.items():
        holdings.lose(job.token, cause_of(refusal))


def extend(
    session: Session, job: Fields, lease: float | None = None, retry: Retry = WRITE
) -> Steps[dicts.Extended]:
    try:
        result: dicts.Extended = yield from session.call("extend", job | {"lease": lease}, retry)
    except Refused as refusal:
        _note_refusal(session, job, refusal)
        raise
    session.part(Holdings).extend(session, job["token"], lease)
    return result
