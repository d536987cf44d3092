import pytest

from hubbub.transport.liveness import Liveness, Traffic


def wait(traffic_at, deadline, request_bytes=0):
    """How and when a request that is never answered stops waiting."""
    liveness, now = Liveness(request_bytes, 0, deadline), 0
    while True:
        now += 0.5
        liveness.observe(traffic_at(now), now)
        if liveness.is_cut(now) or now >= liveness.deadline:
            return "cut" if liveness.is_cut(now) else "late", now


def pings(now):
    return 40 * int(now / 1.5)


@pytest.mark.parametrize(
    ("traffic_at", "deadline", "request_bytes", "ending"),
    [
        (lambda now: Traffic(pings(now), pings(now)), 30, 0, ("late", 30)),  # parked
        (lambda now: Traffic(pings(now), pings(now)), -1, 0, ("late", 2)),  # after a slow dial
        (lambda now: Traffic(9, 9), 30, 0, ("cut", 5)),
        (lambda now: Traffic(pings(now), 9), 30, 0, ("cut", 5)),  # a relay swallows the pings
        (lambda now: Traffic(9, 9), 30, 8 << 20, ("cut", 20)),  # a tunnel may hold the request
        (lambda now: Traffic(9, 2000 * min(now, 100)), 2, 0, ("cut", 105)),  # a slow answer
        (lambda now: Traffic(2000 * min(now, 100), 9), 30, 0, ("cut", 105)),  # a slow request
        (lambda now: None, 30, 0, ("late", 30)),  # the kernel does not count
    ],
)
def test_how_long_a_remote_request_waits(traffic_at, deadline, request_bytes, ending):
    assert wait(traffic_at, deadline, request_bytes) == ending
