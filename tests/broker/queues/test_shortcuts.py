"""Workers and askers hear the same with the job path's shortcuts as without them."""

import math
import os
import random
from collections import Counter
from itertools import count

import msgpack
import pytest

from hubbub.wire import PROTOCOL
from hubbub_broker.channels.channel import Channel
from hubbub_broker.core.broker import Broker
from hubbub_broker.verbs import queues
from tests.broker.rig import Rig

EXTRAS = [{}] * 4 + [{"order_key": "a"}] * 4
EXTRAS += [{"order_key": "b"}, {"delay_ms": 400}, {"about": 1}]


class Swarm(Rig):
    """Plays askers, and workers of two groups who wait for their jobs."""

    extras = EXTRAS

    def __init__(self, patch, seed):
        super().__init__(patch)
        self.random, self.refs = random.Random(seed), count(1)
        self.heard, self.claims, self.held = [], {}, []

    def reply(self, ref, error, result):
        result = msgpack.unpackb(msgpack.packb(result))
        self.heard[-1][ref] = error, result
        if (group := self.claims.pop(ref, None)) and result and "token" in result:
            self.held.append({"group": group, "token": result["token"]})
        return True

    def request(self, verb, **arguments):
        ref = next(self.refs)
        if "lease" in arguments:
            self.claims[ref] = arguments["group"]
        self.broker.receive(
            self, msgpack.packb((PROTOCOL, ref, verb, {"channel": "q"} | arguments))
        )

    def ask(self):
        self.request("ask", alias="ada", text="?", extra=self.random.choice(self.extras), timeout=9)

    def claim(self):
        if len(self.claims) < 8:
            choice = self.random.choice
            worker = {"alias": choice(["w1", "w2"]), "group": choice("gggh"), "create": False}
            self.request("claim", lease=choice([1, 60]), timeout=20, **worker)

    def end_job(self):
        if not self.held:
            return
        job = self.held.pop(self.random.randrange(len(self.held)))
        verb, more = self.random.choice(
            [("finish", {"alias": "w1"})] * 3
            + [("finish", {"alias": "w2", "lease": 60, "timeout": 20})] * 3
            + [("ack", {}), ("nack", {}), ("nack", {"outcome": "failed"})]
        )
        self.request(verb, **job, **more)

    def meddle(self):
        if (roll := self.random.random()) < 0.5:
            self.wait(self.random.choice([0.5, 2]))
        elif roll < 0.8:
            self.request("cancel", id=max(self.broker.store.get("q").head - 1, 1))
        else:
            self.request("archive")
            self.drain()
            self.request("archive", archived=False)

    def play(self, after_each_step=lambda: None):
        self.heard.append({})
        for group in "gh":
            self.request("claim", group=group, backoff=0)
        acts = [self.ask, self.claim, self.end_job, self.meddle]
        for act in self.random.choices(acts, [3, 6, 8, 1], k=600):
            self.heard.append({})
            act()
            self.drain()
            after_each_step()
        return self.heard


def heard_by_swarm(home, seed, *, has_shortcuts):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "urandom", random.Random(seed).randbytes)
        patch.setattr("hubbub_broker.core.broker._SLICE_SECONDS", math.inf)  # for a fixed order
        if not has_shortcuts:
            patch.setattr(queues, "still_waits", lambda *_: False)
            patch.setattr(queues, "ClaimLine", tuple)  # so that a reply wakes claims too
            patch.setattr(Broker, "answer_askers", lambda _: None)
            patch.setattr(Channel, "kept_after", lambda *_: None)
        swarm = Swarm(patch, seed).start(home)
        try:
            return swarm.play()
        finally:
            swarm.kill()


@pytest.mark.parametrize("seed", range(6))
def test_each_request_gets_the_same_answer_at_the_same_step(tmp_path, seed):
    heard = heard_by_swarm(tmp_path / "quick", seed, has_shortcuts=True)
    expected = heard_by_swarm(tmp_path / "general", seed, has_shortcuts=False)
    for step, (got, wanted) in enumerate(zip(heard, expected, strict=True)):
        assert got == wanted, f"step {step}"
    fields = Counter(name for step in heard for _, result in step.values() for name in result or ())
    assert min(fields["token"], fields["reply"]) > 50


@pytest.mark.parametrize("seed", range(6))
def test_no_claim_sleeps_while_a_job_waits_for_it(tmp_path, monkeypatch, seed):
    """Addressees make claims leave the line, so here the order of the answers is left open."""
    swarm = Swarm(monkeypatch, seed).start(tmp_path / "home")
    swarm.extras = [*EXTRAS, {"to": ["w1"]}, {"to": ["w2"], "order_key": "a"}]

    def look_again():
        waiting = set(swarm.claims)
        for request in [*swarm.broker.parking.requests]:
            if request.number and request.ref in waiting:
                swarm.broker.run_again(request)
        swarm.drain()
        assert set(swarm.claims) == waiting

    try:
        swarm.play(look_again)
    finally:
        swarm.kill()
