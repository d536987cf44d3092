"""Runs each request's handler, and runs it again when what it waits for has come.

A handler answers, parks (`core.parking`), or is deferred for the disk (`core.deferrals`). What it
stores, and every reply, goes through `core.writer`. Long work is done a slice at a time.
"""

import math
from collections import OrderedDict
from collections.abc import Hashable
from contextlib import suppress
from time import monotonic
from types import GeneratorType

from hubbub.errors import HubbubError, Refused
from hubbub.wire import token_prefix
from hubbub.wire.durability import acknowledges
from hubbub.wire.fields import Extras
from hubbub.wire.patterns import patterns_over
from hubbub_broker.channels.channel import Channel
from hubbub_broker.channels.closures import Closures
from hubbub_broker.channels.deferred import Deferred
from hubbub_broker.channels.family_news import Families
from hubbub_broker.channels.store import Store
from hubbub_broker.clock import now_ms
from hubbub_broker.core.admission import check_peer
from hubbub_broker.core.agents import Agents
from hubbub_broker.core.deferrals import Deferrals
from hubbub_broker.core.durable import HeldReplies
from hubbub_broker.core.events import events_of
from hubbub_broker.core.idle import IdleChannels
from hubbub_broker.core.metrics import Metrics
from hubbub_broker.core.parking import LONGEST_WAIT_SECONDS, ClaimLine, Parking, change_of
from hubbub_broker.core.peers import Gate, Peer
from hubbub_broker.core.presence import Listener, Presence
from hubbub_broker.core.publish_runs import PublishRuns
from hubbub_broker.core.requests import (
    PAUSE,
    RUN_AGAIN,
    Park,
    Request,
    attempt,
    encode_error,
    explain,
)
from hubbub_broker.core.routing import route
from hubbub_broker.core.writer import Writer
from hubbub_broker.files.disk import Disk
from hubbub_broker.keyring import Keyring
from hubbub_broker.questions import Watches
from hubbub_broker.questions.matching import Watch
from hubbub_broker.queues.job_cache import JobCache
from hubbub_broker.queues.lineage import Lineage
from hubbub_broker.queues.losses import Losses
from hubbub_broker.settings import Settings
from hubbub_broker.sharing.shares import Shares
from hubbub_broker.state.line import Lines
from hubbub_broker.state.versions import Versions
from hubbub_broker.streams import Streams
from hubbub_broker.streams.followers import Followers
from hubbub_broker.streams.saved import Saved

_STAGED_BYTES = 1 << 20
# Parked requests are served for about this long before new ones get a turn.
_SLICE_SECONDS = 0.003
# A greater change in the time of day, against the monotonic clock, counts as a jump.
_CLOCK_JUMP_SECONDS = 0.1
_NO_NEWS: dict[str, int] = {}

# Wait keys in the order of their waking, each with its `Broker.news`.
Woken = OrderedDict[Hashable, dict[str, int]]


