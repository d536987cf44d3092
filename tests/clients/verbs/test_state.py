import pytest

import hubbub
from tests.harness import fails, in_thread, output_of
from tests.support import kill_broker, until


def until_waiting(hub):
    until(lambda: hub.stats(channels=False)["waiting_requests"])


def test_put_get_delete_and_keys(agent, channel):
    hub = agent()
    assert (hub.get(channel, "a"), hub.keys(channel)) == (None, [])
    first = hub.put(channel, "a", {"n": (1, b"2")}, if_version=0)
    assert hub.get(channel, "a") == first == hubbub.Entry("a", {"n": [1, b"2"]}, first.version)
    second = hub.put(channel, "a", None, if_version=first.version)
    assert hub.get(channel, "a") == second
    for stale in (0, first.version):
        with fails("conflict", f"is at version {second.version}", hubbub.Conflict) as caught:
            hub.put(channel, "a", "late", if_version=stale)
        assert caught.value.entry == second
    with fails("conflict", kind=hubbub.Conflict):
        hub.delete(channel, "a", if_version=first.version)
    hub.put(channel, "b/1", 1)
    assert (hub.keys(channel), hub.keys(channel, "b/")) == (["a", "b/1"], ["b/1"])
    assert [hub.delete(channel, "a") for _ in range(2)] == [True, False]
    with fails("conflict", "does not exist", hubbub.Conflict) as caught:
        hub.put(channel, "a", "late", if_version=second.version)
    assert caught.value.entry is None


def test_get_waits_for_a_key_to_appear_change_and_go(agent, channel):
    hub, entry = agent(), None
    for change in (1, 2, None):
        version = entry.version if entry else 0
        assert hub.get(channel, "a", after_version=version, timeout=0.01) == entry
        waiting = in_thread(hub.get, channel, "a", after_version=version, timeout=None)
        until_waiting(hub)
        hub.put(channel, "other", 0)
        entry = hub.put(channel, "a", change) if change else None
        assert change or hub.delete(channel, "a")
        assert waiting() == entry


def test_a_wait_outlives_a_crash(connect, home):
    hub = connect()
    waiting = in_thread(connect().get, "c", "a", after_version=hub.put("c", "a", 1).version)
    until_waiting(hub)
    kill_broker(home)
    assert hub.put("c", "a", 2) == waiting()


@pytest.mark.parametrize("delivers", [False, True])
def test_a_lost_request_or_reply_is_no_conflict(connect, proxy, channel, delivers):
    hub = connect(home=proxy.home)
    proxy.cut(b"\xa3put", delivers=delivers)
    entry = hub.put(channel, "a", 1, if_version=0)
    assert (proxy.cuts, hub.get(channel, "a")) == (0, entry)
    proxy.cut(b"\xa6delete", delivers=delivers)
    assert (hub.delete(channel, "a", if_version=entry.version), proxy.cuts) == (True, 0)


def test_bad_arguments_are_refused(agent, channel):
    hub = agent()
    for code, key, value, version in (
        ("bad_name", "", 1, None),
        ("bad_request", 7, 1, None),
        ("bad_request", "a", {1: 2}, None),
        ("bad_request", "a", "\ud800", None),
        ("bad_request", "a", 1, -1),
        ("bad_request", "a", 1, True),
        ("too_large", "a", bytes(1 << 20), None),
    ):
        with fails(code):
            hub.put(channel, key, value, version)
    assert hub.keys(channel) == []


ADDER = """
import hubbub

with hubbub.connect() as hub:
    entry = hub.get("c", "sum")
    for _ in range(1000):
        while True:
            try:
                entry = hub.put("c", "sum", entry.value + 1, if_version=entry.version)
                break
            except hubbub.Conflict as conflict:
                entry = conflict.entry
"""


def test_eight_processes_lose_no_update_while_the_broker_is_killed(connect, home, python):
    hub = connect()
    hub.put("c", "sum", 0)
    adders = [python(ADDER) for _ in range(8)]
    for mark in (500, 2000, 3500, 5000):
        until(lambda mark=mark: hub.get("c", "sum").value >= mark)
        kill_broker(home)
    for adder in adders:
        output_of(adder)
    assert hub.get("c", "sum").value == 8000
