"""The crash harness's clients of locks and shared state, and the check of what they recorded."""

import asyncio
import contextlib
import itertools
import time
from typing import NamedTuple

import hubbub
from tests.soak import recording
from tests.soak.recording import record

CHANNEL = "state"
ADDERS = ("add", "add-zmq")
LOCKERS = ("lock-zmq", "lock-async")
# Any two of these overlap.
_NAMES = [["src/db/pool.py"], ["src/"], ["README.md", "./src//db/"]]
# Short, so that leases are renewed within a run, and lapse when a holder is frozen or killed.
_LEASE_SECONDS = 0.6


class Hold(NamedTuple):
    """A stretch of time for which a client had reason to believe that it held the lock."""

    began: float
    ended: float
    token: int


def add(life):
    """Count this life's additions in a map that all lives share, so that each can be audited."""
    hub, me = hubbub.connect(life.name), f"{life.name} {life.number}"
    record(adder=me)
    entry = hub.get(CHANNEL, "counts")
    for done in itertools.count():
        while True:
            counts, version = (entry.value, entry.version) if entry else ({}, 0)
            assert counts.get(me, 0) == done, f"{me} added {done}, and finds {counts.get(me)}"
            try:
                entry = hub.put(CHANNEL, "counts", counts | {me: done + 1}, if_version=version)
                break
            except hubbub.Conflict as conflict:
                entry = conflict.entry
        record(version=entry.version)
        time.sleep(life.dice.uniform(0, 0.01))


def _hold(life, lock):
    began = time.monotonic()
    time.sleep(life.dice.choice([0, 0.01, 0.01, 0.02] * 5 + [_LEASE_SECONDS * 1.2]))
    ended = time.monotonic()
    if not lock.lost:
        record(hold=Hold(began, ended, lock.token))


@contextlib.contextmanager
def _allowing_loss():
    try:
        yield
    except hubbub.Refused as refusal:
        if refusal.code != "lease_lost":
            raise


def lock(life):
    hub = hubbub.connect("locker")
    while True:
        with _allowing_loss(), hub.lock(CHANNEL, life.dice.choice(_NAMES), _LEASE_SECONDS) as held:
            _hold(life, held)


async def lock_async(life):
    async with hubbub.aio.connect("locker") as hub:
        while True:
            with _allowing_loss():
                async with hub.lock(CHANNEL, life.dice.choice(_NAMES), _LEASE_SECONDS) as held:
                    await asyncio.to_thread(_hold, life, held)


def _lives(folder, names):
    return [life for name in names for life in recording.entries(folder, name)]


def holds(folder):
    return [Hold(*entry["hold"]) for life in _lives(folder, LOCKERS) for entry in life]


def additions(folder):
    """By life, the versions that its puts were acknowledged with."""
    lives = filter(None, _lives(folder, ADDERS))
    return {first["adder"]: [entry["version"] for entry in rest] for first, *rest in lives}


def has_begun(folder):
    return holds(folder) and any(additions(folder).values())


def check(holds, additions, counts):
    """Yield the faults in what was recorded, given the shared map as it was in the end. No I/O."""
    for earlier, later in itertools.pairwise(sorted(holds)):
        if later.began < earlier.ended:
            yield f"two holders: {earlier} and {later}"
        elif later.token <= earlier.token:
            yield f"token: {later} came after {earlier}"
    for adder, versions in additions.items():
        # The put that a life was making when it was killed may have been stored.
        if counts.get(adder, 0) - len(versions) not in (0, 1):
            yield f"miscounted: {adder} added {len(versions)}, and has {counts.get(adder)}"
    numbers = [hold.token for hold in holds] + [*itertools.chain(*additions.values())]
    if repeats := len(numbers) - len(set(numbers)):
        yield f"reused: {repeats} version(s) or token(s)"
