"""A grant may reach its caller long after its lease began, as on a shared channel."""

import time

import pytest

from hubbub.core.session import Session
from hubbub.verbs import limits, locks
from tests.harness import channel, fails, join  # noqa: F401


@pytest.mark.parametrize("has_lapsed", [False, True])
def test_a_place_whose_grant_came_late_is_held(join, channel, monkeypatch, has_lapsed):  # noqa: F811
    ada, bob, call, delays = join("ada"), join("bob"), Session.call, []

    def delay_first_grant(session, verb, arguments, *rest):
        reply = yield from call(session, verb, arguments, *rest)
        if verb == "limit" and not delays:
            delays.append(31)
            if has_lapsed:
                yield from call(session, "return_permit", limits._subject(arguments))
        return reply

    monkeypatch.setattr(Session, "call", delay_first_grant)
    monkeypatch.setattr(limits, "time", lambda: time.time() + sum(delays))
    with ada.limit(channel, "gpu", concurrency=1, lease=30) as permit:
        assert not permit.lost
        with fails("limited"):
            bob.limit(channel, "gpu", concurrency=1, timeout=0)


@pytest.mark.parametrize("has_lapsed", [False, True])
def test_a_lock_whose_grant_came_late_is_held(join, channel, monkeypatch, has_lapsed):  # noqa: F811
    ada, bob, call, delays = join("ada"), join("bob"), Session.call, []

    def delay_first_grant(session, verb, arguments, *rest):
        reply = yield from call(session, verb, arguments, *rest)
        if verb == "lock" and not delays:
            delays.append(31)
            if has_lapsed:
                grant = {name: arguments[name] for name in ("channel", "names", "alias")}
                yield from call(session, "unlock", grant)
        return reply

    monkeypatch.setattr(Session, "call", delay_first_grant)
    monkeypatch.setattr(locks, "time", lambda: time.time() + sum(delays))
    with ada.lock(channel, "a", lease=30) as lock:
        assert not lock.lost
        with fails("locked"):
            bob.lock(channel, "a", timeout=0)
