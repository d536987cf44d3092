import pytest

from tests.harness import fails, in_thread, numbers, receive, texts
from tests.support import until


@pytest.fixture
def stored(join, channel):
    """Puts three messages in the channel, and reads Ada's stored cursor."""
    bob = join("bob")
    bob.send_many(channel, numbers(3))
    return lambda: join("ada").pull(channel, limit=1, include_own=True).cursor - 1


@pytest.mark.parametrize("verb", ["pull", "wait"])
def test_a_cursor_moves_on_the_next_receive_or_a_clean_close(agent, channel, stored, verb):
    with agent("ada") as ada:
        read = getattr(ada, verb)
        assert texts(read(channel, limit=1)) == ["0"]
        assert stored() == 0
        assert texts(read(channel, limit=1)) == ["1"]
        assert stored() == 1
    assert stored() == 2
    assert texts(agent("eve").pull(channel)) == numbers(3)


def test_an_exception_leaves_the_last_page_unread(agent, channel, stored):
    with pytest.raises(ZeroDivisionError), agent("ada") as ada:
        ada.wait(channel, limit=1)
        ada.wait(channel)
        raise ZeroDivisionError
    assert stored() == 1


def test_commit_moves_the_cursor_now(agent, channel, stored):
    ada = agent("ada")
    ada.pull(channel, limit=2)
    ada.commit("another")
    assert stored() == 0
    ada.commit(channel)
    assert stored() == 2


def test_a_read_from_an_id_moves_no_cursor(agent, channel, stored):
    with agent("ada") as ada, ada.subscribe(channel, since=0) as subscription:
        receive(subscription, 2)
        ada.pull(channel, since=0)
        ada.wait(channel, since=0)
    assert stored() == 0


def test_a_stored_read_skips_the_alias_s_own(join, channel):
    ada = join("ada")
    ada.send(channel, "my own")
    assert texts(ada.pull(channel, since=0)) == ["my own"]
    page = ada.pull(channel)
    assert (page.messages, page.cursor, page.remaining) == ([], 1, 0)


def test_a_subscription_passes_only_what_it_gave(agent, channel, stored):
    with agent("ada") as ada:
        with ada.subscribe(channel, since="stored") as subscription:
            receive(subscription, 1)
            assert stored() == 0
        assert stored() == 1
        with pytest.raises(ZeroDivisionError), ada.subscribe(channel, since="stored") as again:
            assert texts(receive(again, 2)) == ["1", "2"]
            raise ZeroDivisionError
    assert stored() == 2


def test_a_cursor_never_moves_back(join, channel, stored):
    slow = join("ada")
    slow.pull(channel, limit=1)
    with join("ada") as quick:
        quick.pull(channel, limit=2)
    slow.close()
    assert stored() == 2


def test_a_newer_blocking_reader_takes_over(agent, channel):
    bob = agent("bob")
    leaked = in_thread(agent("ada").wait, channel, timeout=None)
    until(lambda: bob.who(channel)["count"])
    with agent("Ada").subscribe(channel, since="stored") as newer:
        with fails("superseded", "give each its own alias"):
            leaked()
        assert bob.send(channel, "for the newer").recipients == 1
        assert texts(receive(newer, 1)) == ["for the newer"]


def test_a_superseded_subscription_steals_nothing_from_its_backlog(agent, channel, stored):
    older = agent("ada").subscribe(channel, since="stored")
    receive(older, 1)
    newer = agent("ada")
    assert texts(newer.wait(channel, limit=1)) == ["0"]
    with fails("superseded"):
        receive(older, 3)
    older.close()
    assert texts(newer.wait(channel, timeout=0)) == ["1", "2"]
