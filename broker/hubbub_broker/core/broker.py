"""Runs verbs, and holds the one commit path: write, fsync if asked, fan out, reply.

Nobody hears of a change before it is stored, since replies and fan-out both wait for `commit`.
"""

import logging
from collections import OrderedDict
from collections.abc import Callable, Hashable
from time import monotonic
from typing import Any, Protocol

import msgpack

from hubbub.errors import HubbubError, OutcomeUnknown, Refused
from hubbub.wire import PRESENCE_TOPIC, presence_topic
from hubbub.wire.names import alias_key
from hubbub_broker.channels.channel import Channel
from hubbub_broker.channels.store import Store
from hubbub_broker.clock import now_ms
from hubbub_broker.core.failures import encode_error, explain, storage_error
from hubbub_broker.core.metrics import Metrics
from hubbub_broker.core.parking import Parking
from hubbub_broker.core.presence import Presence
from hubbub_broker.core.publish_runs import Runs
from hubbub_broker.core.requests import REVOKED, Park, Request
from hubbub_broker.files.disk import Disk
from hubbub_broker.keyring import Keyring
from hubbub_broker.settings import Settings
from hubbub_broker.sharing.shares import Shares

logger = logging.getLogger(__name__)

# Larger commits fan out as their last id, which bounds what a stalled subscriber can hold.
INLINE_BYTES = 96 << 10
_STAGED_BYTES = 1 << 20


class Outlet(Protocol):
    def fan_out(self, frame: bytes) -> None: ...


