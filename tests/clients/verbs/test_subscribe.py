import signal
from collections import Counter

import hubbub
from tests.harness import fails, in_thread, numbers, output_of, receive, texts
from tests.support import until


def test_a_subscription_is_live_when_it_returns(agent, channel):
    ada, bob = agent("ada"), agent("bob")
    for text in numbers(10):
        with bob.subscribe(channel) as subscription:
            bob.send(channel, "my own")
            receipt = ada.send(channel, text)
            assert receipt.recipients >= 1
            assert texts(receive(subscription, 1)) == [text]
            assert subscription.cursor == receipt.id


def test_history_runs_into_live_messages(agent, channel):
    ada = agent("ada")
    ada.send_many(channel, numbers(5))
    with ada.subscribe(channel, since=2, include_own=True) as subscription:
        assert subscription.cursor == 2
        large = "x" * 200_000  # fans out as its id alone
        for text in ("5", large, "6"):
            ada.send(channel, text)
        assert texts(receive(subscription, 6)) == ["2", "3", "4", "5", large, "6"]
        with fails("timeout", kind=hubbub.Timeout):
            subscription.recv(timeout=0)


def test_only_the_channels_named_are_heard(agent, channel):
    ada, other = agent("ada"), f"{channel}.other"
    with agent().subscribe([channel, other]) as subscription:
        for name in (f"{channel}x", other, channel):
            ada.send(name, name)
        assert texts(receive(subscription, 2)) == [other, channel]
        assert subscription.cursors == {channel: 1, other: 1}


def test_iteration_ends_with_the_last_channel(agent, channel):
    ada, other = agent("ada"), f"{channel}.other"
    with agent().subscribe([channel, other]) as subscription:
        ada.close_channel(other)
        ada.send(other, "a new channel with an old name")
        ada.send(channel, "still heard")
        assert texts(receive(subscription, 1)) == ["still heard"]
        ada.close_channel(channel)
        assert list(subscription) == []
        with fails("closed"):
            subscription.recv()


def test_closing_from_elsewhere_ends_iteration(agent, channel):
    ada, seen = agent("ada"), []
    subscription = agent("bob").subscribe(channel)
    ended = in_thread(lambda: seen.extend(subscription))
    ada.send(channel, "one")
    until(lambda: seen)
    subscription.close()
    ended()
    until(lambda: not ada.who(channel)["count"])


def test_a_reset_is_reported_as_a_gap(agent, channel):
    ada = agent("ada")
    ada.send_many(channel, numbers(3))
    ada.reset(channel)
    with agent().subscribe(channel, since=1) as subscription:
        ada.send(channel, "anew")
        assert receive(subscription, 1)[0].id == 4
        assert subscription.gaps == [hubbub.Gap(channel, 2, 3, "reset")]


def test_a_dropped_last_message_arrives_with_no_further_traffic(configure, front):
    configure("presence_lease = 3600")  # so that no renewal tells of it
    ada = front("ada")
    # Twice what the broker's queue, the kernel and the reader's queue hold between them.
    sent = [text.ljust(20_000) for text in numbers(450)]
    with front("bob").subscribe("flood") as subscription:
        for text in sent:
            ada.send("flood", text)
        assert texts(receive(subscription, len(sent))) == sent


READS_50_000 = """
import itertools, sys, hubbub
with hubbub.connect("slow", home=sys.argv[1]).subscribe(sys.argv[2]) as subscription:
    print("live")
    got = [message.text for message in itertools.islice(subscription, 50_000)]
print(got == [str(number) for number in range(50_000)])
"""


def test_a_frozen_subscriber_misses_nothing_and_delays_nobody(
    join, transport, python, shared_home, channel
):
    ada = join("ada")
    frozen = python(READS_50_000, shared_home, channel)
    assert frozen.stdout.readline() == "live\n"
    frozen.send_signal(signal.SIGSTOP)
    with join("bob").subscribe(channel) as subscription:
        for start in range(0, 50_000, 25):
            ada.send_many(channel, numbers(25, start))
        assert texts(receive(subscription, 50_000)) == numbers(50_000)
    frozen.send_signal(signal.SIGCONT)
    assert output_of(frozen) == "True\n"


def test_a_stored_subscription_costs_at_most_one_request_a_message(front, proxy, join, channel):
    ada, bob = front("ada", home=proxy.home, autostart=False), join("bob")
    with ada.subscribe(channel, since="stored") as subscription:
        connections, before = proxy.connections(), Counter(proxy.verbs())
        for text in numbers(6):
            bob.send(channel, text)
            assert texts(receive(subscription, 1)) == [text]
        requests = Counter(proxy.verbs()) - before
        del requests["attach"]  # these renew the lease, and come with time
        assert requests.keys() == {"commit"} and requests["commit"] <= 6
        assert proxy.connections() == connections
    assert ada.pull(channel).messages == []
