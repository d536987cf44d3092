"""The bounds on the sockets' queues. The test takes the place of the broker's loop."""

import contextlib
import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest
import zmq

from hubbub.home import ROLES, Home
from hubbub.wire import MAX_NAME_LENGTH, channel_prefix
from hubbub.wire.zmtp import encode_frame
from hubbub_broker.gates import zeromq as gate_module
from hubbub_broker.gates.subscribers import MAX_SUBSCRIBED_BYTES, Subscribers
from hubbub_broker.gates.zeromq import Gate
from hubbub_broker.verbs.presence import MAX_CHANNELS_PER_LISTENER
from tests.soak.peers import Peer
from tests.support import DEADLINE, until

MIB = 1 << 20


@pytest.fixture
def heard():
    """What the gate has passed on: requests, and the topics that have a subscriber."""
    return SimpleNamespace(requests=[], topics=set(), departures=0)


@pytest.fixture
def gate(home, heard):
    def subscription_changed(_, subscribed, topic):
        (heard.topics.add if subscribed else heard.topics.discard)(topic)
        heard.departures += not subscribed

    broker = SimpleNamespace(
        receive=lambda request, frame: heard.requests.append(request),
        subscription_changed=subscription_changed,
    )
    home.mkdir()
    with pytest.MonkeyPatch.context() as patch, zmq.Context() as context:
        patch.chdir(home)  # the sockets' paths are short, wherever the home is
        patch.setattr(Home, "socket", lambda _, role: role)
        gate = Gate(context, broker, {role: f"ipc://{role}" for role in ROLES})
        yield gate
        gate.close()


@pytest.fixture
def dial(home, gate):
    with contextlib.ExitStack() as stack:
        yield lambda role="verbs": stack.enter_context(Peer(home, role))


def serve_until(gate, condition):
    deadline = time.monotonic() + DEADLINE
    while not condition():
        assert time.monotonic() < deadline
        for socket, _ in zmq.zmq_poll([(each, zmq.POLLIN) for each in gate.readers], 100):
            gate.readers[socket]()


@pytest.fixture
def caller(gate, dial, heard):
    """Makes a peer that the gate can reply to, and returns it with its routing id."""

    def caller():
        peer = dial()
        peer.send(b"request")
        serve_until(gate, lambda: heard.requests)
        return peer, heard.requests.pop().peer

    return caller


def replies_accepted(gate, routing_id, size, most):
    sent = (gate.reply(routing_id, 1, None, bytes(size)) for _ in range(most))
    return len(list(itertools.takewhile(bool, sent)))


@pytest.mark.parametrize("role", ["verbs", "publish"])
def test_a_sender_is_held_back_while_the_broker_is_busy(dial, role):
    peer = dial(role)
    peer.socket.settimeout(0.3)
    with pytest.raises(TimeoutError):
        for _ in range(16):
            peer.send(bytes(MIB))


def test_a_peer_that_does_not_read_is_told_so_and_served_again_once_it_has(gate, caller):
    peer, routing_id = caller()
    assert replies_accepted(gate, routing_id, 2 * MIB, most=50) == 1
    assert len(peer.reply()[1]) == 2 * MIB
    assert peer.reply()[0]["code"] == "busy"
    until(lambda: gate.reply(routing_id, 1, None, bytes(2 * MIB)))


def test_small_replies_to_a_peer_that_does_not_read_are_dropped(gate, caller):
    assert 1000 <= replies_accepted(gate, caller()[1], 8000, most=5000) < 2000


def test_stalled_peers_share_a_budget_and_cannot_starve_the_others(gate, caller, monkeypatch):
    monkeypatch.setattr(gate_module, "_UNSENT_BYTES", 5 * MIB)
    stalled = [caller() for _ in range(5)]
    served = [gate.reply(routing_id, 1, None, bytes(2 * MIB)) for _, routing_id in stalled]
    assert served == [True, True, True, False, False]
    peer, routing_id = caller()
    assert gate.reply(routing_id, 1, None, bytes(300_000))
    assert len(peer.reply()[1]) == 300_000
    stalled[0][0].socket.close()
    until(lambda: gate.reply(routing_id, 1, None, bytes(2 * MIB)))


def test_fan_out_to_a_subscriber_that_does_not_read_is_dropped(gate, dial, heard):
    peer = dial("subscribe")
    peer.send(b"\x01")
    serve_until(gate, lambda: heard.topics)
    for _ in range(600):
        gate.fan_out(bytes(50_000))
    kept = 0
    while peer.receive() != b"end":
        kept += 1
        gate.sockets["subscribe"].get(zmq.EVENTS)  # lets libzmq learn of the room
        gate.fan_out(b"end")
    assert 128 <= kept < 200


def subscriptions(prefix, count):
    names = (f"{prefix}{number}".ljust(MAX_NAME_LENGTH, "x") for number in range(count))
    return b"".join(encode_frame(b"\x01" + channel_prefix(name)) for name in names)


def test_only_the_subscriber_with_too_many_topics_is_dropped(gate, dial, heard):
    modest, greedy = dial("subscribe"), dial("subscribe")
    with ThreadPoolExecutor(1) as writer:
        writer.submit(modest.write, subscriptions("modest", MAX_CHANNELS_PER_LISTENER))
        serve_until(gate, lambda: len(heard.topics) == MAX_CHANNELS_PER_LISTENER)
        kept = set(heard.topics)
        writer.submit(greedy.write, subscriptions("greedy", 2500))
        serve_until(gate, lambda: heard.departures and heard.topics == kept)
    with pytest.raises(ConnectionError):
        greedy.receive()
    gate.fan_out(topic := min(kept))
    assert modest.receive() == topic


@pytest.mark.parametrize("role", ["verbs", "publish"])
def test_costly_frames_end_a_turn_early(gate, dial, heard, monkeypatch, role):
    monkeypatch.setattr(gate_module, "monotonic", itertools.count(1).__next__)  # a second a look
    for _ in range(20):
        dial(role).write(encode_frame(b"request") * 5)
    turns = [0]
    while turns[-1] < 100:
        assert gate.sockets[role].poll(DEADLINE * 1000)
        gate.readers[gate.sockets[role]]()
        turns.append(len(heard.requests))
    assert max(after - before for before, after in itertools.pairwise(turns)) <= 4


def test_a_charge_on_what_is_now_a_file_leaves_that_file_alone(tmp_path):
    with open(tmp_path / "log", "wb") as file:
        before = psutil.Process().num_fds()
        Subscribers("ipc://nowhere").subscribed(bytes(MAX_SUBSCRIBED_BYTES + 1), file.fileno())
        assert psutil.Process().num_fds() <= before
