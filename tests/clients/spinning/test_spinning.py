import math

import pytest

from hubbub import spinning
from hubbub.spinning import SPIN_SECONDS, Spinner

TURN_SECONDS = 0.00001


class World:
    """A clock, a scheduler and one descriptor, none of them real."""

    def __init__(self):
        self.now = 100.0
        self.ready_at = math.inf
        self.yield_seconds = TURN_SECONDS
        self.yields = 0
        self.spinner = Spinner(self.poll)

    def sched_yield(self):
        self.yields += 1
        self.now += self.yield_seconds

    def poll(self, milliseconds):
        assert 0 <= milliseconds < 2**31
        self.now = max(self.now, min(self.ready_at, self.now + milliseconds / 1000))
        return self.now >= self.ready_at

    def turns_spun(self, answer_after):
        """Wait for an answer that takes this many seconds."""
        self.ready_at, self.yields = self.now + answer_after, 0
        assert self.spinner.wait(math.inf)
        return self.yields


@pytest.fixture
def world(monkeypatch):
    world = World()
    monkeypatch.setattr(spinning, "monotonic", lambda: world.now)
    monkeypatch.setattr(spinning, "sched_yield", world.sched_yield)
    monkeypatch.setattr(spinning, "rest", spinning.Rest())
    return world


def test_a_waiter_whose_waits_are_long_never_spins(world):
    assert [world.turns_spun(seconds) for seconds in (0.001, 0.1, 10_000_000)] == [0, 0, 0]


def test_a_short_wait_makes_the_next_one_spin(world):
    assert world.turns_spun(0.0001) == 0
    assert world.turns_spun(0.0001) > 0


def test_when_traffic_stops_one_bounded_spin_is_wasted(world):
    world.turns_spun(0.0001)
    assert world.turns_spun(1) == pytest.approx(SPIN_SECONDS / TURN_SECONDS, abs=1)
    assert world.turns_spun(1) == 0


def test_spinning_rests_after_losing_the_core_and_then_resumes(world):
    world.turns_spun(0.0001)
    world.yield_seconds = 0.004
    assert world.turns_spun(0.0001) == 1
    assert world.turns_spun(0.0001) == 0
    world.now += 0.001
    assert world.turns_spun(0.0001) == 1


@pytest.mark.parametrize(
    ("good_spins", "pause", "grow"), [(0, 0, True), (0, 9, True), (30, 0, True), (30, 9, False)]
)
def test_rests_grow_while_losses_are_frequent_and_hold_for_every_spinner(
    world, good_spins, pause, grow
):
    world.turns_spun(0.0001)
    rests = []
    for _ in range(6):
        world.yield_seconds = 0.016
        assert world.turns_spun(0.0001) == 1
        began, world.spinner = world.now, Spinner(world.poll)
        while spinning.rest.until > world.now:
            assert world.turns_spun(0.0002) == 0
        rests.append(round((world.now - began) * 1000))
        world.now, world.yield_seconds = world.now + pause, TURN_SECONDS
        assert all(world.turns_spun(0.0001) for _ in range(good_spins))
    assert rests == ([1, 4, 16, 64, 256, 1000] if grow else [1] * 6)


@pytest.fixture
def looks(world, monkeypatch):
    """Grows by one at each look at the peer's core, which is always found to be shared."""
    looks, world.spinner.peer_pid = [], 7
    monkeypatch.setattr(spinning, "leave_core_of", lambda pid: looks.append(pid) or True)
    return looks


@pytest.mark.parametrize(("seconds", "moves"), [(0.0001, True), (0.001, True), (0.01, False)])
def test_a_busy_waiter_keeps_off_its_peer_s_core_even_if_it_sleeps(world, looks, seconds, moves):
    for _ in range(20):
        world.turns_spun(seconds)
    assert bool(looks) == moves


def test_a_core_that_was_lost_to_the_peer_is_left_and_causes_no_rest(world, looks):
    world.turns_spun(0.0001)
    world.yield_seconds = 0.004
    assert [world.turns_spun(0.0001) for _ in range(2)] == [1, 1]
    assert looks == [7, 7]


def test_a_process_that_rests_for_good_neither_spins_nor_moves(world, looks):
    spinning.rest.begin_for_good()
    assert not any(world.turns_spun(0.0001) for _ in range(20))
    assert not looks


@pytest.mark.parametrize("seconds", [-1, 0, 0.0001, 0.5, 10_000])
def test_a_wait_ends_at_its_deadline_and_not_before(world, seconds):
    world.turns_spun(0.0001)
    world.ready_at = math.inf
    began = world.now
    assert not world.spinner.wait(began + seconds)
    assert max(seconds, 0) <= world.now - began + 1e-9 < max(seconds, 0) + 0.002
