import pytest

from tests.harness import fails, numbers, receive, texts


@pytest.fixture
def stopped(join, channel):
    """A client of a channel that has used up its three turns."""
    ada = join("ada")
    ada.open(channel, max_turns=3)
    for alias in ("ada", "bob", "eve"):
        join(alias).send(channel, alias)
    return ada


def test_the_limit_stops_every_agent_and_listeners_see_a_done(join, channel, stopped):
    with fails("turn_limit") as caught:
        join("newcomer").send(channel, "one more")
    assert caught.value.details == {"limit": 3}
    stopped.publish(channel, "by the other socket")
    with fails("turn_limit"):
        stopped.flush()
    ending = receive(join().subscribe(channel, since=0), 4)[-1]
    assert (ending.done, ending.kind) == (True, "announcement")
    assert stopped.pull(channel, since=0).cursor == 4


@pytest.mark.parametrize("reopening", ["human", "same limit"])
def test_a_human_or_a_new_limit_starts_the_count_anew(join, channel, stopped, reopening):
    if reopening == "human":
        join("pat").send(channel, "go on", human=True)
    else:
        stopped.open(channel, max_turns=3)
    stopped.send_many(channel, numbers(3))
    with fails("turn_limit"):
        stopped.send(channel, "one more")


def test_a_limit_of_zero_is_no_limit(channel, stopped):
    assert "max_turns" not in stopped.open(channel, max_turns=0)
    assert len(stopped.send_many(channel, numbers(10)).ids) == 10


def test_topics_announcements_and_a_repeated_open_change_no_count(join, channel):
    ada = join("ada")
    ada.open(channel, max_turns=2)
    ada.send(channel, "one")
    ada.topic(channel, "topic")
    ada.announce("news", channels=[channel])
    assert ada.open(channel, max_turns=2)["turns"] == 1


def test_a_batch_that_would_pass_the_limit_is_refused_whole(join, channel):
    ada = join("ada")
    ada.open(channel, max_turns=2)
    with fails("turn_limit"):
        ada.send_many(channel, numbers(3))
    assert texts(ada.pull(channel, since=0)) == []
