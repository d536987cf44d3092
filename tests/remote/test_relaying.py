"""What a shared channel does when its link fails at an awkward moment. The test plays the link."""

import asyncio
from itertools import cycle
from types import SimpleNamespace

import msgpack
import pytest

from hubbub.apps.nats_link import outbound
from hubbub.errors import OutcomeUnknown
from hubbub_broker.sharing import outbox
from tests.remote.machines import START_MS

RUN = {"alias": "ada", "key": b"run"}


@pytest.fixture
def fleet(world):
    return world.add()


def publish(machine, *seqs, **arguments):
    for seq in seqs:
        machine.call("publish", **RUN, seq=seq, texts=[str(seq)], **arguments)


def flush(machine, seq):
    answer = machine.call("flush", **RUN, seq=seq, timeout=0)
    return answer.get("code"), answer["stored"]


def fail(machine, envelope, code):
    first, last, _ = envelope
    machine.call("outbox", after=last, failure=(first, code, "as NATS said", {}))


def test_a_refusal_does_not_vouch_for_earlier_publishes_still_on_their_way(world, fleet):
    fleet.follow()
    publish(fleet, 1)
    first = fleet.take()
    publish(fleet, 2)
    second = fleet.take()
    publish(fleet, 3, extras=[{"kind": "no such kind"}])
    assert flush(fleet, 3) == (None, 0)
    world.store(first[2])
    fleet.follow()
    fail(fleet, second, "outcome_unknown")
    assert flush(fleet, 3) == ("outcome_unknown", 1)


@pytest.mark.parametrize(("caught_up", "code"), [(True, "link_down"), (False, "outcome_unknown")])
def test_a_new_broker_does_not_refuse_what_the_last_may_have_relayed(fleet, caught_up, code):
    if caught_up:
        fleet.follow()
    fleet.call("copy", problem="no servers")
    publish(fleet, 1)
    fleet.outbox.expire(float("inf"))
    assert flush(fleet, 1) == (code, 0)


def test_a_second_link_cannot_refuse_what_the_first_may_have_published(fleet):
    fleet.follow()
    publish(fleet, 1)
    envelope = fleet.take()
    fleet.call("outbox")
    fail(fleet, envelope, "nats")
    assert flush(fleet, 1) == ("outcome_unknown", 0)


