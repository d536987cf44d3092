"""Damages real files, and checks that the rest is served and that no id is used twice."""

import os
import shutil
from types import SimpleNamespace

import pytest

from hubbub import Refused
from hubbub.wire.records import FILE_HEADER, seal_batch
from tests.broker.platter import restore

# Long enough for a stop to write index files and a checkpoint.
LONG = "x" * 9000


def flip(path, position, bit=0):
    data = bytearray(path.read_bytes())
    data[position] ^= 1 << bit
    path.write_bytes(data)


def snapshot(path):
    return {x.name: snapshot(x) if x.is_dir() else x.read_bytes() for x in path.iterdir()}


@pytest.fixture
def indexed(rig, home):
    """A stopped home whose channel has ids 1 to 12 in three segments, and a sound neighbour."""
    rig.start(home, segment_bytes=30_000)
    for number in range(1, 13):
        rig.send("a", f"{number} {LONG}", key=f"key {number}")
    rig("commit", channel="a", alias="bob", cursor=3)
    rig("commit", channel="a", alias="bob", cursor=7)
    rig.send("b", "sound")
    rig.stop()
    assert len(rig.segments("a")) == len(list(home.glob("channels/a/*.idx"))) == 3
    return home / "channels/a"


def ids_and_gaps(rig):
    texts, gaps = rig.read("a")
    assert all(text == f"{id} {LONG}" for id, text in texts.items())
    assert rig.read("b") == ({1: "sound"}, [])
    return list(texts), gaps


@pytest.mark.parametrize("zeros", [0, 4096])
@pytest.mark.parametrize("earlier", [[], ["kept"]])
def test_a_cut_at_every_byte_of_the_last_batch_loses_only_that(rig, tmp_path, earlier, zeros):
    rig.start(tmp_path / "whole")
    rig("open", channel="a")
    for text in earlier:
        rig.send("a", text)
    kept = sum(path.stat().st_size for path in rig.segments("a"))
    before = snapshot(rig.home)
    rig.send("a", "torn", "too")
    [segment] = rig.segments("a")
    data = segment.read_bytes()
    for size in range(kept, len(data)):
        before["channels"]["a"][segment.name] = data[:size] + bytes(zeros)
        rig.start(restore(before, tmp_path / str(size)))
        rig.send("a", "next")
        assert rig.restart().read("a") == (dict(enumerate([*earlier, "next"], 1)), [])
        assert rig.damaged() == []


def test_every_flipped_bit_costs_one_batch_at_most_and_is_kept(rig, tmp_path):
    rig.start(tmp_path / "whole")
    sent = {rig.send("a", text): text for text in ("one", "two", "three")}
    whole = snapshot(rig.home)
    for position in range(rig.segments("a")[0].stat().st_size):
        rig.kill()
        home = restore(whole, tmp_path / str(position))
        flip(next(home.glob("channels/a/*.log")), position, position % 8)
        texts, gaps = rig.start(home).read("a")
        assert texts.items() <= sent.items()
        assert gaps == [(id, id, "damage") for id in sent.keys() - texts.keys()]
        assert len(gaps) == (position >= len(FILE_HEADER))
        assert len(rig.damaged()) == 1
        assert rig.send("a", "four") == 4


def test_a_flipped_bit_in_an_old_segment_is_found_by_the_read(rig, indexed, caplog):
    flip(rig.segments("a")[0], 12_000)
    rig.restart()
    assert ids_and_gaps(rig) == ([1, *range(3, 13)], [(2, 2, "damage")])
    [kept] = rig.damaged()
    assert b"2 xxx" in kept
    assert "00000000000000000001.log is damaged" in caplog.text
    assert ids_and_gaps(rig.restart())[1] == [(2, 2, "damage")]
    assert rig("describe", channel="a")["message_count"] == 11


def test_a_segment_from_a_backup_brings_damaged_messages_back(rig, indexed):
    segment = rig.segments("a")[0]
    backup = segment.read_bytes()
    flip(segment, 12_000)
    assert ids_and_gaps(rig.restart())[1]
    rig.stop()
    segment.write_bytes(backup)
    segment.with_suffix(".idx").unlink(missing_ok=True)
    assert ids_and_gaps(rig.restart()) == (list(range(1, 13)), [])


def test_a_record_inside_a_damaged_message_is_not_taken_for_one(rig, home):
    forged = seal_batch(2, 1, 0, b"\x95\xa3eve\xc0\x00\x91\xa6forged\xc0")
    rig.start(home).send("a", "one", extras=[{"data": forged + bytes([1] * 20)}])
    rig.kill()
    [segment] = rig.segments("a")
    os.truncate(segment, segment.stat().st_size - 10)
    assert rig.restart().read("a")[0] == {}


