"""The floor: what the kernel and the interpreter charge before a broker does any work."""

import socket
import struct
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path

from bench.messages import Body
from bench.server import Server, is_listening
from bench.systems import floor_relay
from bench.systems.base import Client, Deployment, Reader, System
from bench.systems.floor_relay import ACK, PUBLISH, REPLAY, REQUEST, SEND, SOCKET_NAME, SUBSCRIBE

BODY_LENGTH = struct.Struct("<I")


class Floor(System):
    def versions(self) -> dict[str, str]:
        return {}

    @contextmanager
    def deploy(self, folder: Path) -> Iterator[Deployment]:
        address = str(folder / SOCKET_NAME)
        command: list[str | Path] = [sys.executable, "-I", floor_relay.__file__, folder]
        with Server(command, folder, partial(is_listening, address)) as server:
            yield Deployment(partial(_connect, address), server, folder)


@asynccontextmanager
async def _connect(address: str, _alias: str) -> AsyncIterator[Client]:
    with ExitStack() as sockets:
        yield FloorClient(address, sockets)


def _request(verb: int, channel: str, bodies: Sequence[bytes] = ()) -> bytes:
    payload = b"".join([BODY_LENGTH.pack(len(body)) + body for body in bodies])
    return REQUEST.pack(verb, len(channel), len(payload)) + channel.encode() + payload


def _await_ack(connection: socket.socket) -> None:
    if connection.recv(1) != ACK:
        raise ConnectionError("the relay hung up")


class FloorClient(Client):
    def __init__(self, address: str, sockets: ExitStack) -> None:
        self._address = address
        self._sockets = sockets
        self._connection = self._dial()

    async def send(self, channel: str, body: Body) -> None:
        self._connection.sendall(_request(SEND, channel, [body]))
        _await_ack(self._connection)

    async def send_batch(self, channel: str, bodies: Sequence[Body]) -> None:
        self._connection.sendall(_request(SEND, channel, bodies))
        _await_ack(self._connection)

    async def publish(self, channel: str, body: Body) -> None:
        self._connection.sendall(_request(PUBLISH, channel, [body]))

    async def subscribe(self, channel: str) -> Reader:
        connection = self._dial()
        connection.sendall(_request(SUBSCRIBE, channel))
        _await_ack(connection)
        return FloorReader(connection)

    async def replay(self, channel: str, count: int) -> list[Body]:
        self._connection.sendall(_request(REPLAY, channel))
        return await FloorReader(self._connection).take(count)

    def _dial(self) -> socket.socket:
        connection = self._sockets.enter_context(socket.socket(socket.AF_UNIX))
        connection.connect(self._address)
        return connection


class FloorReader(Reader):
    def __init__(self, connection: socket.socket) -> None:
        self._stream = connection.makefile("rb", buffering=128 * 1024)

    async def take(self, count: int) -> list[Body]:
        read = self._stream.read
        return [read(BODY_LENGTH.unpack(read(BODY_LENGTH.size))[0]) for _ in range(count)]
