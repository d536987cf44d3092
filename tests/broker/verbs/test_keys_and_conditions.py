import math

import hubbub
from tests.harness import fails, numbers, texts


def test_a_key_gives_the_first_id_back(join, channel):
    ada = join("ada")
    first = ada.send(channel, "once", data=math.nan, key="k")
    batch = ada.send_many(channel, numbers(3), key="batch")
    assert join("ADA").send(channel, "once", data=math.nan, key="k").id == first.id
    assert ada.send_many(channel, numbers(3), key="batch").ids == batch.ids
    assert ada.pull(channel, since=0).cursor == 4


def test_a_key_with_another_body_conflicts(join, channel):
    ada = join("ada")
    ada.send(channel, "once", key="k")
    for change in ({"text": "twice"}, {"text": "once", "data": 1}):
        with fails("key_conflict") as caught:
            ada.send(channel, key="k", **change)
        assert caught.value.details == {"id": 1}


def test_a_key_belongs_to_a_channel_and_an_alias(join, channel):
    join("ada").send(channel, "a", key="k")
    assert join("bob").send(channel, "b", key="k").id == 2
    assert join("ada").send(f"{channel}.other", "c", key="k").id == 1


def test_a_repeat_succeeds_where_a_new_send_would_be_refused(join, channel):
    ada = join("ada")
    ada.send(channel, "once", key="k", if_last=0)
    join("bob").send(channel, "since")
    ada.archive(channel)
    assert ada.send(channel, "once", key="k", if_last=0).id == 1


def test_a_crossed_message_is_not_stored_and_its_failure_counts_as_a_read(join, channel):
    ada, bob = join("ada"), join("bob")
    ada.send(channel, "one", if_caught_up=True)
    ada.send(channel, "two, after my own", if_caught_up=True)
    bob.send(channel, "wait!")
    with fails("unread", kind=hubbub.Unread) as caught:
        ada.send(channel, "crossed", if_caught_up=True)
    assert texts(caught.value.page) == ["wait!"]
    assert ada.send(channel, "answer", if_caught_up=True).id == 4


def test_a_failure_shows_only_what_fits_its_budget(join, channel):
    ada = join("ada")
    join("bob").send_many(channel, numbers(2))
    for text, remaining in [("0", 1), ("1", 0)]:
        with fails("unread") as caught:
            ada.send(channel, "x", if_caught_up=True, max_bytes=1)
        assert (texts(caught.value.page), caught.value.page.remaining) == ([text], remaining)
    assert ada.send(channel, "x", if_caught_up=True).id == 3


def test_what_wait_returned_counts_as_read(join, channel):
    ada = join("ada")
    join("bob").send(channel, "question")
    ada.wait(channel)
    assert ada.send(channel, "answer", if_caught_up=True).id == 2


def test_if_last_needs_and_moves_no_stored_cursor(join, channel):
    ada = join("ada")
    with fails("not_found"):
        ada.send(channel, "x", if_last=5)
    assert channel not in [each["name"] for each in ada.list()]
    join("bob").send_many(channel, numbers(2))
    with fails("unread") as caught:
        ada.send(channel, "x", if_last=1)
    assert texts(caught.value.page) == ["1"]
    with fails("bad_request", "ends at id 2"):
        ada.send(channel, "x", if_last=3)
    assert ada.send(channel, "x", if_last=2).id == 3
    assert texts(ada.pull(channel)) == numbers(2)
