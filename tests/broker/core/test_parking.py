import math
from time import monotonic
from types import SimpleNamespace

import pytest

from hubbub import Refused
from hubbub_broker.core.parking import (
    LONGEST_WAIT_SECONDS,
    MAX_PARKED,
    MAX_PARKED_BYTES,
    MAX_PARKED_PER_PEER,
    Parking,
)
from hubbub_broker.core.requests import Park, Request
from tests.broker.rig import bytes_kept_by


def park(parking, wait_key, timeout, size=1, peer=None, on=()):
    request = Request()
    request.peer = SimpleNamespace(connection=peer or object())
    request.size, request.ref, request.arguments = size, 1, {"value": bytes(size)}
    parking.add(request, Park(wait_key, timeout, timeout, on), deadline=timeout)
    return request


def answer_first(parking, wait_key):
    parked = parking.first(wait_key)
    parking.remove(parked)
    return parked


def test_a_wait_key_s_requests_are_served_in_the_order_they_came():
    parking = Parking()
    first, _, second = park(parking, "a", 9), park(parking, "b", 1), park(parking, "a", 1)
    assert answer_first(parking, "a") is first
    assert answer_first(parking, "a") is second
    assert (parking.first("a"), parking.count) == (None, 1)


def test_a_request_expires_once_at_its_deadline_unless_it_was_answered():
    parking = Parking()
    assert parking.next_deadline == math.inf
    for timeout in (1, 3, 2):
        park(parking, "a", timeout)
    answer_first(parking, "a")
    assert list(parking.expired(1.99)) == []
    assert [each.park.otherwise for each in parking.expired(3)] == [2, 3]
    assert (list(parking.expired(99)), parking.count) == ([], 0)


def test_the_deadlines_of_answered_requests_do_not_each_wake_the_loop():
    parking = Parking()
    for timeout in (1, 2, 3, 4):
        park(parking, "a", timeout)
    for _ in range(3):
        answer_first(parking, "a")
    assert (list(parking.expired(1)), parking.next_deadline) == ([], 4)


def test_the_requests_of_an_ended_connection_are_forgotten():
    parking = Parking()
    park(parking, "a", 1, peer=b"gone")
    park(parking, "b", 1, peer=b"gone")
    staying = park(parking, "a", 1)
    for request in parking.of_connection(b"gone"):
        parking.remove(request)
    assert list(parking.expired(1)) == [staying]


def test_nobody_waits_for_ever(rig, tmp_path):
    rig.start(tmp_path / "home").queue("claim", channel="a", group="g", timeout=math.inf)
    assert rig.drain() == []
    rig.broker.expire_parked(monotonic() + LONGEST_WAIT_SECONDS)
    assert len(rig.drain()) == 1


def test_an_abandoned_request_gets_nothing(rig, tmp_path):
    rig.start(tmp_path / "home").queue("claim", channel="a", group="g", timeout=9)
    assert rig("abandon", ref=1) is None
    rig.send("a", "a job")
    assert rig("claim", channel="a", group="g")["attempt"] == 1


def test_the_watches_and_the_alarm_of_a_key_go_with_its_last_request():
    parking = Parking()
    park(parking, "a", 9, on=["x"])
    park(parking, "a", 9, on=["x", "y"])
    parking.set_alarm("a", 5)
    answer_first(parking, "a")
    assert parking.watchers == {"x": {"a": 1}, "y": {"a": 1}}
    answer_first(parking, "a")
    assert (parking.watchers, list(parking.rung(9))) == ({}, [])


def test_only_the_earliest_alarm_of_a_key_rings():
    parking = Parking()
    park(parking, "a", 9)
    for due in (3, 2, 4):
        parking.set_alarm("a", due)
    assert parking.next_deadline == 2
    assert [list(parking.rung(now)) for now in (1, 2, 9)] == [[], ["a"], []]


@pytest.mark.parametrize(
    ("count", "size", "peer"),
    [
        (MAX_PARKED, 1, None),
        (4, MAX_PARKED_BYTES // 4 - 50, None),
        (MAX_PARKED_PER_PEER, 1, b"one"),
    ],
)
def test_parking_is_bounded_in_requests_and_bytes_and_for_each_peer(count, size, peer):
    parking = Parking()
    for _ in range(count):
        park(parking, "a", 1, size, peer)
    with pytest.raises(Refused) as caught:
        park(parking, "b", 1, size, peer)
    assert caught.value.code == "busy"
    answer_first(parking, "a")
    park(parking, "b", 1, size, peer)


def test_answered_requests_leave_no_growing_trace():
    parking = Parking()
    patient = park(parking, "patient", 5)

    def park_and_answer():
        park(parking, "a", 9)
        answer_first(parking, "a")

    assert bytes_kept_by(park_and_answer, times=10_000) < 200_000
    assert [(each, each.park.otherwise) for each in parking.expired(9)] == [(patient, 5)]
