import pytest

from tests.soak import full_disk


def test_a_full_disk_is_read_and_freed_with_no_room_at_all(tmp_path):
    counts, faults = full_disk.run(tmp_path, rounds=3, seed=1)
    if "skipped" in counts:
        pytest.skip(counts["skipped"])
    assert not faults, faults[0]
    assert counts["close"] == counts["reset"] == counts["retention"] == 1
