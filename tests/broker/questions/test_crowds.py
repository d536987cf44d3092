"""Many askers in one channel cost the broker a bounded amount of work each."""

import random

import pytest

from hubbub_broker.log import Log
from hubbub_broker.questions import subject_index
from hubbub_broker.questions.matching import Exchange
from hubbub_broker.verbs import ask as ask_verbs

CROWD = 200


@pytest.fixture
def rig(rig, home):
    return rig.start(home)


def ask(rig, alias, **options):
    """Ask, and return the arguments of the next round."""
    first = rig("ask", channel="c", alias=alias, text="well?", extra={"to": ["bo"]}, **options)
    kept = {name: first[name] for name in ("id", "since", "created_at")}
    return {"channel": "c", "alias": alias, "to": ["bo"], **kept, **options}


@pytest.mark.parametrize("heed", [False, True])
@pytest.mark.parametrize("order", [iter, reversed])
@pytest.mark.parametrize("first", ["rounds", "replies"])
def test_a_crowd_reads_the_log_a_few_times_in_all(rig, monkeypatch, heed, order, first):
    rounds = [ask(rig, f"ada{n}", heed=heed) for n in range(CROWD)]
    read, seen = [], []
    read_page, see = Log.read_page, Exchange.see
    monkeypatch.setattr(Log, "read_page", lambda *x: read.append(read_page(*x)) or read[-1])
    monkeypatch.setattr(Exchange, "see", lambda *x: seen.append(x) or see(*x))
    resumes = [("resume", each | {"timeout": 9}) for each in order(rounds)]
    reply = {"channel": "c", "alias": "bo", "texts": ["yes"]}
    replies = [("send", reply | {"extras": [{"in_reply_to": each["id"]}]}) for each in rounds]
    results = []
    for verb, arguments in resumes + replies if first == "rounds" else replies + resumes:
        rig.queue(verb, **arguments)
        results += [result for _, result in rig.drain() if "reply" in result]
    assert [each["reply"][4]["in_reply_to"] - each["id"] for each in results] == [0] * CROWD
    assert sum(len(batches) for batches, _ in read) < 8 * rig.broker.store.get("c").log.size
    assert len(seen) < 3 * CROWD


@pytest.mark.parametrize("most_indexed", [5, 30_000])
@pytest.mark.parametrize("seed", range(4))
def test_the_index_changes_no_result(rig, monkeypatch, seed, most_indexed):
    monkeypatch.setattr(subject_index, "MAX_INDEXED", most_indexed)
    chance, aliases = random.Random(seed), ["bo", *(f"ada{n}" for n in range(12))]
    rounds, head = [ask(rig, "ada0")], 1
    for _ in range(80):
        if chance.random() < 0.3:
            rounds.append(ask(rig, chance.choice(aliases), heed=chance.random() < 0.7))
        reply, to = {"in_reply_to": chance.randint(1, head)}, {"to": [chance.choice(aliases)]}
        extras = chance.choices([None, reply, to, to | {"ask": True}, to | reply], k=2)
        head = rig.send("c", "a", "b", alias=chance.choice(["bo", *aliases]), extras=extras)
    chance.shuffle(rounds)
    indexed = [rig("resume", **each) for each in rounds]
    assert rig.broker.watches.indexes
    monkeypatch.setattr(ask_verbs, "_index_from", lambda *_: None)
    assert indexed == [rig("resume", **each) for each in rounds]
