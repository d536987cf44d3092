"""What Hubbub is meant to reach, and whether a run's medians reach it."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from bench.results import Series

Bound = Literal["at most", "at least", "under"]
HOLDS = {"at most": operator.le, "at least": operator.ge, "under": operator.lt}


class Figure(NamedTuple):
    case: str
    system: str
    metric: str


@dataclass(frozen=True)
class Target:
    """A limit on a figure or, given a baseline, on its ratio to that."""

    title: str
    figure: Figure
    bound: Bound
    limit: float
    baseline: Figure | None = None


@dataclass(frozen=True)
class Verdict:
    target: Target
    measured: float | None

    @property
    def outcome(self) -> Literal["met", "missed", "not measured"]:
        if self.measured is None:
            return "not measured"
        return "met" if HOLDS[self.target.bound](self.measured, self.target.limit) else "missed"


def _against_peer(
    title: str,
    case: str,
    metric: str,
    bound: Bound,
    limit: float,
    systems: tuple[str, str] = ("hubbub", "redis"),
) -> Target:
    ours, theirs = systems
    return Target(title, Figure(case, ours, metric), bound, limit, Figure(case, theirs, metric))


def _against_itself(title: str, case: str, metric: str, limit: float, baseline: str) -> Target:
    figure = Figure(case, "hubbub", metric)
    return Target(title, figure, "at most", limit, figure._replace(case=baseline))


_NATS = ("hubbub", "nats")
_AIO = ("hubbub-aio", "redis-aio")
_FSYNC = ("hubbub-fsync", "redis-fsync")

TARGETS = (
    _against_peer("Latency, p50", "send", "p50_us", "at most", 0.75),
    _against_peer("Latency, p50", "send", "p50_us", "at most", 0.4, _NATS),
    _against_peer("Latency, p99", "send", "p99_us", "at most", 1),
    Target(
        "Latency with publish",
        Figure("publish", "hubbub", "p50_us"),
        "at most",
        0.65,
        Figure("send", "redis", "p50_us"),
    ),
    _against_peer("Latency with asyncio", "send", "p50_us", "at most", 0.75, _AIO),
    _against_peer("Latency with fsync, 1 sender", "fsync-1", "p50_us", "at most", 1, _FSYNC),
    _against_peer("Latency with fsync, 16 senders", "fsync-16", "p50_us", "at most", 1, _FSYNC),
    _against_peer("Messages a second, one at a time", "singles", "per_second", "at least", 1),
    _against_peer("Messages a second, batches of 100", "batches", "per_second", "at least", 6),
    _against_peer("Replay, written in batches", "replay-batches", "per_second", "at least", 4),
    _against_peer("Replay, written one at a time", "replay-singles", "per_second", "at least", 2),
    _against_peer("Fan-out, one at a time", "fan-out-singles", "per_second", "at least", 2),
    _against_peer("Fan-out, batches of 100", "fan-out-batches", "per_second", "at least", 2),
    _against_peer("Latency, 64 KiB messages", "64-kib", "p50_us", "at most", 1),
    _against_peer("Claim and ack, 1 worker", "jobs-1", "per_second", "at least", 1),
    _against_peer("Claim and ack, 8 workers", "jobs-8", "per_second", "at least", 1),
    _against_itself("Latency, 1,000 idle subscribers", "crowd", "p50_us", 1.2, "no-crowd"),
    _against_itself("Long channel, latency", "long-channel", "p50_us", 1.2, "empty-channel"),
    _against_itself("Long channel, read by id", "long-channel", "read_p50_us", 2, "short-channel"),
    Target(
        "Long channel, start after kill -9",
        Figure("long-channel", "hubbub", "restart_ms"),
        "under",
        1000,
    ),
    Target("Long channel, memory", Figure("long-channel", "hubbub", "memory_mb"), "under", 150),
    Target("Idle broker, share of a core", Figure("idle", "hubbub", "cpu_percent"), "under", 1),
    _against_itself("hubbub send as a process", "cli-send", "elapsed_ms", 1.15, "cli-imports"),
)


def judge(results: Sequence[Series], targets: Sequence[Target] = TARGETS) -> list[Verdict]:
    """Give a verdict on each target for which the run tried to measure Hubbub."""
    tried = {(series.case, series.system) for series in results}
    medians = {
        Figure(series.case, series.system, metric): value
        for series in results
        for metric, value in series.medians().items()
    }
    return [
        Verdict(target, _measured(target, medians))
        for target in targets
        if (target.figure.case, target.figure.system) in tried
    ]


def _measured(target: Target, medians: dict[Figure, float]) -> float | None:
    value = medians.get(target.figure)
    if value is None or target.baseline is None:
        return value
    baseline = medians.get(target.baseline)
    return value / baseline if baseline else None
