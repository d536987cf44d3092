"""Channels that close when they are idle, and what closed ones leave on the disk."""

import os
import time
from itertools import islice

import pytest

import hubbub
from hubbub_broker.channels import spent
from hubbub_broker.core import missed
from tests.broker.rig import DAY
from tests.harness import fails
from tests.support import until

LOCK = {"channel": "c", "names": ["a"], "alias": "ada", "lease": DAY}


@pytest.fixture
def broker(rig, tmp_path):
    return rig.start(tmp_path / "rig", channels={"task.*": {"expire_after": 600}})


def names(broker):
    found, page = [], {"more": True}
    while page["more"]:  # a page ends early on a busy machine
        page = broker("list", after=found[-1] if found else "")
        found += [each["name"] for each in page["channels"]]
    return found


def pass_minutes(broker, minutes):
    for _ in range(minutes):
        broker.wait(60)


def test_an_idle_channel_closes_and_use_puts_that_off(broker):
    assert broker("open", channel="c", expire_after=600)["expire_after"] == 600
    broker("open", channel="task.kept", expire_after=0)
    for name in ("task.1", "task.archived", "other"):
        broker.send(name, "hello")
    broker("archive", channel="task.archived")
    broker.wait()
    pass_minutes(broker, 9)
    broker("put", channel="c", name="k", value=b"\x01")
    broker.wait()
    assert "task.1" in names(broker)
    pass_minutes(broker, 9)
    assert names(broker) == ["c", "other", "task.archived", "task.kept"]
    pass_minutes(broker, 3)
    assert "c" not in names(broker)
    assert broker("send", channel="task.1", alias="ada", texts=[""])["id"] == 2
    assert len(os.listdir("trash")) == 2
    broker("archive", channel="task.archived", archived=False)
    pass_minutes(broker, 9)
    assert "task.archived" in names(broker)


def test_looking_at_all_channels_keeps_none_open(broker):
    broker("open", channel="c", expire_after=3600)
    broker.send("c", "@bob hello", extras=[{"to": ["bob"]}])
    for _ in range(6):
        assert broker("news", alias="bob")["channels"]
        broker("channel_stats")
        broker("members", pattern="*", since="1d")
        pass_minutes(broker, 12)
    assert names(broker) == []


def test_a_use_just_before_a_crash_counts(broker):
    broker("put", channel="task.1", name="k", value=b"\x01")
    pass_minutes(broker, 9)
    broker("get", channel="task.1", name="k")
    pass_minutes(broker.restart(), 9)
    assert names(broker) == ["task.1"]


@pytest.mark.parametrize("end", ["reply", "cancel", "ack"])
@pytest.mark.parametrize(
    "extra",
    [
        {"delay_ms": 1000},
        {"order_key": "k"},
        {"parent": {"channel": "plans", "id": 1}},
        {"ask": True},
        {"ask": True, "to": ["bob"]},
    ],
    ids=str,
)
def test_what_is_plainly_a_job_waits_for_its_first_worker(broker, extra, end):
    broker.send("plans", "plan")
    broker.send("task.1", "job", extras=[extra])
    broker.send("task.1", "is anyone there?", extras=[{"in_reply_to": 1}])
    for _ in range(5):
        broker.send("task.1", "chat" * 10_000, alias="cy")
    pass_minutes(broker, 25)
    pass_minutes(broker.restart(), 25)
    assert "task.1" in names(broker)
    if end == "reply":
        broker.send("task.1", "done", alias="bob", extras=[{"in_reply_to": 1}])
    elif end == "cancel":
        broker("cancel", channel="task.1", id=1)
    else:
        while token := broker("claim", channel="task.1", group="g", alias="bob").get("token"):
            broker("ack", channel="task.1", group="g", token=token)
    pass_minutes(broker, 13)
    assert "task.1" not in names(broker)


def test_a_conversation_closes_even_with_a_question_left_open(broker):
    broker.send("task.1", "hello", alias="bob")
    broker.send("task.1", "for you", extras=[{"to": ["cy"]}])
    broker.send("task.1", "ship it?", extras=[{"ask": True, "to": ["bob"]}])
    broker.send("task.1", "may I?", extras=[{"ask": True, "to_human": True}])
    pass_minutes(broker, 13)
    assert names(broker) == []


@pytest.mark.parametrize("worker", [{"alias": "bob"}, {"max_attempts": 2}], ids=str)
def test_plain_jobs_keep_a_queue_whose_workers_have_not_come_back_since_a_reset(broker, worker):
    broker("claim", channel="task.1", group="g", **worker)
    broker("reset", channel="task.1", force=True)
    id = broker.send("task.1", "job")
    pass_minutes(broker.restart(), 25)
    assert names(broker) == ["task.1"]
    broker("cancel", channel="task.1", id=id)
    pass_minutes(broker, 13)
    assert names(broker) == []


def test_the_idle_time_runs_on_through_restarts_and_out_of_memory(broker):
    broker("open", channel="c", expire_after=3600)
    broker.wait()
    for _ in range(5):
        pass_minutes(broker, 11)
        broker.stop()
        assert names(broker.restart()) == ["c"]
    broker.stop()
    broker._elapsed += DAY
    broker.restart().wait()
    assert names(broker) == ["c"]  # its listeners may be about to come back
    broker.wait(40)
    assert names(broker) == []


