"""A subscription that is many pages behind, and so asks for each page ahead of its need."""

import pytest

from hubbub.core.feed import PAGE_BYTES
from hubbub.core.prefetch import Prefetch
from hubbub.steps import pause, run
from tests.harness import numbers, output_of, receive, texts
from tests.support import kill_broker, until

PAGES = 8
PAGE_MESSAGES = 10
BACKLOG = [text.ljust(PAGE_BYTES // PAGE_MESSAGES) for text in numbers(PAGES * PAGE_MESSAGES)]
HALF = len(BACKLOG) // 2


def write_backlog(hub, channel):
    for text in BACKLOG:
        hub.send(channel, text)


@pytest.fixture
def quick_reader(monkeypatch):
    """However slow the machine, the reader counts as coming straight back."""
    monkeypatch.setattr("hubbub.core.feed.QUICK_READER_SECONDS", 1000)


@pytest.mark.parametrize("waits", [0, 1, 3])
def test_steps_begun_ahead_give_their_result_once_and_only_under_their_label(waits):
    def steps():
        for _ in range(waits):
            yield from pause(0)
        return "reply"

    ahead = Prefetch()
    ahead.begin("page 1", steps())
    assert [run(ahead.finish("page 1")) for _ in range(2)] == ["reply", None]
    ahead.begin("page 2", steps())
    assert [run(ahead.finish(label)) for label in ("page 3", "page 2")] == [None, None]


def test_the_next_page_is_asked_for_ahead_and_only_once(
    join, connect, proxy, channel, quick_reader
):
    def starts():
        return [arguments["since"] for verb, arguments in proxy.requests() if verb == "pull"]

    write_backlog(join("ada"), channel)
    with connect("bob", home=proxy.home, autostart=False) as bob:
        subscription = bob.subscribe(channel, since=0)
        received = receive(subscription, HALF)
        until(lambda: max(starts()) >= received[-1].id)
        assert texts(received + receive(subscription, HALF)) == BACKLOG
    assert len(starts()) == len(set(starts()))


def test_the_client_can_be_used_in_the_middle(agent, channel, quick_reader):
    bob = agent("bob")
    write_backlog(agent("ada"), channel)
    with bob.subscribe(channel, since=0) as subscription:
        for text in BACKLOG[:HALF]:
            [message] = receive(subscription, 1)
            assert message.text == bob.read(channel, message.id).text == text
    assert bob.send(channel, "afterwards").id == len(BACKLOG) + 1


def test_a_broker_killed_in_the_middle_costs_nothing(front, home, quick_reader):
    write_backlog(front("ada"), "talk")
    subscription = front("bob").subscribe("talk", since=0)
    received = receive(subscription, HALF)
    kill_broker(home)
    assert texts(received + receive(subscription, HALF)) == BACKLOG


FORKS_IN_THE_MIDDLE = """
import os, sys, warnings, hubbub, hubbub.core.feed
warnings.simplefilter("ignore", DeprecationWarning)  # libzmq has threads
hubbub.core.feed.QUICK_READER_SECONDS = 1000
hub, channel, half = hubbub.connect("bob", home=sys.argv[1]), sys.argv[2], int(sys.argv[3])
subscription = hub.subscribe(channel, since=0)
ids = [subscription.recv(30).id for _ in range(half)]
child = os.fork()
ids += [subscription.recv(30).id for _ in range(half)]
assert ids == list(range(1, 2 * half + 1))
for _ in range(half):
    hub.send(channel + ".after", "from the parent" if child else "from the child")
hub.close()
if child:
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


def test_both_sides_of_a_fork_go_on(join, transport, python, shared_home, channel):
    write_backlog(join("ada"), channel)
    output_of(python(FORKS_IN_THE_MIDDLE, shared_home, channel, HALF))
    assert len(join().pull(f"{channel}.after").messages) == 2 * HALF


def test_iterating_a_backlog_agrees_with_recv_cursor_and_close(join, channel):
    ada = join("ada")
    for _ in range(8):
        ada.send_many(channel, ["x" * 500] * 100)
    with join("bob").subscribe(channel, since=0) as subscription:
        messages = iter(subscription)
        for id in range(1, 700, 2):
            assert (next(messages).id, subscription.cursor) == (id, id)
            assert subscription.recv().id == id + 1
    assert list(messages) == []
    assert subscription.cursor == 700
