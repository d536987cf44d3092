"""`ask`, `resume`, `gather` and `asked`, as requests to a broker with no sockets."""

import errno
import math
from time import monotonic

import pytest

from hubbub.wire import MAX_GATHERED_IDS
from hubbub_broker import questions
from hubbub_broker.invitation import Invitation
from hubbub_broker.log import Log
from hubbub_broker.verbs import ask as ask_verbs
from tests.harness import fails

ADA = {"channel": "c", "alias": "ada"}


@pytest.fixture(autouse=True)
def started(rig, tmp_path):
    rig.start(tmp_path / "home")


def results(rig):
    answers = rig.drain()
    assert [error for error, _ in answers if error] == []
    return [result for _, result in answers]


def reply_to(rig, *ids, alias="bo", text="yes"):
    """Send replies in one batch, and return the results of the requests that this ends."""
    extras = [{"in_reply_to": id} for id in ids]
    rig.queue("send", channel="c", alias=alias, texts=[text] * len(ids), extras=extras)
    return results(rig)[1:]


def end_rounds(rig):
    rig.broker.expire_early(math.inf)
    return results(rig)


def present(rig):
    return rig("who", channel="c")["count"]


def assert_nothing_is_kept(rig):
    assert (rig.broker.parking.count, rig.broker.watches.by_channel, present(rig)) == (0, {}, 0)


def test_one_request_stores_the_question_and_gets_the_reply(rig, fsync):
    rig.start(rig.home, fsync=fsync)
    rig.queue("ask", **ADA, text="well?", extra={"to": ["bo"]}, timeout=9)
    assert rig.drain() == [] and rig.read("c")[0] == {1: "well?"}
    assert reply_to(rig, 1, alias="cy") == []
    [result] = reply_to(rig, 1)
    id, _, *rest = result["reply"]
    assert (result["id"], id, rest) == (1, 3, ["bo", "yes", {"in_reply_to": 1}])
    assert_nothing_is_kept(rig)


@pytest.mark.parametrize("is_answered", [False, True])
def test_a_retry_after_a_crash_waits_on_the_stored_question(rig, is_answered):
    question = {**ADA, "text": "well?", "key": b"k", "seq": 1, "timeout": 9}
    rig.queue("ask", **question)
    rig.drain()
    rig.restart()
    if is_answered:
        reply_to(rig, 1)
    rig.queue("ask", **question)
    [result] = results(rig) + ([] if is_answered else reply_to(rig, 1))
    assert result["reply"][0] == 2 and rig.read("c")[0] == {1: "well?", 2: "yes"}


def test_a_retry_after_a_close_does_not_bring_the_channel_back(rig):
    rig("ask", **ADA, text="well?", key="k")
    rig("close", channel="c")
    assert rig("ask", **ADA, text="well?", key="k", timeout=9)["id"] == 1
    assert rig("list")["channels"] == []


@pytest.mark.parametrize("is_made_anew", [False, True])
def test_a_retry_after_a_close_goes_on_as_the_first_attempt_would_have(rig, is_made_anew):
    rig("ask", **ADA, text="well?", key="k")
    rig("close", channel="c")
    if is_made_anew:
        rig.send("c", "another matter")
    again = rig("ask", **ADA, text="well?", key="k", timeout=9)
    with fails("closed"):
        rig("resume", **ADA, **{name: again[name] for name in ("id", "since", "created_at")})


def test_a_failed_write_reaches_the_asker(rig, fsync, monkeypatch):
    rig.start(rig.home, fsync=fsync).send("c", "first")

    def fail(*arguments):
        raise OSError(errno.ENOSPC, "full")

    with monkeypatch.context() as patch, fails("disk_full"):
        patch.setattr(rig.disk, "append", fail)
        rig("ask", **ADA, text="well?", timeout=9)
    assert_nothing_is_kept(rig)


def test_questions_that_arrive_together_share_an_fsync(rig):
    rig.start(rig.home, fsync="always").send("c", "first")
    rig("ask", **ADA, text="one that makes the asker's cursor")
    flushes = []
    rig.disk.on_flush = flushes.append
    for _ in range(20):
        rig.queue("ask", **ADA, text="well?")
    assert [result["id"] for result in results(rig)] == [*range(3, 23)] and len(flushes) == 1


def test_a_turn_limit_counts_questions(rig):
    rig("open", channel="c", max_turns=1)
    assert rig("ask", **ADA, text="well?")["id"] == 1
    with fails("turn_limit"):
        rig("ask", **ADA, text="and?", timeout=9)
    assert_nothing_is_kept(rig)


