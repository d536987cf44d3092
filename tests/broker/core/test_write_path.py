"""A batch that is written at once cannot be told from a staged one, by any reply or file."""

import math
import os
import random
from pathlib import Path

import msgpack
import pytest

from hubbub import HubbubError
from hubbub.wire import PROTOCOL
from hubbub_broker.channels.channel import Channel
from hubbub_broker.channels.ledger import Ledger
from hubbub_broker.clock import now_ms
from hubbub_broker.verbs import send
from tests.broker.rig import Rig

CHANNELS = ["a"] * 9 + ["b", "A"]
EXTRAS = [
    {"data": {"n": [1, None]}},
    {"in_reply_to": 1},
    {"to": ["bob"], "mentions": ["nobody"]},
    {"human": True},
    {"kind": "topic"},
    {"in_reply_to": 10**6},
    {"colour": "red"},
    {"to": None},
    {"delay_ms": 100},
    {"delay_ms": 30_000},
]
ODD_VALUES = [None, -1, 0, True, 2**63, 1.5, float("nan"), "", "x" * 300, b"", b"x" * 300, [], {}]
SETTINGS = [
    ("archive", {}),
    ("archive", {"archived": False}),
    ("archive", {"archived": False}),
    ("open", {"max_turns": 3}),
    ("open", {"max_turns": 0}),
    ("open", {"max_turns": 0}),
    ("reset", {"force": True, "purge": True}),
    ("who", {"verbose": True}),
    ("group", {"group": "g"}),
    ("close", {"purge": True}),
]


class Swarm:
    """Makes the requests of senders, readers and a worker, most of them in the usual form."""

    def __init__(self, rig, seed):
        self.rig, self.random = rig, random.Random(seed)
        self.heard = []
        self.seq = self.head = self.cursor = self.version = self.grant = 0
        self.token = None
        self.is_waiting = False
        rig.broker.gates[:] = [self]
        rig.broker.presence.tokens["t"] = rig.gate

    def fan_out(self, prefix, body):
        self.heard.append((prefix, body))

    def tick(self, now):
        pass

    def request(self, verb, **arguments):
        if self.random.random() < 0.06:
            arguments[self.random.choice(sorted(arguments))] = self.random.choice(ODD_VALUES)
        self.rig.broker.receive(self.rig, msgpack.packb((PROTOCOL, 1, verb, arguments)))
        replies = self.rig.drain()
        self.heard.append((verb, replies))
        for _, result in replies:
            if isinstance(result, dict) and "a" in result:
                self.cursor = result["a"]["upto"]
        self.is_waiting = "t" in self.rig.broker.presence.listeners
        return replies[0][1] if replies else None

    def send(self):
        choice = self.random.choice
        texts = ["x" * choice([0, 5, 300, 5000])] * choice([1, 1, 1, 3])
        extras = choice([{}, {}, {"extras": [choice(EXTRAS)] * len(texts)}])
        self.seq += choice([1] * 9 + [0])
        alias = choice(["ada", "ada", "Ada", "bob"])
        keyed = {"key": b"k", "seq": self.seq}
        self.request("send", channel=choice(CHANNELS), alias=alias, texts=texts, **extras, **keyed)

    def read(self):
        reader = {"alias": "bob", "reader": self.random.choice([b"r"] * 20 + [b"newer"])}
        if self.is_waiting or self.random.random() < 0.3:
            self.cursor += 1
            self.request("commit", channel="a", cursor=self.cursor, **reader)
        else:
            cursors = {"channels": {"a": "stored"}, "commit": {"a": self.cursor}}
            self.request("wait", token="t", timeout=5.0, **cursors, **reader)

    def work(self):
        self.seq += self.random.choice([1] * 9 + [0])
        queue = {"channel": "a", "group": "g"}
        if self.token and self.random.random() < 0.05:
            self.request("nack", token=self.token, **queue)
        ack = {"ack": self.token} if self.token else {}
        claim = {"alias": "w", "lease": 30.0, "create": False, "key": b"w", "seq": self.seq}
        self.token = (self.request("claim", **queue, **claim, **ack) or {}).get("token")

    def share(self):
        choice = self.random.choice
        self.seq += choice([1] * 9 + [0])
        keyed = {"channel": choice(CHANNELS), "key": b"s", "seq": self.seq}
        held = {"names": choice([["x/y"]] * 15 + [["x"], ["./z", "x/"]]), "alias": "ada", **keyed}
        if (roll := self.random.random()) < 0.3:
            version = choice([self.version, self.version, None, 0])
            reply = self.request("put", name="n", value=b"\x01", if_version=version, **keyed)
            self.version = (reply or {}).get("version", self.version)
        elif roll < 0.6:
            reply = self.request("lock", lease=0.2, timeout=choice([0] * 30 + [9.0]), **held)
            self.grant = (reply or {}).get("token", self.grant)
        else:
            self.request("unlock", token=self.grant, **held)

    def meddle(self):
        verb, arguments = self.random.choice(SETTINGS)
        self.request(verb, channel="a", **arguments)
        self.rig.wait(self.random.choice([0, 0, 0.25, 40]))

    def play(self):
        acts = [self.send, self.read, self.work, self.share, self.meddle]
        for act in self.random.choices(acts, [10, 8, 8, 8, 1], k=650):
            act()


