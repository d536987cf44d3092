"""Connecting to NATS, and putting its failures into words."""

import asyncio
import contextlib
import logging
import re
import ssl
from collections import deque
from collections.abc import AsyncIterator, Callable
from itertools import count, product
from pathlib import Path
from typing import Any, NotRequired, TypedDict
from urllib.parse import unquote

import nats.errors
from nats.aio.client import RawCredentials
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.js.api import Header
from nats.js.errors import APIError, ServiceUnavailableError

from hubbub.apps.nats_link.patience import PING_SECONDS, PatientClient, T
from hubbub.errors import Refused
from hubbub.wire.sharing import servers, without_secrets

REQUEST_SECONDS = 2.0
_RECONNECT_ATTEMPTS = 3
_NO_RESPONDERS = "503"
# What nats-py raises. A time-out is an OSError, and so is a TLS failure.
NATS_ERRORS = (nats.errors.Error, OSError)
_CREDENTIALS = re.compile(
    r"BEGIN NATS USER JWT-+\s+([\w.-]+)\s.*BEGIN USER NKEY SEED-+\s+(SU[A-Z2-7]{56})\s", re.DOTALL
)
_VIOLATION = re.compile(r'permissions violation for (publish|subscription) to "([^"]+)"', re.I)
# What OpenSSL calls a greeting in the clear, before version 3.2 and since.
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")

# The way nats-py starts TLS makes asyncio warn, to no purpose, whenever a server hangs up.
logging.getLogger("asyncio").setLevel(logging.ERROR)


class ShareSettings(TypedDict):
    """How a shared channel reaches its stream. The broker keeps them, and paths are absolute."""

    url: str  # one or several, with commas between
    stream: str
    identity: str  # tells the stream from a later one of the same name; empty until it is found
    replicas: NotRequired[int]  # for the streams of a pattern's members
    credentials: NotRequired[str]
    tls_ca: NotRequired[str]
    tls_cert: NotRequired[str]
    tls_key: NotRequired[str]


class Connection(PatientClient):
    """A client whose requests fail at once, and with the reason, if they are not permitted.

    The server reports that apart from any request, so in nats-py the request only times out.
    """

    def __init__(self) -> None:
        super().__init__()
        self.failures: deque[Exception] = deque(maxlen=16)
        self._awaiting: dict[asyncio.Future[Any], str] = {}  # the subject of each, oldest first
        # By subscription, who takes its messages with no queue and no task in between.
        self._takers: dict[int, Callable[[Msg], None]] = {}
        self._answers: dict[str, asyncio.Future[Msg]] = {}  # by the subject that each comes on
        self._inbox, self._numbers = "", count()
        self.streams = self.jetstream()
        self.is_deaf = False  # whether it was denied the subscription on which answers come

    async def note_failure(self, error: Exception) -> None:
        self.failures.append(error)
        if not (found := _VIOLATION.search(str(error))):
            return
        if found[1].lower() == "subscription":
            self.is_deaf, denied = True, list(self._awaiting)
        else:
            # Each report is for one publish. An older one may have got through before the ban.
            subject = found[2].lower()
            denied = [each for each, to in self._awaiting.items() if to.lower() == subject][-1:]
        for future in denied:
            if not future.done():
                future.set_exception(self._denial(self._awaiting.pop(future)))

    def _denial(self, subject: str) -> Exception:
        if self.is_deaf:
            return ConnectionError("this NATS user may not subscribe to _INBOX.>")
        return Refused("nats", f"this NATS user may not publish to {subject}")

    async def answer_to(self, subject: str, future: asyncio.Future[T], seconds: float) -> T:
        """Wait for what a publish to a subject brings. Raises Refused if that is denied."""
        if self.is_deaf:
            raise self._denial(subject)
        self._awaiting[future] = subject
        try:
            return await self.wait_for(future, seconds)
        finally:
            self._awaiting.pop(future, None)

    async def request(
        self,
        subject: str,
        payload: bytes = b"",
        timeout: float = REQUEST_SECONDS,
        old_style: bool = False,
        headers: dict[str, Any] | None = None,
    ) -> Msg:
        sent_bytes = self.sent_bytes + len(payload)
        if not self._inbox:
            await self.listen(f"{(inbox := self.new_inbox())}.*", self._take_answer)
            self._inbox = inbox
        reply = f"{self._inbox}.{next(self._numbers)}"
        self._answers[reply] = future = asyncio.get_running_loop().create_future()
        try:
            await self.publish(subject, payload, reply, headers)
            answer: Msg = await self.answer_to(subject, future, timeout)
        finally:
            del self._answers[reply]
        self.note_delivered(sent_bytes)
        if answer.headers and answer.headers.get(Header.STATUS) == _NO_RESPONDERS:
            raise nats.errors.NoRespondersError
        return answer

    def _take_answer(self, answer: Msg) -> None:
        if (future := self._answers.get(answer.subject)) and not future.done():
            future.set_result(answer)

    async def listen(self, subject: str, take: Callable[[Msg], None]) -> Subscription:
        """Subscribe, and have each message handed over as soon as it is parsed."""
        subscription = await self.subscribe(subject)
        self._takers = {id: each for id, each in self._takers.items() if id in self._subs}
        self._takers[subscription._id] = take
        return subscription

    async def _process_msg(
        self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes
    ) -> None:
        """nats-py's parser calls this for every message."""
        if (take := self._takers.get(sid)) is None:
            await super()._process_msg(sid, subject, reply, data, headers)
        else:
            parsed = await self._process_headers(headers)
            take(Msg(self, subject.decode(), reply.decode(), data, parsed))


