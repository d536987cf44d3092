import signal

import pytest

import hubbub
from tests.harness import fails, in_thread, numbers, receive, texts
from tests.support import broker_pid, kill_broker, until


def test_listeners_revive_a_killed_broker_and_only_wait_for_a_stopped_one(front, home):
    bob = front("bob")
    subscription = front("eve").subscribe("talk")
    received = in_thread(receive, subscription, 1)
    waited = in_thread(bob.wait, "talk", timeout=None)

    def both_are_present():
        with hubbub.connect(autostart=False) as observer:
            until(lambda: observer.who("talk")["subscribers"] == ["bob", "eve"])

    both_are_present()
    kill_broker(home)
    until(lambda: broker_pid(home))
    both_are_present()

    kill_broker(home, signal.SIGTERM)
    with pytest.raises(TimeoutError):
        waited(timeout=0.3)
    assert (home / "stopped").exists() and broker_pid(home) is None

    front("ada").send("talk", "before they are back")
    assert texts(received()) == texts(waited()) == ["before they are back"]


def test_a_receive_times_out_as_usual_while_the_broker_is_stopped(connect, transport, home):
    bob = connect("bob")
    subscription = bob.subscribe("talk")
    kill_broker(home, signal.SIGTERM)
    with fails("timeout", kind=hubbub.Timeout):
        subscription.recv(timeout=0.01)
    received = in_thread(subscription.recv)
    bob.close()
    with fails("client_closed"):
        received()
    assert broker_pid(home) is None


def test_a_conversation_through_crashes_has_no_gap_and_no_repeat(connect, transport, home):
    ada, sent, crashes = connect("ada"), [], []
    subscription = connect("bob").subscribe("talk", since="stored")

    def talk():
        while len(crashes) < 2:
            sent.append(ada.send("talk", str(len(sent))).id)
        ada.done("talk", str(len(sent)))

    def listen():
        heard = receive(subscription, 1)
        while not heard[-1].done:
            heard += receive(subscription, 1)
        return heard

    talked, listened = in_thread(talk), in_thread(listen)
    for _ in range(2):
        goal = len(sent) + 50
        until(lambda goal=goal: len(sent) > goal)
        crashes.append(kill_broker(home))
    talked()
    heard = listened()
    assert texts(heard) == numbers(len(sent) + 1)
    assert sent == [message.id for message in heard[:-1]]
    assert subscription.gaps == []


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM])
def test_keys_cursors_and_settings_outlive_the_broker(connect, home, signal_number):
    ada, bob = connect("ada"), connect("bob")
    first = ada.send("talk", "once", key="k")
    bob.pull("talk")
    bob.commit()
    ada.open("empty", topic="kept", max_turns=1)
    ada.send("empty", "the only turn")
    ada.open("frozen")
    ada.archive("frozen")
    ada.send("gone", "x")
    ada.close_channel("gone")
    listing = ada.list()

    kill_broker(home, signal_number)

    assert ada.list() == listing
    assert ada.send("talk", "once", key="k").id == first.id
    with fails("key_conflict"):
        ada.send("talk", "another", key="k")
    assert bob.pull("talk").messages == []
    with fails("turn_limit"):
        ada.send("empty", "one more")
    assert ada.send("gone", "anew").id == 2
    assert ada.reset("talk")["snapshot"]


def test_a_request_that_cannot_be_repeated_survives_an_earlier_restart(connect, transport, home):
    ada = connect("ada")
    ada.send("talk", "x")
    kill_broker(home)
    connect()
    assert ada.reset("talk")["snapshot"]
