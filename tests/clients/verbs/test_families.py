"""Patterns in `subscribe`, `wait`, `pull`, `tail` and `list`."""

import json
import os

import pytest

import hubbub
from tests.harness import fails, in_thread, receive, texts
from tests.support import DEADLINE, end_broker, kill_broker, until


def places(messages):
    return [(each.channel, each.id) for each in getattr(messages, "messages", messages)]


def is_quiet(subscription):
    with pytest.raises(hubbub.Timeout):
        subscription.recv(timeout=0)
    return True


def test_a_subscription_gets_members_old_and_new_and_nothing_else(agent, channel):
    ada, bo = agent("ada"), agent("bo")
    ada.send(f"{channel}.old", "before")
    with bo.subscribe(f"#{channel.upper()}.*") as subscription:
        for name in (channel, f"{channel}x.a", f"{channel}.old", f"{channel}.new.deep"):
            ada.send(name, name)
        bo.send(f"{channel}.mine", "own")
        ada.send(f"{channel}.large", "x" * 200_000)
        expected = [(f"{channel}.old", 2), (f"{channel}.new.deep", 1), (f"{channel}.large", 1)]
        assert places(receive(subscription, 3)) == expected
        assert is_quiet(subscription) and subscription.cursors == dict(expected)


def test_an_empty_family_is_no_error_and_is_not_created(agent, channel):
    hub, pattern = agent("ada"), f"{channel}.*"
    page = hub.pull(pattern)
    assert (page.messages, page.cursors, page.cursor) == ([], {}, 0)
    assert page.warning == f"no channel matches {pattern!r}"
    assert hub.wait(pattern, timeout=0).timed_out
    with hub.subscribe(pattern) as subscription:
        assert is_quiet(subscription) and subscription.cursor == 0
    assert hub.list(pattern) == []


def test_names_and_overlapping_patterns_give_each_message_once(transport, connect):
    ada, bo = connect("ada"), connect("bo")
    names = ["a.b.c", "a.b.d", "a.e", "f"]
    for name in names:
        ada.send(name, "old")
    since = {"*": "now", "a.*": 0, "a.b.*": "now", "a.b.c": 0}
    with bo.subscribe(["a.b.*", "*", "a.*", "a.b.c"], since=since) as subscription:
        assert sorted(places(receive(subscription, 2))) == [("a.b.c", 1), ("a.e", 1)]
        assert [ada.send(name, "new").recipients for name in names] == [1] * 4
        assert ada.send("g", "hello", to="bo").warning is None
        assert places(receive(subscription, 5)) == [*((name, 2) for name in names), ("g", 1)]
        assert is_quiet(subscription)


@pytest.mark.parametrize("since", ["now", "stored"])
def test_a_channel_made_while_a_subscriber_was_cut_off_is_read_whole(
    transport, connect, home, since
):
    ada, bo = connect("ada"), connect("bo")
    with bo.subscribe("run.*", since=since) as subscription:
        ada.send("run.a", "seen")
        assert texts(receive(subscription, 1)) == ["seen"]
        kill_broker(home)
        ada.send_many("run.b", ["first", "second"])
        ada.send("run.a", "more")
        found = sorted(places(receive(subscription, 3)))
        assert found == [("run.a", 2), ("run.b", 1), ("run.b", 2)] and is_quiet(subscription)


def test_first_messages_that_fan_out_dropped_are_found(transport, connect):
    ada, bo = connect("ada"), connect("bo")
    with bo.subscribe("run.*") as subscription:
        for _ in range(300):  # more than a gate keeps for a subscriber that is not reading
            ada.send("run.loud", "x" * 60_000)
        ada.send("run.quiet", "only")
        assert ("run.quiet", 1) in places(receive(subscription, 301))


def test_a_subscription_outlives_its_members(connect):
    ada, bo = connect("ada"), connect("bo")
    with bo.subscribe(["run.*", "run.named", "other"]) as subscription:
        ada.close_channel("other")
        assert is_quiet(subscription)
        ada.send("other", "a channel that was named is not followed anew")
        for id in (1, 2, 3):
            for name in ("run.a", "run.named"):
                ada.send(name, "hello")
                assert places(receive(subscription, 1)) == [(name, id)]
                ada.close_channel(name)
                assert is_quiet(subscription)
        assert subscription.gaps == []


def test_stored_cursors_are_each_channels_own(agent, channel):
    ada, bo, pattern = agent("ada"), agent("bo"), f"{channel}.*"
    a, b, c = (f"{channel}.{name}" for name in "abc")
    ada.send(a, "read by name")
    bo.pull(a)
    ada.send(b, "pulled")
    bo.send(b, "own")
    page = bo.pull(pattern)
    assert (texts(page), page.cursors, page.remaining) == (["pulled"], {a: 1, b: 2}, 0)
    ada.send(c, "awaited")
    assert texts(bo.wait(pattern)) == ["awaited"]
    with bo.subscribe(pattern, since="stored") as subscription:
        ada.send(f"{channel}.d", "followed")
        ada.send(a, "followed too")
        assert texts(receive(subscription, 2)) == ["followed", "followed too"]
    assert agent("bo").pull([a, b, c, f"{channel}.d"]).messages == []


def test_cursors_of_a_page_resume_it_and_new_channels_start_at_0(join, channel):
    ada, bo, pattern = join("ada"), join("bo"), f"{channel}.*"
    ada.send(f"{channel}.a", "old")
    assert texts(bo.pull(pattern, since="1h")) == ["old"]
    cursors = bo.wait(pattern, since="now", timeout=0).cursors
    ada.send(f"{channel}.b", "new")
    assert (
        texts(bo.pull(pattern, since=cursors)) == texts(bo.wait(pattern, since=cursors)) == ["new"]
    )
    with bo.subscribe(pattern, since=cursors) as subscription:
        assert texts(receive(subscription, 1)) == ["new"]
    assert texts(bo.pull(pattern)) == ["old", "new"]  # none of that moved a stored cursor


