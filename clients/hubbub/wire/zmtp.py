"""The part of ZMTP 3.0 (ZeroMQ RFC 23) that a client with the NULL mechanism needs. No I/O.

Each side sends a 64-byte greeting and then frames, of which the first is a READY command:

    flags | size, of one byte or, with the LONG flag, eight | body
"""

from collections import deque

from hubbub.transport import Disconnected

_MORE, _LONG, _COMMAND = 1, 2, 4
_SHORT_HEADS = [bytes((0, size)) for size in range(256)]
_MECHANISM = b"NULL".ljust(20, b"\0")
_READY = b"\x05READY"

GREETING = (b"\xff" + bytes(8) + b"\x7f\x03\x00" + _MECHANISM).ljust(64, b"\0")


def ready_command(socket_type: bytes) -> bytes:
    body = _READY + b"\x0bSocket-Type" + len(socket_type).to_bytes(4) + socket_type
    return bytes((_COMMAND, len(body))) + body


def encode_frame(body: bytes) -> bytes:
    size = len(body)
    return _SHORT_HEADS[size] + body if size < 256 else b"\x02" + size.to_bytes(8) + body


class Parser:
    """Takes the peer's bytes, split in any way, and collects its messages in `frames`."""

    def __init__(self) -> None:
        self.frames: deque[bytes] = deque()
        self.greeted = False
        self.ready = False
        # Pieces of an unfinished frame are joined once, when the last of them has come.
        self._pieces: list[bytes] = []
        self._missing_bytes = 0

    def feed(self, data: bytes) -> None:
        if self._pieces:
            self._pieces.append(data)
            self._missing_bytes -= len(data)
            if self._missing_bytes > 0:
                return None
            data = b"".join(self._pieces)
            self._pieces = []
        position, available = 0, len(data)
        if not self.greeted:
            position = len(GREETING)
            if available < position:
                return self._keep(data, position - available)
            self._check_greeting(data)
        while position < available:
            flags = data[position]
            start = position + (9 if flags & _LONG else 2)
            if start > available:
                return self._keep(data[position:], start - available)
            end = start + int.from_bytes(data[position + 1 : start])
            if end > available:
                return self._keep(data[position:], end - available)
            if flags | _LONG == _LONG:
                self.frames.append(data[start:end])
            else:
                self._take_other(flags, data[start:end])
            position = end
        return None

    def _keep(self, piece: bytes, missing_bytes: int) -> None:
        self._pieces = [piece]
        self._missing_bytes = missing_bytes

    def _check_greeting(self, data: bytes) -> None:
        if data[0] != 0xFF or not data[9] & 1 or data[10] < 3 or data[12:32] != _MECHANISM:
            raise Disconnected("the peer does not speak ZMTP 3 with the NULL mechanism")
        self.greeted = True

    def _take_other(self, flags: int, body: bytes) -> None:
        if flags | _LONG != _COMMAND | _LONG:
            kind = "a multipart message" if flags & _MORE else f"a frame with flags {flags:#x}"
            raise Disconnected(f"the peer sent {kind}, which no broker does")
        if body.startswith(b"\x05ERROR"):
            raise Disconnected(f"the peer refused the connection: {body[7:]!r}")
        self.ready |= body.startswith(_READY)
