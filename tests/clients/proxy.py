"""Stands between clients and the shared broker, to watch their connections and to cut them."""

import contextlib
import os
import select
import socket
import tempfile
import threading

import msgpack
import pytest

from hubbub.home import DIRECT, ROLES, Home
from hubbub.wire import MAX_BATCH_BYTES, zmtp


class Proxy:
    """A home whose sockets lead to another home's broker.

    A connection that carries the bytes `fatal` is cut: either before they reach the broker, or as
    the broker answers them. That happens `cuts` times.
    """

    def __init__(self, folder, target):
        self.home, self._target = folder, Home(target)
        self.fatal, self.cuts, self.delivers = None, 0, True
        self._listeners, self._peers, self._doomed = {}, {}, set()
        self._sent = {}  # all that each client connection has sent
        self._running = True
        os.mkdir(Home(folder).socket_folder())
        for role in (*ROLES, DIRECT):
            listener = socket.create_server(Home(folder).socket(role), family=socket.AF_UNIX)
            self._listeners[listener] = role
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()

    def cut(self, fatal, *, delivers, cuts=1):
        self.fatal, self.delivers, self.cuts = fatal, delivers, cuts

    def connections(self):
        """How many have been made, whether or not they are still open."""
        return len(self._sent)

    def verbs(self):
        return [verb for verb, _ in self.requests()]

    def requests(self):
        """The verb and the arguments of each request so far, connection by connection."""
        requests = []
        for data in list(self._sent.values()):
            parser = zmtp.Parser(MAX_BATCH_BYTES)
            parser.feed(bytes(data))
            frames = [item for item in parser.items if isinstance(item, bytes)]
            requests += [msgpack.unpackb(frame)[2:] for frame in frames if frame[:1] == b"\x94"]
        return requests

    def _serve(self):
        while self._running:
            for ready in select.select([*self._listeners, *self._peers], [], [], 0.01)[0]:
                if ready in self._listeners:
                    client, broker = ready.accept()[0], socket.socket(socket.AF_UNIX)
                    broker.connect(self._target.socket(self._listeners[ready]))
                    self._peers |= {client: broker, broker: client}
                    self._sent[client] = bytearray()
                elif ready in self._peers and not self._forward(ready):
                    for end in (ready, self._peers[ready]):
                        del self._peers[end]
                        end.close()

    def _forward(self, source):
        with contextlib.suppress(ConnectionError):
            data = source.recv(1 << 16)
            if not data or source in self._doomed:
                return False
            if self.cuts and self.fatal in data:
                self.cuts -= 1
                if not self.delivers:
                    return False
                self._doomed.add(self._peers[source])
            if source in self._sent:
                self._sent[source] += data
            self._peers[source].sendall(data)
            return True
        return False

    def close(self):
        self._running = False
        self._thread.join()
        for each in [*self._listeners, *self._peers]:
            each.close()


@pytest.fixture
def proxy(join, shared_home):
    join()  # starts the broker
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,  # short enough for a socket's path
        contextlib.closing(Proxy(folder, shared_home)) as proxy,
    ):
        yield proxy
