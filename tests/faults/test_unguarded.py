"""The cases that libzmq cannot guard. They may crash the broker, and must lose nothing."""

import contextlib
import sys

import pytest

from tests.soak import load
from tests.soak.peers import ZEROMQ, Peer, limited_broker


def use_up_descriptors(home, stack):
    for _ in range(200):
        stack.enter_context(Peer(home, gate=ZEROMQ))


def never_end_a_message(home, stack):
    peer = stack.enter_context(Peer(home, gate=ZEROMQ))
    part = b"\x03" + (1 << 20).to_bytes(8) + bytes(1 << 20)  # a long frame, with more to follow
    for _ in range(600):
        peer.write(part)


@pytest.mark.parametrize(
    "overload",
    [
        use_up_descriptors,
        pytest.param(
            never_end_a_message,
            marks=pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on memory"),
        ),
    ],
)
def test_nothing_acknowledged_is_lost(home, connect, overload):
    with limited_broker(home, descriptors=100, megabytes=250):
        hub = connect("ada")
        subscription = connect("bob").subscribe("c")
        assert hub.send_many("c", ["one", "two"]).id == 1
        with contextlib.ExitStack() as stack, pytest.raises(OSError):
            overload(home, stack)
        assert hub.send("c", "three").id == 3
        assert [subscription.recv(timeout=30).text for _ in range(3)] == ["one", "two", "three"]
        assert [message.text for message in hub.pull("c", since=0).messages] == [
            "one",
            "two",
            "three",
        ]


def test_a_flood_of_subscriptions_loses_nothing(home):
    _, faults = load.run_one(home, ZEROMQ, load.UNGUARDED, rounds=2, seed=1)
    assert faults == []
