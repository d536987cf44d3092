"""Shortcuts for locks and shared state, under the rules of `verbs.shortcuts`."""

from math import inf

from hubbub.wire import MAX_ID
from hubbub.wire.names import alias_key
from hubbub.wire.state import lock_names
from hubbub_broker.clock import now_ms
from hubbub_broker.core.broker import Broker
from hubbub_broker.core.peers import Peer
from hubbub_broker.core.requests import NUMBERS, shortcut
from hubbub_broker.state.locks import LockRequest
from hubbub_broker.verbs import locks, state
from hubbub_broker.verbs.arguments import lease_ms


@shortcut("lock")
def lock(
    broker: Broker,
    peer: Peer,
    ref: int,
    *,
    channel: str,
    names: list[str],
    alias: str,
    lease: float,
    timeout: float,
    key: bytes,
    seq: int,
) -> bool:
    """No lock, live or lapsed, overlaps the names, and nobody waits in the channel."""
    types = type(channel), type(names), type(alias), type(key), type(seq)
    if types != (str, list, str, bytes, int):
        return False
    if type(lease) not in NUMBERS or type(timeout) not in NUMBERS:
        return False
    target = broker.store.find(channel)
    if target is None or not target.is_plain or target.state.line.waiters:
        return False
    if not (0 <= seq <= MAX_ID and (0 <= timeout <= MAX_ID or timeout == inf)):
        return False
    alias_key(alias)
    held, now = target.state.locks, now_ms()
    asked = LockRequest(lock_names(names), alias, locks.request_bytes(key, seq), False)
    if held.overlapping(asked.names):
        return False
    lease_ends = now + lease_ms(lease)
    token = broker.versions.take(target.state.table.newest_loaded)
    held.grant(asked, {}, token, lease_ends, now)
    if not peer.reply(ref, None, {"token": token, "lease_ends": lease_ends}):
        locks.take_back(broker, channel, asked, token, None)
    return True


@shortcut("unlock")
def unlock(
    broker: Broker,
    peer: Peer,
    ref: int,
    *,
    channel: str,
    names: list[str],
    alias: str,
    token: int,
    key: bytes,
    seq: int,
) -> bool:
    """Calls the handler, which never parks. If it refuses, the general path repeats the refusal."""
    types = type(channel), type(names), type(alias), type(token), type(key), type(seq)
    if types != (str, list, str, int, bytes, int):
        return False
    if channel not in broker.store.loaded or not (0 <= seq <= MAX_ID and 0 <= token <= MAX_ID):
        return False
    result = locks.unlock(
        broker, None, channel=channel, names=names, alias=alias, token=token, key=key, seq=seq
    )
    peer.reply(ref, None, result)
    return True


@shortcut("put")
def put(
    broker: Broker,
    peer: Peer,
    ref: int,
    *,
    channel: str,
    name: str,
    value: bytes,
    if_version: int | None,
    key: bytes,
    seq: int,
) -> bool:
    """Calls the handler directly, as `unlock` does."""
    types = type(channel), type(name), type(value), type(key), type(seq)
    if types != (str, str, bytes, bytes, int):
        return False
    if not (if_version is None or type(if_version) is int):
        return False
    if channel not in broker.store.loaded:
        return False
    if not (0 <= seq <= MAX_ID and 0 <= (if_version or 0) <= MAX_ID):
        return False
    result = state.put(
        broker,
        None,
        channel=channel,
        name=name,
        value=value,
        if_version=if_version,
        key=key,
        seq=seq,
    )
    peer.reply(ref, None, result)
    return True
