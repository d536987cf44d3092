"""A snapshot brings back its shared values, and what each group had done with its jobs."""

import time
from pathlib import Path

import pytest

from hubbub.steps import run
from hubbub.verbs.transfer import restoring
from hubbub.verbs.transfer.importing import import_log
from tests.harness import fails
from tests.support import kill_broker, until


@pytest.fixture
def hub(connect):
    hub = connect("ada")
    hub.send_many("q", ["finished", "acked", "dead", "delayed", "held", "cancelled", "new"])
    hub.put("q", "budget", {"left": 5000})
    hub.put("q", "gone", 1), hub.delete("q", "gone")
    hub.claim("q", group="g", max_attempts=1, backoff=0).finish("result")
    hub.claim("q", group="g").ack()
    hub.claim("q", group="g").nack()
    hub.claim("q", group="g", max_attempts=3).nack(delay=3600)
    hub.claim("q", group="g")
    hub.cancel("q", 6)
    return hub


def rest(hub, channel="q", group="g"):
    return [(job.message.text, job.attempt) for job in hub.work(channel, group=group, timeout=0)]


@pytest.mark.parametrize("into", ["q", "copy"])
def test_values_and_outcomes_come_back(hub, home, into):
    snapshot = hub.close_channel("q")["snapshot"]
    for _ in range(2):
        assert "warning" not in hub.import_log(snapshot, into=into)
    kill_broker(home)
    assert hub.keys(into) == ["budget"] and hub.get(into, "budget").value == {"left": 5000}
    listing = hub.jobs(into, group="g")
    assert (listing["max_attempts"], listing["backoff"]) == (3, 0)
    counts = {"done": 2, "dead": 1, "delayed": 1, "waiting": 2, "cancelled": 1}
    assert listing["counts"] == counts | {"held": 0, "expired": 0}
    assert rest(hub, into) == [("held", 2), ("new", 1)]
    assert hub.retry(into, group="g")["retried"] == [3]
    assert len(rest(hub, into, "later")) == 6


def test_a_job_that_only_its_reply_shows_to_be_finished_stays_finished(hub, home):
    jobs = home / "channels/q/jobs"
    hub.send_many("q", ["skipped", "last"])
    hub.claim("q", group="g"), hub.claim("q", group="g")
    last, before = hub.claim("q", group="g"), jobs.read_bytes()
    last.finish("result")
    snapshot = Path(hub.close_channel("q")["snapshot"])
    (snapshot / "jobs").write_bytes(before)
    hub.import_log(snapshot)
    assert rest(hub) == [("held", 2), ("new", 2), ("skipped", 2)]


def test_an_interrupted_restore_hands_out_nothing_until_it_is_completed(hub, home):
    def interrupt(stage, done, total):
        if stage == "Storing":
            raise InterruptedError

    snapshot = hub.reset("q", force=True)["snapshot"]
    with pytest.raises(InterruptedError):
        run(import_log(hub._session, snapshot, progress=interrupt))
    kill_broker(home)
    with fails("in_use", "running it again"):
        hub.claim("q", group="g")
    hub.import_log(snapshot)
    assert rest(hub) == [("held", 2), ("new", 1)]


def test_a_restored_value_expires_when_it_would_have(hub, monkeypatch):
    hub.put("beats", "gone", 1, ttl=1000)
    hub.put("beats", "going", 1, ttl=3000)
    hub.put("beats", "kept", 1)
    hub.send("beats", "hello")
    snapshot = hub.close_channel("beats")["snapshot"]
    monkeypatch.setattr(restoring, "time", lambda: time.time() + 2999)
    hub.import_log(snapshot)
    assert hub.get("beats", "gone") is None
    until(lambda: hub.keys("beats") == ["kept"])


def test_a_newer_value_is_never_overwritten(hub):
    snapshot = hub.reset("q", force=True)["snapshot"]
    hub.put("q", "budget", 1)
    with fails("in_use", "'budget'"):
        hub.import_log(snapshot)
    hub.delete("q", "budget"), hub.import_log(snapshot), hub.put("q", "budget", 2)
    assert "'budget'" in hub.import_log(snapshot)["warning"]
    assert hub.get("q", "budget").value == 2


@pytest.mark.parametrize("name", ["jobs", "state"])
def test_a_damaged_journal_is_refused(hub, name):
    path = Path(hub.close_channel("q")["snapshot"]) / name
    data = bytearray(path.read_bytes())
    data[40] ^= 0xFF
    path.write_bytes(data)
    with fails("bad_record", f"{name}: it is damaged"):
        hub.import_log(path.parent)
    assert hub.list() == []
