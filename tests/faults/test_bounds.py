"""What clients can make the broker remember, or hold for them, is bounded."""

import msgpack
import pytest

import hubbub
from hubbub.wire import MAX_CHANNELS_PER_LISTENER, MAX_TOPIC_LENGTH, channel_prefix, token_prefix
from hubbub_broker.channels.cursors import MAX_READERS
from tests.harness import fails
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
        for first in range(0, MAX_READERS, 100):
            for number in range(first, first + 100):
                peer.send(request("commit", channel="c", alias=f"a{number}", cursor=1))
            assert [peer.reply()[0] for _ in range(100)] == [None] * 100
    hub = connect("ada")
    hub.send("c", "two")

    def unread(alias):
        with connect(alias) as reader:
            return len(reader.pull("c").messages)

    assert [unread("a1"), unread("a0")] == [1, 1]  # at the limit, nothing is forgotten
    assert unread("one too many") == 2
    assert unread("a3") == 1  # so the newcomer displaced `a2` alone
    assert unread("and another") == 2
    assert [unread("a3"), unread("a5"), unread("a2")] == [0, 1, 2]
    assert hub.stats()["channels"][0]["readers"] == MAX_READERS
    assert "has none for you" in connect("a4").pull("c").warning
    assert connect("a3").pull("c").warning is None


def test_a_listener_past_the_limit_of_channels_is_refused_at_once(transport, connect):
    hub = connect("ada")
    for count in (MAX_CHANNELS_PER_LISTENER + 1, 4000):
        names = [f"task.{number:040}" for number in range(count)]
        for channels in (names, [*names[1:], "run.*"]):
            for listen in (hub.subscribe, hub.wait):
                with fails("too_large", f"{count:,} channels"):
                    listen(channels)
    assert hub.list() == []


@pytest.mark.parametrize("gate", GATES)
def test_a_large_message_fans_out_as_its_id(home, connect, gate):
    hub = connect("ada")
    with Peer(home, "subscribe", gate=gate) as subscriber:
        for topic in (channel_prefix("c"), token_prefix("token")):
            subscriber.send(b"\x01" + topic)
        subscriber.receive()
        hub.send("c", "x" * (1 << 20))
        assert subscriber.receive() == channel_prefix("c") + msgpack.packb(1)