def test_a_wait_is_present_in_every_member_and_rides_out_a_crash(transport, connect, home):
    ada, bo = connect("ada"), connect("bo")
    ada.open("run.a")
    ada.open("other")
    page = in_thread(bo.wait, "run.*", for_me=True, timeout=None)
    until(lambda: ada.who("run.a")["subscribers"] == ["bo"])
    assert [each["channel"] for each in ada.who()["channels"]] == ["run.a"]
    assert ada.send("run.b", "chatter").recipients == 1
    assert ada.send("other", "elsewhere").recipients == 0
    kill_broker(home)
    ada.send("run.c", "for you", to="bo")
    assert (texts(page()), page().for_me) == (["chatter", "for you"], [1])
    until(lambda: ada.who()["channels"] == [])


def test_a_wait_that_times_out_moves_past_own_messages_only(join, channel):
    ada, bo, pattern = join("ada"), join("bo"), f"{channel}.*"
    bo.send(f"{channel}.a", "own")
    assert bo.wait(pattern, timeout=0).cursors == {f"{channel}.a": 1}
    ada.send(f"{channel}.b", "chatter")
    page = bo.wait(pattern, for_me=True, timeout=0)
    assert (page.timed_out, page.remaining) == (True, 1)
    assert texts(bo.wait(pattern, timeout=0)) == ["chatter"]


def test_a_newer_reader_of_a_pattern_takes_over(join, channel):
    ada, pattern = join("ada"), f"{channel}.*"
    older = in_thread(join("bo").wait, pattern, timeout=None)
    until(lambda: ada.who(f"{channel}.a")["count"])
    with join("bo").subscribe(pattern, since="stored") as newer:
        with fails("superseded", repr(pattern)):
            older()
        ada.send(f"{channel}.a", "hello")
        assert texts(receive(newer, 1)) == ["hello"]


def test_a_busy_member_does_not_fill_every_page(join, channel):
    ada = join("ada")
    ada.send_many(f"{channel}.busy", ["noise"] * 100)
    ada.send(f"{channel}.calm", "signal")
    assert "signal" in texts(join("bo").pull(f"{channel}.*", limit=2))


def test_a_member_that_cannot_be_read_does_not_hide_the_others(connect, home):
    ada = connect("ada")
    for name in ("run.bad", "run.good"):
        ada.send(name, name)
    end_broker(home)
    meta = home / "channels/run.bad/meta"
    meta.unlink()
    meta.mkdir()
    for read in (connect().pull, connect().wait):
        page = read("run.*")
        assert texts(page) == ["run.good"] and "'run.bad'" in page.warning


@pytest.mark.parametrize("pattern", ["run*", "*.a", "a.*.b", ".*", "a..*", "**", "a b.*"])
def test_a_bad_pattern_is_refused(join, pattern):
    hub = join("ada")
    for verb in (hub.pull, hub.wait, hub.subscribe, hub.list):
        with fails("bad_name", "pattern"):
            verb(pattern)


def test_since_may_name_only_what_is_read(join):
    for name in ("other.a", "other.*", "run"):
        with fails("bad_request", "not among"):
            join().pull("run.*", since={name: 0})


def test_the_command_line(cli, connect):
    ada = connect("ada")
    for name in ("run", "run.a", "run.b", "runs"):
        ada.send_many(name, ["one", "two"])
    assert [each["name"] for each in cli("list", "run.*")["channels"]] == ["run.a", "run.b"]
    assert cli("pull", "run.*", "--as", "bo")["cursors"] == {"run.a": 2, "run.b": 2}
    tail = cli.start("tail", "run.*", "--last", 1)
    lines = [json.loads(tail.stdout.readline()) for _ in range(2)]
    ada.send("run.c", "new")
    lines.append(json.loads(tail.stdout.readline()))
    found = [(line["channel"], line["id"]) for line in lines]
    assert found == [("run.a", 2), ("run.b", 2), ("run.c", 1)]
    waited = cli.start("wait", "run.*", "--as", "bo", "--pretty").communicate(timeout=DEADLINE)[0]
    assert "run.c" in waited and "run.a" not in waited
    whole = cli.start("tail", "*", "--from-start", "--no-follow").communicate(timeout=DEADLINE)[0]
    assert len(whole.splitlines()) == 9


def test_a_family_far_larger_than_a_listener_could_name(cli, connect, home):
    """The channels are empty folders at first, which is the quickest way to have so many."""
    ada, names = connect("ada"), [f"run.{number:04}" for number in range(3200)]
    ada.open("other")
    end_broker(home)
    for name in names:
        os.mkdir(home / "channels" / name)
    with connect("bo").subscribe("run.*") as subscription:
        assert list(subscription.cursors) == names
        for name in names[::32]:
            ada.send(name, "x" * 500)
        assert [each.channel for each in receive(subscription, 100)] == names[::32]
    seen, remaining = [], 100
    while remaining:
        output = cli.start("wait", "run.*", "--as", "cy").communicate(timeout=DEADLINE)[0]
        page = json.loads(output)
        seen += [message["channel"] for message in page["messages"]]
        remaining = page["remaining"]
        assert len(output) <= 24_000 and remaining == 100 - len(seen)
    assert sorted(seen) == names[::32]