def test_a_full_outbox_only_delays_a_run(world, fleet, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_COMMANDS", 2)
    for stored in (2, 3):
        publish(fleet, 1, 2, 3)
        world.settle()
        assert flush(fleet, 3) == (None, stored)


def test_commands_are_not_given_up_while_the_link_moves():
    waiting, ended = outbox.Outbox("fleet", 0), []
    waiting.report(None, 0)
    waiting.add(b"", ended.append, 0)
    waiting.note_progress(10)
    waiting.expire(outbox.COMMAND_SECONDS + 9)
    assert not ended
    waiting.expire(outbox.COMMAND_SECONDS + 10)
    assert [error.code for error in ended] == ["link_down"]


@pytest.mark.parametrize("code", ["nats", "outcome_unknown"])
def test_a_publish_that_is_not_stored_leaves_no_hole(world, fleet, code):
    fleet.follow()
    publish(fleet, 1)
    lost = fleet.take()
    publish(fleet, 2)
    fail(fleet, lost, code)
    world.store(fleet.call("outbox", after=lost[1])[3])
    fleet.follow()
    assert flush(fleet, 2) == (code, 0) and fleet.channel.head == 0


def test_an_envelope_that_is_stored_twice_or_late_runs_once_at_most(world, fleet):
    fleet.follow()
    envelopes = []
    for amount in (1, 10):
        fleet.begin("add", name="n", amount=msgpack.packb(amount))
        envelopes.append(fleet.take()[2])
    for payload in (envelopes[1], envelopes[1], envelopes[0]):
        world.store(payload)
    assert fleet("get", name="n")["value"] == msgpack.packb(10)


def test_a_lost_ack_is_no_refusal_even_if_the_retry_does_not_fit():
    async def store_and_lose_the_ack(subject, payload, timeout):
        raise TimeoutError

    stream = SimpleNamespace(publish=store_and_lose_the_ack)
    servers = cycle(SimpleNamespace(max_payload=limit, streams=stream) for limit in (1 << 20, 0))
    with pytest.raises(OutcomeUnknown):
        asyncio.run(outbound._publish(lambda: next(servers), "fleet", b"x", 1))


def test_a_request_whose_caller_has_gone_is_not_sent(fleet):
    fleet.begin("lock", names=["a"], alias="ada", lease=60)
    fleet.broker.abandon(fleet)
    assert fleet("locks")["locks"] == []


def released_stream(*texts, ts=START_MS):
    """Messages as release 0.2.0 wrote them."""
    return [(ts + n, msgpack.packb((1, "ada", x, 0, [x], None))) for n, x in enumerate(texts)]


def forget_the_replica(machine):
    """Leave a copy as release 0.2.0 did, with only a log."""
    machine.restart()
    (machine.home / "channels" / "fleet" / "replica").unlink()


@pytest.mark.parametrize("length", [1, 2, 300])
@pytest.mark.parametrize("is_restarted", [False, True])
def test_a_stream_with_another_end_is_never_followed(fleet, length, is_restarted):
    stream = released_stream(*map(str, range(length)))
    fleet.follow(stream)
    kept, (ts, payload) = stream[:-1], stream[-1]
    for other in (
        kept,
        kept + released_stream("other", "more", ts=ts),
        [*kept, (ts + 1, payload), *released_stream("more")],  # the same send, stored again later
        [*kept, (ts, b"not from Hubbub"), *released_stream("more")],
    ):
        if is_restarted:
            fleet.restart()
        assert f"so id {length} may be another" in fleet.follow(other, rewind=True)["message"]
        assert fleet.channel.head == length
    assert fleet.follow(stream + released_stream("more"), rewind=True) == {"next": length + 2}
    assert fleet.outbox.problem is None


def test_a_stream_that_lost_only_a_lock_is_not_followed(world, fleet):
    fleet("lock", names=["a"], alias="ada", lease=60)
    world.stream.pop()
    assert "token" in world.add()("lock", names=["a"], alias="bob", lease=60)
    fleet.restart()
    assert "has lost messages" in fleet.follow()["message"]


@pytest.mark.parametrize("later", [0, 1, 5, 100])
def test_of_two_histories_only_the_first_to_be_confirmed_goes_on(world, fleet, later):
    """NATS shows the second machine another message under one number, and then the same again."""
    other, idle = world.add(), world.add()
    idle.follow()
    world.stream += released_stream("do NOT deploy")
    odd = released_stream("deploy now")
    for _ in range(later):
        world.store(b"not from Hubbub")
    other.follow(odd + world.stream[1:])
    fleet("locks")
    other.begin("lock", names=["a"], alias="bob", lease=60)
    other.publish()
    for _ in range(2):
        assert "other messages" in other.follow(odd + world.stream[1:], rewind=True)["message"]
        assert not other.answers
        other.restart()
    assert fleet("send", alias="ada", texts=["on we go"])["id"] == 2
    assert "next" in idle.follow() and idle.contents() == fleet.contents()


def test_a_snapshot_of_another_end_is_not_mixed_in(world, fleet):
    fleet("send", alias="ada", texts=["do NOT deploy"])
    world.stream.pop()
    other = world.add()
    for text in ("deploy now", "done"):
        other("send", alias="bob", texts=[text])
    assert "so id 1 may be another" in fleet.restore(other)["message"]
    assert b"do NOT deploy" in fleet.contents()[0]


@pytest.mark.parametrize("has_expired", [False, True])
def test_a_released_copy_is_compared_from_its_start_and_then_goes_on(world, fleet, has_expired):
    world.stream += released_stream(*map(str, range(300)))
    fleet.follow()
    if has_expired:  # by this machine's own retention
        fleet.channel.discard(list(fleet.channel.log.segments), "retention")
    forget_the_replica(fleet)
    changed = 299 if has_expired else 4
    other = [*world.stream[:changed], *released_stream("other"), *world.stream[changed + 1 :]]
    assert f"so id {changed + 1} may be another" in fleet.follow(other)["message"]
    assert fleet("send", alias="ada", key="7", texts=["7"])["id"] == 8
    assert fleet("claim", group="g")["message"][:3] == [1, "ada", "0"]
    new = world.add()
    world.settle()
    assert new.contents() == fleet.contents()


def test_nothing_is_published_until_the_copy_is_known_to_agree(fleet):
    stream = released_stream("a", "b")
    fleet.follow(stream)
    forget_the_replica(fleet)
    publish(fleet, 1)
    fleet.call("copy", sequence=1, messages=stream[:1], lag=1)
    assert fleet.take() is None
    fleet.call("copy", sequence=2, messages=stream[1:], lag=0)
    assert fleet.take()


def test_a_retry_from_a_copy_that_is_behind_is_no_duplicate(world, fleet):
    behind = world.add()
    behind.follow()
    fleet("send", alias="ada", key="k", texts=["once"])
    retry = behind.begin("send", alias="ada", key="k", texts=["once"])
    behind.publish()
    world.settle()
    assert behind.answers[retry]["id"] == behind.channel.head == 1


@pytest.mark.parametrize("command", [("new_verb", {}, None), ("put", {"new_argument": 1}, None)])
def test_a_command_of_a_newer_version_stops_the_copy(world, fleet, command):
    world.store(msgpack.packb((2, b"origin", 0, False, 0, b"", [(1, msgpack.packb(command))])))
    assert fleet.follow()["code"] == "newer_format"
    assert fleet.channel.replica.position.sequence == 0
