"""Keeps the code of a send in the processor's caches, while the broker waits for the next one.

After some milliseconds of sleep a core has lost its caches, above all in a virtual machine, and a
send then takes ten times as long. Most of that code is in the kernel, the interpreter and msgpack.
"""

import socket

import msgpack

from hubbub.wire import PROTOCOL
from hubbub.wire.records import seal_batch
from hubbub.wire.zmtp import READ_BYTES, encode_frame, whole_frame
from hubbub_broker.clock import now_ms

_pack = msgpack.Packer().pack
_ARGUMENTS = {"channel": "a", "alias": "b", "texts": ["c" * 256], "key": b"d", "seq": 1}
_REQUEST = _pack((PROTOCOL, 1, "send", _ARGUMENTS))


class Rehearsal:
    """Goes through the motions of a send, and stores nothing. Owned by the loop."""

    def __init__(self) -> None:
        self._sender, self._receiver = socket.socketpair()

    def run(self) -> None:
        self._sender.send(encode_frame(_REQUEST))
        if frame := whole_frame(self._receiver.recv(READ_BYTES)):
            _, _, _, arguments = msgpack.unpackb(frame)
            seal_batch(1, 1, now_ms(), _pack(tuple(arguments.values())))

    def close(self) -> None:
        self._sender.close()
        self._receiver.close()
