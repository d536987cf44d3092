"""`attach`, by which a subscriber joins channels and stays in them, and the verbs that show it."""

from time import monotonic
from typing import Any

from hubbub.errors import Refused, bad_request, too_large
from hubbub.wire import MAX_KEY_LENGTH
from hubbub.wire.names import alias_key, channel_name
from hubbub_broker.channels.channel import Channel
from hubbub_broker.clock import now_ms
from hubbub_broker.core.broker import Broker
from hubbub_broker.core.presence import Listener, Room
from hubbub_broker.core.requests import Request, verb
from hubbub_broker.verbs.read import resolve_since

MAX_CHANNELS_PER_LISTENER = 1000
_MAX_READERS_SHOWN = 1000


@verb("attach")
def attach(
    broker: Broker,
    request: Request,
    *,
    token: str,
    channels: dict[str, Any],
    alias: str | None = None,
    human: bool = False,
    lurk: bool = False,
    reads: bool = True,
    reader: bytes | None = None,
    resume: dict[str, Any] | None = None,
    stored: list[str] | None = None,
) -> dict[str, Any]:
    """Join channels or, with `resume`, go on in those that are still the same channels.

    A listener that only looks out for one message says that it `reads` nothing.
    """
    if broker.presence.tokens.get(token) is not request.origin:
        raise Refused("not_subscribed", "subscribe to the token's topic, and await its echo, first")
    if len(channels) > MAX_CHANNELS_PER_LISTENER:
        raise too_large("the subscription", len(channels), MAX_CHANNELS_PER_LISTENER, "channels")
    if reader is not None and len(reader) > MAX_KEY_LENGTH:
        raise bad_request(f"reader has {len(reader)} bytes; the limit is {MAX_KEY_LENGTH}")
    if alias is not None:
        alias_key(alias)
    starts = {channel_name(name): since for name, since in channels.items()}
    for name, since in starts.items():
        resolve_since(name, None, 0, since, None)  # a bad request must create no channel
    states = {}
    for name, since in starts.items():
        channel = broker.store.get_or_create(name) if resume is None else broker.store.find(name)
        if channel is None or (resume is not None and resume.get(name) != channel.created_at):
            continue
        state = states[name] = resolve_since(name, channel, channel.head, since, alias)
        state |= {"head": channel.head, "created_at": channel.created_at}
        if resume is None:
            state |= {"topic": channel.ledger.topic, "message_count": channel.log.count}
        if alias is None:
            continue
        if reader is not None and name in (stored or ()):
            _check_still_reader(broker, channel, alias, reader, token)
        elif reader is not None and since == "stored":
            _take_cursor(broker, channel, alias, reader)
        elif not lurk:
            _note_progress(channel, alias, state["since"] if reads else 0)
    lease = broker.settings.presence_lease
    broker.presence.attach(Listener(token, alias, human, lurk, list(states), monotonic() + lease))
    return {"channels": states, "lease": lease}


def _take_cursor(broker: Broker, channel: Channel, alias: str, reader: bytes) -> None:
    channel.cursors.save(channel.cursors.place(alias)._replace(reader=reader), now_ms())
    broker.nudge(channel.name, alias)


def _check_still_reader(
    broker: Broker, channel: Channel, alias: str, reader: bytes, token: str
) -> None:
    try:
        channel.cursors.check_reader(alias, reader, channel.name)
    except Refused:
        broker.presence.detach(token)
        raise


def _note_progress(channel: Channel, alias: str, position: int) -> None:
    place = channel.cursors.place(alias)
    if position > place.followed or not place.ts:
        channel.cursors.save(place._replace(followed=position), now_ms())


@verb("who")
def who(broker: Broker, request: Request, *, channel: str, verbose: bool = False) -> dict[str, Any]:
    source = broker.store.find(channel)
    room = broker.presence.room(channel)
    anonymous = room.connections_of.get(None, 0)
    roster = {
        "channel": channel,
        "subscribers": room.aliases(),
        "humans": room.aliases(humans_only=True),
        "count": room.connections,
        "connections": room.connections,
        "named": room.connections - anonymous,
        "anonymous": anonymous,
        "topic": source.ledger.topic if source else None,
    }
    return roster | {"readers": _readers(source, room) if source else []} if verbose else roster


def _readers(channel: Channel, room: Room) -> list[dict[str, Any]]:
    """The most recently active of the aliases that have read or written here."""
    places, speakers = channel.cursors.places(), channel.ledger.speakers
    readers: list[dict[str, Any]] = []
    for key in places.keys() | speakers.keys():
        place = places.get(key)
        alias, last_sent, sent_at = speakers.get(key, ("", 0, 0))
        cursor = min(max(place.cursor, place.followed), channel.head) if place else 0
        readers.append(
            {
                "alias": place.alias if place else alias,
                "present": key in room.connections_of,
                "cursor": cursor,
                "unread": channel.unread(key, cursor),
                "last_sent": last_sent or None,
                "last_activity": max(sent_at, place.ts if place else 0),
            }
        )
    readers.sort(key=lambda reader: reader["last_activity"], reverse=True)
    return sorted(readers[:_MAX_READERS_SHOWN], key=lambda reader: str(reader["alias"]))


@verb("occupied")
def occupied(broker: Broker, request: Request) -> list[str]:
    return sorted(broker.presence.occupied())