class Broker:
    def __init__(self, disk: Disk, settings: Settings) -> None:
        self.disk = disk
        self.settings = settings
        self.store = Store(disk, settings)
        self.presence = Presence()
        self.runs = Runs()
        self.keyring = Keyring(disk)
        self.shares = Shares(disk)
        self.metrics = Metrics()
        self.parking = Parking()
        self.outlets: list[Outlet] = []
        self.endpoints: dict[str, str] = {}
        self.started_at = now_ms()
        self.stopping = False
        self._sync_each_commit = settings.fsync == "always"
        self._staged: dict[str, Channel] = {}
        self._staged_bytes = 0
        self._answers: list[tuple[Request, HubbubError | None, Any]] = []
        self._woken: OrderedDict[Hashable, None] = OrderedDict()
        # By channel, the parking topics to wake when it gets a message.
        self._woken_by: dict[str, set[Hashable]] = {}

    def receive(self, request: Request, frame: bytes) -> None:
        """Handle one frame. The caller must `commit` before it next waits."""
        try:
            request.decode(frame)
            if request.identity is not None:
                _check_remote(request, request.identity)
            if (request.origin is None) != (request.name == "publish"):
                raise Refused("bad_request", "publish goes to XSUB, and every other verb to ROUTER")
        except Exception as error:
            return self.refuse(request, explain(error))
        batched = request.verb.batched
        if not batched and self._answers:
            self.commit()
        if park := self._run(request):
            self._park(request, park)
        self._staged_bytes += request.size
        return self.commit() if not batched or self._staged_bytes > _STAGED_BYTES else None

    def refuse(self, request: Request, refusal: HubbubError) -> None:
        if request.origin is None:
            logger.debug("dropped a publish: %s", refusal)
        else:
            request.origin.reply(request.peer, request.ref, encode_error(refusal), None)

    def _run(self, request: Request) -> Park | None:
        """Call the handler and queue its answer, unless it asks to wait."""
        try:
            result = request.verb.handler(self, request, **request.arguments)
        except Exception as error:
            self._answers.append((request, explain(error), None))
            return None
        if type(result) is not Park:
            self._answers.append((request, None, result))
            return None
        return result

    def _park(self, request: Request, park: Park) -> None:
        try:
            if park.timeout > 0:
                self.parking.add(request, park, monotonic())
            else:
                self._answers.append((request, None, park.otherwise))
        except Refused as refusal:
            self._answers.append((request, refusal, None))

    def will_write(self, channel: Channel) -> None:
        """Say that batches are about to be staged in a channel. Refused if the disk is failing."""
        if self.disk.failure:
            raise storage_error(self.disk.failure)
        self._staged[channel.name] = channel

    def wake(self, topic: Hashable) -> None:
        """Run the requests parked on a topic again after the commit, until one still waits."""
        self._woken[topic] = None

    def wake_on_message(self, channel: str, topic: Hashable) -> None:
        self._woken_by.setdefault(channel, set()).add(topic)

    def commit(self) -> None:
        while self._answers or self._woken:
            self.commit_staged()
            if self._woken:
                self._run_woken()

    def _run_woken(self) -> None:
        topic = next(iter(self._woken))
        first = self.parking.first(topic)
        if first is None or self._run(first[1]):
            del self._woken[topic]
        else:
            self.parking.remove(topic, first[0])

    def commit_staged(self) -> None:
        """The commit path. A batched handler may call it, to read what has been staged."""
        staged, answers = self._staged, self._answers
        self._staged, self._answers, self._staged_bytes = {}, [], 0
        began, written = monotonic(), []
        for channel in staged.values():
            try:
                if channel.staged:
                    written.append((channel, channel.write()))
            except OSError as error:
                self.store.unload(channel)
                answers = _overrule(answers, storage_error(error), channel.name)
        if self._sync_each_commit and self.disk.unsynced:
            try:
                if written:
                    self.disk.check_sound()
                self.disk.sync_unsynced()
            except OSError as error:
                answers = _overrule(answers, self._take_back(written, error))
                written = []
        stored_at = monotonic()
        for channel, batches in written:
            body = batches if len(batches) <= INLINE_BYTES else msgpack.packb(channel.head)
            for outlet in self.outlets:
                outlet.fan_out(channel.topic_prefix + body)
        for request, refusal, result in answers:
            failure = None if refusal is None else encode_error(refusal)
            origin = request.origin
            delivered = origin is None or origin.reply(request.peer, request.ref, failure, result)
            if request.undo is not None and (failure or not delivered):
                _attempt(request.undo, refusal)
        for channel, batches in written:
            channel.ids.mark()
            self.metrics.count_commit(stored_at - began, len(batches))
            if self._woken_by:
                self._woken.update(dict.fromkeys(self._woken_by.pop(channel.name, ())))

    def _take_back(self, written: list[tuple[Channel, bytes]], error: OSError) -> HubbubError:
        """Batches whose fsync failed must not be read, though they may turn up after a reboot."""
        for channel, batches in written:
            _attempt(channel.log.take_back, batches)
            self.store.unload(channel)
        return OutcomeUnknown("outcome_unknown", f"the broker's fsync failed: {error.strerror}")

    def subscription_changed(self, outlet: Outlet, subscribed: bool, topic: bytes) -> None:
        token = topic[1:-1].decode("ascii", "replace")
        if not topic.startswith(PRESENCE_TOPIC) or topic != presence_topic(token):
            return
        if subscribed and self.presence.tokens.setdefault(token, outlet) is outlet:
            outlet.fan_out(topic)
        elif self.presence.tokens.get(token) is outlet:
            self.presence.token_gone(token)

    def nudge(self, channel: str, alias: str | None = None) -> None:
        """Make a channel's listeners, or those of one alias, attach again and so hear the news."""
        for listener in self.presence.room(channel).listeners.values():
            if alias is None or listener.key == alias_key(alias):
                for outlet in self.outlets:
                    if self.presence.tokens[listener.token] is outlet:
                        outlet.fan_out(presence_topic(listener.token))

    def expire_parked(self, now: float) -> None:
        for request, outcome in self.parking.expired(now):
            failed = isinstance(outcome, HubbubError)
            self._answers.append((request, outcome, None) if failed else (request, None, outcome))
        self.commit()

    def tick(self, now: float) -> None:
        """Everything that happens with time rather than on request."""
        _attempt(self.store.tick, now)
        _attempt(self.shares.tick, now)
        self.disk.tick(now)
        self.presence.expire(now)
        for topic in self.parking.topics:
            self.wake(topic)
        self.commit()


def _attempt(action: Callable[[Any], None], argument: Any) -> None:
    """For work that has no client to tell of a failure."""
    try:
        action(argument)
    except Exception as error:
        logger.warning("%s", explain(error))


def _check_remote(request: Request, identity: str) -> None:
    if identity == REVOKED:
        raise Refused("unauthorized", "this key has been revoked")
    if request.verb.local_only:
        raise Refused("forbidden", f"{request.name} is allowed only on the broker's own machine")
    alias = request.arguments.get("alias")
    if alias is not None and alias_key(alias) != alias_key(identity):
        raise Refused("forbidden", f"these credentials speak as {identity!r}, not as {alias!r}")


def _overrule(
    answers: list[tuple[Request, HubbubError | None, Any]],
    failure: HubbubError,
    channel: str | None = None,
) -> list[tuple[Request, HubbubError | None, Any]]:
    """Turn the successes, or those on one channel, into a failure."""
    return [
        (request, failure, None)
        if refusal is None and channel in (None, request.arguments.get("channel"))
        else (request, refusal, result)
        for request, refusal, result in answers
    ]
