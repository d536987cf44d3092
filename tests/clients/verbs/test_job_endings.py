"""How jobs end, and how their holders and askers learn of it."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import hubbub
from hubbub.core.session import Session
from hubbub.verbs import notes
from tests.support import end_broker

PATIENCE = 20


@pytest.fixture
def boss(connect, transport):
    return connect("boss")


@pytest.fixture
def ada(connect, transport):
    return connect("ada")


@pytest.fixture
def pool():
    with ThreadPoolExecutor(2) as pool:
        yield pool


def claim(hub, channel="jobs", group="g", **options):
    return hub.claim(channel, group=group, backoff=0, timeout=PATIENCE, **options)


def loss_of(job):
    event = threading.Event()
    job.on_lost(event.set)
    assert event.wait(PATIENCE)
    assert job.lost
    return job.loss.message


def test_each_attempt_is_on_record_after_a_crash(boss, ada, home):
    boss.send_many("jobs", ["hard", "easy", "quiet"])
    claim(ada).nack(error=ValueError("bad"))
    released = claim(ada)
    released.release()
    last = claim(ada)
    with pytest.raises(hubbub.Refused, match="given back"):
        released.ack()
    last.fail("x" * 5000 + "hopeless")
    claim(ada).finish("ok")
    claim(ada).ack()
    end_broker(home)
    job = boss.job("jobs", 1)
    steps = [(x["attempt"], x["outcome"], x["worker"]) for x in job["attempts"]]
    assert steps == [(1, "nacked", "ada"), (2, "released", "ada"), (2, "failed", "ada")]
    assert (job["state"], job["attempts"][0]["error"]) == ("dead", "ValueError: bad")
    assert (len(job["error"]), job["error"][-8:]) == (2000, "hopeless")
    assert boss.jobs("jobs", group="g")["dead"][0]["error"] == job["error"]
    for id in (2, 3):
        [attempt] = boss.job("jobs", id)["groups"]["g"]["attempts"]
        assert (attempt["outcome"], attempt["worker"]) == ("done", "ada")
        assert 0 < attempt["began"] <= attempt["ended"]


def test_a_snapshot_keeps_errors_and_order(boss, ada):
    boss.send_many("jobs", ["a", "b", "c"], order_key="k")
    claim(ada).fail("no")
    claim(ada).release()
    boss.import_log(boss.close_channel("jobs")["snapshot"], into="again")
    assert boss.job("again", 1)["error"] == "no"
    assert claim(ada, "again").message.id == 2
    assert ada.claim("again", group="g", timeout=0) is None


def test_only_a_clean_close_releases(boss, connect):
    boss.send("jobs", "one")
    with connect("ada") as hub:
        claim(hub)
    with pytest.raises(KeyError), connect("bo") as hub:
        raise KeyError(claim(hub).attempt)
    attempts = boss.job("jobs", 1)["attempts"]
    assert [(x["attempt"], x["outcome"]) for x in attempts] == [(1, "released"), (1, "held")]


def test_ask_fails_once_every_group_has_given_up(boss, ada, pool):
    asking = pool.submit(boss.ask, "jobs", "why?", timeout=PATIENCE, key="q")
    first, second = claim(ada), claim(ada, group="h")
    first.fail("early")
    with pytest.raises(hubbub.Timeout):
        boss.ask("jobs", "why?", timeout=0, key="q")
    second.fail("late")
    with pytest.raises(hubbub.JobFailed, match="late") as failure:
        asking.result()
    assert (failure.value.id, failure.value.state, failure.value.error) == (1, "dead", "late")
    with pytest.raises(hubbub.JobFailed):
        boss.ask("jobs", "why?", timeout=PATIENCE, key="q")


def test_ask_fails_when_the_last_attempt_lapses_with_no_worker_left(boss, ada, pool):
    asking = pool.submit(boss.ask, "jobs", "why?", timeout=10)
    claim(ada, lease=0.3, max_attempts=1)
    with pytest.raises(hubbub.JobFailed, match="lapsed"):
        asking.result()


@pytest.mark.parametrize("count", [3, 1100])
def test_gather_does_not_wait_for_failed_jobs(boss, ada, pool, count):
    ids = boss.send_many("jobs", ["job"] * count).ids
    claim(ada).fail("no")
    gathering = pool.submit(boss.gather, "jobs", ids, timeout=None)
    boss.cancel("jobs", count)
    for job in ada.work("jobs", group="g", timeout=0):
        job.finish("ok")
    found = gathering.result(PATIENCE)
    assert {id: x.state for id, x in found.failed.items()} == {1: "dead", count: "cancelled"}
    assert sum(map(len, found.values())) == count - 2


def test_a_worker_with_the_askers_alias_answers(boss, connect, pool):
    asking = pool.submit(boss.ask, "jobs", "why?", timeout=PATIENCE)
    job = claim(connect("boss"))
    job.note("thinking")
    job.finish("because")
    assert asking.result().text == boss.gather("jobs", [1])[1][0].text == "because"


def test_a_workers_notes_and_questions_are_no_jobs(boss, ada):
    boss.send("jobs", "build")
    job = claim(ada)
    with pytest.raises(hubbub.Timeout):
        ada.ask("jobs", "which branch?", timeout=0)
    within = notes.running.set(("jobs", 1))
    ada.send("jobs", "started")
    ada.send("jobs", "a part", parent=job)
    ada.send("other", "elsewhere")
    notes.running.reset(within)
    assert [x.about for x in boss.history("jobs")] == [None, 1, 1, None]
    assert claim(ada).message.parent == ("jobs", 1)
    assert claim(ada, "other").message.text == "elsewhere"


def test_a_loop_of_ones_own_queues_jobs_with_send_and_reports_with_note(boss, ada):
    boss.send("jobs", "page")
    seen = []
    for job in ada.work("jobs", group="g", timeout=0):
        seen.append(job.message.text)
        if len(seen) == 1:
            job.note("started")
            ada.send("jobs", "link")
        job.ack()
    assert seen == ["page", "link"]


def test_holders_learn_of_a_cancelled_tree(boss, ada):
    root = boss.send("plans", "root")
    parent = claim(ada, "plans")
    ada.send("jobs", "child", parent=parent)
    boss.send("jobs", "stranger")
    child, stranger = claim(ada), claim(ada)
    boss.cancel("plans", root.id, tree=True)
    assert "cancelled" in loss_of(parent)
    assert "cancelled" in loss_of(child)
    assert not stranger.lost
    with pytest.raises(hubbub.JobFailed, match="cancelled"):
        ada.ask("fresh", "late", parent=child, timeout=PATIENCE)


@pytest.mark.parametrize("event", ["lapse", "shorter", "close", "reset", "crash"])
def test_a_holder_learns_of_each_loss(boss, ada, home, event):
    boss.send("jobs", "one")
    job = claim(ada, lease=0.2 if event == "lapse" else 300)
    if event == "shorter":
        job.extend(0.2)
    elif event == "close":
        boss.close_channel("jobs")
    elif event == "reset":
        boss.reset("jobs", force=True)
    elif event == "crash":
        end_broker(home)
        boss.cancel("jobs", 1)
    assert {"shorter": "lapse", "crash": "cancelled"}.get(event, event) in loss_of(job)


def test_an_asyncio_holder_learns_too(boss):
    async def main():
        async with hubbub.aio.connect("ada") as hub:
            job, lost = await hub.claim("jobs", group="g"), asyncio.Event()
            loop = asyncio.get_running_loop()
            job.on_lost(lambda: loop.call_soon_threadsafe(lost.set))
            boss.cancel("jobs", 1)
            await asyncio.wait_for(lost.wait(), PATIENCE)

    boss.send("jobs", "one")
    asyncio.run(main())


def test_quick_jobs_cost_no_request_of_their_own(boss, ada, monkeypatch):
    boss.send_many("jobs", ["job"] * 300)
    verbs, call = [], Session.call
    monkeypatch.setattr(Session, "call", lambda *x: verbs.append(x[1]) or call(*x))
    for job in ada.work("jobs", group="g", timeout=0):
        job.ack()
        assert not job.lost
    assert verbs.count("lost") + verbs.count("holds") <= 4


def test_the_commands(cli, connect):
    hub, group = connect("boss"), ("--group", "g")
    hub.send("plans", "root")
    cli("send", "jobs", "one", "--as", "boss", "--order-key", "k", "--parent", "plans/1")
    for words in (["release"], ["nack", "--delay", "0", "--error", "soon"], ["fail", "never"]):
        token = cli("claim", "jobs", *group)["token"]
        cli(words[0], "jobs", *group, token, *words[1:])
    errors = [x.get("error") for x in cli("job", "jobs", "1")["attempts"]]
    assert errors == [None, "soon", "never"]
    gathered = cli("gather", "jobs", "1")
    assert (gathered["timed_out"], gathered["failed"]["1"]["error"]) == (False, "never")
    assert cli("cancel", "plans", "1", "--tree")["descendants"] == 1
    asked = cli("ask", "jobs", "late", "--as", "boss", "--parent", "1", "--key", "q")
    assert (asked["timed_out"], asked["failed"]["state"]) == (False, "cancelled")


@pytest.mark.parametrize("ending", ["nack", "release"])
def test_a_negative_delay_is_refused_with_the_bounds_of_a_delay(ada, channel, ending):
    ada.send(channel, "job")
    job = ada.claim(channel, group="g")
    with pytest.raises(hubbub.Refused, match=r"delay must be from 0 to [\d,]+ seconds"):
        getattr(job, ending)(delay=-1)
    job.ack()
