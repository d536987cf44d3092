"""What expires, what outlives it, and that nothing else grows for ever."""

import pytest

from hubbub import Refused
from hubbub.wire import KEY_WINDOW_SECONDS
from hubbub_broker.channels import ledger, send_keys, store
from hubbub_broker.clock import now_ms
from hubbub_broker.files import journal, record_file
from tests.broker.rig import DAY
from tests.support import until


def stored_bytes(rig, channel):
    return sum(path.stat().st_size for path in rig.segments(channel))


@pytest.mark.parametrize("limit", [1000, 20_000])
def test_a_byte_limit_keeps_about_that_much_of_the_newest(rig, home, limit):
    rig.start(home)("open", channel="a", retain_bytes=limit)
    for number in range(1, 601):
        rig.send("a", f"message {number}")
    rig.wait()
    texts, [(first, last, reason)] = rig.read("a")
    assert (first, reason) == (1, "retention")
    assert texts == {id: f"message {id}" for id in range(last + 1, 601)}
    assert limit <= stored_bytes(rig, "a") <= limit * 1.2
    with pytest.raises(Refused, match=r"gone \(retention\)"):
        rig("read", channel="a", id=last)


def test_a_byte_limit_never_takes_the_newest_message(rig, home):
    rig.start(home)("open", channel="a", retain_bytes=1)
    for text in ("one", "two", "three"):
        rig.send("a", text)
    rig.wait()
    assert rig.read("a") == ({3: "three"}, [(1, 2, "retention")])


def test_a_slow_channel_loses_its_old_messages_and_keeps_the_rest(rig, home):
    rig.start(home)("open", channel="a", retain_age=7 * DAY)
    for day in range(1, 21):
        rig.send("a", f"day {day}")
        rig.wait(DAY + 60)
    texts, gaps = rig.read("a")
    assert (list(texts), gaps) == (list(range(15, 21)), [(1, 14, "retention")])


@pytest.mark.parametrize("state", ["loaded", "unloaded", "restarted", "restarted early"])
def test_a_quiet_channel_expires_with_nobody_asking(rig, home, state):
    age = 60 if state == "loaded" else DAY
    rig.start(home)("open", channel="a", retain_age=age)
    rig.send("a", "one")
    rig.wait(age - 10)
    assert ("a" in rig.broker.store.loaded) == (state == "loaded")
    if state == "restarted early":
        rig.restart().wait()
    assert rig.segments("a")
    if state == "restarted":
        rig.restart()
    rig.wait(20)
    assert not rig.segments("a")


@pytest.mark.parametrize("checkpoint", ["kept", "lost"])
def test_the_topic_and_the_ids_outlive_every_message(rig, home, checkpoint):
    rig.start(home)("open", channel="a", topic="plans", retain_age=60)
    rig.wait()
    rig.send("a", "two", key="k")
    before = rig("describe", channel="a")
    rig.wait(100)
    rig.kill()
    (home / "channels/a/mark").unlink()
    if checkpoint == "lost":
        (home / "channels/a/checkpoint").unlink()
    after = rig.restart()("describe", channel="a")
    assert (after["topic"], after["message_count"]) == ("plans", 0)
    assert after["last_activity"] == before["last_activity"]
    assert rig.read("a")[1][0] == (1, 2, "retention")
    if checkpoint == "kept":
        assert rig.send("a", "two", key="k") == 2
    assert rig.send("a", "new") > 2


def test_a_message_sent_while_its_channel_expires_is_kept(rig, home):
    rig.start(home)("open", channel="a", retain_age=5)
    rig.send("a", "old")
    rig.wait()
    rig.disk.tick = lambda now: None  # the fsync before the deletion takes its time
    rig.wait()
    rig.send("a", "new")
    del rig.disk.tick
    rig.wait(1)
    assert rig.read("a") == ({2: "new"}, [(1, 1, "retention")])


def import_dated(rig, id, days_from_now):
    ts = now_ms() + days_from_now * DAY * 1000
    rig("import", channel="a", records=[[id, ts, "ada", f"day {days_from_now}", None]])


@pytest.mark.parametrize("index", ["in memory", "saved", "of version 0.1"])
def test_a_young_message_between_old_ones_is_kept_for_its_time(rig, home, index):
    rig.start(home)
    import_dated(rig, 1, -60)
    rig.send("a", "x" * 70_000)
    import_dated(rig, 3, -59)
    if index != "in memory":
        rig.stop()
        [path] = home.glob("channels/a/*.idx")
        if index == "of version 0.1":
            saved = record_file.load(rig.disk, str(path))
            del saved["latest_ts"]
            path.write_bytes(record_file.encode(saved))
        rig.restart()
    rig("open", channel="a", retain_age=30 * DAY)
    rig.wait()
    rig.wait(29 * DAY)
    assert 2 in rig.read("a")[0]
    rig.wait(2 * DAY)
    assert rig.read("a") == ({}, [(1, 3, "retention")])


def test_a_message_from_the_future_holds_up_no_other(rig, home):
    rig.start(home, retain_age=DAY)
    import_dated(rig, 1, 365)
    rig.wait()
    for last in (2, 3):
        assert rig.send("a", "tick") == last
        rig.wait(2 * DAY)
        rig.reboot()
        assert rig.restart().read("a") == ({1: "day 365"}, [(2, last, "retention")])
    assert rig("claim", channel="a", group="g")["message"][0] == 1
    rig.wait(365 * DAY)
    assert rig.read("a") == ({}, [(1, 3, "retention")])


