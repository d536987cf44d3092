"""The three sockets over TCP, encrypted with CURVE and open only to invited keys.

ZeroMQ asks about a key once, as a peer connects, and cannot drop one peer later. So each frame's
key is looked up again, and after a revocation the gate falls silent until it is replaced, which
ends every connection. Those who are still invited reconnect and catch up from the log.

The gate has its own ZeroMQ context, so that encryption is not done on the local I/O thread.
"""

import socket as stdlib_socket
from typing import Any
from urllib.parse import urlsplit

import zmq
from zmq.utils import z85

from hubbub.errors import HubbubError
from hubbub.wire.remote import endpoints
from hubbub_broker.core.broker import Broker
from hubbub_broker.core.requests import REVOKED
from hubbub_broker.gates.zeromq import Gate, Socket

_ZAP_ENDPOINT = "inproc://zeromq.zap.01"  # where libzmq asks whom to admit (ZeroMQ RFC 27)
_HANDSHAKE_MS = 5000
_KEEPALIVE_SECONDS = 30


class RemoteGate(Gate):
    def __init__(self, broker: Broker, url: str) -> None:
        self._keyring = broker.keyring
        self._revocations = self._keyring.revocations
        addresses = endpoints(_with_numeric_host(url))
        self._own_context: zmq.Context[Socket] = zmq.Context()
        # Before the others: with nobody to ask, libzmq admits any key.
        self._zap = self._own_context.socket(zmq.REP)
        self._zap.bind(_ZAP_ENDPOINT)
        options: dict[int, int | bytes] = {
            zmq.CURVE_SERVER: 1,
            zmq.CURVE_SECRETKEY: self._keyring.secret_key.encode(),
            zmq.ZAP_DOMAIN: b"hubbub",
            zmq.HANDSHAKE_IVL: _HANDSHAKE_MS,
            zmq.TCP_KEEPALIVE: 1,
            zmq.TCP_KEEPALIVE_IDLE: _KEEPALIVE_SECONDS,
            zmq.IPV6: "[" in addresses["verbs"],
        }
        try:
            super().__init__(self._own_context, broker, addresses, options)
        except zmq.ZMQError as error:
            raise HubbubError(
                "cannot_start", f"cannot listen on {url} and the two ports after it: {error}"
            ) from None
        self.readers[self._zap] = self._admit

    @property
    def is_stale(self) -> bool:
        """Whether a key has been revoked since this gate opened."""
        return self._revocations != self._keyring.revocations

    def _admit(self) -> None:
        version, request_id, *_, mechanism, public_key = self._zap.recv_multipart()
        key = z85.encode(public_key) if mechanism == b"CURVE" else b""
        status = b"200" if self._keyring.alias_of(key.decode()) else b"400"
        self._zap.send_multipart([version, request_id, status, b"", key, b""])

    def _take(self, socket: Socket) -> tuple[bytes | None, str | None]:
        frames = socket.recv_multipart(zmq.DONTWAIT, copy=False)
        alias = self._keyring.alias_of(str(frames[0].get("User-Id")))
        return frames[0].bytes if len(frames) == 1 else None, alias or REVOKED

    def fan_out(self, frame: bytes) -> None:
        if not self.is_stale:
            super().fan_out(frame)

    def reply(self, peer: bytes, ref: Any, error: dict[str, Any] | None, result: Any) -> bool:
        # A request that was parked before the revocation is not checked again when it is woken.
        return not self.is_stale and super().reply(peer, ref, error, result)

    def close(self) -> None:
        """Returns once the ports are free."""
        super().close()
        self._zap.close(linger=0)
        self._own_context.term()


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
