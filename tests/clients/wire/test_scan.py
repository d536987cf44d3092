from hypothesis import given
from hypothesis import strategies as st

from hubbub.wire.records import FILE_HEADER, bodies, seal, seal_batch
from hubbub.wire.scan import scan

BATCHES = [seal_batch(id, 1, 0, b"\x95\xa3ada\xc0\x00\x91\xa2hi\xc0") for id in (1, 2, 5000, 5001)]
FILE = FILE_HEADER + b"".join(BATCHES)


@given(st.integers(0, len(FILE) - 1), st.binary(min_size=1, max_size=60))
def test_a_scribble_costs_only_the_batches_that_it_touches(start, junk):
    data = (FILE[:start] + junk + FILE[start + len(junk) :])[: len(FILE)]
    found = scan(data, "file")
    assert found.records == b"".join(x for x in BATCHES if data.startswith(x, FILE.index(x)))
    lost = sum(end - start for start, end in found.damage) + found.torn_bytes
    assert len(data) - len(found.records) - lost == len(FILE_HEADER) * data.startswith(FILE_HEADER)


def test_a_size_made_too_large_is_damage_even_before_a_gap_in_the_ids():
    start = FILE.index(BATCHES[1])
    found = scan(FILE[: start + 2] + b"\x01" + FILE[start + 3 :], "file")
    assert [body[0] for body in bodies(found.records)] == [1, 5000, 5001]
    assert (found.damage, found.torn_bytes) == ([(start, start + len(BATCHES[1]))], 0)


def test_the_bytes_of_a_record_never_change():
    assert FILE_HEADER.hex() == "93ce0000001492a668756262756201ceb524e2d0"
    assert bodies(seal({"a": 1}) + BATCHES[0]) == [
        {"a": 1},
        [1, 1, 0, "ada", None, 0, ["hi"], None],
    ]
