import signal

from tests.harness import numbers, output_of, texts
from tests.support import until

LISTENS = """
import hubbub
with hubbub.connect("bob").subscribe("talk") as subscription:
    print("live")
    print(subscription.recv().text)
"""


def test_who_counts_connections_and_leaves_lurkers_out(join, channel):
    ada = join("ada")
    _held = [
        ada.subscribe(channel),
        ada.subscribe(channel),
        join("pat").subscribe(channel, human=True),
        join().subscribe(channel),
        join("eve").subscribe([channel, f"{channel}.lurked"], lurk=True),
    ]
    roster = ada.who(channel)
    assert roster == {
        "channel": channel,
        "subscribers": ["ada", "pat"],
        "humans": ["pat"],
        "count": 4,
        "connections": 4,
        "named": 3,
        "anonymous": 1,
        "topic": None,
    }
    assert [each for each in ada.who()["channels"] if channel in each["channel"]] == [roster]
    receipt = ada.send(channel, "hello", verbose=True)
    assert (receipt.subscribers, receipt.recipients, receipt.aliases) == (4, 2, ["ada", "pat"])
    assert "eve" not in str(ada.who(channel, verbose=True))


def test_verbose_shows_how_far_each_reader_has_got(join, channel):
    ada = join("ada")
    ada.send_many(channel, numbers(3))
    with join("bob") as bob:
        bob.pull(channel, limit=1)
    readers = ada.who(channel, verbose=True)["readers"]
    assert [(each["alias"], each["cursor"], each["unread"]) for each in readers] == [
        ("ada", 0, 0),
        ("bob", 1, 2),
    ]


def test_a_send_that_may_not_be_heard_warns(connect):
    ada = connect("ada")
    assert ada.send("advice", "x").warning == "channel has no subscribers"
    _own = ada.subscribe("advice")
    assert ada.send("advice", "x").warning == "only you are subscribed"
    assert "did you mean 'advice'?" in ada.send("advise", "x").warning
    _other = connect("reviewer").subscribe("advice")
    assert ada.send("advice", "@Reviewer").warning is None
    for receipt in (ada.send("advice", "x", to="reveiwer"), ada.send("advice", "@reveiwer")):
        assert "never been seen" in receipt.warning
        assert "did you mean 'reviewer'?" in receipt.warning


def test_a_killed_listener_leaves_without_waiting_for_its_lease(
    configure, connect, transport, python
):
    configure("presence_lease = 3600")
    ada, listener = connect("ada"), python(LISTENS)
    assert listener.stdout.readline() == "live\n"
    assert ada.who("talk")["subscribers"] == ["bob"]
    listener.kill()
    until(lambda: not ada.who("talk")["count"])


def test_a_frozen_listener_leaves_when_its_lease_ends_and_returns_when_thawed(
    configure, connect, python
):
    configure("presence_lease = 1")
    ada, listener = connect("ada"), python(LISTENS)
    assert listener.stdout.readline() == "live\n"
    listener.send_signal(signal.SIGSTOP)
    until(lambda: not ada.who("talk")["count"])
    listener.send_signal(signal.SIGCONT)
    until(lambda: ada.who("talk")["subscribers"] == ["bob"])
    ada.send("talk", "welcome back")
    assert output_of(listener).splitlines() == texts(ada.history("talk"))
