import itertools

import msgpack
import pytest
import zmq

from hubbub.errors import Refused
from hubbub.wire import PROTOCOL
from tests.harness import channel, join, python, shared_home  # noqa: F401
from tests.support import DEADLINE


class Raw:
    """Speaks to a broker in frames, with none of the library's checks."""

    def __init__(self, endpoints):
        self._endpoints = endpoints
        self._context = zmq.Context()
        self._refs = itertools.count(1)
        self._sockets = []
        self.dealer = self.socket(zmq.DEALER, "verbs")

    def socket(self, kind, role):
        socket = self._context.socket(kind)
        self._sockets.append(socket)
        socket.rcvtimeo = DEADLINE * 1000
        socket.connect(self._endpoints[role])
        return socket

    def exchange(self, *frames):
        self.dealer.send_multipart(frames)
        return msgpack.unpackb(self.dealer.recv())

    def __call__(self, verb, **arguments):
        sent = next(self._refs)
        ref, error, result = self.exchange(msgpack.packb([PROTOCOL, sent, verb, arguments]))
        assert ref == sent
        if error:
            raise Refused(error.pop("code"), error.pop("message"), **error)
        return result

    def close(self):
        self._context.destroy(linger=0)


@pytest.fixture
def raw(join):  # noqa: F811
    connection = Raw(join().info()["endpoints"])
    yield connection
    connection.close()
