"""Both kinds of link, against plain libzmq sockets."""

import contextlib
import tempfile
from time import monotonic

import pytest
import zmq

from hubbub.steps import run
from hubbub.transport import Disconnected, zeromq
from hubbub.transport import unix as local
from tests.clients.library.harness import in_thread
from tests.support import DEADLINE


def soon():
    return monotonic() + DEADLINE


@pytest.fixture
def pair(transport):
    """Gives a link, and the socket of the given type at its other end."""
    with contextlib.ExitStack() as stack:
        path = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")) + "/socket"
        context = zmq.Context()
        stack.callback(context.destroy, linger=0)

        def connect(role, kind):
            peer = context.socket(kind)
            peer.rcvtimeo = DEADLINE * 1000
            peer.bind(f"ipc://{path}")
            module, address = (local, path) if transport == "local" else (zeromq, f"ipc://{path}")
            link = run(module.connect(address, role, soon()))
            stack.callback(link.close)
            return link, peer

        yield connect


def test_frames_of_any_size_pass_both_ways(pair):
    link, router = pair("verbs", zmq.ROUTER)
    for size in (0, 255, 256, 5 << 20):
        frame = bytes(range(256)) * (size // 256) + b"x" * (size % 256)
        run(link.send(frame, soon()))
        router.send_multipart(router.recv_multipart())
        assert run(link.receive(soon())) == frame
    assert run(link.receive(monotonic())) is None


def test_a_subscription_filters_by_prefix(pair):
    link, publisher = pair("subscribe", zmq.XPUB)
    run(link.subscribe(b"a", soon()))
    assert publisher.recv() == b"\x01a"
    publisher.send(b"b1")
    publisher.send(b"a2")
    assert run(link.receive(soon())) == b"a2"


def test_a_link_ends_with_its_peer(pair):
    link, router = pair("verbs", zmq.ROUTER)
    router.close(linger=0)
    with pytest.raises(Disconnected):
        run(link.receive(soon()))


def test_another_thread_can_interrupt_a_receive(pair):
    link, _router = pair("verbs", zmq.ROUTER)
    received = in_thread(run, link.receive(soon() + DEADLINE))
    link.interrupt()
    with pytest.raises(Disconnected):
        received()
