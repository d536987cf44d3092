import pytest

from bench.figures import latency_figures, percentile


@pytest.mark.parametrize(("rank", "expected"), [(50, 500), (99, 990), (99.9, 999), (100, 1000)])
def test_a_percentile_is_the_nearest_rank(rank, expected):
    assert percentile(range(1000, 0, -1), rank) == expected


def test_one_sample_is_every_percentile_in_microseconds():
    assert set(latency_figures([0.5]).values()) == {500_000}
