"""A link that speaks ZMTP on a plain Unix socket.

It spares a local client libzmq's I/O thread, two wake-ups a message, and the import of pyzmq.
"""

import contextlib
import socket

from hubbub.steps import Steps, Watch
from hubbub.steps.forks import watch_for_fork
from hubbub.transport import Disconnected
from hubbub.wire import zmtp

_SOCKET_TYPES = {"verbs": b"DEALER", "publish": b"PUB", "subscribe": b"SUB"}
# Under malloc's threshold for mapping fresh pages, which would cost two system calls a read.
_READ_BYTES = 120_000


class LocalLink:
    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._parser = zmtp.Parser()
        self._readable = Watch(connection.fileno())
        self._closed = False
        watch_for_fork(self)

    def handshake(self, role: str, deadline: float) -> Steps[None]:
        yield from self._write(zmtp.GREETING + zmtp.ready_command(_SOCKET_TYPES[role]), deadline)
        # libzmq drops a peer whose first message arrives before its own READY has gone out.
        while not self._parser.ready:
            if not (yield self._readable, deadline):
                raise Disconnected("it does not answer")
            self._read()

    def send(self, frame: bytes, deadline: float) -> Steps[None]:
        return self._write(zmtp.encode_frame(frame), deadline)

    def subscribe(self, topic: bytes, deadline: float) -> Steps[None]:
        return self.send(b"\x01" + topic, deadline)

    def receive(self, deadline: float) -> Steps[bytes | None]:
        frames = self._parser.frames
        while not frames:
            if self._closed:
                raise Disconnected("the link is closed")
            if not (yield self._readable, deadline):
                return None
            self._read()
        return frames.popleft()

    def _write(self, data: bytes | memoryview, deadline: float) -> Steps[None]:
        while True:
            try:
                written = self._socket.send(data)
            except BlockingIOError:
                written = 0
            except OSError as error:
                raise Disconnected(error.strerror) from error
            if written == len(data):
                return
            data = memoryview(data)[written:]
            if not (yield Watch(self._socket.fileno(), writing=True), deadline):
                raise Disconnected("it does not read")

    def _read(self) -> None:
        try:
            data = self._socket.recv(_READ_BYTES)
        except BlockingIOError:
            return
        except OSError as error:
            raise Disconnected(error.strerror) from error
        if not data:
            raise Disconnected("it closed the connection")
        self._parser.feed(data)

    def interrupt(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._closed = True
        self._socket.close()

    after_fork = close
    __del__ = close


def connect_socket(path: str) -> socket.socket:
    """Raises Disconnected if nobody listens, and any other OSError as it is."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.setblocking(False)
        connection.connect(path)
    except OSError as error:
        connection.close()
        if isinstance(error, FileNotFoundError | ConnectionError | BlockingIOError):
            raise Disconnected("it is not running") from error
        raise
    return connection


def connect(path: str, role: str, deadline: float) -> Steps[LocalLink]:
    link = LocalLink(connect_socket(path))
    try:
        yield from link.handshake(role, deadline)
    except BaseException:
        link.close()
        raise
    return link
