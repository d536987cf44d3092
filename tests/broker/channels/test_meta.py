from hubbub_broker.channels.meta import Changes, Meta
from hubbub_broker.files.journal import Journal


def test_every_field_can_be_both_read_and_changed():
    assert Meta.__annotations__.keys() == Changes.__annotations__.keys()


def test_changes_are_stored_by_name_beside_keys_of_a_newer_version(rig, home):
    rig.start(home).send("a", "text")
    rig.stop()
    disk = rig.make_disk()
    Journal(disk, "channels/a/meta").update({"from_the_future": [1]})
    disk.close()
    rig.restart()
    rig("open", channel="a", max_turns=3, retain_age=60)
    rig("open", channel="a", retain_age=0)
    stored = Journal(rig.disk, "channels/a/meta").values
    assert (stored["from_the_future"], stored["max_turns"]) == ([1], 3)
    assert "retain_age" not in stored
    assert "retain_age" not in rig("describe", channel="a")
