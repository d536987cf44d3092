"""The broker's side of shared limits, on a clock that the test moves."""

import os
from random import Random

import pytest

from hubbub_broker.clock import now_ms
from hubbub_broker.state import limits
from tests.harness import fails

LIMIT = {"channel": "c", "name": "model"}


def take(broker, permit=None, **terms):
    return broker("limit", **LIMIT | terms, permit=permit or os.urandom(8))


def test_a_window_slides_and_survives_a_restart(broker):
    take(broker, rate=3, per=60, cost=2)
    broker.wait(40)
    take(broker, rate=3, per=60)
    with fails("limited", "has used 3 of its 3"):
        take(broker.restart(), rate=3, per=60)
    broker.wait(21)
    take(broker.restart(), rate=3, per=60, cost=2)
    with fails("limited"):
        take(broker, rate=3, per=60)


def test_a_repeated_grant_counts_once_and_from_its_repeat(broker):
    take(broker, b"one", rate=1, per=60, concurrency=1)
    broker.wait(50)
    take(broker.restart(), b"one", rate=1, per=60, concurrency=1)
    broker("return_permit", **LIMIT, permit=b"one")
    broker.wait(50)
    with fails("limited", "has used 1 of its 1"):
        take(broker, rate=1, per=60, concurrency=1)


@pytest.mark.parametrize("event", ["pause", "excess", "other terms"])
def test_a_repeated_grant_is_granted_though_a_new_request_would_not_be(broker, event):
    terms = {"rate": 2, "per": 60, "concurrency": 2}
    take(broker, b"one", **terms)
    take(broker, b"two", **terms)
    if event == "pause":
        broker("pause", **LIMIT, seconds=60)
    elif event == "excess":
        broker("settle", **LIMIT, permit=b"two", estimate=1, cost=9, per=60)
    else:
        take(broker, concurrency=3)
    assert take(broker, b"one", **terms)["granted_at"]


@pytest.mark.parametrize("terms", [{"concurrency": 1, "rate": 9, "per": 60}, {"rate": 1, "per": 9}])
def test_a_repeat_does_not_confirm_room_that_has_gone_to_another(broker, terms):
    take(broker, b"one", **terms, lease=9)
    broker.wait(10)
    take(broker, **terms)
    with fails("limited"):
        take(broker, b"one", **terms)


def test_a_close_is_refused_while_a_place_is_held(broker):
    take(broker, b"one", rate=9, per=60, concurrency=1)
    with fails("in_use", "a place of the limit 'model'"):
        broker("close", channel="c")
    broker("return_permit", **LIMIT, permit=b"one")
    broker("close", channel="c")


def test_a_withdrawn_request_is_refused_if_it_arrives_late(broker):
    broker("return_permit", **LIMIT, permit=b"late", unused=True)
    with fails("bad_request", "withdrawn"):
        take(broker, b"late", concurrency=1)


def test_a_pause_survives_a_restart_and_a_lapsed_place_cannot_be_renewed(broker):
    take(broker, b"one", concurrency=5, lease=10)
    broker("pause", **LIMIT, seconds=60)
    broker.wait(30)
    with fails("limited", "paused"):
        take(broker.restart(), concurrency=5)
    with fails("lease_lost"):
        broker("renew_permit", **LIMIT, permit=b"one", lease=10)
    broker.wait(31)
    assert broker("limits", channel="c")["limits"] == []


def test_permits_are_bounded_and_those_that_are_over_make_room(broker, monkeypatch):
    monkeypatch.setattr(limits, "MAX_PERMITS", 1200)
    for number in range(1200):
        take(broker, name=f"user {number % 600}", rate=9, per=60)
    with fails("state_full", "1,200 permits"):
        take(broker, rate=9)
    broker.wait(61)
    take(broker, rate=9)
    assert broker.broker.store.get("c").state.table.entry_count == 2


@pytest.mark.parametrize("seed", range(5))
def test_grants_agree_with_a_plain_list_of_permits(broker, monkeypatch, seed):
    monkeypatch.setattr(limits, "_STEPS_AT_ONCE", 2)
    random, granted = Random(seed), []
    for step in range(300):
        broker._elapsed += random.choice([0, 0, 1, 3])
        now, name, cost = now_ms(), random.choice("ab"), random.randint(0, 4)
        own = [each for each in granted if each["name"] == name]
        if step % 60 == 59:
            broker.restart()
        if own and random.random() < 0.4:
            returned = random.choice(own[-4:])
            broker("return_permit", channel="c", name=name, permit=returned["permit"])
            returned["is_held"] = False
            continue
        used = sum(each["cost"] for each in own if now - each["at"] <= 10_000)
        held = sum(each["is_held"] and now - each["at"] < 15_000 for each in own)
        asked = {"name": name, "cost": cost, "permit": b"%d" % step}
        terms = asked | {"rate": 7, "per": 10, "concurrency": 3, "lease": 15}
        if used + cost <= 7 and held < 3:
            granted.append(asked | {"at": take(broker, **terms)["granted_at"], "is_held": True})
        else:
            with fails("limited"):
                take(broker, **terms)
    broker.wait(16)
    assert broker("limits", channel="c")["limits"] == []
    assert broker.broker.store.get("c").state.table.entry_count == 0


def test_a_held_place_keeps_a_channel_from_being_emptied(broker):
    broker.send("c", "hello")
    take(broker, b"one", rate=9, per=60, concurrency=1)
    assert not broker.restart()("open", channel="c", fresh=True)["cleared"]
    with fails("in_use", "'model' is held"):
        broker("reset", channel="c")
    broker("return_permit", **LIMIT, permit=b"one")
    assert broker("open", channel="c", fresh=True)["cleared"]
