import os

import pytest

from hubbub import Gap
from tests.harness import fails, numbers, receive, texts


def listed(hub, channel):
    return next((each for each in hub.list() if each["name"] == channel), None)


def test_open_is_idempotent_and_keeps_the_first_topic(join, channel):
    ada = join("ada")
    opened = ada.open(channel.upper(), topic="first")
    assert (opened["name"], opened["topic"], opened["message_count"]) == (channel, "first", 1)
    again = ada.open(channel, topic="second")
    assert (again["topic"], again["created_at"]) == ("first", opened["created_at"])
    assert listed(ada, channel) == again


def test_a_topic_is_a_message(join, channel):
    ada = join("ada")
    assert ada.topic(channel) == {"channel": channel, "topic": None}
    assert listed(ada, channel) is None
    assert ada.topic(channel, "plans") == {"channel": channel, "topic": "plans", "id": 1}
    assert (ada.topic(channel)["topic"], ada.read(channel, 1).kind) == ("plans", "topic")
    join().topic(channel, "")
    assert ada.topic(channel)["topic"] is None


def test_an_archived_channel_refuses_every_write_and_can_be_read(join, channel):
    ada = join("ada")
    ada.send(channel, "kept")
    assert ada.archive(channel) == {"channel": channel, "archived": True}
    writes = [
        lambda: ada.send(channel, "x"),
        lambda: ada.send(channel, "x", if_last=0),
        lambda: ada.send_many(channel, ["x"]),
        lambda: ada.publish(channel, "x") or ada.flush(),
        lambda: ada.topic(channel, "x"),
        lambda: ada.open(channel),
        lambda: ada.reset(channel, force=True),
    ]
    for write in writes:
        with fails("archived"):
            write()
    assert texts(join("bob").wait(channel)) == ["kept"]
    assert listed(ada, channel)["archived"]
    assert ada.unarchive(channel) == {"channel": channel, "archived": False}
    assert ada.send(channel, "again").id == 2


@pytest.mark.parametrize("verb", ["archive", "unarchive", "reset", "close_channel"])
def test_a_missing_channel_cannot_be_changed(join, channel, verb):
    with fails("not_found"):
        getattr(join(), verb)(channel)


@pytest.mark.parametrize(("verb", "reason"), [("reset", "reset"), ("close_channel", "closed")])
@pytest.mark.parametrize("purge", [False, True])
def test_ids_go_on_rising_and_readers_are_told_of_the_gap(join, channel, verb, reason, purge):
    ada = join("ada")
    ada.send_many(channel, numbers(3))
    snapshot = getattr(ada, verb)(channel, purge=purge)["snapshot"]
    assert snapshot is None if purge else os.path.isdir(snapshot)
    assert (listed(ada, channel) is None) == (reason == "closed")
    assert ada.send(channel, "anew").id == 4
    page = join("bob").wait(channel, since=1)
    assert (texts(page), page.gaps) == (["anew"], [Gap(channel, 2, 3, reason)])
    with fails("not_found", reason):
        ada.read(channel, 2)


def test_a_channel_in_use_is_emptied_only_by_force(join, channel):
    ada = join("ada")
    ada.send(channel, "old")
    with join("bob").subscribe(channel) as subscription:
        with fails("in_use", "bob"):
            ada.reset(channel)
        assert ada.open(channel, fresh=True)["message_count"] == 1
        ada.reset(channel, force=True)
        ada.send(channel, "anew")
        assert texts(receive(subscription, 1)) == ["anew"]


def test_a_fresh_channel_keeps_its_settings(join, channel):
    ada = join("ada")
    ada.open(channel, topic="old", max_turns=9, retain_age="2h", retain_bytes="1K")
    fresh = ada.open(channel, fresh=True, topic="new")
    assert (fresh["topic"], fresh["message_count"], fresh["last_id"]) == ("new", 1, 2)
    assert (fresh["max_turns"], fresh["retain_age"], fresh["retain_bytes"]) == (9, 7200, 1024)


def test_an_announcement_reaches_every_unarchived_channel(connect):
    ada = connect("ada")
    for name in ("b", "a", "old"):
        ada.open(name)
    ada.archive("old")
    with connect("bob").subscribe("a") as subscription:
        assert ada.announce("lunch") == {
            "channels": [{"name": "a", "recipients": 1}, {"name": "b", "recipients": 0}],
            "total_recipients": 1,
        }
        assert receive(subscription, 1)[0].kind == "announcement"
    assert ada.announce("x", channels=["old", "missing", "b", "B"])["skipped"] == [
        {"name": "old", "reason": "archived"},
        {"name": "missing", "reason": "not_found"},
    ]
    counts = [(each["name"], each["message_count"]) for each in ada.list()]
    assert counts == [("a", 1), ("b", 2), ("old", 0)]


def test_a_listing_longer_than_a_page_is_whole(join, channel):
    ada, names = join("ada"), [f"{channel}.{number:02}" for number in range(20)]
    for name in names:
        ada.topic(name, "t" * 16_000)  # seventeen fill a page
    assert [each["name"] for each in ada.list() if each["name"] in names] == names
    for name in names:
        ada.close_channel(name, purge=True)
