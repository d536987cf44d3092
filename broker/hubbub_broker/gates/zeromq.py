"""The three ZeroMQ sockets by which clients reach the broker, and the bounds on their queues.

ZeroMQ counts its queues in messages, so the marks here are low and large replies are counted in
bytes besides. ZMTP heartbeats stay off: with a full queue they make libzmq abort.
"""

import contextlib
from collections import deque
from collections.abc import Callable, Mapping
from time import monotonic
from typing import Any

import msgpack
import zmq

from hubbub.errors import bad_request
from hubbub.wire import MAX_BATCH_BYTES
from hubbub_broker.core.broker import Broker
from hubbub_broker.core.requests import Request
from hubbub_broker.gates.subscribers import Subscribers

Socket = zmq.Socket[bytes]

# libzmq drops the connection for a longer frame. Up to here the sender is told what is wrong.
_MAX_FRAME_BYTES = MAX_BATCH_BYTES + (1 << 20)
# XPUB files subscriptions for as long as more are waiting, without returning to its caller. Short
# ones, let in one at a time, are filed faster than one peer can send them.
_MAX_SUBSCRIPTION_BYTES = 80
# CURVE's handshake is longer than that, and the peer's credential keeps one place in its queue.
_CURVE_XPUB_OPTIONS = {zmq.MAXMSGSIZE: 512, zmq.RCVHWM: 2}
_BACKLOG = 4096
_OPTIONS: dict[str, tuple[int, dict[int, int]]] = {
    "verbs": (
        zmq.ROUTER,
        {zmq.RCVHWM: 8, zmq.ROUTER_MANDATORY: 1, zmq.MAXMSGSIZE: _MAX_FRAME_BYTES, zmq.LINGER: 200},
    ),
    "publish": (zmq.XSUB, {zmq.RCVHWM: 8, zmq.MAXMSGSIZE: _MAX_FRAME_BYTES, zmq.LINGER: 0}),
    "subscribe": (
        zmq.XPUB,
        {zmq.RCVHWM: 1, zmq.SNDHWM: 128, zmq.MAXMSGSIZE: _MAX_SUBSCRIPTION_BYTES, zmq.LINGER: 0},
    ),
}

# How many frames one socket may bring in a row. They share a commit.
_BURST = 128
# Costly frames end a turn sooner, or commits, fsyncs and the other sockets would wait behind them.
_TURN_SECONDS = 0.05
_TURN = tuple(place % 4 == 3 for place in range(_BURST))
_COUNTED_REPLY_BYTES = 8 << 10
_UNSENT_BYTES_PER_PEER = 1 << 20
_UNSENT_BYTES = 128 << 20
# When stalled peers have used that up, a peer that keeps up still gets a page of ordinary size.
_ASSURED_REPLY_BYTES = 512 << 10
_BUSY = {"code": "busy", "message": "earlier replies have not been read yet; read them and retry"}

# pyzmq's Python layer and its enum flags would add several microseconds to each call.
_send: Any = zmq.backend.Socket.send
_recv: Any = zmq.backend.Socket.recv
_get: Any = zmq.backend.Socket.get
_NOW, _NOW_AND_MORE = int(zmq.DONTWAIT), int(zmq.DONTWAIT | zmq.SNDMORE)
_EVENTS, _RCVMORE, _POLLIN = zmq.EVENTS, zmq.RCVMORE, int(zmq.POLLIN)


