"""A large batch is read in parts, which cost what was asked for and hold what was sent."""

import random
import tracemalloc

import pytest

from hubbub.core import log
from hubbub.core.decoding import decode_messages
from hubbub.steps import run
from tests.broker.rig import Rig

COUNT = 100_000


@pytest.fixture
def rig(tmp_path, monkeypatch):
    rig = Rig(monkeypatch).start(tmp_path / "home")
    yield rig
    rig.kill()


def test_parts_hold_exactly_what_was_sent(rig):
    dice, sent = random.Random(1), []
    for count in (3, 3000, 1, 2, 900, 5):
        sizes = dice.choices([0, 5, 200, 70_000], [30, 30, 39, 0.2 if count > 5 else 30], k=count)
        texts = [f"é{len(sent) + n}" + "x" * size for n, size in enumerate(sizes)]
        extras = [dice.choice([None, {"data": [n]}]) for n in range(count)] if count > 999 else None
        rig.send("c", *texts, extras=extras)
        sent += zip(texts, extras or [None] * count, strict=True)
    expected = [(id, *message) for id, message in enumerate(sent, 1)]

    def rows(messages):
        return [(each.id, each.text, each.extra) for each in messages]

    for max_bytes in (1, 20_000, 1 << 20):
        forward, backward, before = [], [], None
        while len(forward) < len(sent):
            forward += run(log.fetch(rig, "c", len(forward), max_bytes=max_bytes)).messages
        while before != 1:
            span = run(log.fetch_before(rig, "c", before, max_bytes=max_bytes))
            assert not span.gaps
            backward[:0], before = span.messages, span.since + 1
        assert rows(forward) == rows(backward) == expected
    for id in dice.sample(range(1, len(sent)), 50):
        assert rows([run(log.read(rig, "c", id))]) == [expected[id - 1]]


def test_a_page_or_a_claim_reads_little_of_a_large_batch(rig, monkeypatch):
    rig.send("c", "small")
    rig.send("c", *(f"job {n:020}" for n in range(COUNT)))
    rig("read", channel="c", id=2)  # the first read walks the batch
    sizes, read = [], rig.disk.read
    monkeypatch.setattr(rig.disk, "read", lambda *span: sizes.append(span[2]) or read(*span))
    rig("read", channel="c", id=70_000)
    rig("pull", channel="c", since=0, limit=5)
    rig("pull", channel="c", since=50_000, max_bytes=10_000)
    rig("history", channel="c", max_bytes=10_000)
    rig("claim", channel="c", group="g"), rig("claim", channel="c", group="g")
    assert len(sizes) == 6 and max(sizes) < 30_000


def test_many_groups_on_a_large_batch_keep_little_in_memory(rig):
    rig.send("c", *map(str, range(COUNT)))
    rig("read", channel="c", id=1)
    tracemalloc.start()
    try:
        for number in range(50):
            assert rig("claim", channel="c", group=f"g{number}")["message"][2] == "0"
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 8 << 20


def test_damage_after_the_first_read_is_still_found(rig):
    rig.send("c", *map(str, range(COUNT)))
    rig.send("c", "after")
    assert decode_messages("c", rig("read", channel="c", id=1), 0)[0][0].text == "0"
    [path] = rig.segments("c")
    path.write_bytes(path.read_bytes().replace(b"77777", b"77778"))
    assert rig.read("c", 77_776) == ({COUNT + 1: "after"}, [(77_777, COUNT, "damage")])
