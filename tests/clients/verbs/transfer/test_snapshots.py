"""Ids that a reset or a close has spent may name their own messages again, and no others."""

import shutil
from pathlib import Path

import pytest

import hubbub
from tests.clients.verbs.transfer.logs import flip_byte_in, parse, write_log
from tests.support import kill_broker


@pytest.fixture
def hub(connect, configure):
    configure("segment_bytes = 100")
    hub = connect("ada")
    hub.open("notes", topic="the plan")
    hub.send("notes", "second", data={"raw": b"\xff"})
    hub.send_many("notes", ["third", "fourth"])
    return hub


def messages(hub, channel="notes"):
    return hub.pull(channel, since=0).messages


@pytest.mark.parametrize("retire", ["reset", "close_channel"])
def test_a_snapshot_goes_back_into_its_channel_or_into_another(hub, home, retire):
    before = messages(hub)
    snapshot = getattr(hub, retire)("notes")["snapshot"]
    assert hub.import_log(snapshot + "/")["imported"] == 4
    kill_broker(home)
    assert messages(hub) == before and hub.topic("notes")["topic"] == "the plan"
    assert hub.send("notes", "fifth").id == 5
    assert hub.import_log(snapshot)["skipped"] == 4
    hub.import_log(snapshot, into="copy")
    assert messages(hub, "copy") == [each._replace(channel="copy") for each in before]


def test_an_export_restores_the_very_messages_of_the_snapshot(hub, tmp_path):
    before = messages(hub)
    hub.export("notes", path := tmp_path / "log")
    assert hub.import_log(path)["skipped"] == 4  # though the file has base64 for the bytes
    hub.reset("notes")
    assert hub.import_log(path)["imported"] == 4
    assert messages(hub) == before and before[1].data == {"raw": b"\xff"}


def test_a_spent_id_is_refused_to_any_other_message(hub, tmp_path):
    records = parse(hub.export("notes"))
    snapshot = hub.close_channel("notes")["snapshot"]
    forged = write_log(tmp_path / "forged", [*records[:3], records[3] | {"text": "other"}])
    with pytest.raises(hubbub.Refused, match="line 4: 'notes' has used the id 4 before"):
        hub.import_log(forged)
    hub.send("other", "a message of its own")
    with pytest.raises(hubbub.Refused, match="'notes' has used the id 1 before"):
        hub.import_log(hub.close_channel("other")["snapshot"], into="notes")
    shutil.rmtree(snapshot)
    with pytest.raises(hubbub.Refused, match="--into"):
        hub.import_log(write_log(tmp_path / "true", records))
    assert hub.list() == []


def test_snapshots_go_back_oldest_first_and_not_under_newer_messages(hub):
    older = hub.reset("notes")["snapshot"]
    hub.send("notes", "fifth")
    with pytest.raises(hubbub.Refused, match=r"lacks message 1 \(reset\).*--into"):
        hub.import_log(older)
    newer = hub.reset("notes")["snapshot"]
    hub.import_log(older)
    hub.import_log(newer)
    hub.import_log(hub.reset("notes")["snapshot"])
    assert [each.id for each in messages(hub)] == [1, 2, 3, 4, 5]


def test_what_is_intact_in_a_damaged_snapshot_is_restored(hub):
    snapshot = Path(hub.close_channel("notes")["snapshot"])
    segment = flip_byte_in(snapshot, b"second")
    assert str(segment) in hub.import_log(snapshot)["warning"]
    assert [each.text for each in messages(hub)] == ["the plan", "third", "fourth"]