def test_a_reply_costs_no_reading_and_wakes_only_its_own_asker(rig, monkeypatch):
    for _ in range(300):
        rig.queue("ask", **ADA, text="well?", timeout=9)
    assert rig.drain() == [] and present(rig) == 1
    runs, go_on = [], ask_verbs.Round.go_on
    monkeypatch.setattr(ask_verbs.Round, "go_on", lambda self: runs.append(self) or go_on(self))
    monkeypatch.delattr(Log, "read")
    assert [result["id"] for result in reply_to(rig, 300)] == [300] and len(runs) == 1
    ids = range(299, 0, -1)
    assert [result["reply"][4]["in_reply_to"] for result in reply_to(rig, *ids)] == [*ids]
    assert_nothing_is_kept(rig)


def test_a_long_batch_of_replies_is_shown_in_slices_and_none_is_missed(rig, monkeypatch):
    monkeypatch.setattr(questions, "_RECORDS_PER_SLICE", 2)
    for _ in range(5):
        rig("ask", **ADA, text="well?")
    for id in range(1, 6):
        rig.queue("resume", **ADA, id=id, timeout=1 if id == 5 else 9)
    extras = [{"in_reply_to": id} for id in range(1, 6)]
    rig.queue("send", channel="c", alias="bo", texts=["yes"] * 5, extras=extras)
    assert rig.broker.has_put_off_work
    rig.broker.expire_early(monotonic() + 2)
    by_id = {result["id"]: result for result in results(rig)}
    assert [by_id[id]["reply"][0] for id in range(1, 5)] == [6, 7, 8, 9]
    assert (by_id[5]["since"], by_id[5]["more"]) == (5, True)


def test_a_later_round_misses_nothing_and_the_asker_stays_present(rig):
    rig.queue("ask", **ADA, text="well?", extra={"to": ["bo"]}, timeout=9)
    rig.send("c", "a remark", alias="bo")
    [first] = end_rounds(rig)
    assert (first["id"], first["since"], present(rig)) == (1, 2, 1)
    rig("ask", **ADA, text="one that ends meanwhile")
    assert present(rig) == 1
    reply_to(rig, 1, alias="cy")
    reply_to(rig, 1)
    later = {"id": 1, "since": 2, "created_at": first["created_at"], "to": ["bo"]}
    assert rig("resume", **ADA, **later, timeout=9)["reply"][0] == 5
    assert_nothing_is_kept(rig)


def test_an_asker_that_does_not_come_back_leaves(rig):
    rig("ask", **ADA, text="well?", stay=True)
    assert present(rig) == 1
    rig.broker.presence.expire(monotonic() + 3)
    assert_nothing_is_kept(rig)


def test_an_asker_that_has_gone_leaves_at_once(rig, monkeypatch):
    monkeypatch.setattr("hubbub_broker.core.broker._SLICE_SECONDS", 60)  # even on a slow machine
    rig.queue("ask", **ADA, text="well?", timeout=9)
    rig.queue("gather", **ADA, since=1, timeout=9)
    rig.drain()
    rig.broker.peer_gone(rig)
    assert_nothing_is_kept(rig)


def test_a_reset_does_not_end_the_wait_and_a_close_does(rig):
    rig("ask", **ADA, text="well?")
    rig.queue("resume", **ADA, id=1, timeout=9)
    rig("reset", channel="c", force=True)
    assert reply_to(rig, 1)[0]["reply"][0] == 2
    rig.queue("ask", **ADA, text="well?", timeout=9)
    rig.queue("close", channel="c")
    assert [error["code"] for error, _ in rig.drain() if error] == ["closed"]
    assert_nothing_is_kept(rig)


def test_a_question_that_is_answered_in_the_same_write_does_not_end_a_heeding_wait(rig):
    rig.start(rig.home, fsync="always")
    rig.queue("ask", **ADA, text="well?", heed=True, timeout=9)
    for alias, extra in (("bo", {"ask": True, "to": ["ada", "cy"]}), ("cy", {"in_reply_to": 2})):
        rig.queue("send", channel="c", alias=alias, texts=["..."], extras=[extra])
    assert [result["id"] for result in results(rig)] == [2, 3]
    rig.queue("ask", channel="c", alias="bo", text="you?", extra={"to": ["ADA"]})
    assert [result["question"][3] for result in results(rig) if result["id"] == 1] == ["you?"]


