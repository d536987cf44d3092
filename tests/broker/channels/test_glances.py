"""Channels at rest are listed, measured and matched without being loaded, and never wrongly."""

import math
import shutil

import pytest

from hubbub_broker.channels.channel import Channel

_IDLE_SECONDS = 700


@pytest.fixture
def loads(monkeypatch):
    """The names of the channels that have been loaded."""
    names, load_channel = [], Channel.load

    def load(*arguments):
        channel = yield from load_channel(*arguments)
        names.append(channel.name)
        return channel

    monkeypatch.setattr(Channel, "load", load)
    return names


def survey(rig):
    return [
        rig("list"),
        rig("channel_stats"),
        rig("members", pattern="t.*", since="stored", alias="bob"),
        rig("unread", alias="bob"),
    ]


@pytest.fixture
def rig(rig, home, monkeypatch):
    # A slow moment must not cut a page short.
    monkeypatch.setattr("hubbub_broker.verbs.channels._LIST_SECONDS", math.inf)
    for verbs in ("admin", "families", "unread"):
        monkeypatch.setattr(f"hubbub_broker.verbs.{verbs}._PAGE_SECONDS", math.inf)
    rig.start(home)("open", channel="t.a", topic="plans", max_turns=9, retain_bytes=10**6)
    rig.send("t.a", "one", "two")
    rig("commit", channel="t.a", alias="Bob", cursor=1)
    rig("commit", channel="t.a", alias="ada", cursor=1)
    rig.send("t.b", "three")
    rig("archive", channel="t.b")
    return rig


@pytest.mark.parametrize("rest", ["idle", "stop", "idle, then killed"])
def test_channels_at_rest_give_the_same_answers_and_are_not_loaded(rig, loads, rest):
    expected = survey(rig)
    assert expected[1]["channels"][0]["lag"] == {"Bob": 2, "ada": 0}
    rig.stop() if rest == "stop" else rig.wait(_IDLE_SECONDS)
    if rest != "idle":
        rig.reboot()
        rig.restart().wait()
    assert survey(rig) == expected
    assert loads == []


def test_a_saved_glance_is_not_believed_after_a_change_and_a_kill(rig):
    rig.stop()
    rig.restart()("commit", channel="t.a", alias="bob", cursor=3)
    rig("archive", channel="t.b", archived=False)
    expected = survey(rig)
    assert survey(rig.restart()) == expected


def test_a_saved_glance_is_not_believed_under_other_settings(rig, home):
    rig.stop()
    assert rig.start(home, max_turns=5)("list")["channels"][1]["max_turns"] == 5


def test_a_copied_folder_is_listed_under_its_own_name(rig, home):
    rig.stop()
    shutil.copytree(home / "channels/t.b", home / "channels/t.c")
    assert [each["name"] for each in rig.restart()("list")["channels"]] == ["t.a", "t.b", "t.c"]


@pytest.mark.parametrize("is_held", [False, True])
def test_measuring_a_queue_again_does_not_load_it_again(rig, loads, is_held):
    rig.send("q", "one", "two")
    job = rig("claim", channel="q", group="g", lease=100)
    if not is_held:
        rig("ack", channel="q", group="g", token=job["token"])
    rig.stop()
    loads.clear()
    first = rig.restart()("channel_stats")
    rig.wait()
    assert (rig("channel_stats"), loads) == (first, ["q"])
    rig.wait(200)  # a lease lapses
    assert rig("channel_stats")["channels"][0]["jobs"]["g"]["waiting"] == 1 + is_held


def test_others_are_served_while_a_long_log_is_replayed(rig):
    for _ in range(3000):
        rig.send("long", "x" * 200)
    rig.restart().queue("send", channel="long", alias="ada", texts=["last"])
    rig.queue("describe", channel="t.a")
    (_, described), (_, receipt) = rig.drain()
    assert (described["name"], receipt["id"]) == ("t.a", 3001)
