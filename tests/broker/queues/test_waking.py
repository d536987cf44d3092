"""A parked claim is looked at again when something concerns it, and at no other time."""

from copy import copy
from time import monotonic

import msgpack
import pytest

from hubbub.wire import PROTOCOL
from hubbub_broker.channels.channel import Channel
from hubbub_broker.invitation import Invitation
from hubbub_broker.verbs import queues

QUEUE = {"channel": "q", "group": "g"}


@pytest.fixture
def rig(rig, tmp_path):
    return rig.start(tmp_path / "home")


@pytest.fixture
def looks(monkeypatch):
    """Grows by one each time that a claim looks for a job."""
    looks, take_job = [], queues.take_job
    monkeypatch.setattr(queues, "take_job", lambda *given: looks.append(1) or take_job(*given))
    return looks


def park(rig, count=1, **options):
    for _ in range(count):
        rig.queue("claim", timeout=20, **QUEUE | options)
    assert rig.drain() == []


def test_idle_claims_cost_nothing_and_one_job_wakes_one(rig, looks):
    rig.send("q", "held")
    rig("claim", lease=3600, **QUEUE)
    park(rig, 100)
    looks.clear()
    for _ in range(20):
        rig.broker.tick(monotonic())
    assert not looks
    rig.queue("send", channel="q", alias="ada", texts=["job"])
    assert ["token" in result for _, result in rig.drain()] == [False, True]
    assert len(looks) == 1


def test_a_claim_that_was_woken_for_nothing_still_gets_the_job_when_it_lapses(rig):
    park(rig, 2, lease=5, backoff=0)
    rig.queue("send", channel="q", alias="ada", texts=["job"])
    assert len(rig.drain()) == 2
    rig.wait(6)
    rig.broker.expire_parked(monotonic() + 6)
    assert [result["attempt"] for _, result in rig.drain()] == [2]


@pytest.mark.parametrize("cause", ["lease", "shortened lease", "delay", "backoff"])
def test_time_wakes_a_claim(rig, cause):
    rig.send("q", "job", extras=[{"delay_ms": 5000} if cause == "delay" else None])
    job = rig("claim", lease=5 if cause == "lease" else 3600, backoff=5, **QUEUE)
    park(rig, backoff=5 if cause == "backoff" else 0)
    if cause == "shortened lease":
        rig("extend", token=job["token"], lease=5, **QUEUE)
    elif cause == "backoff":
        rig("nack", token=job["token"], **QUEUE)
    latest = 6.25 if cause == "backoff" else 5
    assert 4 < rig.broker.parking.next_deadline - monotonic() <= latest
    rig.wait(latest)
    [(_, result)] = rig.drain()
    assert result["message"][0] == 1


@pytest.mark.parametrize(("verb", "code"), [("close", "closed"), ("archive", "archived")])
def test_the_end_of_a_channel_ends_every_claim(rig, verb, code):
    park(rig, 3)
    rig.queue(verb, channel="q")
    assert [error and error["code"] for error, _ in rig.drain()] == [None, code, code, code]


def test_a_claim_goes_on_waiting_after_a_reset(rig):
    park(rig, also=["other"])
    rig("reset", channel="other", force=True)
    rig.queue("send", channel="other", alias="ada", texts=["job"])
    assert rig.drain()[1][1]["channel"] == "other"


@pytest.mark.parametrize("is_parked", [True, False])
def test_a_claim_gets_no_job_once_it_is_undone(rig, is_parked):
    claim = {"key": b"w", "seq": 1}
    rig("claim", **QUEUE)
    if is_parked:
        park(rig, **claim)
    rig("unclaim", **QUEUE | claim)
    rig.queue("send", channel="q", alias="ada", texts=["job"])
    if not is_parked:
        rig.queue("claim", timeout=20, **QUEUE | claim)
    assert rig.drain()[1] == [None, {"caught_up": True}]
    assert rig("claim", **QUEUE)["attempt"] == 1


