import re

import psutil
import pytest

from hubbub_broker.core.metrics import Metrics
from tests.support import broker_pid, until

AWKWARD = 'b"o\\b'


@pytest.fixture
def ada(connect):
    hub = connect("ada")
    hub.send_many("a", ["one", "two"])
    with connect(AWKWARD) as reader:
        reader.pull("a")
    hub.send_many("a", ["three", "four", "five"])
    hub.open("empty")
    return hub


def test_stats_agree_with_the_files_and_the_process(ada, home, connect):
    size = sum(path.stat().st_size for path in home.glob("channels/a/*.log"))
    until(lambda: ada.stats()["connections"] == 1)
    stats = ada.stats()
    assert (stats["channel_count"], stats["messages"], stats["bytes"]) == (2, 5, size)
    assert stats["channels"][0] == {
        "name": "a",
        "messages": 5,
        "bytes": size,
        "segments": 1,
        "last_id": 5,
        "subscribers": 0,
        "readers": 1,
        "lag": {AWKWARD: 3},
    }
    assert stats["commits"] == 2
    broker = psutil.Process(broker_pid(home))
    until(lambda: ada.stats()["descriptors"] == broker.num_fds())
    assert stats["descriptors"] < stats["descriptor_limit"]
    with connect("eve").subscribe("a"):
        stats = ada.stats()
    assert (stats["connections"], stats["listeners"], stats["channels"][0]["subscribers"]) == (
        3,
        1,
        1,
    )


def test_the_command_prints_json_or_prometheus_text(ada, cli):
    assert cli("stats")["messages"] == 5
    assert "channels" not in cli("stats", "--no-channels")
    text = cli.run("stats", "--prometheus").stdout
    samples = dict(line.rsplit(" ", 1) for line in text.splitlines() if line[0] != "#")
    assert samples['hubbub_channel_messages{channel="a"}'] == "5"
    assert samples[r'hubbub_reader_lag_messages{channel="a",alias="b\"o\\b"}'] == "3"
    assert samples['hubbub_commit_seconds_bucket{le="+Inf"}'] == "2"
    assert all(float(value) >= 0 for value in samples.values())
    declared = re.findall(r"^# TYPE (\w+) ", text, re.MULTILINE)
    assert {re.sub(r"(_bucket|_sum|_count)?({.*)?$", "", name) for name in samples} == set(declared)


def test_a_page_of_channels_is_bounded_and_keeps_none_in_memory(rig, home):
    names = [f"c{number:03}" for number in range(450)]
    for name in names:
        (home / "channels" / name).mkdir(parents=True)
    rig.start(home)
    seen, more = [], True
    while more:
        page = rig("channel_stats", after=seen[-1] if seen else "")
        assert len(page["channels"]) <= 200
        seen += [row["name"] for row in page["channels"]]
        more = page["more"]
    assert seen == names
    assert rig("stats")["loaded_channels"] == 0


def test_quantiles_are_the_bounds_of_their_buckets():
    metrics = Metrics()
    assert metrics.report()["commit_seconds"]["p50"] is None
    for seconds in [15e-6] * 98 + [0.3, 60]:
        metrics.count_write(seconds, 10)
    report = metrics.report()
    assert (report["commits"], report["committed_bytes"]) == (100, 1000)
    assert (report["commit_seconds"]["p50"], report["commit_seconds"]["p99"]) == (2e-5, 0.5)
    assert report["commit_seconds"]["buckets"][-1] == (5.0, 99)
