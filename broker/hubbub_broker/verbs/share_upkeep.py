"""The commands that a broker sends of its own accord, as time passes."""

from contextlib import suppress
from itertools import islice
from time import monotonic
from typing import Any

from hubbub.errors import HubbubError, Refused
from hubbub_broker.channels.channel import Channel
from hubbub_broker.core.broker import Broker
from hubbub_broker.core.requests import attempt
from hubbub_broker.sharing.elsewhere import ANNOUNCE_SECONDS, MOST_NAMED, Announcement
from hubbub_broker.sharing.envelope import encode_command
from hubbub_broker.sharing.shares import Share
from hubbub_broker.verbs import mirroring, relaying, trees
from hubbub_broker.verbs.workers import waiting_workers

_AFTER_FAILURE_SECONDS = 5.0


def look_after_shares(broker: Broker) -> None:
    """For each tick. Any broker may send these, and a second one changes nothing."""
    now = monotonic()
    for share in broker.shares.by_name.values():
        if share.copier is None or not (channel := share.copier.channel).is_loaded:
            continue
        share.elsewhere.expire(channel.now_ms())
        mirroring.look_after(broker, share, channel.name)
        is_ready = now >= share.upkeep_at and not share.outbox.problem and share.has_caught_up
        if is_ready and (command := _next_command(broker, share, channel, now)):
            _send(broker, share, channel.name, command)
    attempt(trees.look_after, broker)
    broker.drain()


def _next_command(broker: Broker, share: Share, channel: Channel, now: float) -> bytes | None:
    time = channel.now_ms()
    is_due = any(group.next_timer() <= time for group in channel.queues.groups.values())
    if is_due or share.must_correct or channel.meta.clock_offset is None:
        return encode_command("tick", ())
    if channel.due_upto > channel.meta.expired_upto:
        return encode_command("expire", (channel.due_upto,))
    present = _announcement(broker, channel)
    # Readers are remembered, so they are told again only to a broker that is new.
    is_stale = now >= share.announce_at and any(present[:-1] if share.announce_at else present)
    if is_stale or present != share.announced:
        share.announced, share.announce_at = present, now + ANNOUNCE_SECONDS
        return encode_command("announce", present)
    return None


def _announcement(broker: Broker, channel: Channel) -> Announcement:
    roster = broker.presence.roster(channel.name)
    lists = (
        roster.aliases(),
        roster.aliases(humans_only=True),
        sorted(filter(None, waiting_workers(broker, channel.name))),
        channel.cursors.journal.values,
    )
    named = (tuple(islice(each, MOST_NAMED)) for each in lists)
    return Announcement(roster.count, roster.count_of.get(None, 0), *named)


def _send(broker: Broker, share: Share, channel: str, command: bytes) -> None:
    def on_end(outcome: Any) -> None:
        has_failed = isinstance(outcome, HubbubError)
        share.upkeep_at = monotonic() + _AFTER_FAILURE_SECONDS if has_failed else 0

    with suppress(Refused):
        relaying.submit(broker, channel, command, on_end)
        share.upkeep_at = float("inf")
