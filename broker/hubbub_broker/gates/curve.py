"""The three sockets over TCP, encrypted with CURVE and open only to invited keys.

ZeroMQ checks a CURVE key only when a peer connects, and cannot drop a single peer later. So the key
of each frame is looked up again. After a revocation the gate is silent until the server replaces
it, which ends every connection. Peers that are still invited reconnect and catch up from the log.
"""

import socket as stdlib_socket
from typing import Any
from urllib.parse import urlsplit

import zmq
from zmq.utils import z85

from hubbub.errors import HubbubError
from hubbub.wire.remote import endpoints
from hubbub_broker.core.broker import Broker
from hubbub_broker.core.peers import REVOKED
from hubbub_broker.gates.loop import Loop
from hubbub_broker.gates.zeromq import Socket, ZeromqGate, ZeromqPeer, has_input

_ZAP_ENDPOINT = "inproc://zeromq.zap.01"  # where libzmq asks whom to admit (ZeroMQ RFC 27)
_HANDSHAKE_MS = 5000
_KEEPALIVE_SECONDS = 30


class CurveGate(ZeromqGate):
    """The gate for remote peers. Owned by the server, which replaces it after a revocation."""

    is_remote = True

    def __init__(self, loop: Loop, broker: Broker, url: str) -> None:
        addresses = endpoints(_with_numeric_host(url))
        self._keyring = broker.keyring
        self._revocations = self._keyring.revocations
        options: dict[int, int | bytes] = {
            zmq.CURVE_SERVER: 1,
            zmq.CURVE_SECRETKEY: self._keyring.secret_key.encode(),
            zmq.ZAP_DOMAIN: b"hubbub",
            zmq.HANDSHAKE_IVL: _HANDSHAKE_MS,
            zmq.TCP_KEEPALIVE: 1,
            zmq.TCP_KEEPALIVE_IDLE: _KEEPALIVE_SECONDS,
            zmq.IPV6: "[" in addresses["verbs"],
        }
        super().__init__(loop, broker)
        # This socket is bound before the others: with nobody to ask, libzmq admits any key.
        self._zap = self._context.socket(zmq.REP)
        self._zap.set(zmq.LINGER, 0)
        self._zap.bind(_ZAP_ENDPOINT)
        self._add_reader(self._zap, self._admit)
        try:
            self.bind(addresses, options)
        except zmq.ZMQError as error:
            raise _cannot_listen(url, error) from None

    @property
    def is_stale(self) -> bool:
        """Whether a key has been revoked since this gate opened."""
        return self._revocations != self._keyring.revocations

    def _admit(self) -> None:
        if has_input(self._zap):
            version, request_id, *_, mechanism, public_key = self._zap.recv_multipart()
            key = z85.encode(public_key) if mechanism == b"CURVE" else b""
            status = b"200" if self._keyring.alias_of(key.decode()) else b"400"
            self._zap.send_multipart([version, request_id, status, b"", key, b""])
            self._loop.unfinished[self._admit] = None

    def _take(self, socket: Socket) -> tuple[list[bytes], str | None]:
        frames = socket.recv_multipart(zmq.DONTWAIT, copy=False)
        alias = self._keyring.alias_of(str(frames[-1].get("User-Id")))
        return [frame.bytes for frame in frames], alias or REVOKED

    def fan_out(self, prefix: bytes, body: bytes) -> None:
        if not self.is_stale:
            super().fan_out(prefix, body)

    def reply(self, peer: ZeromqPeer, ref: Any, error: dict[str, Any] | None, result: Any) -> bool:
        # A request that was parked before the revocation is not checked again when it is woken.
        return not self.is_stale and super().reply(peer, ref, error, result)


def check_address(url: str, held: str | None) -> None:
    """Raise if the gate could not open there once the broker that listens on `held` has stopped."""
    held_ports = {urlsplit(each).port for each in endpoints(held).values()} if held else set()
    for address in endpoints(_with_numeric_host(url)).values():
        with zmq.Context() as context, context.socket(zmq.PUSH) as probe:
            probe.set(zmq.IPV6, "[" in address)
            try:
                probe.bind(address)
            except zmq.ZMQError as error:
                if error.errno != zmq.EADDRINUSE or urlsplit(address).port not in held_ports:
                    raise _cannot_listen(url, error) from None


def _cannot_listen(url: str, error: zmq.ZMQError) -> HubbubError:
    return HubbubError(
        "cannot_start", f"cannot listen on {url} and the two ports after it: {error}"
    )


def _with_numeric_host(url: str) -> str:
    """libzmq binds to addresses, and does not look up names."""
    endpoints(url)
    parts = urlsplit(url)
    if parts.hostname == "*" or "[" in parts.netloc:
        return url
    try:
        return f"tcp://{stdlib_socket.gethostbyname(parts.hostname or '')}:{parts.port}"
    except (OSError, UnicodeError) as error:
        raise HubbubError("cannot_start", f"cannot listen on {url}: {error}") from None
