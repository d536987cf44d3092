"""A broker that takes shortcuts cannot be told from one that does not, by its replies or files."""

import contextlib
import os
import random
from collections import Counter
from functools import partial
from pathlib import Path
from types import MappingProxyType

import msgpack
import pytest

from hubbub.wire import PROTOCOL
from hubbub_broker.core import broker as broker_module
from hubbub_broker.core.requests import SHORTCUTS, VERBS
from hubbub_broker.files.journal import Journal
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
    ("unarchive", {}),
    ("unarchive", {}),
    ("open", {"max_turns": 3}),
    ("open", {"max_turns": 0}),
    ("open", {"max_turns": 0}),
    ("reset", {"force": True, "purge": True}),
    ("who", {"verbose": True}),
    ("jobs", {"group": "g"}),
]


class Swarm:
    """Makes the requests of senders, readers and a worker, most of them in the usual form."""

    def __init__(self, rig, seed):
        self.rig, self.random = rig, random.Random(seed)
        self.heard = []
        self.seq = self.head = self.cursor = self.version = self.grant = 0
        self.token = None
        self.is_waiting = False
        rig.broker.gates = [self]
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


def outcome(home, seed, try_shortcut):
    """What a swarm hears and stores, if `try_shortcut` stands in for each verb's shortcut."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "urandom", random.Random(seed).randbytes)
        rig = Rig(patch).start(home, segment_bytes=1 << 16, presence_lease=10**9)
        stand_ins = {verb: partial(try_shortcut, verb) for verb in SHORTCUTS}
        patch.setattr(broker_module, "SHORTCUTS", stand_ins)
        swarm = Swarm(rig, seed)
        swarm.play()
        files = {}
        for path in Path("channels").glob("*/*"):
            # The shortcut for a claim stores as one record what the handler stores as two.
            is_jobs = path.name == "jobs"
            files[path] = Journal(rig.disk, str(path)).values if is_jobs else path.read_bytes()
        rig.kill()
    return swarm.heard, files


def test_shortcuts_give_the_same_replies_and_store_the_same_bytes(tmp_path):
    taken = Counter()

    def counting(verb, *arguments, **named):
        is_done = SHORTCUTS[verb](*arguments, **named)
        taken[verb] += is_done
        return is_done

    for seed in range(16):
        heard, files = outcome(tmp_path / f"short{seed}", seed, counting)
        expected, expected_files = outcome(tmp_path / f"long{seed}", seed, lambda *_, **__: False)
        for step, (got, wanted) in enumerate(zip(heard, expected, strict=False)):
            assert got == wanted, f"seed {seed}, step {step}"
        assert len(heard) == len(expected)
        assert files == expected_files
    assert min(taken[verb] for verb in SHORTCUTS) > 50, taken


def look_alikes(value):
    """Values of other types that code could take for this one, if it did not check."""
    match value:
        case bool():
            return [int(value)]
        case int():
            return [float(value), True]
        case float():
            return [True]
        case str():
            return [value.encode(), list(value)]
        case bytes():
            return [value.decode("latin-1"), list(value), memoryview(value)]
        case list():
            return [tuple(value)]
        case dict():
            return [MappingProxyType(value)]
    return [False]


def test_no_shortcut_takes_an_argument_of_the_wrong_type(tmp_path):
    taken, mistaken = set(), set()

    def probing(verb, *arguments, **named):
        for name, value in named.items():
            for other in look_alikes(value):
                if type(other) not in VERBS[verb].types[name]:
                    with contextlib.suppress(Exception):
                        if SHORTCUTS[verb](*arguments, **named | {name: other}):
                            mistaken.add((verb, name, type(other)))
        if is_done := SHORTCUTS[verb](*arguments, **named):
            taken.add(verb)
        return is_done

    for seed in range(3):
        outcome(tmp_path / str(seed), seed, probing)
    assert not mistaken
    assert taken == set(SHORTCUTS)


@pytest.mark.parametrize("protocol, ref", [(True, 1), (1.0, 1), (2, 1), (1, True), (1, "1")])
def test_no_shortcut_takes_a_wrong_protocol_or_ref(rig, tmp_path, protocol, ref):
    rig.start(tmp_path / "home")
    arguments = {"channel": "a", "alias": "ada", "texts": ["x"], "key": b"k"}
    rig.broker.receive(rig, msgpack.packb((PROTOCOL, 1, "send", arguments | {"seq": 1})))
    rig.drain()
    rig.broker.receive(rig, msgpack.packb((protocol, ref, "send", arguments | {"seq": 2})))
    [(error, _)] = rig.drain()
    assert error["code"] == ("protocol" if protocol == 2 else "bad_request")
