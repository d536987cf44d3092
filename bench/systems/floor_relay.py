"""The least that a Python broker can do: write to a file, pass the bytes on, acknowledge.

Run as a script, with a folder for the socket and the logs. A request is

    | verb u8 | channel length u8 | payload length u32 | channel | payload |

The payload is never parsed, numbered or checked. Writes block, so one slow reader stalls everyone.
"""

import selectors
import socket
import struct
import sys
from collections import defaultdict
from contextlib import suppress
from io import FileIO
from pathlib import Path

REQUEST = struct.Struct("<BBI")
SEND, PUBLISH, SUBSCRIBE, REPLAY = range(4)
ACK = b"+"
SOCKET_NAME = "relay.sock"
# Below the size from which malloc maps new pages for each buffer.
READ_BYTES = 96 * 1024


class Relay:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._logs: dict[bytes, FileIO] = {}
        self._subscribers: defaultdict[bytes, list[socket.socket]] = defaultdict(list)

    def serve(self) -> None:
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(str(self._folder / SOCKET_NAME))
        listener.listen()
        selector = selectors.DefaultSelector()
        selector.register(listener, selectors.EVENT_READ)
        while True:
            for key, _events in selector.select():
                if key.fileobj is listener:
                    peer = listener.accept()[0]
                    selector.register(peer, selectors.EVENT_READ, (peer, bytearray()))
                elif not self._read_requests(*key.data):
                    selector.unregister(key.fileobj)
                    self._forget(key.data[0])

    def _read_requests(self, peer: socket.socket, unread: bytearray) -> bool:
        """Serve the whole requests that have arrived. Return False once the peer has left."""
        chunk = b""
        with suppress(ConnectionError):
            chunk = peer.recv(READ_BYTES)
            unread += chunk
            while len(unread) >= REQUEST.size:
                verb, channel_bytes, payload_bytes = REQUEST.unpack_from(unread)
                payload_start = REQUEST.size + channel_bytes
                end = payload_start + payload_bytes
                if len(unread) < end:
                    break
                channel = bytes(unread[REQUEST.size : payload_start])
                self._handle(peer, verb, channel, unread[payload_start:end])
                del unread[:end]
        return bool(chunk)

    def _handle(self, peer: socket.socket, verb: int, channel: bytes, payload: bytearray) -> None:
        if channel not in self._logs:
            self._logs[channel] = FileIO(self._folder / channel.decode(), "a+")
        log = self._logs[channel]
        if verb == SUBSCRIBE:
            self._subscribers[channel].append(peer)
        elif verb == REPLAY:
            log.seek(0)
            peer.sendfile(log)
        else:
            log.write(payload)
            for subscriber in self._subscribers[channel]:
                subscriber.sendall(payload)
        if verb in (SEND, SUBSCRIBE):
            peer.sendall(ACK)

    def _forget(self, peer: socket.socket) -> None:
        for subscribers in self._subscribers.values():
            if peer in subscribers:
                subscribers.remove(peer)
        peer.close()


if __name__ == "__main__":
    Relay(Path(sys.argv[1])).serve()
