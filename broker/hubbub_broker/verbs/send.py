"""`send`, and the checks that every new message must pass against its channel's state."""

from collections.abc import Generator
from typing import Any

from hubbub.errors import Refused, bad_request
from hubbub.wire.fields import Extra, Extras, SendKey, check_batch
from hubbub.wire.names import alias_key
from hubbub.wire.records import decode_batches
from hubbub_broker.channels.channel import Channel
from hubbub_broker.channels.ledger import Ledger, turns_after
from hubbub_broker.channels.send_keys import digest_of
from hubbub_broker.clock import now_ms
from hubbub_broker.concerns.messages import has_been_shown_all, will_be_told
from hubbub_broker.core import rights
from hubbub_broker.core.broker import Broker
from hubbub_broker.core.requests import Park, Request, verb
from hubbub_broker.core.routing import is_shared
from hubbub_broker.invitation import READ
from hubbub_broker.sharing.envelope import SharedBatch
from hubbub_broker.verbs import children, hints, relaying
from hubbub_broker.verbs.mentions import resolve_mentions
from hubbub_broker.verbs.read import move_cursor

# The sender of what the broker itself writes.
BROKER_ALIAS = "hubbub"


@verb("send", batched=True)
def send(
    broker: Broker,
    request: Request,
    *,
    channel: str,
    alias: str,
    texts: list[str],
    extras: list[Extra | None] | None = None,
    key: str | bytes | None = None,
    seq: int = 0,
    create: bool = True,
    if_last: int | None = None,
    if_caught_up: bool = False,
    cursor: int = 0,
    verbose: bool = False,
) -> dict[str, Any] | Park:
    sender_key = alias_key(alias)
    check_batch(request.size, texts, extras, key)
    target = broker.store.find(channel)
    has_parents = extras and children.has_parents(extras)
    if has_parents:
        if park := children.prepare(broker, request, channel, extras):
            return park
        has_parents = not is_shared(broker.shares, broker.store, channel)  # or its stream adopts
    first_id = None
    ledger = target.ledger if target else broker.store.ledger(channel)
    earlier = key and (ledger.keys.get((sender_key, key)) or ledger.last_send(sender_key, key))
    if key and earlier and seq <= earlier[0]:
        broker.write_staged()  # the first attempt may still be staged, and may yet fail
        ledger, target = broker.store.ledger(channel), broker.store.find(channel)
        # A request with progress was relayed through NATS, and has itself just used the key.
        if request.progress is None:
            ledger.note_repeat(sender_key, key, now_ms())
        first_id, is_gone = _first_attempt(ledger, target, sender_key, key, seq, texts, extras)
        if is_gone:
            warning = f"not stored: the key was used for message {first_id}, which has been removed"
            gone = {"id": first_id, "subscribers": 0, "recipients": 0, "warning": warning}
            return gone | {"aliases": []} if verbose else gone
    if target is None:
        target = find_target(broker, channel, extras, create=create and not if_last)
    if first_id is None:
        since = None
        if if_caught_up or if_last is not None:
            target.check_writable()
            if cursor:
                move_cursor(broker, target, alias, cursor)
            # A shared channel's copy may be behind, so its stream judges what comes after the copy.
            since = max(target.head, if_last or 0)
            known_last = if_last and min(if_last, target.head) if target.replica else if_last
            check_read(broker, target, alias, known_last, if_caught_up)
        if target.replica:
            resolve_mentions(broker.agents, target, texts, extras)
            key = request.arguments["key"] = key or relaying.new_key()
            batch = SharedBatch(alias, key, seq, texts, extras)
            return relaying.relay_and_wait(broker, request, target, batch, since)
        first_id = append(broker, target, alias, key, seq, texts, extras)
    if has_parents:
        children.adopt(broker, target, first_id, extras)
    return receipt(broker, request, target, sender_key, first_id, extras, verbose)


def send_and_wait(
    broker: Broker, request: Request, **message: Any
) -> Generator[Park, None, dict[str, Any]]:
    """`send` for a handler that is a generator, which waits while a shared channel stores it."""
    while isinstance(sent := send(broker, request, **message), Park):
        message["key"] = request.arguments.get("key")  # `send` makes one for a shared channel
        yield sent
    return sent


def find_target(broker: Broker, name: str, extras: Extras, *, create: bool = True) -> Channel:
    if channel := broker.store.find(name):
        return channel
    # A reply needs its channel to exist, and a refused send must not leave one behind.
    if create and not any(extra and "in_reply_to" in extra for extra in extras or ()):
        return broker.store.get_or_create(name, for_message=True)
    return broker.store.get(name)


