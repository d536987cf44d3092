import msgpack
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from hubbub.errors import Refused
from hubbub_broker.queues import group as group_module
from hubbub_broker.queues import runs
from hubbub_broker.queues.group import DEAD, HELD, RETURNED, Group
from tests.broker.rig import bytes_kept_by

LEASE = 100


class Saved(dict):
    """Keeps what a journal would: values that have been through msgpack."""

    is_full = False

    def save(self, changes):
        if self.is_full:
            raise OSError("full")
        for key, value in msgpack.unpackb(msgpack.packb(changes)).items():
            if value is None:
                self.pop(key, None)
            else:
                self[key] = value

    def load(self, secret=b"secret"):
        group = Group("g", self, self.save, secret)
        for key, value in self.items():
            if key[2:].isdigit():
                group.restore(int(key[2:]), value)
            elif key[2:].startswith(runs.PREFIX):
                group.restore_run(*runs.decode(key, value))
        group.configure(None, 0)
        return group


def claim(group, now=0, request=None):
    group.catch_up(now, 0)
    id = group.turns.next_for(None) or group.totals.position + 1
    group.hold(id, "ada", LEASE, now, request)
    return group.token(id, group.by_state[HELD][id].attempt)


def code_of(action, *arguments):
    with pytest.raises(Refused) as refusal:
        action(*arguments)
    return refusal.value.code


def swap(group, token):
    id = group.totals.position + 1
    swapped = group.swap(token, id, LEASE, 0)
    return swapped and swapped[1]


def test_a_swap_takes_only_a_token_that_still_holds_its_job():
    saved = Saved()
    group = saved.load()
    second = swap(group, claim(group))
    assert code_of(swap, group, second[:-1] + "x") == "bad_token"
    third = swap(group, second)
    assert swap(group, second) is None
    assert swap(saved.load(), third) and saved.load().totals.done == 3
    group.nack(third, 0, None)
    claim(group)
    assert swap(group, third) is None and group.totals.done == 2


def test_the_tokens_of_swaps_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(group_module, "RING_IDS", 10)
    group = Saved().load()
    assert bytes_kept_by(lambda: group.ack(swap(group, claim(group)), 0), 2000) < 50_000


def test_a_lease_holds_until_its_last_millisecond():
    group = Saved().load()
    first, second = claim(group), claim(group)
    assert group.ack(first, LEASE - 1)[0] == 1
    assert code_of(group.ack, second, LEASE) == "lease_lost"


def test_jobs_finished_at_the_first_attempt_leave_only_a_ring_behind(monkeypatch):
    monkeypatch.setattr(group_module, "RING_IDS", 2)
    saved = Saved()
    group = saved.load()
    tokens = [claim(group) for _ in range(3)]
    for _ in range(2):
        assert [group.ack(token, 0)[0] for token in tokens] == [1, 2, 3]
    assert list(saved) == ["g", "g/more", "g/done/1", "g/done/0"]
    assert [len(group.attempts(id)) for id in (1, 2, 3)] == [0, 1, 1]
    assert group.totals.done == 3


def test_a_long_run_keeps_no_old_lease_in_memory():
    # Unpacking interns each key, and Python's table of interned strings would count when it grew.
    group = Group("g", {}, lambda changes: None, b"secret")
    assert bytes_kept_by(lambda: group.ack(claim(group), 0), times=5000) < 100_000


def test_a_forgotten_outcome_never_lets_an_old_token_pass(monkeypatch):
    monkeypatch.setattr(group_module, "MAX_REMEMBERED", 2)
    saved = Saved()
    group = saved.load()
    slow, stale = claim(group), []
    for _ in range(10):
        stale.append(claim(group))
        group.nack(stale[-1], 0, None)
        group.ack(claim(group), 0)
    assert group.ack(slow, 0)[0] == group.ack(slow, 0)[0] == 1
    assert len(saved) == 4
    assert {code_of(saved.load().ack, token, 0) for token in stale} == {"lease_lost"}


@pytest.mark.parametrize("token", ["", "1", "1.1", "1.1.", "1.1.é", "x.y.z", "9" * 5000 + ".1.a"])
def test_a_malformed_token_is_refused(token):
    group = Saved().load()
    claim(group)
    assert code_of(group.ack, token, 0) == "bad_token"


def test_a_token_fits_only_its_own_job_attempt_and_group():
    group, other = Saved().load(), Saved().load(b"other")
    token, _ = claim(group), claim(group)
    signature = token.rpartition(".")[2]
    for wrong in (f"2.1.{signature}", f"1.2.{signature}", claim(other)):
        assert code_of(group.ack, wrong, 0) == "bad_token"


def test_retries_are_recognised_after_a_restart():
    saved = Saved()
    token = claim(saved.load(), request=(b"line", 1))
    assert saved.load().held_for((b"line", 1)) == 1
    assert saved.load().held_for((b"line", 2)) is None
    for _ in range(2):
        assert saved.load().nack(token, 0, (b"line", 2)) == (1, False)
    assert code_of(saved.load().nack, token, 0, (b"line", 3)) == "lease_lost"


