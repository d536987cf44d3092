"""What the broker makes of frames that the library would never send."""

import math

import msgpack
import pytest
import zmq

from hubbub.wire.records import bodies, is_intact
from tests.harness import fails, texts


@pytest.mark.parametrize(
    ("frames", "code"),
    [
        ([b""], "bad_request"),
        ([b"\xc1"], "bad_request"),
        ([b'{"verb": "info"}'], "bad_request"),
        ([msgpack.packb([1, 7, "info", {}])[:-1]], "bad_request"),
        ([msgpack.packb([1, 7, "info"])], "bad_request"),
        ([msgpack.packb([1, "7", "info", {}])], "bad_request"),
        ([msgpack.packb([1, 7, "info", {1: 2}])], "bad_request"),
        ([b"\x91" * 5000 + b"\xc0"], "bad_request"),
        ([b"no delimiter follows", msgpack.packb([1, 7, "info", {}])], "bad_request"),
        ([msgpack.packb([2, 7, "anything"])], "protocol"),
        ([msgpack.packb([1, 7, "levitate", {}])], "unsupported"),
        ([msgpack.packb([1, 7, "info", {"colour": 1}])], "unsupported"),
    ],
)
def test_a_bad_frame_is_answered_and_the_broker_goes_on(raw, frames, code):
    pid = raw("info")["pid"]
    _, error, result = raw.exchange(*frames)
    assert (error["code"], result) == (code, None)
    assert raw("info")["pid"] == pid


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"channel": "../escape"}, "bad_name"),
        ({"channel": 5}, "bad_request"),
        ({"alias": "\x1b[31m"}, "bad_name"),
        ({"texts": []}, "bad_request"),
        ({"texts": "text"}, "bad_request"),
        ({"texts": [b"bytes"]}, "bad_request"),
        ({"extras": [None, None]}, "bad_request"),
        ({"extras": ["text"]}, "bad_request"),
        ({"extras": [{"from": "eve"}]}, "bad_request"),
        ({"extras": [{"kind": "grounding"}]}, "bad_request"),
        ({"extras": [{"data": msgpack.ExtType(1, b"")}]}, "bad_request"),
        ({"extras": [{"data": msgpack.Timestamp(1)}]}, "bad_request"),
        ({"extras": [{"data": {b"key": 1}}]}, "bad_request"),
        ({"seq": -1}, "bad_request"),
        ({"seq": 2**53}, "bad_request"),
        ({"create": False}, "not_found"),
    ],
)
def test_a_bad_send_stores_nothing(raw, channel, change, code):
    with fails(code):
        raw("send", **{"channel": channel, "alias": "ada", "texts": ["x"]} | change)
    with fails("not_found"):
        raw("describe", channel=channel)


def test_a_refused_ext_type_is_named_in_words_for_any_language(raw, channel):
    for value in (msgpack.ExtType(1, b""), msgpack.Timestamp(1)):
        with fails("bad_request", "an ext type of msgpack"):
            raw("send", channel=channel, alias="ada", texts=["x"], extras=[{"data": [value]}])


def test_missing_and_meaningless_arguments_are_named(raw, channel):
    with fails("bad_request", "send needs alias, texts"):
        raw("send", channel=channel)
    with fails("bad_request", "timeout"):
        raw("flush", channel=channel, alias="ada", key=b"k", seq=1, timeout=math.nan)
    with fails("bad_request", "XSUB"):
        raw("publish", channel=channel, alias="ada", texts=["x"])
    with fails("not_subscribed"):
        raw("attach", token="unheard-of", channels={channel: 0})


def test_pipelined_repeats_are_stored_once(raw, join, channel):
    send = {"channel": channel, "alias": "ada", "texts": ["x"], "key": b"k", "seq": 1}
    for ref in range(20):
        raw.dealer.send(msgpack.packb([1, ref, "send", send]))
    replies = [msgpack.unpackb(raw.dealer.recv()) for _ in range(20)]
    assert [(ref, result["id"]) for ref, _, result in replies] == [(n, 1) for n in range(20)]
    assert raw("send", **send | {"seq": 2})["id"] == 2
    with fails("key_conflict"):
        raw("send", **send)


def test_a_run_stores_only_the_next_publish(raw, join, channel):
    publisher = raw.socket(zmq.XPUB, "publish")
    assert publisher.recv() == b"\x01"
    run = {"channel": channel, "alias": "ada", "key": b"run"}
    publisher.send(b"\xc1 not a request")
    publisher.send_multipart([b"two", b"frames"])
    for seq in (1, 1, 3, 2, 3):
        publisher.send(msgpack.packb([1, 0, "publish", run | {"seq": seq, "texts": [str(seq)]}]))
    assert raw("flush", **run, seq=3, timeout=20) == {"stored": 3}
    assert raw("flush", **run, seq=4, timeout=0.01) == {"stored": 3}
    assert texts(join().pull(channel)) == ["1", "2", "3"]


def test_fan_out_and_replay_carry_the_same_bytes(raw, join, channel):
    subscriber, topic = raw.socket(zmq.SUB, "subscribe"), b"m" + channel.encode() + b"\0"
    subscriber.subscribe(topic)
    subscriber.subscribe(b"ptoken\0")
    assert subscriber.recv() == b"ptoken\0"
    ada = join("ada")
    ada.send_many(channel, ["a", "b"])
    batch = subscriber.recv().removeprefix(topic)
    assert is_intact(batch) and bodies(batch)[0][6] == ["a", "b"]
    assert raw("pull", channel=channel)["batches"] == raw("read", channel=channel, id=2) == batch
    ada.send(channel, "x" * 200_000)
    assert subscriber.recv() == topic + msgpack.packb(3)