def append(
    broker: Broker,
    channel: Channel,
    alias: str,
    key: SendKey | None,
    seq: int,
    texts: list[str],
    extras: Extras,
    staged: bool = False,
) -> int:
    """Store a checked batch if the channel's state allows it. Return its first id.

    With `staged`, the batch waits for `drain`, and so shares a write with those that follow it.
    """
    if channel.meta.archived:
        channel.check_writable()
    if extras:
        if seq >= 0:  # the reply of a `finish` is to a job, which is there
            check_replies(channel, extras)
        resolve_mentions(broker.agents, channel, texts, extras)
    reaches_limit = channel.max_turns and check_turns(channel, len(texts), extras)
    if not staged and not reaches_limit:
        return broker.write(channel, alias, key, seq, texts, extras)
    broker.will_write(channel, len(texts) + bool(reaches_limit))
    first_id = channel.stage(now_ms(), alias, key, seq, texts, extras)
    if reaches_limit:
        turns = "1 message" if channel.max_turns == 1 else f"{channel.max_turns} messages"
        text = f"Stopped after {turns} with no human. Writing as a person reopens the channel."
        ending: Extra = {"kind": "announcement", "done": True}
        channel.stage(now_ms(), BROKER_ALIAS, None, 0, [text], [ending])
    return first_id


def check_turns(channel: Channel, count: int, extras: Extras) -> bool:
    """Refuse a batch that would pass the turn limit. Return whether it reaches the limit."""
    limit, turns = channel.max_turns, channel.ledger.turns
    after = turns_after(turns, count, extras)
    if after > max(limit, turns):
        raise Refused(
            "turn_limit",
            f"{channel.name!r} allows {limit} messages with no human among them, and this would "
            f"make {after}; a human's message or `hubbub open --max-turns` lets it go on",
            limit=limit,
        )
    return after == limit != turns


def check_replies(channel: Channel, extras: Extras) -> None:
    for extra in extras or ():
        parent = extra.get("in_reply_to") if extra else None
        if parent is not None and not 1 <= parent <= channel.head:
            raise Refused(
                "not_found",
                f"cannot reply to {parent}: {channel.name!r} has had no such message "
                f"(its last id is {channel.head})",
            )


def check_read(
    broker: Broker, channel: Channel, alias: str, if_last: int | None, if_caught_up: bool
) -> None:
    """Refuse a conditional send if others have written what its sender has not read."""
    if if_last is not None and if_last > channel.head:
        raise bad_request(f"if_last is {if_last}, but {channel.name!r} ends at id {channel.head}")
    since = channel.head if if_last is None else if_last
    if if_caught_up:
        since = min(since, channel.cursors.stored(alias_key(alias)))
    if channel.ledger.last_id_by_another(alias_key(alias)) > since:
        # What `ask` has printed counts as read, but `if_last` names the end for itself.
        if if_last is None and has_been_shown_all(broker.agents, channel, alias_key(alias), since):
            return
        raise Refused(
            "unread",
            f"not sent: others have written to {channel.name!r} after id {since}; "
            "read their messages, then send again",
            since=since,
        )


def _first_attempt(
    ledger: Ledger,
    channel: Channel | None,
    sender_key: str,
    key: SendKey,
    seq: int,
    texts: list[str],
    extras: Extras,
) -> tuple[int | None, bool]:
    """If this send is a repeat, return the id that it first got, and whether that is gone."""
    earlier = ledger.last_send(sender_key, key)
    if earlier is None or seq > earlier.seq:
        return None, False
    stored = channel.batch_with(earlier.first_id) if channel else None
    digest = earlier.digest
    # A batch that was restored from a snapshot has no key, and may be grouped differently.
    if stored and not digest and (batch := decode_batches(stored)[0]).key == key:
        digest = digest_of(batch.texts, batch.extras)
    if seq != earlier.seq or digest not in (0, digest_of(texts, extras)):
        raise Refused(
            "key_conflict",
            f"the key {key!r} was used for message {earlier.first_id}, which differs from this one",
            id=earlier.first_id,
        )
    return earlier.first_id, stored is None


def receipt(
    broker: Broker,
    request: Request,
    channel: Channel,
    sender_key: str,
    first_id: int,
    extras: Extras,
    verbose: bool,
) -> dict[str, Any]:
    count, own = broker.presence.counts(channel.scopes, sender_key)
    if channel.replica:
        count += broker.shares.get(channel.name).elsewhere.all.total
    result: dict[str, Any] = {"id": first_id, "subscribers": count, "recipients": count - own}
    try:
        if broker.agents.hooks:
            result["recipients"] += _count_hooked(broker, channel, sender_key, extras)
        # Workers claim jobs without being listeners, so a queue needs no warning.
        is_heard = result["recipients"] or channel.meta.has_groups
        warning = (
            "" if is_heard else hints.unheard(broker, request, channel, sender_key, count, first_id)
        )
        if (
            extras
            and (more := hints.absent_addressees(broker, channel, sender_key, extras))
            and rights.may(request, READ, channel.name)
        ):
            warning = "; ".join([warning, *more] if warning else more)
    except OSError:  # the message is stored, so unreadable cursors must not refuse it
        warning = ""
    if warning:
        result["warning"] = warning
    if verbose:
        may_see = rights.may(request, READ, channel.name)
        result["aliases"] = broker.presence.roster(channel.name).aliases() if may_see else []
    return result


def _count_hooked(broker: Broker, channel: Channel, sender_key: str, extras: Extras) -> int:
    """How many agents are not listening, but will be told of a batch by their hooks."""
    agents, last = broker.agents, extras[-1] if extras else None
    return sum(
        key != sender_key
        and will_be_told(agents, channel, key, last)
        and not broker.presence.counts(channel.scopes, key)[1]
        for key in agents.hooks
    )