def test_a_step_that_cannot_be_saved_has_not_happened():
    saved = Saved()
    group = saved.load()
    token = claim(group)
    saved.is_full = True
    for step in (
        lambda: claim(group),
        lambda: group.ack(token, 0),
        lambda: group.catch_up(LEASE, 0),
    ):
        with pytest.raises(OSError, match="full"):
            step()
    saved.is_full = False
    assert claim(group, LEASE).startswith("1.2.")


def test_expired_jobs_are_dead_but_a_held_one_can_still_be_finished():
    group = Saved().load()
    held, returned = claim(group), claim(group)
    group.nack(returned, 0, None)
    group.catch_up(0, 5)
    assert group.by_state[DEAD][2].reason == "expired"
    assert (group.totals.position, group.totals.expired) == (5, 3)
    assert group.ack(held, 0)[0] == 1


def test_the_jobs_held_at_once_are_bounded(monkeypatch):
    monkeypatch.setattr(group_module, "MAX_HELD", 2)
    group = Saved().load()
    claim(group), claim(group)
    assert code_of(claim, group) == "too_many_jobs"


class Workers(RuleBasedStateMachine):
    """Checks a group against a model that remembers every token and forgets nothing."""

    def __init__(self):
        super().__init__()
        self.saved, self.now = Saved(), 0
        self.group = self.saved.load()
        self.group.configure(3, 0)
        self.attempts, self.lease_ends, self.finished_by, self.tokens = {}, {}, {}, []

    def is_live(self, id, attempt):
        return self.attempts[id] == attempt and self.lease_ends[id] > self.now

    def open_jobs(self):
        return [
            id
            for id, attempt in self.attempts.items()
            if id not in self.finished_by and not self.is_live(id, attempt)
        ]

    @rule(is_delivered=st.booleans())
    def claim(self, is_delivered):
        waiting = [id for id in self.open_jobs() if self.attempts[id] < 3]
        id = min(waiting, default=len(self.attempts) + 1)
        attempt = self.attempts.setdefault(id, 0) + 1
        token = claim(self.group, self.now)
        assert token.startswith(f"{id}.{attempt}.")
        self.lease_ends[id] = self.now + LEASE * is_delivered
        if is_delivered:
            self.attempts[id] = attempt
            self.tokens.append((id, attempt, token))
        else:
            self.group.put_back(id)

    @precondition(lambda self: self.tokens)
    @rule(back=st.integers(0, 5), verb=st.sampled_from(["ack", "nack", "extend"]))
    def use_token(self, back, verb):
        id, attempt, token = self.tokens[-1 - back % len(self.tokens)]
        arguments = (token, self.now) if verb == "ack" else (token, self.now, None)
        if self.is_live(id, attempt) or (verb == "ack" and self.finished_by.get(id) == attempt):
            getattr(self.group, verb)(*arguments)
            self.lease_ends[id] = self.now + LEASE * (verb == "extend")
            if verb == "ack":
                self.finished_by[id] = attempt
        else:
            assert code_of(getattr(self.group, verb), *arguments) == "lease_lost"

    @rule(milliseconds=st.sampled_from([1, LEASE // 2, LEASE]))
    def wait(self, milliseconds):
        self.now += milliseconds

    @rule()
    def restart(self):
        self.group = self.saved.load(b"unused")

    @invariant()
    def states_agree(self):
        group = Saved(self.saved).load()  # a copy, so that lapses stay unnoticed in the original
        group.catch_up(self.now, 0)
        dead = {id for id in self.open_jobs() if self.attempts[id] == 3}
        assert set(group.by_state[DEAD]) == dead
        assert set(group.by_state[RETURNED]) == set(self.open_jobs()) - dead
        assert (group.totals.done, group.totals.dead) == (len(self.finished_by), len(dead))


TestWorkers = Workers.TestCase
TestWorkers.settings = settings(max_examples=60, stateful_step_count=50)


def test_a_swap_has_the_effect_of_an_ack_and_a_hold():
    quick, plain = Saved(), Saved()
    swapping, stepping = quick.load(), plain.load()
    token = claim(swapping)
    assert claim(stepping) == token
    for id in range(2, 300):
        stepping.ack(token, 0)
        request, token = (token.encode(), 0), swap(swapping, token)
        assert stepping.hold(id, "ada", LEASE, 0, request) == token
        assert quick == plain and swapping.by_state == stepping.by_state
        assert swapping.held_for(request) == id
    assert swapping.next_timer() == stepping.next_timer() == LEASE


def test_every_lease_lapses_in_its_turn_among_thousands_of_outdated_timers():
    group = Saved().load()
    tokens = [group.hold(id, "ada", LEASE, 0, None) for id in range(1, 601)]
    for round in range(1, 6):
        for id, token in enumerate(tokens, 1):
            group.extend(token, 0, 1000 * (6 - round) + id)
    for id in range(1, 601):
        while not group.catch_up(1000 + id, 0):
            pass
        assert list(group.by_state[RETURNED]) == list(range(1, id + 1))
