import math
import pickle
import time

import pytest

import hubbub
from tests.harness import fails, numbers, texts

AWKWARD = "\"double\" 'single' `ticks` $(x)\r\n\0\u2028 👩‍👩‍👧 e\u0301 \x1b[31m\n"


def test_a_message_comes_back_as_it_was_sent(agent, channel):
    ada = agent("Ada")
    data = {"files": [1, -2.5, None, True], "raw": b"\0\xff", "big": 2**64 - 1, "inf": math.inf}
    before = int(time.time() * 1000)
    first = ada.send(channel, "plain")
    second = ada.send(
        channel, AWKWARD, data=data, in_reply_to=1, to="bob", summary="s", done=True, human=True
    )
    assert (first.id, second.id, second.channel) == (1, 2, channel)

    plain, full = ada.pull(channel, since=0).messages
    assert before <= plain.ts <= full.ts <= time.time() * 1000 + 1
    common = {"channel": channel, "from": "Ada", "kind": "message"}
    assert plain.to_dict() == common | {"id": 1, "text": "plain", "ts": plain.ts}
    assert (plain.data, plain.to, plain.in_reply_to, plain.done) == (None, [], None, False)
    assert (full.text, full.data, full.in_reply_to, full.to) == (AWKWARD, data, 1, ["bob"])
    assert (full.summary, full.done, full.human) == ("s", True, True)
    assert list(full.to_dict()).index("summary") < list(full.to_dict()).index("text")
    assert ada.read(channel, 2) == full


@pytest.mark.parametrize("data", [0, False, "", b"", [], {}])
def test_empty_data_is_still_data(join, channel, data):
    ada = join("ada")
    stored = ada.read(channel, ada.send(channel, data=data).id).data
    assert (stored, type(stored)) == (data, type(data))


def test_a_batch_gets_consecutive_ids(agent, channel):
    ada = agent("ada")
    ada.send(channel, "first")
    receipt = ada.send_many(channel, iter(["a", "@bob", "c"]), data=[None, 1, 2])
    assert (receipt.id, list(receipt.ids)) == (2, [2, 3, 4])
    rows = [(m.id, m.text, m.data, m.mentions) for m in ada.pull(channel, since=1).messages]
    assert rows == [(2, "a", None, []), (3, "@bob", 1, ["bob"]), (4, "c", 2, [])]


@pytest.mark.parametrize(
    ("batch", "data"),
    [
        (["a", 5], None),
        (["a", "\ud800"], None),
        (["a", "b"], [1, {2: 3}]),
        (["a", "b"], [1]),
        (["a", "b"], {"x": 1, "y": 2}),
        ("ab", None),
        ([], None),
    ],
)
def test_a_bad_batch_stores_nothing(join, channel, batch, data):
    ada = join("ada")
    with fails("bad_request"):
        ada.send_many(channel, batch, data=data)
    assert ada.send(channel, "next").id == 1


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        ({"text": b"bytes"}, "bad_request", "not bytes"),
        ({"text": None}, "bad_request", "not NoneType"),
        ({"text": "\udc80"}, "bad_request", "valid Unicode"),
        ({"data": {1: 2}}, "bad_request", "keys in data"),
        ({"data": [{"a", "b"}]}, "bad_request", "type set"),
        ({"data": 2**64}, "bad_request", "cannot encode"),
        ({"in_reply_to": "1"}, "bad_request", "in_reply_to must be int"),
        ({"in_reply_to": True}, "bad_request", "in_reply_to must be int"),
        ({"in_reply_to": 1}, "not_found", "no channel"),
        ({"to": [1]}, "bad_request", "must list aliases"),
        ({"to": ["a\nb"]}, "bad_name", "printable"),
        ({"summary": 5}, "bad_request", "summary must be str"),
        ({"key": ""}, "bad_request", "a key has 1 to 256"),
        ({"key": 5}, "bad_request", "key must be"),
        ({"if_last": -1}, "bad_request", "if_last"),
        ({"if_last": 0, "max_bytes": 0}, "bad_request", "max_bytes"),
    ],
)
def test_a_bad_send_names_its_cause_and_creates_nothing(join, channel, arguments, code, cause):
    ada = join("ada")
    with fails(code, cause):
        ada.send(channel, **arguments)
    assert channel not in [each["name"] for each in ada.list()]
    assert ada.send(channel, "next").id == 1


def test_a_client_without_an_alias_reads_but_does_not_write(agent, channel):
    agent("ada").send(channel, "hello")
    reader = agent()
    assert texts(reader.pull(channel)) == texts(reader.pull(channel)) == ["hello"]
    for write in (reader.send, reader.publish):
        with fails("no_identity"):
            write(channel, "who am I?")


def test_a_closed_client_refuses_every_call(agent, channel):
    ada = agent("ada")
    ada.close()
    ada.close()
    for verb in (ada.send, ada.publish, ada.pull, ada.wait, ada.subscribe, ada.who):
        with fails("client_closed"):
            verb(channel)


def test_errors_and_results_cross_processes(join, channel):
    join("bob").send_many(channel, numbers(2))
    with fails("unread", kind=hubbub.Unread) as caught:
        join("ada").send(channel, "crossed", if_last=0)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.code, str(copy), texts(copy.page)) == ("unread", str(caught.value), ["0", "1"])
