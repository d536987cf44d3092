"""Runs verbs, and holds the one write path: write, fsync if asked, fan out, reply.

Nobody hears of a change before it is stored, since replies and fan-out both wait for `drain`.
The usual forms of the busiest requests have shortcuts, in `verbs.shortcuts`, that keep this order.
"""

import logging
from collections import OrderedDict
from collections.abc import Callable, Hashable
from time import monotonic
from typing import Any

from msgpack import packb, unpackb

from hubbub.errors import HubbubError, OutcomeUnknown, Refused
from hubbub.wire import PROTOCOL, token_prefix
from hubbub.wire.names import alias_key
from hubbub.wire.values import TRUSTED_BYTES
from hubbub_broker.channels.channel import Channel
from hubbub_broker.channels.store import Store
from hubbub_broker.clock import now_ms
from hubbub_broker.core.metrics import Metrics
from hubbub_broker.core.parking import Parking
from hubbub_broker.core.peers import REVOKED, Gate, Peer
from hubbub_broker.core.presence import Listener, Presence
from hubbub_broker.core.publish_runs import PublishRuns
from hubbub_broker.core.requests import (
    SHORTCUTS,
    Park,
    Request,
    encode_error,
    explain,
    storage_error,
)
from hubbub_broker.files.disk import Disk
from hubbub_broker.keyring import Keyring
from hubbub_broker.queues.job_cache import JobCache
from hubbub_broker.settings import Settings
from hubbub_broker.sharing.shares import Shares
from hubbub_broker.state.versions import Versions

logger = logging.getLogger(__name__)

# A larger write fans out as its last id only, which bounds what a stalled subscriber can hold.
INLINE_BYTES = 96 << 10
ANY_CHANNEL = "*"  # for `wake_on_message`
_STAGED_BYTES = 1 << 20
# A later time needs no alarm yet, since a tick will call the parked handler again before it.
_ALARM_SECONDS = 0.5


# A request that has been handled, with its refusal or its result.
Answer = tuple[Request, HubbubError | None, Any]


