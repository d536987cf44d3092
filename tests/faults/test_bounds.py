"""What clients can make the broker remember, or hold for them, is bounded."""

import msgpack
import pytest

import hubbub
from hubbub.wire import MAX_TOPIC_LENGTH, channel_prefix, token_prefix
from hubbub_broker.channels.cursors import MAX_READERS
from tests.soak.peers import GATES, Peer, request


def test_a_topic_has_a_limit(connect):
    hub = connect("ada")
    hub.topic("c", "x" * MAX_TOPIC_LENGTH)
    too_long = "x" * (MAX_TOPIC_LENGTH + 1)
    for set_topic in (lambda: hub.topic("c", too_long), lambda: hub.open("new", topic=too_long)):
        with pytest.raises(hubbub.Refused, match=f"the limit is {MAX_TOPIC_LENGTH:,}"):
            set_topic()
    assert [channel["name"] for channel in hub.list()] == ["c"]


def test_a_channel_forgets_the_cursors_that_have_been_idle_longest(home, connect):
    connect("ada").send("c", "one")
    with Peer(home) as peer:
        for first in range(0, MAX_READERS + 1, 100):
            for number in range(first, first + 100):
                peer.send(request("commit", channel="c", alias=f"a{number}", cursor=1))
            assert [peer.reply()[0] for _ in range(100)] == [None] * 100
    assert len(connect("a0").pull("c").messages) == 1
    assert connect(f"a{MAX_READERS - 1}").pull("c").messages == []


@pytest.mark.parametrize("gate", GATES)
def test_a_large_message_fans_out_as_its_id(home, connect, gate):
    hub = connect("ada")
    with Peer(home, "subscribe", gate=gate) as subscriber:
        for topic in (channel_prefix("c"), token_prefix("token")):
            subscriber.send(b"\x01" + topic)
        subscriber.receive()
        hub.send("c", "x" * (1 << 20))
        assert subscriber.receive() == channel_prefix("c") + msgpack.packb(1)
