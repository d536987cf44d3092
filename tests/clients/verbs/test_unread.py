import itertools

import pytest

from tests.harness import fails, in_thread
from tests.support import DEADLINE, kill_broker, until

_numbers = itertools.count()


@pytest.fixture
def me():
    """An alias that no other test has left messages for."""
    return f"counter{next(_numbers)}"


def test_it_counts_where_the_alias_reads_writes_or_is_addressed(agent, join, channel, me):
    ada, bo = agent(me), join("bo")
    read, wrote, spoke_last, named, mentioned, other = (f"{channel}.{x}" for x in range(6))
    bo.open(read)
    ada.pull(read)
    ada.commit()
    bo.send(spoke_last, "before")
    for name in (read, wrote, spoke_last):
        ada.send(name, "mine")
    for name in (read, wrote, named, other):
        bo.send_many(name, ["one", "two"])
    bo.send(named, "three", to=me.upper())
    bo.send(mentioned, f"hello @{me}")
    counts = {read: 2, wrote: 2, named: 3, mentioned: 1}
    assert ada.unread() == ada.unread() == {"channels": counts, "total": 8}

    bo.send(wrote, "an answer", in_reply_to=1)
    assert ada.unread(for_me=True)["channels"] == {wrote: 1, named: 1, mentioned: 1}
    assert len(ada.pull(list(counts)).messages) == 9
    ada.commit()
    assert ada.unread() == {"channels": {}, "total": 0}


def test_it_waits_through_what_does_not_count(agent, join, channel, me):
    ada, bo = agent(me), join("bo")
    ada.wait(channel, timeout=0)
    waiting = in_thread(ada.unread, for_me=True, timeout=None)
    bo.send(channel, "chatter")
    assert ada.unread(for_me=True, timeout=0.05)["total"] == 0
    assert bo.who(channel)["count"] == 0
    bo.send(f"{channel}.new", "at last", to=me)
    assert waiting()["channels"] == {f"{channel}.new": 1}


def test_a_long_backlog_is_counted_to_its_end(join, channel, me):
    bo = join("bo")
    for _ in range(30):
        bo.send_many(channel, ["x" * 300] * 100)
    bo.send(channel, "last", to=me)
    assert join(me).unread()["total"] == 3001
    assert join(me).unread(for_me=True)["total"] == 1


def test_it_needs_an_alias(join):
    with fails("no_identity"):
        join().unread()


def test_the_command_waits_through_a_crash(cli, connect, home):
    bo = connect("bo")
    waiting = cli.start("unread", "--as", "ada", "--timeout", "inf")
    until(lambda: bo.stats()["waiting_requests"])
    kill_broker(home)
    bo.send("c", "secret", to="ada")
    assert waiting.communicate(timeout=DEADLINE) == (
        '{"ok":true,"channels":{"c":1},"total":1}\n',
        "",
    )