@pytest.mark.parametrize("work", ["lock", "permit", "waiting", "held", "delayed"])
def test_unfinished_work_keeps_a_channel(broker, work):
    broker("open", channel="c", expire_after=60)
    if work == "lock":
        broker("lock", **LOCK)
    elif work == "permit":
        broker("limit", channel="c", name="n", permit=b"1", rate=1, per=DAY)
    else:
        broker.send("c", "job")
        job = broker("claim", channel="c", group="g", lease=DAY if work != "waiting" else 1)
        if work == "delayed":
            broker("nack", channel="c", group="g", token=job["token"], delay=DAY)
    pass_minutes(broker, 5)
    pass_minutes(broker.restart(), 5)
    assert names(broker) == ["c"]
    if work in ("lock", "permit"):
        broker.wait(DAY)
    else:
        broker("cancel", channel="c", id=1)
    pass_minutes(broker, 3)
    assert names(broker) == []


def test_a_listener_keeps_a_channel_but_one_on_a_pattern_forgets_it(home, connect):
    home.mkdir(exist_ok=True)
    (home / "broker.toml").write_text(
        'presence_lease = 3\n[channels."task.*"]\nexpire_after = "1s"'
    )
    hub, monitor = connect("ada"), connect("monitor")
    with monitor.subscribe("task.*") as family, hub.subscribe("task.heard", lurk=True):
        for name in ("task.heard", "task.1", "task.2", "task.last"):
            hub.open(name, expire_after=0 if name == "task.last" else None)
            hub.send(name, "done")
            family.recv(timeout=30)

        def has_forgotten():
            with pytest.raises(hubbub.Timeout):
                family.recv(timeout=0.05)
            return family.cursors.keys() == {"task.heard", "task.last"}

        until(has_forgotten)
        assert len(hub.list()) == 2
    until(lambda: len(hub.list()) == 1)


def test_close_takes_a_pattern_and_skips_what_is_in_use(connect, cli):
    ada, bob = connect("ada"), connect("bob")
    for name in ("run.1", "run.2.a", "runner"):
        ada.send(name, "hello")
    bob.lock("run.3", "file")
    bob.open("run.4")
    bob.archive("run.4")
    result = ada.close_channel("run.*", purge=True)
    assert result["closed"] == ["run.1", "run.2.a"]
    assert result["skipped"] == [
        {"name": "run.3", "reason": "in_use"},
        {"name": "run.4", "reason": "archived"},
    ]
    assert cli("close", "run.*", "--force")["closed"] == ["run.3", "run.4"]
    assert [each["name"] for each in ada.list()] == ["runner"]
    with fails("bad_name", "pattern"):
        ada.close_channel("run*")


def age_files(home):
    long_ago = time.time() - 3700
    for path in [*home.glob("retired/*"), *home.glob("send-keys/*")]:
        os.utime(path, (long_ago, long_ago))


def test_purged_channels_leave_no_file_of_their_own_and_reuse_no_id(broker):
    purged = [f"gone.{number}.".ljust(200, "x") for number in range(200)]
    for last_id in (1, 2):
        for name in purged:
            sent = broker("send", channel=name, alias="ada", texts=[""], key=f"{last_id}")
            assert sent["id"] == last_id
        for name in purged:
            broker("close", channel=name, purge=True, key=name.encode()[:16], seq=last_id)
        age_files(broker.home)
        broker.wait(3700)
        assert os.listdir("retired") == os.listdir("send-keys") == []
        for path in ("retired", "send-keys", "channels", "ceilings", "outcomes"):
            assert os.stat(path).st_size <= 32 << 10, path
        broker.reboot()
        broker.restart()
    assert sum(path.stat().st_size for path in broker.home.glob("retired-packed/*")) < 200 * 100
    assert broker("closed", channels=purged[:1])["channels"] == {purged[0]: [0, 2]}


def test_a_packed_name_still_tells_a_reader_what_it_missed(broker):
    broker.send("c", "read", "unread")
    broker("commit", channel="c", alias="bob", cursor=1)
    broker("close", channel="c")
    age_files(broker.home)
    broker.restart()
    assert os.listdir("retired") == []
    assert broker("closed", channels=["c"], alias="bob")["channels"] == {"c": [1, 2]}
    assert broker.read("c", since=1) == ({}, [(2, 2, "closed")])


def test_a_name_that_is_closed_again_while_it_is_being_packed_keeps_its_newer_ids(broker):
    for steps in range(4):
        broker.send("c", "old")
        broker("close", channel="c")
        age_files(broker.home)
        packing = spent.pack_old_ids(broker.disk)
        list(islice(packing, steps))
        last_id = broker.send("c", "new")
        broker("close", channel="c")
        list(packing)
        assert broker.broker.store.spent_upto("c") == last_id


def test_a_packed_name_keeps_and_moves_its_cursors(broker):
    broker.send("c", "one", "two")
    broker("commit", channel="c", alias="bob", cursor=2)
    broker("members", pattern="*", since="stored", alias="cy")
    broker("close", channel="c")
    age_files(broker.home)
    broker.restart()
    assert broker("pull", channel="c", since="stored", alias="bob")["since"] == 2
    assert broker("members", pattern="*", since="stored", alias="cy")["closed"] == {"c": [0, 2]}
    assert broker("commit", channel="c", alias="cy", cursor=9) == {"cursor": 2}
    broker.restart()
    assert "closed" not in broker("members", pattern="*", since="stored", alias="cy")
    assert broker.send("c", "three") == 3


def test_only_the_newest_missed_closes_are_kept(broker, monkeypatch):
    monkeypatch.setattr(missed, "MAX_MISSED", 2)
    broker("members", pattern="*", since="stored", alias="cy")
    for name in "cab":
        broker.send(name, "unread")
        broker("close", channel=name)
    broker.restart()
    assert [*broker("members", pattern="*", since="stored", alias="cy")["closed"]] == ["a", "b"]


def test_a_commit_for_a_member_is_never_taken_for_a_path(broker):
    broker.send("c", "one")
    broker("close", channel="c")
    with fails("bad_request", "commit maps names"):
        broker("wait", channels={}, patterns={"*": "stored"}, alias="bob", commit={"./c": 1})