@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize("when", ["stopped", "rebooted", "running"])
def test_a_missing_segment_is_a_gap_and_its_ids_stay_spent(rig, indexed, place, when):
    if when == "running":
        rig.restart()("describe", channel="a")
    rig.segments("a")[place].unlink()
    if when == "rebooted":
        rig.reboot()
    if when != "running":
        rig.restart()
    lost = range(4 * place + 1, 4 * place + 5)
    left = [id for id in range(1, 13) if id not in lost]
    assert ids_and_gaps(rig) == (left, [(lost[0], lost[-1], "damage")])
    assert rig.send("a", "next") == 13


def test_a_segment_cut_short_under_its_index_keeps_its_start(rig, indexed):
    os.truncate(rig.segments("a")[1], 20_000)
    assert ids_and_gaps(rig.restart()) == ([*range(1, 7), *range(9, 13)], [(7, 8, "damage")])
    assert len(rig.damaged()) == 1


HARMS = {
    "lost": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "flipped": lambda path: flip(path, -8),
    "junk": lambda path: path.write_bytes(b"not what was here\n" * 9),
}


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("pattern", ["*.idx", "checkpoint", "mark", "meta", "cursors"])
def test_no_file_beside_the_log_is_needed_to_serve_it(rig, indexed, pattern, harm):
    for path in list(indexed.glob(pattern)):
        HARMS[harm](path)
    assert ids_and_gaps(rig.restart()) == (list(range(1, 13)), [])
    assert rig.send("a", f"1 {LONG}", key="key 1") == 1
    assert rig.send("a", "next") == 13
    # A reader may be shown messages again, but never skips one.
    assert rig.cursor("a", "bob") == (7 if pattern != "cursors" else 3 if harm == "flipped" else 0)
    rig("commit", channel="a", alias="bob", cursor=9)
    assert rig.restart().cursor("a", "bob") == 9


def test_a_channel_that_cannot_be_loaded_fails_alone(rig, indexed):
    (indexed / "meta").unlink()
    (indexed / "meta").mkdir()
    rig.restart().wait()
    with pytest.raises(Refused, match="channels/a/meta"):
        rig.send("a", "refused")
    assert rig.send("b", "accepted") == 2
    for verb in ("list", "channel_stats"):
        assert ["error" in each for each in rig(verb)["channels"]] == [True, False]


def test_a_copy_named_like_an_unfinished_reset_is_not_deleted(rig, home):
    rig.start(home).send("a", "one")
    copy = shutil.copytree(home / "channels/a", home / "channels/a~")
    files = sorted(copy.iterdir())
    with pytest.raises(Refused, match="move that folder away"):
        rig.restart()("reset", channel="a")
    assert sorted(copy.iterdir()) == files
    assert rig.read("a") == ({1: "one"}, [])


def test_a_closed_channel_keeps_its_ids_through_damage_and_lookalike_names(rig, home):
    rig.start(home)
    for name in ("a.tmp", "a"):
        rig.send(name, "one", "two")
        rig("close", channel=name)
    flip(home / "retired/a", -8)
    rig.restart()
    assert rig.send("a", "three") == rig.send("a.tmp", "three") == 3


def test_the_ids_of_a_burst_that_a_stop_ends_stay_spent(rig, home):
    rig.start(home).send("a", "early")
    [segment] = rig.segments("a")
    before_burst = segment.stat().st_size
    rig.queue("send", channel="a", alias="ada", texts=["last"])
    rig.broker.drain()
    rig.stop()
    os.truncate(segment, before_burst)
    [(_, receipt)] = rig.restart().drain()
    assert (receipt["id"], rig.send("a", "next")) == (2, 3)


@pytest.mark.parametrize("verb", ["pull", "wait"])
def test_a_reader_is_told_once_that_damage_may_have_set_its_cursor_back(rig, home, verb):
    def warning(alias):
        if verb == "pull":
            return rig("pull", channel="a", alias=alias, since="stored").get("warning")
        rig.broker.presence.tokens["t"] = rig.gate = SimpleNamespace(is_remote=False)
        return rig("wait", token="t", channels={"a": "stored"}, alias=alias)["a"].get("warning")

    rig.start(home).send("a", "one", "two")
    for alias in ("bob", "eve"):
        rig("commit", channel="a", alias=alias, cursor=2)
    rig.stop()
    cursors = home / "channels/a/cursors"
    cursors.write_bytes(cursors.read_bytes().replace(b"bob", b"bxb"))
    rig.restart()("channel_stats")  # the damage is found and repaired before its reader comes
    rig.restart().wait()
    assert "already have read the messages up to id 2" in warning("bob")
    assert warning("eve") is None
    rig("commit", channel="a", alias="bob", cursor=1)
    assert warning("bob") is None