def describe(error: BaseException) -> str:
    if isinstance(error, APIError) and error.description:
        return error.description
    if isinstance(error, ServiceUnavailableError):  # nothing listens for JetStream's requests
        return "JetStream is not enabled; start nats-server with -js, and allow it for this account"
    return str(error).removeprefix("nats: ") or "no answer in time"


def _read_credentials(path: str) -> RawCredentials:
    """Given a path, nats-py misreads CRLF, and loops for ever on a file that has no JWT."""
    found = _CREDENTIALS.search(Path(path).read_text(encoding="utf-8-sig", errors="replace"))
    if not found:
        raise Refused(
            "bad_credentials", f"{path} is not a NATS .creds file, with a user's JWT and NKEY seed"
        )
    return RawCredentials(f"BEGIN NATS USER JWT\n{found[1]}\nBEGIN USER NKEY SEED\n{found[2]}\n")


def _security(settings: ShareSettings) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if "credentials" in settings:
        options["user_credentials"] = _read_credentials(settings["credentials"])
    if "tls_ca" in settings or "tls_cert" in settings or "tls://" in settings["url"]:
        options["tls"] = context = ssl.create_default_context(cafile=settings.get("tls_ca"))
        if "tls_cert" in settings:
            context.load_cert_chain(settings["tls_cert"], settings.get("tls_key"))
    return options


def _ways_in(urls: str) -> list[dict[str, Any]]:
    """The servers with each login that the URLs may mean, as arguments for `connect`.

    nats-py does not decode a login, so it is passed apart from the URL. It is tried as it was
    written too, because a password may really have `%41` in it.
    """
    addresses: dict[str, list[str]] = {}
    for server in servers(urls):
        addresses.setdefault(server.login, []).append(server.address)
    without_login = addresses.pop("", [])
    ways = []
    for login, with_login in addresses.items():
        parts = tuple(login.split(":", 1))
        names = ("user", "password") if len(parts) == 2 else ("token",)
        for values in dict.fromkeys([tuple(map(unquote, parts)), parts]):
            options = dict(zip(names, values, strict=True))
            ways.append({"servers": with_login + without_login, **options})
    return ways or [{"servers": without_login}]


def _handshake_orders(urls: str, wants_tls: bool) -> tuple[bool, ...]:
    """The values of `tls_handshake_first` to try, since a URL does not say which a server needs.

    A wrong True fails at once and a wrong False takes seconds, so True leads if TLS is wanted.
    """
    if any(server.address.lower().startswith(("ws://", "wss://")) for server in servers(urls)):
        return (False,)
    return (True, False) if wants_tls else (False, True)


def _most_telling(failures: list[Exception]) -> Exception:
    """Prefer what a server said to a broken connection, and either to a handshake out of order."""

    def rank(error: Exception) -> int:
        if isinstance(error, ssl.SSLCertVerificationError):
            return 0
        if isinstance(error, nats.errors.NoServersError):
            return 5
        if isinstance(error, ssl.SSLError) and error.reason in _NOT_TLS:
            return 4
        if isinstance(error, TimeoutError):
            return 3
        return 2 if isinstance(error, OSError) else 1

    return min(failures, key=rank)


@contextlib.asynccontextmanager
async def connected(settings: ShareSettings) -> AsyncIterator[Connection]:
    """Once made, the connection moves by itself to other servers of the cluster."""
    security = _security(settings)
    failures: list[Exception] = []
    orders = _handshake_orders(settings["url"], "tls" in security)
    for tls_first, way_in in product(orders, _ways_in(settings["url"])):
        connection = Connection()
        try:
            try:
                await connection.connect(
                    name="hubbub",
                    error_cb=connection.note_failure,
                    max_reconnect_attempts=1,  # so that the next way gets its turn soon
                    reconnect_time_wait=0.2,  # type: ignore[arg-type]
                    ping_interval=PING_SECONDS,
                    tls_handshake_first=tls_first,
                    pending_size=0,  # a publish must fail now, not go out after its sender gave up
                    **way_in,
                    **security,
                )
            except NATS_ERRORS as error:
                failures += [*connection.failures, error]
                continue
            connection.options["max_reconnect_attempts"] = _RECONNECT_ATTEMPTS
            yield connection
            return
        finally:
            with contextlib.suppress(*NATS_ERRORS):
                await asyncio.wait_for(connection.close(), REQUEST_SECONDS)
    cause = describe(_most_telling(failures))
    raise ConnectionError(f"{without_secrets(settings['url'])}: {cause}")