@pytest.mark.parametrize("event", ["job", "timeout", "close", "archive"])
def test_a_finish_that_waits_for_the_next_job_succeeds_whatever_comes(rig, event):
    rig.send("q", "first")
    finish = QUEUE | {"token": rig("claim", alias="w", **QUEUE)["token"], "alias": "w"}
    finish |= {"text": "done", "lease": 30, "timeout": 5}
    rig.queue("finish", **finish)
    assert rig.drain() == []
    assert rig.read("q")[0] == {1: "first", 2: "done"}
    if event == "timeout":
        rig.broker.expire_parked(monotonic() + 6)
    elif event == "job":
        rig.queue("send", channel="q", alias="ada", texts=["second"])
    else:
        rig.queue(event, channel="q")
    [result] = [result for error, result in rig.drain() if "reply" in result]
    assert (result["id"], result["reply"], "token" in result) == (1, 2, event == "job")
    if event == "job":
        assert result["message"][0] == 3
        assert rig("finish", **finish) == result  # as after a lost reply


def test_a_holder_hears_of_a_cancel_behind_a_namesake_who_may_not(rig):
    rig.send("q", "job")
    rig("claim", alias="w", **QUEUE)
    listen = {"alias": "w", "after": rig("lost", alias="w")["mark"], "timeout": 20}
    remote, scope = copy(rig), {right: ["other"] for right in ("read", "write", "work")}
    remote.invitation = Invitation.from_record(
        {"alias": "w", "family": False, "all": False, "human": False, **scope}
    )
    rig.broker.receive(remote, msgpack.packb((PROTOCOL, 2, "lost", listen)))
    rig.queue("lost", **listen)
    rig.queue("cancel", channel="q", id=1)
    [_, (_, heard)] = rig.drain()
    assert [job["id"] for job in heard["jobs"]] == [1]


def test_holders_are_told_to_check_when_a_snapshot_may_have_taken_their_jobs(rig):
    rig.queue("lost", alias="w", after=rig("lost", alias="w")["mark"], timeout=20)
    assert rig.drain() == []
    rig.broker.losses.note_unknown()
    assert [result["complete"] for _, result in rig.drain()] == [False]


def finish_and_wait(rig):
    token = rig("claim", **QUEUE)["token"]
    rig.queue("finish", token=token, alias="bo", lease=60, timeout=20, **QUEUE)
    assert rig.drain() == []


@pytest.mark.parametrize("verb", ["close", "reset", "archive"])
def test_a_finish_that_waits_for_a_job_gives_its_outcome_when_the_queue_goes(rig, verb):
    rig.send("q", "job")
    finish_and_wait(rig)
    rig.queue(verb, channel="q", **{"force": True} if verb == "reset" else {})
    [(refusal, _), answer] = rig.drain()
    assert (refusal, answer) == (None, [None, {"id": 1, "reply": 2}])


def test_a_finish_that_waits_for_a_job_gets_one_that_becomes_due(rig):
    rig.send("q", "job")
    finish_and_wait(rig)
    rig.queue("send", channel="q", alias="ada", texts=["later"], extras=[{"delay_ms": 5000}])
    assert len(rig.drain()) == 1
    rig.wait(6)
    rig.broker.expire_parked(monotonic() + 6)
    [(_, result)] = rig.drain()
    assert (result["reply"], result["message"][2]) == (2, "later")


def test_a_finish_that_had_to_pause_still_wakes_for_a_delayed_job(rig, monkeypatch):
    rig.send("q", "later", extras=[{"delay_ms": 5000}])
    rig.send("q", "job")
    token = rig("claim", **QUEUE)["token"]
    channel, load_queues = rig.broker.store.get("q"), Channel.load_queues
    channel.has_read_queues = False

    def take_a_slice_first(channel):
        monkeypatch.setattr(Channel, "load_queues", load_queues)
        channel.has_read_queues = True
        return False

    monkeypatch.setattr(Channel, "load_queues", take_a_slice_first)
    rig.queue("finish", token=token, alias="bo", lease=60, timeout=20, **QUEUE)
    assert rig.drain() == []
    rig.wait(6)
    rig.broker.expire_parked(monotonic() + 6)
    assert [result["message"][2] for _, result in rig.drain()] == ["later"]