class Broker:
    """All of a broker's state, apart from its sockets. Owned by the server, on its one thread.

    Gates hand it frames through `receive`. The server calls `drain` after each turn of the loop,
    and `tick` as time passes.
    """

    def __init__(self, disk: Disk, settings: Settings) -> None:
        self.disk = disk
        self.settings = settings
        self.store = Store(disk, settings)
        self.presence = Presence()
        self.publish_runs = PublishRuns()
        self.keyring = Keyring(disk)
        self.shares = Shares(disk)
        self.versions = Versions(disk)
        self.metrics = Metrics()
        self.parking = Parking()
        self.job_cache = JobCache()
        self.gates: list[Gate] = []
        self.endpoints: dict[str, str] = {}
        self.started_at = now_ms()
        self.stopping = False
        self._sync_each_write = settings.fsync == "always"
        self._staged: dict[str, Channel] = {}
        self._staged_bytes = 0
        self._unmarked: set[Channel] = set()  # written to since their ids were last marked
        self._answers: list[Answer] = []
        self._woken: OrderedDict[Hashable, None] = OrderedDict()  # an ordered set of wait keys
        # By channel, the wait keys to wake when it gets a message.
        self._woken_by: dict[str, set[Hashable]] = {}

    def receive(self, peer: Peer, frame: bytes) -> None:
        """Handle one frame. The caller must `drain` before it next waits."""
        # A shortcut replies at once, so it must not overtake earlier requests or skip an fsync.
        if not (self._answers or self._woken or self._sync_each_write or self.disk.failure):
            try:
                if (
                    len(frame) <= TRUSTED_BYTES
                    and peer.remote_alias is None
                    and not peer.is_publisher
                ):
                    protocol, ref, name, arguments = unpackb(frame)
                    if (
                        name in SHORTCUTS
                        and type(protocol) is type(ref) is int
                        and protocol == PROTOCOL
                        and SHORTCUTS[name](self, peer, ref, **arguments)
                    ):
                        return
            except Exception:
                pass  # the general path knows other forms of a request, and reports errors
        self._receive_any(peer, frame)

    def _receive_any(self, peer: Peer, frame: bytes) -> None:
        request = Request(peer)
        try:
            verb = request.decode(frame)
            if peer.remote_alias is not None:
                _check_remote(request, peer.remote_alias)
            if peer.is_publisher != (verb.name == "publish"):
                raise Refused("bad_request", "publish goes to XSUB, and every other verb to ROUTER")
        except Exception as error:
            refusal = explain(error)
            if not peer.is_publisher:
                peer.reply(request.ref, encode_error(refusal), None)
            return
        if not verb.batched:
            self.drain()
        if park := self._call_handler(request):
            self.park(request, park)
        self._staged_bytes += request.size
        if not verb.batched or self._staged_bytes > _STAGED_BYTES:
            self.drain()

    def _call_handler(self, request: Request) -> Park | None:
        """Call the handler and queue its answer, unless it asks to wait."""
        try:
            result = request.verb.handler(self, request, **request.arguments)
        except Exception as error:
            self._answers.append((request, explain(error), None))
            return None
        if type(result) is Park:
            return result
        self._answers.append((request, None, result))
        return None

    def park(self, request: Request, park: Park) -> None:
        if park.timeout <= 0:
            self._time_out(request, park)
            return
        try:
            self.parking.add(request, park, monotonic())
        except Refused as refusal:
            self._answers.append((request, refusal, None))

    def _time_out(self, request: Request, park: Park) -> None:
        try:
            outcome = park.otherwise() if callable(park.otherwise) else park.otherwise
        except Exception as error:
            outcome = explain(error)
        if isinstance(outcome, HubbubError):
            self._answers.append((request, outcome, None))
        else:
            self._answers.append((request, None, outcome))

    def expire_parked(self, now: float) -> None:
        for request in self.parking.expired(now):
            self._time_out(request, request.park)
        for wait_key in self.parking.rung(now):
            self.wake(wait_key)

    def will_write(self, channel: Channel) -> None:
        """Say that batches are about to be staged in a channel. Refused if the disk is failing."""
        if self.disk.failure:
            raise storage_error(self.disk.failure)
        self._staged[channel.name] = channel

    def wake(self, wait_key: Hashable) -> None:
        """Have `drain` retry the requests parked under a key, in order, until one still waits."""
        self._woken[wait_key] = None

    def wake_on_message(self, channel: str, wait_key: Hashable) -> None:
        self._woken_by.setdefault(channel, set()).add(wait_key)

    def wake_channel(self, channel: str) -> None:
        """Wake what a message on the channel would wake through `wake_on_message`."""
        self._woken.update(dict.fromkeys(self._woken_by.pop(channel, ())))

    def parked_on(self, channel: str) -> list[Request]:
        """The requests that `wake_channel` would wake."""
        return [
            each for key in self._woken_by.get(channel, ()) for each in self.parking.waiting(key)
        ]

    def wake_after(self, wait_key: Hashable, seconds: float) -> None:
        """Wake a key on time. A handler that polls calls this each time that it parks."""
        if seconds < _ALARM_SECONDS:
            self.parking.set_alarm(wait_key, monotonic() + seconds)

    def drain(self) -> None:
        """Store and answer all that has been received, and then the parked requests it wakes."""
        while self._answers or self._woken:
            if self._answers:
                self.write_staged()
            if self._woken:
                self._resume_woken()

    def _resume_woken(self) -> None:
        wait_key = next(iter(self._woken))
        request = self.parking.first(wait_key)
        if request is not None:
            is_answered = self._try_shortcut(request) or self._call_handler(request) is None
            if is_answered and self.parking.remove(request):
                return  # others wait under the key, so it stays woken and the next has its turn
        del self._woken[wait_key]

    def _try_shortcut(self, request: Request) -> bool:
        """Answer a parked request by its shortcut, if it has one and that applies."""
        shortcut = request.park.shortcut
        return shortcut is not None and not self._answers and shortcut()

    def write_staged(self) -> None:
        """The write path. A batched handler may call it, to read what has been staged."""
        answers, self._answers, self._staged_bytes = self._answers, [], 0
        began = monotonic()
        written: list[tuple[Channel, bytes]] = []
        while self._staged:
            name, channel = self._staged.popitem()
            try:
                if channel.staged:
                    written.append((channel, channel.write()))
            except OSError as error:
                self.store.unload(channel)
                answers = _overrule(answers, storage_error(error), name)
        if self._sync_each_write and self.disk.unsynced:
            try:
                if written:
                    self.disk.check_sound()
                self.disk.sync_unsynced()
            except OSError as error:
                answers = _overrule(answers, self._take_back(written, error))
                written = []
        seconds = monotonic() - began
        for channel, batches in written:
            body = batches if len(batches) <= INLINE_BYTES else packb(channel.head)
            for gate in self.gates:
                gate.fan_out(channel.prefix, body)
        for request, refusal, result in answers:
            failure = None if refusal is None else encode_error(refusal)
            peer = request.peer
            delivered = peer.is_publisher or peer.reply(request.ref, failure, result)
            if request.undo is not None and (failure or not delivered):
                _attempt(request.undo, refusal)
        for channel, batches in written:
            self.note_write(channel, len(batches), seconds)

    def note_write(self, channel: Channel, size: int, write_seconds: float) -> None:
        """Do the bookkeeping after a write, which no reply needs to wait for."""
        self._unmarked.add(channel)
        self.metrics.count_write(write_seconds, size)
        if waiting := self.presence.waiting.get(channel.name):
            self._woken.update(waiting)
        if self._woken_by:
            self._woken.update(dict.fromkeys(self._woken_by.pop(channel.name, ())))
            if ANY_CHANNEL in self._woken_by:
                self._woken.update(dict.fromkeys(self._woken_by.pop(ANY_CHANNEL)))

    def write_marks(self) -> None:
        """Save the next id of each channel written to. Called before sleeping and at each tick."""
        while self._unmarked:
            channel = self._unmarked.pop()
            if channel.is_loaded:
                channel.ids.mark()

    def _take_back(self, written: list[tuple[Channel, bytes]], error: OSError) -> HubbubError:
        """Remove batches whose fsync failed. A reboot may bring them back, hence the error."""
        for channel, batches in written:
            _attempt(channel.log.take_back, batches)
            self.store.unload(channel)
        return OutcomeUnknown("outcome_unknown", f"the broker's fsync failed: {error.strerror}")

    def token_came(self, gate: Gate, token: str) -> None:
        """Echo a new token, which tells its subscriber that its earlier subscriptions are live."""
        if self.presence.tokens.setdefault(token, gate) is gate:
            gate.fan_out(token_prefix(token), b"")

    def token_gone(self, gate: Gate, token: str) -> None:
        if self.presence.tokens.get(token) is gate:
            del self.presence.tokens[token]
            self.presence.detach(token)
            self.wake(token)

    def peer_gone(self, peer: Peer) -> None:
        self.parking.forget(peer.connection)

    def gate_gone(self, gate: Gate) -> None:
        self.gates.remove(gate)
        for token in list(self.presence.tokens):
            self.token_gone(gate, token)
        self.drain()

    def alert(self, listener: Listener) -> None:
        """Have a listener check in, to learn that a channel was closed or a cursor taken over."""
        if listener.waits:
            self.wake(listener.token)
        else:
            self.presence.tokens[listener.token].fan_out(token_prefix(listener.token), b"")

    def tick(self, now: float) -> None:
        """Everything that happens with time rather than on request."""
        self.write_marks()
        _attempt(self.store.tick, now)
        _attempt(self.shares.tick, now)
        self.disk.tick(now)
        self.presence.expire(now)
        for gate in self.gates:
            gate.tick(now)
        for wait_key in self.parking.polled_keys():
            self.wake(wait_key)
        self.drain()


def _attempt(action: Callable[[Any], None], argument: Any) -> None:
    """Do work that no client is waiting for, and log a failure in place of raising it."""
    try:
        action(argument)
    except Exception as error:
        logger.warning("%s", explain(error))


def _check_remote(request: Request, remote_alias: str) -> None:
    if remote_alias == REVOKED:
        raise Refused("unauthorized", "this key has been revoked")
    if request.verb.local_only:
        raise Refused(
            "forbidden", f"{request.verb.name} is allowed only on the broker's own machine"
        )
    alias = request.arguments.get("alias")
    if alias is not None and alias_key(alias) != alias_key(remote_alias):
        raise Refused("forbidden", f"these credentials speak as {remote_alias!r}, not as {alias!r}")


def _overrule(
    answers: list[Answer], failure: HubbubError, channel: str | None = None
) -> list[Answer]:
    """Turn the successes, or those on one channel, into a failure."""
    return [
        (request, failure, None)
        if refusal is None and channel in (None, request.arguments.get("channel"))
        else (request, refusal, result)
        for request, refusal, result in answers
    ]