class Gate:
    def __init__(
        self,
        context: zmq.Context[Socket],
        broker: Broker,
        endpoints: Mapping[str, str],
        options: Mapping[int, int | bytes] | None = None,
    ) -> None:
        self._broker = broker
        self._pack = msgpack.Packer().pack
        self._unsent: dict[bytes, deque[tuple[zmq.MessageTracker, int]]] = {}
        self._unsent_bytes = 0
        self._turn_ends_at = 0.0
        self._subscribers = Subscribers(endpoints["subscribe"])
        self.sockets: dict[str, Socket] = {}
        try:
            for role, (socket_type, own_options) in _OPTIONS.items():
                socket = self.sockets[role] = context.socket(socket_type)
                for option, value in {
                    zmq.BACKLOG: _BACKLOG,
                    **own_options,
                    **(options or {}),
                }.items():
                    socket.set(option, value)
            self._router, self._xsub, self._xpub = self.sockets.values()
            if self._xpub.get(zmq.MECHANISM) == zmq.CURVE:
                for option, value in _CURVE_XPUB_OPTIONS.items():
                    self._xpub.set(option, value)
            self._xsub.send(b"\x01")  # XSUB gets only what it subscribes to
            for role in reversed(_OPTIONS):  # whoever finds the verbs socket finds all three
                self.sockets[role].bind(endpoints[role])
        except zmq.ZMQError:
            self.close()
            raise
        self.readers: dict[Socket, Callable[[], None]] = {
            self._router: self._read_requests,
            self._xsub: self._read_publishes,
            self._xpub: self._read_subscriptions,
        }

    def _take(self, socket: Socket) -> tuple[bytes | None, str | None]:
        """Return the next message, or None if it has several frames, and its proven sender."""
        frame = _recv(socket, _NOW)
        if _get(socket, _RCVMORE):
            _discard_rest(socket)
            return None, None
        return frame, None

    def _read_requests(self) -> None:
        for looks_at_clock in _TURN:
            peer = _recv(self._router, _NOW)
            frame, identity = self._take(self._router)
            request = Request(self, peer, identity)
            if frame is None:
                self._broker.refuse(request, bad_request("a request is a single frame"))
            else:
                self._broker.receive(request, frame)
            if not _get(self._router, _EVENTS) & _POLLIN:
                return
            if looks_at_clock and self._turn_is_over():
                return

    def _read_publishes(self) -> None:
        for looks_at_clock in _TURN:
            frame, identity = self._take(self._xsub)
            if frame is not None:
                self._broker.receive(Request(None, b"", identity), frame)
            if not _get(self._xsub, _EVENTS) & _POLLIN:
                return
            if looks_at_clock and self._turn_is_over():
                return

    def _turn_is_over(self) -> bool:
        if (now := monotonic()) < self._turn_ends_at:
            return False
        self._turn_ends_at = now + _TURN_SECONDS
        return True

    def _read_subscriptions(self) -> None:
        # This queue has no bound in libzmq, so it gets a longer turn. Asking for EVENTS would let
        # more in each time. RCVMORE is no guide here: XPUB may have swallowed the rest.
        with contextlib.suppress(zmq.Again):
            for _ in range(_BURST * 64):
                message = self._xpub.recv(_NOW, copy=False)
                kind, topic = message.bytes[:1], message.bytes[1:]
                if kind == b"\x01":
                    self._subscribers.subscribed(topic, int(message.get(zmq.SRCFD)))
                    self._broker.subscription_changed(self, True, topic)
                elif kind == b"\x00":
                    self._subscribers.unsubscribed(topic)
                    self._broker.subscription_changed(self, False, topic)

    def fan_out(self, frame: bytes) -> None:
        _send(self._xpub, frame, _NOW)

    def reply(self, peer: bytes, ref: Any, error: dict[str, Any] | None, result: Any) -> bool:
        frame = self._pack((ref, error, result))
        counted = len(frame) > _COUNTED_REPLY_BYTES
        if counted and not self._has_room(peer, len(frame)):
            self.reply(peer, ref, _BUSY, None)
            return False
        try:
            _send(self._router, peer, _NOW_AND_MORE)
        except zmq.ZMQError:  # gone, or a thousand replies behind
            return False
        if counted:
            tracked = zmq.Frame(frame, track=True, copy=False)
            tracker = _send(self._router, tracked, _NOW, False, True)
            self._unsent.setdefault(peer, deque()).append((tracker, len(frame)))
            self._unsent_bytes += len(frame)
        else:
            _send(self._router, frame, _NOW)
        return True

    def _has_room(self, peer: bytes, size: int) -> bool:
        held = self._forget_sent(peer)
        if not held and size <= _ASSURED_REPLY_BYTES:
            return True
        if self._unsent_bytes > _UNSENT_BYTES and held <= _UNSENT_BYTES_PER_PEER:
            self.forget_sent_replies()
        return held <= _UNSENT_BYTES_PER_PEER and self._unsent_bytes <= _UNSENT_BYTES

    def _forget_sent(self, peer: bytes) -> int:
        """Return the bytes that libzmq still holds for a peer."""
        replies = self._unsent.get(peer, deque())
        while replies and replies[0][0].done:
            self._unsent_bytes -= replies.popleft()[1]
        if not replies:
            self._unsent.pop(peer, None)
        return sum(size for _, size in replies)

    def forget_sent_replies(self) -> None:
        for peer in list(self._unsent):
            self._forget_sent(peer)

    def close(self) -> None:
        for socket in self.sockets.values():
            socket.close()


def _discard_rest(socket: Socket) -> None:
    while _get(socket, _RCVMORE):
        _recv(socket, _NOW)
