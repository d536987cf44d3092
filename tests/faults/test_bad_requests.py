"""Whatever arrives on a socket, the broker answers or ignores it, and stays the same process."""

import contextlib
import functools
import itertools

import msgpack
import pytest

import hubbub
from hubbub.wire import MAX_BATCH_BYTES, MAX_VALUES, token_prefix
from hubbub.wire.zmtp import encode_frame
from hubbub_broker.core.requests import VERBS
from tests.soak import bad_requests
from tests.soak.peers import (
    GATES,
    MORE,
    SOCKET_TYPES,
    Peer,
    peak_megabytes,
    request,
    unexpected_failures,
)


@pytest.fixture
def hub(connect, home):
    hub = connect("ada")
    pid = hub.info()["pid"]
    yield hub
    assert hub.info()["pid"] == pid
    assert unexpected_failures(home) == []


@pytest.fixture(params=GATES)
def dial(request, hub, home):
    return functools.partial(Peer, home, gate=request.param)


@pytest.fixture
def peer(dial):
    with dial() as peer:
        yield peer


def test_every_kind_of_value_in_every_field_is_answered(hub, dial, peer):
    surprises = set()
    with dial("subscribe") as subscriber:
        subscriber.send(b"\x01" + token_prefix(bad_requests.TOKEN))
        subscriber.receive()
        for verb, cases in itertools.groupby(bad_requests.misfilled(), lambda case: case[0]):
            # An ordinary channel again, so that the verb gets as far as it can.
            peer.call(request("archive", channel=bad_requests.CHANNEL, archived=False))
            hub.open(bad_requests.CHANNEL, max_turns=0, retain_age=0, retain_bytes=0)
            hub.send(bad_requests.CHANNEL, "text")
            for _, field, value, frame in cases:
                error, _ = peer.call(frame)
                is_left_out = value is None and field not in VERBS[verb].required
                is_wrong_type = type(value) not in VERBS[verb].types[field] and not is_left_out
                code = error and error["code"]
                if code == "internal" or (is_wrong_type and code != "bad_request"):
                    surprises.add((verb, field, code))
    assert surprises == set()
    # What was accepted, a reader can decode.
    assert hub.pull(bad_requests.CHANNEL, since=0).messages


def test_a_misshapen_request_is_refused(peer):
    codes = {error and error["code"] for error, _ in map(peer.call, bad_requests.misshapen())}
    # A few of them are sound: any whole number is a ref.
    assert codes == {"bad_request", "protocol", "unsupported", None}


def test_a_request_of_several_frames_is_refused_and_the_next_is_served(peer):
    peer.write(MORE + encode_frame(request("info"))[1:] + encode_frame(request("info")))
    assert peer.reply()[0]["code"] == "bad_request"
    assert peer.call(request("info"))[0] is None


def test_a_multipart_message_that_ends_in_a_known_subscription_is_harmless(hub, dial):
    with dial("subscribe") as subscriber:
        subscriber.write(encode_frame(b"\x01a") + MORE + b"\x01x" + encode_frame(b"\x01a"))
        subscriber.send(b"\x01" + token_prefix("token"))
        assert subscriber.receive() == token_prefix("token")
        with hub.subscribe("c"):
            assert hub.who("c")["subscribers"] == ["ada"]


@pytest.mark.parametrize("role", SOCKET_TYPES)
def test_a_peer_that_speaks_another_protocol_is_cut_off(dial, role):
    with dial(role, greet=False) as stranger:
        stranger.write(b"\xff" + bytes(8) + b"\x7f\x03\x00" + b"GET / HTTP/1.1\r\n\r\n" * 9)
        with contextlib.suppress(ConnectionResetError):
            while stranger.socket.recv(1024):
                pass


def test_a_request_past_the_limit_is_told_the_limit(peer):
    error, _ = peer.call(request("send", channel="c", alias="a", texts=["x" * MAX_BATCH_BYTES]))
    assert (error["code"], error["limit"]) == ("too_large", MAX_BATCH_BYTES)


@pytest.mark.parametrize("role", SOCKET_TYPES)
def test_a_frame_far_past_the_limit_ends_its_connection_unread(dial, role):
    with dial(role) as peer, pytest.raises(ConnectionError):
        peer.write(b"\x02" + (2 * MAX_BATCH_BYTES).to_bytes(8))
        while True:
            peer.receive()


def test_a_request_that_would_unpack_to_a_gigabyte_is_refused_first(hub, peer):
    count = MAX_BATCH_BYTES - 5
    error, _ = peer.call(b"\xdd" + count.to_bytes(4) + msgpack.packb([]) * count)
    assert (error["code"], error["limit"]) == ("too_large", MAX_VALUES)
    assert peak_megabytes(hub.info()["pid"]) < 200


def test_the_library_reports_too_many_values(hub):
    with pytest.raises(hubbub.Refused, match=f"the limit is {MAX_VALUES:,}"):
        hub.send("c", data=[0] * MAX_VALUES)


def test_a_long_alias_is_refused_before_it_is_normalised(peer):
    # Ordering these marks takes time in the square of their number: here, several minutes.
    alias = "a" + "\u0301" * 300_000 + "\u0316" * 300_000
    assert peer.call(request("send", channel="c", alias=alias, texts=[""]))[0]["code"] == "bad_name"
