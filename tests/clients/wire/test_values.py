import gc

import msgpack
import pytest

import hubbub
from hubbub.wire import values


@pytest.mark.parametrize(
    ("value", "count"),
    [
        ([[]] * 40, 41),
        ([{"key": [1.5, "text"]}] * 10, 51),
        ({str(n): b"\x90" * 99 for n in range(20)}, 41),
        ([0] * 70_000, 70_001),
    ],
)
def test_values_are_counted_exactly(monkeypatch, value, count):
    frame = msgpack.packb(value)
    monkeypatch.setattr(values, "MAX_VALUES", count)
    values.check_cost(frame)
    monkeypatch.setattr(values, "MAX_VALUES", count - 1)
    with pytest.raises(hubbub.Refused, match=f"the limit is {count - 1:,}"):
        values.check_cost(frame)


def test_lists_that_claim_more_than_the_frame_holds_are_refused():
    with pytest.raises(ValueError, match="incomplete"):
        values.check_cost(((b"\xdd" + (9000).to_bytes(4)) * 100).ljust(9001, b"\0"))


def test_the_collector_does_not_walk_a_long_frame_while_it_is_unpacked():
    frame = msgpack.packb([[]] * 100_000)
    before = gc.get_stats()[0]["collections"]
    assert len(values.unpack_long(frame)) == 100_000
    assert gc.get_stats()[0]["collections"] - before < 5
    assert gc.isenabled()