def test_a_long_search_gives_way_to_others_and_takes_several_rounds(rig, monkeypatch):
    monkeypatch.setattr(ask_verbs, "_SLICE_SECONDS", 0)
    monkeypatch.setattr(ask_verbs, "_SLICES_PER_ROUND", 3)
    rig("ask", **ADA, text="well?")
    for _ in range(5):
        rig.send("c", "x" * 100_000)
    reply_to(rig, 1)
    rig.queue("resume", **ADA, id=1)
    assert rig.broker.has_put_off_work
    [first] = results(rig)
    assert first["more"] and 1 < first["since"] < 6
    rig.queue("resume", **ADA, id=1, since=first["since"], created_at=first["created_at"])
    assert results(rig)[0]["reply"][0] == 7


def test_gather_is_answered_once_it_has_all_that_it_wants(rig):
    rig.send("c", "a", "b", "c")
    reply_to(rig, 2, 2)
    rig.queue("gather", **ADA, since=1, wanted=[[1, 2], [2, 1]], timeout=9)
    assert reply_to(rig, 1, 3) == reply_to(rig, 1, alias="ADA") == []
    [result] = reply_to(rig, 1, 1)
    assert [reply[0] for reply in result["replies"]] == [4, 6, 9] and not result["more"]
    assert_nothing_is_kept(rig)


def test_gather_gives_large_replies_a_page_at_a_time(rig):
    rig.send("c", "job")
    rig.queue("gather", **ADA, since=1, wanted=[[1, 3]], timeout=9)
    [page] = reply_to(rig, 1, 1, 1, text="x" * 600_000)
    assert ([reply[0] for reply in page["replies"]], page["since"], page["more"]) == (
        [2, 3],
        3,
        True,
    )


def test_asked_follows_the_log_without_reading_it_again(rig, monkeypatch):
    for alias in ("bo", "cy"):
        rig("ask", channel="c", alias=alias, text="well?", extra={"to": ["ada"]})
    assert rig("asked", **ADA) == {"id": 2, "sender": "cy"}
    with monkeypatch.context() as patch:
        patch.delattr(Log, "read_before")
        reply_to(rig, 2, alias="ada")
        assert rig("asked", **ADA) == {"id": 1, "sender": "bo"}
    rig("reset", channel="c")
    assert rig("asked", **ADA) is None


@pytest.mark.parametrize(
    ("verb", "arguments", "code"),
    [
        ("ask", {"extra": {"to": "bo"}}, "bad_request"),
        ("ask", {"extra": {"in_reply_to": 9}}, "not_found"),
        ("resume", {"id": 9}, "not_found"),
        ("resume", {"id": 1, "created_at": 1}, "closed"),
        ("resume", {"id": 1, "token": "unknown"}, "not_subscribed"),
        ("gather", {"since": 1, "last_id": 2}, "not_found"),
        ("gather", {"since": 1, "wanted": []}, "bad_request"),
        ("gather", {"since": 1, "wanted": [1]}, "bad_request"),
        ("gather", {"since": 1, "wanted": [[1, 0]]}, "bad_request"),
        ("gather", {"since": 1, "wanted": [["1", 1]]}, "bad_request"),
        ("gather", {"since": 1, "wanted": [[1, 1]] * (MAX_GATHERED_IDS + 1)}, "too_large"),
    ],
)
def test_a_bad_request_is_refused_and_leaves_nothing(rig, verb, arguments, code):
    rig("ask", **ADA, text="well?")
    with fails(code):
        rig(verb, **ADA, **arguments, timeout=9)
    assert_nothing_is_kept(rig)


@pytest.mark.parametrize(
    ("verb", "arguments"),
    [("ask", {}), ("resume", {"id": 1}), ("gather", {"since": 1}), ("asked", {})],
)
def test_a_remote_key_speaks_only_as_its_own_alias(rig, verb, arguments):
    rig("ask", **ADA, text="well?")
    rig.invitation = Invitation("bo", has_all=True)
    with fails("forbidden"):
        rig(verb, **ADA, **arguments)


def test_one_who_answers_reads_the_next_question_from_memory(rig, monkeypatch):
    rig("ask", **ADA, text="first")
    reply_to(rig, 1)
    rig("ask", **ADA, text="second")
    with monkeypatch.context() as patch:
        patch.delattr(Log, "read")
        page = rig("pull", channel="c", since=1)
    assert rig("pull", channel="c", since=1, limit=1)["upto"] == 2
    assert rig.restart()("pull", channel="c", since=1) == page
