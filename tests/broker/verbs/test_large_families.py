"""A `wait` on a pattern does a bounded amount of work on its members in each turn of the loop."""

import itertools
from collections import OrderedDict

import pytest

from hubbub_broker.channels import family_news
from hubbub_broker.core import broker as broker_module
from hubbub_broker.verbs import wait
from tests.broker.queues.test_long_work import calls_of, most_in_a_turn

NAMES = [f"run.{n}" for n in reversed(range(60))]
FAMILY = {"channels": {}, "patterns": {"run.*": "stored"}, "alias": "bo", "reader": b"r"}


@pytest.fixture
def rig(rig, home, monkeypatch):
    """Time passes as the clock is read, so a turn is a fixed amount of work."""
    rig.start(home)
    monkeypatch.setattr(broker_module, "monotonic", itertools.count(step=0.002).__next__)
    clock = itertools.count(step=0.001).__next__
    for module in (family_news, wait):
        monkeypatch.setattr(module, "monotonic", clock)
    monkeypatch.setattr(family_news, "_NAMES_AT_ONCE", 5)
    for name in sorted(NAMES):
        rig("open", channel=name)
    return rig


@pytest.mark.parametrize("look", ["first", "later"])
def test_members_are_put_in_order_a_slice_at_a_time(rig, monkeypatch, look):
    moved = []

    class Counting(OrderedDict):
        def move_to_end(self, name):
            moved.append(name)
            super().move_to_end(name)

    monkeypatch.setattr(family_news, "OrderedDict", Counting)
    if look == "later":
        rig("wait", **FAMILY)
    for name in NAMES:
        rig.send(name, "news")
        rig.wait(0.25)
    listed = calls_of(monkeypatch, family_news.FamilyNews, "look_again")
    answer, most = most_in_a_turn(rig, moved, "wait", **FAMILY, limit=1)
    assert most <= 12
    assert all(len(names) <= 5 for _, names in listed)
    assert moved[:60] == NAMES
    assert ([*answer], answer["*"]["remaining"]) == ([NAMES[0], "*"], 59)


def test_the_starts_of_members_are_checked_a_slice_at_a_time(rig, monkeypatch):
    monkeypatch.setattr(wait, "_MOST_MEMBERS", 5)
    checked = calls_of(monkeypatch, wait, "_checked")
    _, most = most_in_a_turn(rig, checked, "wait", **FAMILY, members=dict.fromkeys(NAMES, 0))
    assert most <= 12 < len(checked)


def test_closed_members_are_forgotten_a_few_at_a_time(rig):
    rig("wait", **FAMILY)
    changes, sizes = rig.broker.families._changes, []
    for name in NAMES:
        rig("close", channel=name)
        sizes.append(len(changes))
    assert sizes[-1] <= 5
    assert all(before - after <= 2 for before, after in itertools.pairwise(sizes))
