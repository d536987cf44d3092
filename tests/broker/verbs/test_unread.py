import pytest

from tests.harness import fails

TO_BO = [{"to": ["bo"]}]


@pytest.fixture(autouse=True)
def started(rig, home):
    rig.start(home)


def backlogs(rig, **arguments):
    found, start = {}, ""
    while start is not None:
        page = rig("unread", alias="bo", start=start, **arguments)
        found, start = found | page["channels"], page["next"]
    return found


def unload_all(rig):
    rig.wait(1000)
    assert not rig.broker.store.loaded


def test_idle_channels_are_answered_for_without_being_loaded(rig):
    for name in ("a", "b", "closed", "emptied"):
        rig.send(name, "hello", extras=TO_BO)
    rig("commit", channel="b", alias="bo", cursor=1)
    unload_all(rig)
    rig("close", channel="closed")
    rig("reset", channel="emptied")
    # A channel with no folder could not be loaded.
    (rig.home / "channels/a").rename(rig.home / "away")
    assert backlogs(rig) == {"a": [0, 1]}
    assert backlogs(rig, after={"a": 1}) == {}


@pytest.mark.parametrize("readers", [0, 150])
def test_being_addressed_outlasts_a_restart_however_many_others_read(rig, readers):
    rig.send("c", "hello", extras=TO_BO)
    for _ in range(300):
        rig.send("c", "x" * 4000)
    for number in range(readers):
        rig("commit", channel="c", alias=f"reader{number}", cursor=1)
    rig.stop()
    rig.restart()
    assert backlogs(rig) == {"c": [0, 301]}
    unload_all(rig)
    assert backlogs(rig) == {"c": [0, 301]}


def test_a_waiter_is_answered_at_once_or_in_a_busy_broker_by_the_next_tick(rig):
    rig.queue("unread", alias="bo", timeout=10)
    rig.send("other", "noise")
    rig.queue("send", channel="c", alias="ada", texts=["hello"], extras=TO_BO)
    assert rig.drain()[1] == [None, {"channels": {"c": [0, 1]}, "next": None}]

    rig.queue("unread", alias="bo", after={"c": 1}, timeout=10)
    for _ in range(50):
        rig.send("other", "noise")
    rig.send("c", "again")  # no longer looks after each write, so only the send is answered
    rig.wait(0.25)
    assert rig.drain() == [[None, {"channels": {"c": [1, 2]}, "next": None}]]


def test_bad_arguments_are_refused(rig):
    with fails("bad_request", "after"):
        rig("unread", alias="bo", after={"c": "1"})
    with fails("bad_name"):
        rig("unread", alias="")