class Broker:
    """All of a broker's state, apart from its sockets. Owned by the server, on its one thread.

    Gates hand it frames through `receive`. The server calls `drain` after each turn of the loop,
    and `tick` as time passes.
    """

    def __init__(self, disk: Disk, settings: Settings) -> None:
        self.disk = disk
        self.settings = settings
        self.store = Store(disk, settings)
        self.families = Families(self.store)
        self.closures = Closures(disk)
        self.presence = Presence()
        self.agents = Agents(disk)
        self.publish_runs = PublishRuns()
        self.keyring = Keyring(disk)
        self.shares = Shares(disk, self.wake)
        self.store.link_for_new, self.store.share_new = self.shares.link_by_pattern, self.shares.get
        self.versions = Versions(disk)
        self.lines = Lines(self.wake)
        self.metrics = Metrics()
        self.parking = Parking()
        self.held_replies = HeldReplies(disk, self._want_upkeep)
        self.watches = Watches()
        followers = Followers(self.watches, self.wake)
        self.streams = Streams(Saved(disk), followers, self.wake, self.echo)
        self.job_cache = JobCache()
        self.lineage = Lineage(disk)
        self.losses = Losses(self.wake_channel)
        self.gates: list[Gate] = []
        self.writer = writer = Writer(
            disk,
            self.store,
            self.parking,
            self.metrics,
            self.gates,
            self._wake_for_write,
            sync_each_write=settings.fsync == "always",
        )
        self.write, self.will_write = writer.write, writer.will_write
        self.write_staged = writer.write_staged
        self.endpoints: dict[str, str] = {}
        self.started_at = now_ms()
        self.store.on_idle = IdleChannels(
            self.store,
            self.presence,
            self.parking,
            self.streams,
            self.agents,
            self.started_at,
            self.wake_all_of,
        ).close_if_idle
        self.stopping = False
        # A listener that is frozen does not ask again, and so leaves `who` within its lease.
        self.longest_round = min(settings.presence_lease / 3, LONGEST_WAIT_SECONDS)
        self._woken: Woken = OrderedDict()
        self._put_off: Woken = OrderedDict()  # woken too, but left for a later turn of the loop
        self._abandoned: list[Request] = []  # parked for callers who have gone
        self._deferrals = Deferrals()
        self._deferred = self._deferrals.by_channel
        self._has_upkeep = False  # whether `_look_after` may have more to do
        # While a woken handler runs: by channel, the id before the first write that woke it.
        self.news = _NO_NEWS
        self._clock_offset = now_ms() / 1000 - monotonic()

    def receive(self, peer: Peer, frame: bytes) -> None:
        """Handle one frame. The caller must `drain` before it next waits."""
        request, writer = Request(), self.writer
        request.peer = peer
        try:
            verb = request.decode(frame)
            if peer.invitation is not None or peer.is_publisher or verb.name == "publish":
                check_peer(request)
                if acknowledges(verb.name, request.arguments):  # so the peer is a remote one
                    self.held_replies.admit(request)
            elif request.is_durable:
                self.held_replies.admit(request)
            if self.shares.is_any:
                verb = route(self.shares, self.store, request)
        except Exception as error:
            refusal = explain(error)
            if not peer.is_publisher:
                peer.reply(request.ref, encode_error(refusal), None)
            return
        if self._deferred:
            if (channel := request.arguments.get("channel", "")) in self._deferred:
                self._queue_behind_deferred(request, channel)
                return
            if self._deferrals.is_full:  # of requests that each wait for a channel of their own
                self.finish_deferred()
        if (self._woken or writer.answers or writer.staged) and not verb.batched:
            self.drain()
        self._run(request)
        if writer.answers or writer.staged:
            writer.staged_bytes += request.size
            if not verb.batched or writer.staged_bytes > _STAGED_BYTES:
                self.drain()

    def _run(self, request: Request) -> None:
        """Call a request's handler, and answer or park the request."""
        refusal, writer = None, self.writer
        try:
            if (steps := request.steps) is not None:
                result = next(steps)
            else:
                result = request.verb.handler(self, request, **request.arguments)
                if type(result) is GeneratorType:
                    request.steps = result
                    result = next(result)
        except StopIteration as end:
            result = end.value
        except Deferred as deferred:
            request.steps = None  # a generator has ended by this, so its handler starts over
            if not request.number:
                self._defer(request, deferred.channel)
                return
            result = PAUSE
        except Exception as error:
            refusal, result = explain(error), None
        if type(result) is Park:
            self._park(request, result)
        else:
            writer.answer(request, refusal, result)
        if writer.unnoted:
            writer.note_batch()

    def run_again(self, request: Request) -> None:
        """Call a parked request's handler now, without waiting for `drain`."""
        self._run(request)

    def _want_upkeep(self) -> None:
        self._has_upkeep = True

    def _defer(self, request: Request, channel: str) -> None:
        self._deferrals.add(channel, request, first=request.arguments.get("channel") == channel)
        self._has_upkeep |= channel in self.store.loading

    def _queue_behind_deferred(self, request: Request, channel: str) -> None:
        self._deferrals.add(channel, request, first=False)
        if self._deferrals.is_full:
            self.finish_deferred()
        # Two leave for each that joins, so that steady traffic cannot keep the line from emptying.
        elif self.store.is_ready(channel) and self._retry_deferred(channel):
            self._retry_deferred(channel)

    def _retry_deferred(self, channel: str) -> bool:
        """Run a channel's oldest deferred request. Return whether the next may follow at once."""
        waiting, request = len(self._deferred[channel]), self._deferrals.pop(channel)
        if not request.verb.batched:
            self.drain()
        self._run(request)
        if not request.verb.batched:
            self.drain()
        return 0 < len(self._deferred.get(channel, ())) < waiting

    def resume_deferred(self) -> None:
        """Go on with what waits for the disk, for one slice of time. Called when an fsync ends."""
        self.disk.advance()
        self.store.ceilings.advance()
        slice_ends = monotonic() + _SLICE_SECONDS
        for channel in list(self._deferred):
            self._deferred.move_to_end(channel)  # the next slice begins with the others
            while self._retry_deferred(channel) and monotonic() < slice_ends:
                pass
            if monotonic() >= slice_ends:
                self._has_upkeep = True
                break
        self.drain()

    def finish_deferred(self) -> None:
        """Carry out all deferred requests, even if that means waiting for the disk."""
        while self._deferred:
            with suppress(OSError):  # the requests are then refused
                self.store.ceilings.sync_now()
            self.resume_deferred()

    def _park(self, request: Request, park: Park) -> None:
        parking, wait_key, seconds = self.parking, park.wait_key, park.timeout
        deadline = monotonic() + (
            seconds if seconds < LONGEST_WAIT_SECONDS else LONGEST_WAIT_SECONDS
        )
        if park is PAUSE:
            self._put_off.setdefault(request.park.wait_key if request.number else request, _NO_NEWS)
            if request.number:
                return
            park, deadline = Park(request, math.inf, None), math.inf
        elif request.number:
            if wait_key == request.park.wait_key and request.deadline < math.inf:
                parking.update(request, park)
                return
            deadline = min(deadline, request.deadline)
            parking.remove(request)
        if seconds <= 0:
            self._time_out(request, park)
            parking.drop_unused_alarm(wait_key)
            return
        try:
            parking.add(request, park, deadline)
        except Refused as refusal:
            self.writer.answer(request, refusal, None)
            parking.drop_unused_alarm(wait_key)
        else:
            if self.writer.staged:
                self.writer.parked_meanwhile.append(request)

    def _time_out(self, request: Request, park: Park) -> None:
        if park.otherwise is RUN_AGAIN:
            self.news = self._put_off.get(park.wait_key, _NO_NEWS)
            self._run(request)
            self.news = _NO_NEWS
            return
        try:
            outcome = park.otherwise() if callable(park.otherwise) else park.otherwise
        except Exception as error:
            outcome = explain(error)
        if isinstance(outcome, HubbubError):
            self.writer.answer(request, outcome, None)
        else:
            self.writer.answer(request, None, outcome)

    def expire_parked(self, now: float) -> None:
        """Wake the keys whose alarms are due, and end some of the requests whose time is up."""
        for wait_key in self.parking.rung(now):
            self.wake(wait_key)
        self.drain()
        slice_ends = monotonic() + _SLICE_SECONDS
        for request in self.parking.expired(now):
            self._time_out(request, request.park)
            if monotonic() > slice_ends:
                break

    def expire_early(self, until: float) -> None:
        """End every request whose time would be up by then."""
        for request in self.parking.expired(until):
            self._time_out(request, request.park)
        self.drain()

    def abandon(self, connection: Hashable, ref: int | None = None) -> None:
        """Drop, unanswered, the parked requests of a connection, or the one that has a ref."""
        self._abandoned += self.parking.of_connection(connection, ref)
        self._drop_abandoned()
        for request in self._deferrals.pop_abandoned(connection, ref):
            if request.undo is not None:
                attempt(request.undo, None)

    def _drop_abandoned(self) -> None:
        """Drop them for one slice, newest first, so that none is handed what another gives up."""
        slice_ends = monotonic() + _SLICE_SECONDS
        while self._abandoned and monotonic() < slice_ends:
            if (request := self._abandoned.pop()).number:
                self.parking.remove(request)
                request.steps = None  # which refers to the request, and would keep it in memory
                if request.undo is not None:
                    attempt(request.undo, None)
        self._has_upkeep |= bool(self._abandoned)

    def answer_askers(self) -> None:
        """Give the reply that a handler has just written to its askers, ahead of all bookkeeping.

        They then leave `who`, so this is not for a handler whose receipt counts the listeners.
        """
        if (written := self.writer.unnoted) is None:  # it was staged, and has been shown
            due = [key for key in self._woken if isinstance(key, Watch)]
        elif (name := written[0].name) in self.watches.by_channel:
            due = self.watches.show(name, written[1], written[3])
        else:
            return
        for watch in due:
            if watch.is_complete and (request := self.parking.first(watch)):
                self._run(request)
            else:
                self.wake(watch)

    def pass_on(self, request: Request) -> None:
        """Serve those who wait for what a handler has just written, before it goes on.

        This is for a handler whose own caller is in less of a hurry than they are.
        """
        if not (request.number or self.writer.staged):  # a parked request is itself being resumed
            if self.writer.unnoted:
                self.writer.note_batch()
            self._resume(self._woken)

    def _wake_for_write(self, channel: Channel, since: int, extras: Extras, batches: bytes) -> None:
        """Wake whatever waits for the batches that a channel has stored after an id."""
        name, body = channel.name, channel.newest[3]
        if self.families.is_read:
            self.families.note_change(name)
        if extras and name in self.watches.by_channel:
            for watch in self.watches.show(name, batches, body):
                self.wake(watch)
        if watchers := self.parking.watchers:
            woken, put_off, news = self._woken, self._put_off, {name: since}
            # A `finish` has a negative `seq`. Its reply is no job, and it wakes claims itself.
            may_have_jobs = not body or body[5] >= 0
            for event in events_of(channel, extras, watchers) if extras else channel.scopes:
                for wait_key in watchers.get(event, ()):
                    if not may_have_jobs and type(wait_key) is ClaimLine:
                        continue
                    if wait_key in woken or wait_key in put_off:
                        earlier = put_off.pop(wait_key, _NO_NEWS) | woken.get(wait_key, _NO_NEWS)
                        woken[wait_key] = news | earlier
                    else:
                        woken[wait_key] = news

    def wake(self, wait_key: Hashable) -> None:
        """Have `drain` retry the requests parked under a key, in order, until one still waits."""
        if wait_key not in self._woken:
            self._woken[wait_key] = self._put_off.pop(wait_key, _NO_NEWS)

    def wake_channel(self, event: Hashable) -> None:
        """Wake the keys that watch a channel's name, or any other event."""
        for wait_key in self.parking.watchers.get(event, ()):
            self.wake(wait_key)

    def wake_all_of(self, channel: str) -> None:
        """Wake whatever waits in a channel that has been closed, reset, archived or shared."""
        self.families.note_removal(channel)
        self.wake_channel(channel)
        self.wake_channel(change_of(channel))
        if not self.store.exists(channel):
            self.closures.note(channel)
            self.streams.channel_closed(channel)
            self.agents.end_enrolments(channel)
            for pattern in patterns_over(channel):
                self.wake_channel(change_of(pattern))

    def parked_on(self, channel: str) -> list[Request]:
        """The requests that `wake_channel` would wake."""
        keys = self.parking.watchers.get(channel, ())
        return [request for wait_key in keys for request in self.parking.waiting(wait_key)]

    def wake_after(self, wait_key: Hashable, seconds: float) -> None:
        """Wake a key after a time, or sooner. A handler calls this each time that it parks."""
        self.parking.set_alarm(wait_key, monotonic() + seconds)

    def drain(self) -> None:
        """Store and answer all that has been received, and then the parked requests it wakes."""
        writer = self.writer
        if writer.answers or writer.staged:
            writer.write_staged()
        if self._woken:
            self._resume(self._woken)

    @property
    def has_put_off_work(self) -> bool:
        return self._has_upkeep or bool(self._put_off or self.watches.unshown)

    def go_on(self) -> None:
        """Do one slice of the work that was put off. The server calls this once in a turn."""
        if self.watches.unshown:
            for watch in self.watches.go_on(next(iter(self.watches.unshown))):
                self.wake(watch)
        self._resume(self._put_off)
        self.drain()
        if self._has_upkeep:
            self._has_upkeep = False
            self._drop_abandoned()
            self.resume_deferred()
            attempt(self._look_after, monotonic() + _SLICE_SECONDS)

    def _look_after(self, deadline: float) -> None:
        """Do upkeep until a deadline."""
        self.write_marks()
        if self.disk.run_due_actions(deadline) or self.store.look_after(deadline):
            self._has_upkeep = True

    def _resume(self, woken: Woken) -> None:
        """Retry woken requests for one slice of time, and put off the rest."""
        slice_ends, writer = monotonic() + _SLICE_SECONDS, self.writer
        while woken:
            wait_key, self.news = woken.popitem(last=False)
            if queue := self.parking.by_wait_key.get(wait_key):
                request = next(iter(queue.values()))
                # After a write there is usually a job, so `still_waits` is not worth asking.
                if self.news or not self._still_waits(request):
                    self._run(request)
                is_served = queue and not request.number
                if is_served and not self._still_waits(next(iter(queue.values()))):
                    woken[wait_key] = woken.get(wait_key, _NO_NEWS) | self.news
                    woken.move_to_end(wait_key, last=False)  # the key's next request has its turn
            self.news = _NO_NEWS
            if writer.answers or writer.staged:
                writer.write_staged()
            if woken and monotonic() > slice_ends:
                self._put_off.update(self._woken)
                self._woken.clear()
                return

    def _still_waits(self, request: Request) -> bool:
        still_waits = request.park.still_waits
        return still_waits is not None and still_waits(self, request)

    def write_marks(self) -> None:
        """Save the next id of each channel written to. Called before sleeping and at each tick."""
        if not self.writer.write_marks(monotonic() + _SLICE_SECONDS):
            self._has_upkeep = True

    def token_came(self, gate: Gate, token: str) -> None:
        """Echo a new token, which tells its subscriber that its earlier subscriptions are live."""
        if self.presence.tokens.setdefault(token, gate) is gate:
            gate.fan_out(token_prefix(token), b"")

    def echo(self, token: Hashable) -> None:
        """Have the subscriber of a token check in, if it is still there."""
        if isinstance(token, str) and (gate := self.presence.tokens.get(token)):
            gate.fan_out(token_prefix(token), b"")

    def token_gone(self, gate: Gate, token: str) -> None:
        if self.presence.tokens.get(token) is gate:
            del self.presence.tokens[token]
            self.presence.leave(token)
            self.streams.owner_gone(token, monotonic())
            self.wake_channel(token)

    def peer_gone(self, peer: Peer) -> None:
        self.abandon(peer.connection)
        self.presence.leave(peer.connection)
        self.streams.owner_gone(peer.connection, monotonic())

    def gate_gone(self, gate: Gate) -> None:
        self.gates.remove(gate)
        for token in list(self.presence.tokens):
            self.token_gone(gate, token)
        self.drain()

    def alert(self, listener: Listener) -> None:
        """Have a listener check in, to learn that a channel was closed or a cursor taken over."""
        if listener.waits:
            listener.is_alerted = True
            self.wake(listener.id)
        else:
            self.echo(listener.id)

    def tick(self, now: float) -> None:
        """Everything that happens with time rather than on request."""
        self._has_upkeep = True
        attempt(self.store.tick, now)
        attempt(self._look_after, monotonic() + _SLICE_SECONDS)
        attempt(self.shares.tick, now)
        self.disk.tick(now)
        self.presence.expire(now)
        self.agents.expire_hooks(now_ms())
        self.lines.drop_absent(now_ms())
        for gate in self.gates:
            gate.tick(now)
        # Leases and delays run by the time of day, which goes on while a laptop sleeps.
        offset, self._clock_offset = self._clock_offset, now_ms() / 1000 - monotonic()
        if abs(offset - self._clock_offset) > _CLOCK_JUMP_SECONDS:
            for wait_key in self.parking.rung(math.inf):
                self.wake(wait_key)
        self.drain()
