import gc

import msgpack
import pytest

import hubbub
from hubbub_broker import unpacking


@pytest.mark.parametrize(
    ("value", "values"),
    [
        ([[]] * 40, 41),
        ([{"key": [1.5, "text"]}] * 10, 51),
        ({str(n): b"\x90" * 99 for n in range(20)}, 41),
        ([0] * 70_000, 70_001),
    ],
)
def test_values_are_counted_exactly(monkeypatch, value, values):
    frame = msgpack.packb(value)
    monkeypatch.setattr(unpacking, "MAX_VALUES", values)
    unpacking.check_cost(frame)
    monkeypatch.setattr(unpacking, "MAX_VALUES", values - 1)
    with pytest.raises(hubbub.Refused, match=f"the limit is {values - 1:,}"):
        unpacking.check_cost(frame)


def test_lists_that_claim_more_than_the_frame_holds_are_refused():
    with pytest.raises(ValueError, match="incomplete"):
        unpacking.check_cost(((b"\xdd" + (9000).to_bytes(4)) * 100).ljust(9001, b"\0"))


def test_the_collector_does_not_walk_a_long_frame_while_it_is_unpacked():
    frame = msgpack.packb([[]] * 100_000)
    before = gc.get_stats()[0]["collections"]
    assert len(unpacking.unpack_long(frame)) == 100_000
    assert gc.get_stats()[0]["collections"] - before < 5
    assert gc.isenabled()
