"""The crash harness's queue: jobs that are sent and given back with delays, and their workers."""

import time

import hubbub
from tests.soak import recording
from tests.soak.recording import record
from tests.support import DEADLINE

CHANNEL, GROUP = "delays", "g"
SENDER, WORKERS = "send-delayed", ("work-plain", "work-renewed")


def _now_ms():
    return time.time_ns() // 1_000_000


def send(life):
    """A job's text is the time before which no worker may see it, by the sender's own clock."""
    hub = hubbub.connect(life.name)
    while True:
        delay_ms = life.dice.choice([0, 0, 20, 100, 600])
        text = str(_now_ms() + delay_ms)
        record(sent=hub.send(CHANNEL, text, delay=delay_ms / 1000).id, text=text)
        time.sleep(life.dice.uniform(0, 0.03))


def work(life):
    options = {"lease": 1, "max_attempts": 1000, "backoff": 0.02, "renew": "renew" in life.name}
    for job in hubbub.connect(life.name).work(CHANNEL, group=GROUP, **options):
        about = {"id": job.message.id, "attempt": job.attempt}
        record(**about, claimed_at=_now_ms())
        try:
            if life.dice.random() < 0.2:
                not_before = _now_ms() + 150
                job.nack(delay=0.15)
                record(**about, not_before=not_before)
            else:
                job.ack()
        except hubbub.Refused as refusal:
            assert refusal.code == "lease_lost"


def settle(hub):
    """Let the workers finish. Return each job's text by id, and the group's counts."""
    hub.open(CHANNEL)
    jobs = {message.id: message.text for message in hub.pull(CHANNEL, since=0).messages}
    deadline = time.monotonic() + DEADLINE
    while True:
        counts = hub.jobs(CHANNEL, group=GROUP, limit=1)["counts"]
        if counts["done"] >= len(jobs) or time.monotonic() > deadline:
            return jobs, counts
        time.sleep(0.05)


def _recorded(folder, *names):
    return [entry for name in names for life in recording.entries(folder, name) for entry in life]


def check(folder, jobs, counts):
    """Yield a fault for each job that was handed out early, or never."""
    for entry in _recorded(folder, SENDER):
        if jobs.get(entry["sent"]) != entry["text"]:
            yield f"lost: job {entry['sent']} was acknowledged, and is not in the log"
    worked = _recorded(folder, *WORKERS)
    claims = [entry for entry in worked if "claimed_at" in entry]
    nacks = {(x["id"], x["attempt"]): x["not_before"] for x in worked if "not_before" in x}
    for claim in claims:
        id, attempt = claim["id"], claim["attempt"]
        not_before = max(int(jobs.get(id, 0)), nacks.get((id, attempt - 1), 0))
        if (early := not_before - claim["claimed_at"]) > 0:
            yield f"early: attempt {attempt} at job {id} came {early} ms before it was due"
    for id in sorted(jobs.keys() - {claim["id"] for claim in claims}):
        yield f"lost: job {id} reached no worker"
    if counts["done"] != len(jobs):
        yield f"stuck: of {len(jobs)} jobs, the group has {counts}"
