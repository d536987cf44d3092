import signal
import threading

import pytest

from hubbub.transport.dialer import Dialer
from tests.harness import fails, in_thread, numbers, output_of, receive, texts
from tests.support import kill_broker, until


def test_flush_returns_once_everything_is_stored(agent, channel):
    ada = agent("ada")
    ada.flush()
    for text in numbers(50):
        ada.publish(channel, text)
        ada.publish(f"{channel}.other", text, data=int(text), to="bob")
    ada.flush()
    assert texts(ada.pull(channel, since=0)) == numbers(50)
    others = ada.pull(f"{channel}.other", since=0).messages
    assert [(each.data, each.to) for each in others] == [(n, ["bob"]) for n in range(50)]


def test_a_publish_is_delivered_without_a_flush(agent, channel):
    with agent("bob").subscribe(channel) as subscription:
        agent("ada").publish(channel, "at once")
        assert texts(receive(subscription, 1)) == ["at once"]


def test_sends_and_publishes_keep_their_order(agent, channel):
    ada = agent("ada")
    for number in range(100):
        (ada.publish if number % 10 else ada.send)(channel, str(number))
    ada.close()
    assert texts(agent().pull(channel)) == numbers(100)


@pytest.mark.parametrize("empty", ["reset", "open"])
def test_emptying_a_channel_does_not_overtake_publishes(join, channel, empty):
    ada = join("ada")
    for text in numbers(1500):
        ada.publish(channel, text)
    ada.reset(channel) if empty == "reset" else ada.open(channel, fresh=True)
    ada.flush()
    page = ada.pull(channel, since=0)
    assert (page.messages, page.cursor) == ([], 1500)


def test_a_refusal_is_reported_once_with_its_count(agent, channel):
    ada = agent("ada")
    ada.publish(channel, "kept")
    ada.publish(channel, "a reply to nothing", in_reply_to=99)
    ada.publish(channel, "behind it")
    ada.publish(f"{channel}.other", "unaffected")
    with fails("not_found", "the last 2") as caught:
        ada.flush()
    assert caught.value.details == {"channel": channel, "not_stored": 2}
    ada.publish(channel, "later")
    ada.flush()
    assert texts(ada.pull(channel, since=0)) == ["kept", "later"]
    assert texts(ada.pull(f"{channel}.other", since=0)) == ["unaffected"]


@pytest.mark.parametrize("call", ["close", "send", "announce"])
def test_whatever_confirms_publishes_reports_their_refusal(join, channel, call):
    ada = join("ada")
    ada.publish(channel, "a reply to nothing", in_reply_to=99)
    calls = {
        "close": ada.close,
        "send": lambda: ada.send(channel, "x"),
        "announce": lambda: ada.announce("x", channels=[channel]),
    }
    with fails("not_found", "the last 1"):
        calls[call]()
    assert join().pull(channel).messages == []


def test_a_publish_that_raises_was_not_sent(join, channel):
    ada = join("ada")
    ada.publish(f"{channel}.other", "a reply to nothing", in_reply_to=99)
    accepted = []
    with fails("not_found", f"{channel}.other"):
        for text in numbers(10_000):
            ada.publish(channel, text)
            accepted.append(text)
    ada.flush()
    assert texts(ada.pull(channel, since=0)) == accepted


def test_a_flood_does_not_starve_another_thread(join, channel):
    ada, enough = join("ada"), threading.Event()

    def flood():
        while not enough.is_set():
            ada.publish(channel, "flood")

    ada.publish(channel, "first")
    flooded = in_thread(flood)
    try:
        ids = in_thread(lambda: [ada.send(channel, "between").id for _ in range(10)])()
    finally:
        enough.set()
        flooded()
    assert ids == sorted(set(ids))


def test_closing_under_a_publishing_thread_keeps_all_that_it_accepted(join, transport, channel):
    ada, accepted = join("ada"), []

    def flood():
        for text in map(str, range(10**7)):
            ada.publish(channel, text)
            accepted.append(text)

    flooded = in_thread(flood)
    until(lambda: len(accepted) > 100)
    ada.close()
    with fails("client_closed"):
        flooded()
    assert texts(join().pull(channel)) == accepted


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM])
def test_a_broker_that_dies_mid_run_loses_and_repeats_nothing(
    connect, transport, home, signal_number
):
    ada, killed, count = connect("ada"), threading.Event(), 0

    def flood():
        nonlocal count
        afterwards = 100
        while afterwards:
            ada.publish("ticks", str(count))
            count += 1
            afterwards -= killed.is_set()
        ada.flush()

    flooded = in_thread(flood)
    until(lambda: count > 500)
    kill_broker(home, signal_number)
    killed.set()
    flooded()
    assert texts(ada.pull("ticks", since=0)) == numbers(count)


def test_a_run_gets_through_links_that_each_carry_only_part_of_it(
    join, transport, channel, monkeypatch
):
    dial = Dialer.dial

    def dial_short_lived_links(self, role, deadline, **options):
        link = yield from dial(self, role, deadline, **options)
        if role == "publish":
            write, room = link.write, iter(range(12))
            link.write = lambda frame: next(room, None) is None or write(frame)
        return link

    monkeypatch.setattr(Dialer, "dial", dial_short_lived_links)
    ada = join("ada")
    for text in numbers(20):
        ada.publish(channel, text)
    ada.flush()
    assert texts(ada.pull(channel, since=0)) == numbers(20)


EXITS_WITHOUT_CLOSING = """
import sys, hubbub
hub = hubbub.connect("ada", home=sys.argv[1])
for number in range(3000):
    hub.publish(sys.argv[2], str(number))
"""


def test_a_program_that_exits_without_closing_loses_nothing(
    join, transport, python, shared_home, channel
):
    output_of(python(EXITS_WITHOUT_CLOSING, shared_home, channel))
    assert texts(join().pull(channel)) == numbers(3000)
