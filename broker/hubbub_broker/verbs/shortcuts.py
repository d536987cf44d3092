"""The usual form of each of the busiest requests, from its arrival to its reply in one function.

A request costs about as much as the bytecode that it runs, and the general path runs a good deal
for cases that are rare. A shortcut checks that none of them applies, and otherwise returns False.
A lookup that raises has the same effect, and is used on purpose where it saves a check.

A shortcut gives the reply that the verb's handler would, and leaves the same state, which
`tests/broker/verbs/test_shortcuts.py` checks. The broker tries one only for a local peer, when
nothing is staged and no reply needs an fsync.
"""

from bisect import bisect_right
from functools import partial
from math import ceil
from time import monotonic
from typing import Any

import msgpack

from hubbub.wire import MAX_ID, MAX_KEY_LENGTH
from hubbub.wire.fields import Extra, check_batch
from hubbub.wire.jobs import MAX_LEASE_SECONDS
from hubbub.wire.names import alias_key
from hubbub.wire.records import seal_batch
from hubbub_broker.channels.channel import Channel
from hubbub_broker.clock import now_ms
from hubbub_broker.core.broker import Broker
from hubbub_broker.core.parking import LONGEST_WAIT_SECONDS
from hubbub_broker.core.peers import Peer
from hubbub_broker.core.presence import Listener
from hubbub_broker.core.requests import NUMBERS, VERBS, Park, Request, shortcut
from hubbub_broker.verbs.mentions import resolve_mentions
from hubbub_broker.verbs.queues import put_back
from hubbub_broker.verbs.read import DEFAULT_PAGE_BYTES, fill_page
from hubbub_broker.verbs.send import check_replies, receipt
from hubbub_broker.verbs.wait import Waiter

_pack = msgpack.Packer().pack
# About what a parked `wait` on one channel holds in memory.
_WAIT_BYTES = 256


@shortcut("send")
def send(
    broker: Broker,
    peer: Peer,
    ref: int,
    *,
    channel: str,
    alias: str,
    texts: list[str],
    key: bytes,
    seq: int,
    extras: list[Extra | None] | None = None,
) -> bool:
    """The next send of a connection that has sent to this channel before."""
    types = type(channel), type(alias), type(texts), type(key), type(seq)
    if types != (str, str, list, bytes, int) or not (extras is None or type(extras) is list):
        return False
    target = broker.store.find(channel)
    if target is None or not target.is_plain:
        return False
    sender_key, segment = alias_key(alias), target.log.segments[-1]
    index, count = segment.index, len(texts)
    last_seq, _, _, _ = target.ledger.keys[sender_key, key]
    if not last_seq < seq <= MAX_ID or index.size >= target.log.roll_at:
        return False
    if extras is not None or count != 1 or type(texts[0]) is not str:
        check_batch(0, texts, extras, None)
        check_replies(target, extras)
        resolve_mentions(target, texts, extras)
    began, ts = monotonic(), now_ms()
    first_id = target.ids.take(count)
    batch = seal_batch(first_id, count, ts, _pack((alias, key, seq, texts, extras)))
    try:
        broker.disk.append(segment.path, batch, index.size)
    except OSError:
        broker.store.unload(target)  # its ids are now ahead of its log
        raise
    seconds = monotonic() - began
    for gate in broker.gates:
        gate.fan_out(target.prefix, batch)
    peer.reply(ref, None, receipt(broker, target, sender_key, first_id, extras, False))
    # The rest is bookkeeping, which comes last so that no client waits for it.
    index.add_batch(len(batch), first_id, count, ts)
    target.ledger.record(first_id, ts, alias, key, seq, texts, extras)
    target.note_written(first_id, first_id + count - 1, batch)
    broker.note_write(target, len(batch), seconds)
    return True


@shortcut("commit")
def commit(
    broker: Broker, peer: Peer, ref: int, *, channel: str, alias: str, cursor: int, reader: bytes
) -> bool:
    """A stored subscription moves its cursor on."""
    if (type(channel), type(alias), type(cursor), type(reader)) != (str, str, int, bytes):
        return False
    source = broker.store.find(channel)
    if source is None or not source.cursors.advance(alias, reader, cursor, source.head):
        return False
    peer.reply(ref, None, {"cursor": cursor})
    return True