def outcome(home, seed, *, at_once):
    """What a swarm hears and stores, and how many batches were written at once."""
    appended = []
    append = Channel.note_appended
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hubbub_broker.verbs.wait.WORK_SECONDS", math.inf)  # so that pages are whole
        patch.setattr(os, "urandom", random.Random(seed).randbytes)
        patch.setattr(Channel, "note_appended", lambda *given: appended.append(1) or append(*given))
        rig = Rig(patch).start(home, segment_bytes=1 << 16, presence_lease=10**9)
        if not at_once:
            rig.broker.write = lambda channel, *batch: stage(rig.broker, channel, *batch)
        swarm = Swarm(rig, seed)
        swarm.play()
        files = {path: path.read_bytes() for path in Path("channels").glob("*/*")}
        rig.kill()
    return swarm.heard, files, len(appended)


def stage(broker, channel, *batch):
    broker.will_write(channel)
    return channel.stage(now_ms(), *batch)


@pytest.mark.parametrize("seed", range(8))
def test_both_ways_give_the_same_replies_and_store_the_same_bytes(tmp_path, seed):
    heard, files, appended = outcome(tmp_path / "at-once", seed, at_once=True)
    expected, expected_files, none = outcome(tmp_path / "staged", seed, at_once=False)
    for step, (got, wanted) in enumerate(zip(heard, expected, strict=True)):
        assert got == wanted, f"step {step}"
    assert files == expected_files
    assert (appended > 10, none) == (True, 0)


def test_a_fault_after_the_append_is_logged_and_stores_nothing_twice(
    rig, tmp_path, monkeypatch, caplog
):
    rig.start(tmp_path / "home").send("a", "first")
    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "record", lambda *_: 1 / 0)
        assert rig.send("a", "second", key="k") == 2
    assert "ZeroDivisionError" in caplog.text
    assert (rig.send("a", "second", key="k"), rig.send("a", "third")) == (2, 3)
    assert rig.read("a") == ({1: "first", 2: "second", 3: "third"}, [])


def test_a_handler_that_fails_after_the_append_says_so_and_is_not_run_again(
    rig, tmp_path, monkeypatch
):
    rig.start(tmp_path / "home").send("a", "first")
    with monkeypatch.context() as patch, pytest.raises(HubbubError) as caught:
        patch.setattr(send, "receipt", lambda *_: 1 / 0)
        rig.send("a", "second")
    assert caught.value.code == "internal"
    assert rig.read("a") == ({1: "first", 2: "second"}, [])


@pytest.mark.parametrize("protocol, ref", [(True, 1), (1.0, 1), (2, 1), (1, True), (1, "1")])
def test_a_wrong_protocol_or_ref_is_refused(rig, tmp_path, protocol, ref):
    rig.start(tmp_path / "home")
    arguments = {"channel": "a", "alias": "ada", "texts": ["x"], "key": b"k"}
    rig.broker.receive(rig, msgpack.packb((PROTOCOL, 1, "send", arguments | {"seq": 1})))
    rig.drain()
    rig.broker.receive(rig, msgpack.packb((protocol, ref, "send", arguments | {"seq": 2})))
    [(error, _)] = rig.drain()
    assert error["code"] == ("protocol" if protocol == 2 else "bad_request")