@pytest.mark.parametrize("end", ["stop", "kill", "idle"])
def test_a_long_cursor_journal_is_shortened_and_listing_does_not_read_it(rig, home, end):
    rig.start(home).send("a", *["x"] * 1000)
    for cursor in range(1, 1001):
        rig("commit", channel="a", alias="bob", cursor=cursor)
    cursors = home / "channels/a/cursors"
    assert cursors.stat().st_size > 30_000
    {"stop": rig.stop, "kill": lambda: rig.restart().wait(), "idle": lambda: rig.wait(700)}[end]()
    assert cursors.stat().st_size < 100
    assert rig.restart().cursor("a", "bob") == 1000
    rig.stop()
    cursors.unlink()
    cursors.mkdir()  # reading it would now fail
    [listed] = rig.restart()("list")["channels"]
    assert listed["message_count"] == 1000


def test_open_wins_over_a_channels_table_and_that_over_the_default(rig, home):
    tables = {
        "forever": {"retain_age": 0},
        "week": {"retain_age": 7 * DAY},
        "own": {"retain_age": 1},
    }
    rig.start(home, retain_age=DAY, channels=tables)
    rig("open", channel="own", retain_age=30 * DAY)
    names = ["default", "forever", "week", "own", "archived"]
    for name in names:
        rig.send(name, "one")
    rig("archive", channel="archived")
    limits = [rig("describe", channel=name).get("retain_age") for name in names]
    assert limits == [DAY, None, 7 * DAY, 30 * DAY, None]
    rig.wait(8 * DAY)
    assert [name for name in names if rig.segments(name)] == ["forever", "own", "archived"]


def test_a_real_broker_applies_broker_toml(configure, connect):
    configure('[channels.team.ticks]\nretain_bytes = "1K"\n')
    hub = connect("ada")
    for number in range(100):
        hub.send("team.ticks", f"tick {number}")

    def gaps():
        return [(gap.first, gap.reason) for gap in hub.pull("team.ticks", since=0).gaps]

    until(lambda: gaps() == [(1, "retention")])


def test_trash_is_kept_for_seven_days(rig, home):
    rig.start(home).send("old", "one")
    rig("close", channel="old")
    rig.wait(2 * DAY)
    rig.send("new", "one")
    newer = rig("reset", channel="new")["snapshot"]
    for name in ("0.1700000000000.half-purged", "notes"):
        (home / "trash" / name).mkdir()
    rig.wait(5 * DAY - 7200)
    assert len(list((home / "trash").iterdir())) == 3
    rig.wait(7300)
    assert sorted(map(str, (home / "trash").iterdir())) == [newer, str(home / "trash/notes")]


def test_closing_works_after_someone_has_removed_the_trash_folder(rig, home):
    rig.start(home).send("a", "one")
    (home / "trash").rmdir()
    assert rig("close", channel="a")["snapshot"]


def test_a_home_in_steady_use_stops_growing(rig, home, monkeypatch):
    monkeypatch.setattr(journal, "COMPACT_BYTES", 2000)
    rig.start(home, retain_age=2 * DAY)
    sizes = []
    for day in range(40):
        for number in range(10):
            rig.send("a", "x" * 100, key=f"{day} {number}")
            rig("commit", channel="a", alias="bob", cursor="now")
        rig.send("scratch", "one")
        rig("reset", channel="scratch")
        rig.wait(DAY)
        files = [path for path in home.rglob("*") if path.is_file()]
        sizes.append((len(files), sum(path.stat().st_size for path in files)))
    for measure in zip(*sizes, strict=True):
        assert max(measure[25:]) <= max(measure[10:25]) * 1.01


def test_send_keys_and_senders_are_bounded_in_time_and_number(monkeypatch):
    monkeypatch.setattr(send_keys, "MAX_KEYS", 5)
    monkeypatch.setattr(ledger, "MAX_SENDERS", 3)
    book = ledger.Ledger()
    for id in range(1, 21):
        book.record(id, 0, f"agent {id}", "key", 0, ["text"], None)
    book.pack_keys()
    assert (book.key_count, len(book.senders)) == (5, 3)
    assert [id for id in range(1, 21) if book.last_send(f"agent {id}", "key")] == [*range(16, 21)]
    book.record(21, KEY_WINDOW_SECONDS * 1000 + 1, "ada", "key", 0, ["text"], None)
    book.pack_keys()
    assert book.key_count == 1


@pytest.mark.parametrize("bound", ["MAX_LOADED", "MAX_LEDGER_ENTRIES"])
def test_only_the_most_recently_used_channels_stay_in_memory(rig, home, monkeypatch, bound):
    monkeypatch.setattr(store, bound, 4)
    rig.start(home)
    for name in "abcdefgh":
        rig.send(name, "one", key="k")
        rig.wait(0.25)
    rig.wait()
    assert "".join(sorted(rig.broker.store.loaded)) == ("efgh" if bound == "MAX_LOADED" else "gh")
    assert rig.send("a", "one", key="k") == 1
