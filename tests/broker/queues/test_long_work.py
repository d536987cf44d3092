"""Requests about very many jobs do a bounded amount of work in each turn of the loop."""

import itertools

import pytest

from hubbub_broker.core import broker as broker_module
from hubbub_broker.queues import lineage, survey
from hubbub_broker.queues.group import Group
from hubbub_broker.verbs import endings, jobs

G = {"channel": "c", "group": "g"}


@pytest.fixture
def rig(rig, home, monkeypatch):
    """Time passes as the clock is read, so a turn is two slices of a fixed amount of work."""
    for module, step in ((broker_module, 0.002), (jobs, 0.001)):
        monkeypatch.setattr(module, "monotonic", itertools.count(step=step).__next__)
    return rig.start(home)


def most_in_a_turn(rig, work, verb, **arguments):
    """Return a request's result, and the most that `work` grew in one turn."""
    counts = [len(work)]
    rig.queue(verb, **arguments)
    counts.append(len(work))
    while rig.broker.has_put_off_work:
        rig.broker.go_on()
        counts.append(len(work))
    [(error, result)] = rig.drain()
    assert error is None
    return result, max(after - before for before, after in itertools.pairwise(counts))


def calls_of(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or function(*given))
    return calls


def send_children(rig, count, channel="c", parent=("a", 1)):
    extra = {"parent": {"channel": parent[0], "id": parent[1]}}
    return rig.send(channel, *["job"] * count, extras=[extra] * count)


@pytest.fixture
def tree(rig, monkeypatch):
    monkeypatch.setattr(lineage, "_JOBS_PER_SLICE", 20)
    rig.send("a", "root")
    send_children(rig, 300)
    send_children(rig, 1, "d", ("c", 300))


@pytest.mark.parametrize("work", ["looked at", "marked"])
def test_a_large_tree_is_cancelled_a_slice_at_a_time(rig, tree, monkeypatch, work):
    looked_at = calls_of(monkeypatch, jobs, "_is_held")
    done = rig.broker.lineage.cancelled if work == "marked" else looked_at
    result, most = most_in_a_turn(rig, done, "cancel", channel="a", id=1, tree=True)
    assert result["descendants"] == 301
    assert 0 < most <= 50
    assert rig("group", **G)["counts"]["cancelled"] == 300


def test_a_large_cancelled_tree_is_loaded_a_slice_at_a_time(rig, tree):
    rig("cancel", channel="a", id=1, tree=True)
    marked = rig.restart().broker.lineage.cancelled
    late = {"alias": "ada", "texts": ["job"], "extras": [{"parent": {"channel": "d", "id": 1}}]}
    _, most = most_in_a_turn(rig, marked, "send", channel="d", **late)
    assert most <= 50
    assert ("d", 2) in marked


def test_no_job_of_a_tree_is_handed_out_when_its_canceller_has_gone(rig, tree):
    rig.queue("cancel", channel="a", id=1, tree=True)
    rig.broker.abandon(rig.connection)
    assert ("d", 1) not in rig.broker.lineage.cancelled
    assert "token" not in rig("claim", channel="d", group="g")


def test_jobs_that_name_each_other_in_a_ring_are_cancelled_once(rig):
    rig.send("a", "one", "two")
    assert rig.broker.lineage.load()
    rig.broker.lineage.adopt({("a", 1): ("a", 2), ("a", 2): ("a", 1)})
    assert rig("cancel", channel="a", id=1, tree=True)["descendants"] == 1


@pytest.fixture
def crowded(rig, monkeypatch):
    """Jobs 1 to 200 are dead, 201 to 400 are held, and 401 to 600 wait. Returns those tokens."""
    monkeypatch.setattr(survey, "_SORTED_PER_SLICE", 20)
    monkeypatch.setattr(survey, "_DESCRIBED_PER_SLICE", 10)
    rig.send("c", *["job"] * 600)
    tokens = [rig("claim", **G)["token"] for _ in range(400)]
    for token in reversed(tokens[:200]):
        rig("nack", **G, token=token, outcome="failed", error="no")
    return tokens[200:]


def test_a_crowded_group_is_listed_a_slice_at_a_time(rig, crowded, monkeypatch):
    described, sorts = (calls_of(monkeypatch, survey, name) for name in ("describe", "_choose"))
    result, most = most_in_a_turn(rig, described, "group", **G, limit=10)
    assert most <= 20
    assert max(len(ids) for _, ids, _ in sorts) <= 30
    assert most_in_a_turn(rig, sorts, "group", **G, limit=10)[1] <= 6
    for state, first in (("dead", 191), ("held", 201), ("waiting", 401)):
        assert [job["id"] for job in result[state]] == [*range(first, first + 10)]
    assert result["dead"][0]["error"] == "no"


def test_status_signs_only_the_tokens_that_it_lists(rig, monkeypatch):
    rig.send("c", *["job"] * 150)
    for _ in range(150):
        rig("claim", **G, alias="bo")
    signed = calls_of(monkeypatch, Group, "token")
    assert len(rig("status", alias="bo")["channels"]["c"]["held"]) == len(signed) == 100


def test_a_close_has_the_holders_of_very_many_jobs_ask_about_them(rig, monkeypatch):
    monkeypatch.setattr(endings, "_MOST_TOLD", 5)
    rig.send("c", *["job"] * 20)
    tokens = [rig("claim", **G, alias=alias)["token"] for alias in ["bo", "cy"] * 10]
    for alias in ("bo", "cy"):
        rig.queue("lost", alias=alias, after=rig.broker.losses.after(None, None)["mark"], timeout=9)
    assert rig.drain() == []
    rig.queue("close", channel="c")
    told = [result for _, result in rig.drain() if "mark" in result]
    assert [(len(each["jobs"]), each["complete"]) for each in told] == [(1, False)] * 2
    assert "closed" in rig("holds", jobs=[["c", "g", tokens[0]]])["jobs"][0]["cause"]


def test_a_job_that_ends_while_its_group_is_listed_is_left_out(rig, crowded):
    rig.queue("group", **G, limit=3)
    for _ in range(3):
        rig.broker.go_on()
    rig.queue("ack", **G, token=crowded[0])
    [_, (_, result)] = rig.drain()
    assert [job["id"] for job in result["held"]] == [202, 203]
