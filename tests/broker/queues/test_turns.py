"""Order keys and addressees decide which job a claim gets."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hubbub.errors import Refused
from hubbub_broker.files import compaction
from hubbub_broker.queues import job_cache
from hubbub_broker.queues.entries import DEAD, HELD, UNFINISHED, route_of, unclaimed
from tests.broker.queues.test_group import Saved

G = {"channel": "c", "group": "g"}


@pytest.fixture
def rig(rig, home):
    rig.start(home)
    return rig


def send(rig, count=1, **extra):
    return rig.send("c", *["job"] * count, extras=[extra] * count)


def claim(rig, alias="bo", **options):
    job = rig("claim", **G, alias=alias, backoff=0, **options)
    return (job["message"][0], job["token"]) if "token" in job else (None, None)


@pytest.mark.parametrize("event", ["nothing", "restart"])
def test_a_key_has_one_job_held_and_goes_in_order(rig, event):
    for key in "aabab":
        send(rig, order_key=key)
    (one, first), (three, third) = claim(rig), claim(rig)
    assert (one, three, claim(rig)[0]) == (1, 3, None)
    rig("nack", **G, token=first, delay=60)
    if event == "restart":
        rig.restart()
    assert claim(rig)[0] is None
    rig("finish", **G, token=third, alias="bo")
    assert [claim(rig)[0], claim(rig)[0]] == [5, None]
    rig.wait(61)
    one, first = claim(rig)
    rig("nack", **G, token=first, outcome="failed")
    two, second = claim(rig)
    rig("retry", **G)
    assert (one, two, claim(rig)[0]) == (1, 2, None)
    rig("ack", **G, token=second)
    assert claim(rig)[0] == 1
    rig("cancel", channel="c", id=1)
    assert claim(rig)[0] == 4


def test_a_job_that_ends_wakes_a_claim_for_the_next_of_its_key(rig):
    send(rig, 2, order_key="a")
    _, token = claim(rig)
    rig.queue("claim", **G, timeout=10)
    assert rig.drain() == []
    rig.queue("ack", **G, token=token)
    assert [result["message"][0] for _, result in rig.drain() if "message" in result] == [2]


def test_a_long_key_is_read_once_and_holds_up_no_other(rig, monkeypatch):
    send(rig, 5000, order_key="long")
    send(rig, 50, order_key="short")
    (_, long), (id, short) = claim(rig), claim(rig)
    assert id == 5001
    log, reads = rig.broker.store.get("c").log, []
    read_page = log.read_page
    monkeypatch.setattr(log, "read_page", lambda *x: reads.append(x) or read_page(*x))
    for step in range(2, 50):
        rig("ack", **G, token=long)
        rig("ack", **G, token=short)
        (one, long), (other, short) = claim(rig), claim(rig)
        assert (one, other) == (step, 5000 + step)
    assert len(reads) <= 3


def work_off(rig, alias="bo"):
    ids = []
    while (job := claim(rig, alias))[0]:
        ids.append(job[0])
        rig("ack", **G, token=job[1])
    return ids


def test_jobs_behind_their_key_are_stored_in_bulk_and_leave_nothing(rig):
    send(rig, 2000, order_key="a/\n", to=["bo", "c/y"])
    send(rig, order_key="short")
    (_, first), (id, short) = claim(rig), claim(rig)
    assert id == 2001
    assert (rig.home / "channels/c/jobs").stat().st_size < 2 * 2000
    rig("cancel", channel="c", id=256)
    rig("ack", **G, token=first)
    rig("ack", **G, token=short)
    rig.restart()
    assert work_off(rig, "di") == []
    assert work_off(rig, "c/y") == [*range(2, 256), *range(257, 2001)]
    assert work_off(rig.restart()) == []


def test_what_is_stored_does_not_depend_on_the_pages_of_the_log(rig, monkeypatch, tmp_path):
    stored = []
    for page_ids in (7, 512):
        monkeypatch.setattr(job_cache, "_PAGE_IDS", page_ids)
        rig.start(tmp_path / str(page_ids))
        rig.send("c", *["job"] * 600, extras=[{"order_key": key} for key in "aab" * 200])
        assert [claim(rig)[0] for _ in range(3)] == [1, 3, None]
        values = rig.broker.store.get("c").queues._journal.values
        stored.append({key: value for key, value in values.items() if key != "g"})
    assert stored[0] == stored[1]


def test_waiting_jobs_that_have_an_entry_each_still_go_in_order(rig):
    send(rig, 3, order_key="a")
    _, token = claim(rig)
    group = rig.broker.store.get("c").queues.groups["g"]
    group.pass_over(2, {2: unclaimed(0, {"order_key": "a"})})
    assert claim(rig.restart())[0] is None
    rig("ack", **G, token=token)
    assert work_off(rig) == [2, 3]


def test_a_finished_job_whose_claim_was_lost_does_not_come_back(rig):
    send(rig, 3, order_key="a")
    (_, token), _ = claim(rig), claim(rig)
    rig("ack", **G, token=token)
    journal = rig.home / "channels/c/jobs"
    before = journal.read_bytes()
    rig("finish", **G, token=claim(rig)[1], alias="bo")
    rig.kill()
    journal.write_bytes(before)
    assert work_off(rig.restart()) == [3]
    rig.wait()
    rig.stop()
    assert work_off(rig.restart()) == []


@pytest.mark.parametrize(("then", "left"), [("ack", [3, 4]), ("cancel", [2, 3])])
def test_damage_to_a_claim_neither_loses_its_job_nor_repeats_it(rig, then, left):
    send(rig, 4, order_key="a")
    (_, token), _ = claim(rig), claim(rig)
    rig("ack", **G, token=token)
    _, token = claim(rig)
    journal = rig.home / "channels/c/jobs"
    position = journal.stat().st_size - 10
    if then == "ack":
        rig("ack", **G, token=token)
    else:
        rig("cancel", channel="c", id=4)
    rig.kill()
    data = bytearray(journal.read_bytes())
    data[position] ^= 1
    journal.write_bytes(data)
    assert work_off(rig.restart()) == left


def test_damage_to_any_record_of_a_compacted_journal_loses_no_job(rig, monkeypatch, tmp_path):
    monkeypatch.setattr(compaction, "_KEYS_PER_RECORD", 2)
    send(rig, 300, order_key="a")
    send(rig, 2, order_key="b")
    send(rig, 4)
    tokens = dict(claim(rig) for _ in range(6))
    for id in (301, 303):
        rig("ack", **G, token=tokens[id])
    journal = rig.broker.store.get("c").queues._journal
    header, *records = compaction.records_of(journal.values, journal.is_vital)
    rig.stop()
    home = rig.home
    for index, record in enumerate(records):
        copy = shutil.copytree(home, tmp_path / f"copy-{index}")
        spoilt = [*records[:index], record[:-1] + bytes([record[-1] ^ 1]), *records[index + 1 :]]
        (copy / "channels/c/jobs").write_bytes(header + b"".join(spoilt))
        rig.start(copy).wait(3600)
        assert {*range(1, 307)} - {*work_off(rig)} <= {301, 303}, f"record {index}"
        rig.rewind()


def test_an_addressed_job_goes_only_to_an_addressee(rig):
    send(rig, to=["Cy", "di"])
    send(rig)
    assert [claim(rig)[0], claim(rig)[0], claim(rig, None)[0]] == [2, None, None]
    rig.restart()
    id, token = claim(rig, "cy")
    rig("nack", **G, token=token)
    assert (id, claim(rig)[0], claim(rig, "DI")[0]) == (1, None, 1)


def test_an_addressee_is_woken_behind_other_claims(rig):
    for alias in ("bo", "cy", "cy"):
        rig.queue("claim", **G, alias=alias, timeout=10)
    for id in (1, 2):
        rig.queue("send", channel="c", alias="ada", texts=["job"], extras=[{"to": ["cy"]}])
        assert [x["message"][0] for _, x in rig.drain() if "message" in x] == [id]
    assert rig("who", channel="c")["workers"] == ["bo", "cy"]


def test_an_entry_of_an_earlier_version_still_goes_to_its_addressee(rig):
    send(rig, to=["cy"])
    claim(rig)
    group = rig.broker.store.get("c").queues.groups["g"]
    group._save({"g/1": ["returned", 1, "bo", 0, 0, None, "nacked"]})
    rig.restart()
    assert [claim(rig)[0], claim(rig, "cy")[0]] == [None, 1]


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ({"order_key": ""}, "not empty"),
        ({"order_key": "k" * 257}, "limit is 256"),
        ({"order_key": "k", "done": True}, "only a job"),
        ({"about": 0}, "id of a job"),
        ({"parent": {"channel": "c"}}, "a channel and an id"),
        ({"parent": {"channel": "c", "id": 9}}, "no such parent"),
    ],
)
def test_bad_fields_are_refused(rig, extra, cause):
    with pytest.raises(Refused, match=cause):
        send(rig, **extra)


WORKERS = st.sampled_from(["bo", "cy"])
STEPS = st.one_of(
    st.tuples(st.just("send"), st.sampled_from([None, "a", "b"]), st.lists(WORKERS, max_size=1)),
    st.tuples(st.just("claim"), WORKERS),
    st.tuples(st.sampled_from(["ack", "nacked", "failed", "released", "cancel", "retry", "load"])),
)


@given(st.lists(STEPS, max_size=60))
def test_the_next_job_is_the_one_that_the_rules_name(steps):
    saved = Saved()
    group = saved.load()
    for step, *details in steps:
        held = next(iter(group.by_state[HELD].items()), None)
        token = held and group.token(held[0], held[1].attempt)
        if step == "send":
            id, extra = group.totals.position + 1, {"order_key": details[0], "to": details[1]}
            if details[0]:
                group.pass_over(id, {}, {route_of(extra): [id]})
            else:
                group.pass_over(id, {id: unclaimed(0, extra)})
        elif step == "claim":
            id = group.turns.next_for(details[0])
            assert id == by_the_rules(group, details[0])
            if id:
                entry = group.entries[id]
                group.hold(id, details[0], 100, 0, None, (entry.order_key, entry.to))
        elif step == "load":
            states = {id: entry.state for id, entry in group.entries.items()}
            group = saved.load()
            assert {id: entry.state for id, entry in group.entries.items()} == states
        elif step == "retry":
            group.revive(list(group.by_state[DEAD]))
        elif step == "cancel" and group.entries:
            group.cancel(max(group.entries))
        elif step == "ack" and token:
            group.ack(token, 0)
        elif token and step != "cancel":
            group.nack(token, 0, None, outcome=step)


def by_the_rules(group, worker):
    taken = {entry.order_key for entry in group.by_state[HELD].values()}
    for id, entry in sorted(group.entries.items()):
        if entry.state in UNFINISHED:
            is_free = entry.state != HELD and (not entry.order_key or entry.order_key not in taken)
            if is_free and (not entry.to or worker in entry.to):
                return id
            taken.add(entry.order_key)
    return None