@shortcut("wait")
def wait(
    broker: Broker,
    peer: Peer,
    ref: int,
    *,
    token: str,
    channels: dict[str, Any],
    alias: str,
    reader: bytes,
    commit: dict[str, Any],
    timeout: float,
) -> bool:
    """The next wait of a loop on one channel, which moves its cursor past the last page."""
    types = type(token), type(channels), type(alias), type(reader), type(commit)
    if types != (str, dict, str, bytes, dict) or type(timeout) not in NUMBERS:
        return False
    [(name, since)] = commit.items()
    source, presence = broker.store.find(name), broker.presence
    if source is None or channels != {name: "stored"} or type(since) is not int:
        return False
    if presence.tokens[token].is_remote or token in presence.listeners or not timeout > 0:
        return False
    if timeout > MAX_ID or not source.cursors.advance(alias, reader, since, source.head):
        return False
    sender_key = alias_key(alias)
    page = {"since": since, "created_at": source.meta.created_at}
    if source.has_news(since, sender_key):
        _answer_wait(peer, ref, source, page)
        return True
    lease = broker.settings.presence_lease
    listener = Listener(
        token, alias, sender_key, [name], monotonic() + lease, False, False, reader, True
    )
    request = Request(peer)
    request.ref, request.verb, request.size = ref, VERBS["wait"], _WAIT_BYTES
    request.arguments = {"token": token, "channels": channels, "timeout": timeout}
    request.progress = waiter = Waiter(broker, listener, {name: page}, [name], DEFAULT_PAGE_BYTES)
    seconds = min(timeout, lease / 3, LONGEST_WAIT_SECONDS)
    presence.attach(listener)
    give_up = partial(waiter.give_up, seconds < timeout)
    end = partial(_end_wait, broker, peer, ref, listener, source, page)
    broker.park(request, Park(token, seconds, give_up, False, end))
    return True


def _end_wait(
    broker: Broker, peer: Peer, ref: int, listener: Listener, source: Channel, page: dict[str, Any]
) -> bool:
    """The wait was woken by one small batch, and is still its cursor's reader."""
    since, upto, _ = source.newest
    if since != page["since"] or upto != source.head or not source.is_loaded:
        return False
    if broker.presence.listeners.get(listener.token) is not listener:
        return False
    key = listener.alias_key or ""
    if not source.cursors.is_held_by(key, listener.reader) or not source.has_news(since, key):
        return False
    _answer_wait(peer, ref, source, page)
    broker.presence.detach(listener.token)
    return True


def _answer_wait(peer: Peer, ref: int, source: Channel, page: dict[str, Any]) -> None:
    since, upto, batch = source.newest
    if since == page["since"] and upto == source.head:
        page.update(batches=batch, upto=upto, head=upto, losses=source.losses())
    else:
        fill_page(page, source, DEFAULT_PAGE_BYTES, None)
    peer.reply(ref, None, {source.name: page})


@shortcut("claim")
def claim(
    broker: Broker,
    peer: Peer,
    ref: int,
    *,
    channel: str,
    group: str,
    alias: str | None,
    lease: float,
    create: bool,
    ack: str,
    key: bytes,
    seq: int,
) -> bool:
    """A worker finishes a job at the first attempt, and takes one that nobody has had."""
    types = type(channel), type(group), type(create), type(ack), type(key), type(seq)
    if types != (str, str, bool, str, bytes, int) or type(lease) not in NUMBERS:
        return False
    source = broker.store.find(channel)
    if source is None or not source.is_plain or not 0 < lease <= MAX_LEASE_SECONDS:
        return False
    if len(key) > MAX_KEY_LENGTH or not 0 <= seq <= MAX_ID:
        return False
    if alias is not None:
        alias_key(alias)
    queue = source.queues.groups[group]
    position = queue.totals.position
    page = broker.job_cache.kept(queue.totals.secret, position)
    if page is None or source.meta.expired_upto > position:
        return False
    row = page.rows[bisect_right(page.ids, position)]
    job_id = row[0]
    token = queue.swap(ack, job_id, alias, ceil(lease * 1000), now_ms(), (key, seq))
    if token is None:
        return False
    if not peer.reply(ref, None, {"message": row, "attempt": 1, "token": token}):
        put_back(broker, channel, group, job_id, None)
    return True
