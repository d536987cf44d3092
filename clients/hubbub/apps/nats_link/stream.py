"""Finds or makes the stream behind a channel, within the limits that the server sets."""

import asyncio
import json
import os
from collections.abc import Awaitable, Callable
from time import monotonic

from nats.js.api import DiscardPolicy, RetentionPolicy, StorageType, StreamConfig, StreamInfo
from nats.js.errors import APIError, NotFoundError
from nats.js.manager import JetStreamManager

from hubbub.apps.nats_link.connection import Connection, ShareSettings, connected
from hubbub.apps.nats_link.patience import T
from hubbub.errors import Refused
from hubbub.wire.patterns import stem_of
from hubbub.wire.sharing import channel_of_stream, stream_name

_SETUP_SECONDS = 10.0
_IDENTITY_PREFIX = "Hubbub channel "
_MOST_RESERVED_BYTES, _LEAST_RESERVED_BYTES = 1 << 30, 1 << 20
# JetStream's error codes: the account wants `max_bytes`; account or server has too little space.
_MAX_BYTES_REQUIRED = 10113
_NO_SPACE = (10002, 10005, 10023, 10047, 10122)
# Besides those: the server is in no cluster; the account has no tier for so many replicas.
_TOO_MANY_REPLICAS = (*_NO_SPACE, 10074, 10120)
_NO_PEERS = 10005
_DEFAULT_REPLICAS = 3
# A cluster takes a moment to place anything on a server that has just started.
_PLACING_SECONDS, _PLACING_PAUSE_SECONDS = 2.0, 0.25
# More than lie between two snapshots, unless the channel has megabytes of state.
_SPARE_MESSAGES = 10_000


def subject(channel: str) -> str:
    return f"hubbub.{channel}"


async def members(connection: Connection, pattern: str) -> set[str]:
    """The channels of a pattern that have a stream."""
    names: list[str] = []
    while True:
        request = json.dumps({"subject": subject(stem_of(pattern) + ">"), "offset": len(names)})
        page = json.loads((await connection.request("$JS.API.STREAM.NAMES", request.encode())).data)
        if "error" in page:
            raise APIError.from_error(page["error"])
        names += page["streams"] or ()
        if not page["streams"] or len(names) >= page["total"]:
            return set(filter(None, map(channel_of_stream, names)))


async def find_or_make(
    settings: ShareSettings, channel: str, replicas: int | None, seconds: float = _SETUP_SECONDS
) -> StreamInfo:
    """The first machine to share a channel makes its stream, and the others join it."""
    async with connected(settings) as connection:
        manager = connection.jsm(timeout=seconds)
        try:
            info = await manager.stream_info(settings["stream"])
        except NotFoundError:
            try:
                info = await _make_replicated(manager, channel, replicas)
            except APIError as refusal:
                try:  # another machine may have been quicker
                    info = await manager.stream_info(settings["stream"])
                except NotFoundError:
                    raise refusal from None
        check_fit(info.config)
        if replicas and replicas != info.config.num_replicas:
            info = await manager.update_stream(info.config, num_replicas=replicas)
        return info


async def _make_replicated(
    manager: JetStreamManager, channel: str, replicas: int | None
) -> StreamInfo:
    """With no number given, take three replicas, or as many as the servers can place."""
    if replicas:
        return await _make(manager, _new_config(channel, replicas))
    return await with_most_replicas(
        lambda count: _make(manager, _new_config(channel, count)), _DEFAULT_REPLICAS
    )


async def with_most_replicas(make: Callable[[int], Awaitable[T]], count: int) -> T:
    """Make something with this many replicas, or else with as many as the servers can place."""
    deadline = monotonic() + _PLACING_SECONDS
    while True:
        try:
            return await make(count)
        except APIError as refusal:
            if count == 1 or refusal.err_code not in _TOO_MANY_REPLICAS:
                raise
            if refusal.err_code == _NO_PEERS and monotonic() < deadline:
                await asyncio.sleep(_PLACING_PAUSE_SECONDS)
            else:
                count -= 1


async def replicate(manager: JetStreamManager, name: str, count: int = _DEFAULT_REPLICAS) -> bool:
    """Raise a stream's replicas to a number. Return False if that may work only later."""
    info = await manager.stream_info(name)
    if _is_clustered(info) and (info.config.num_replicas or 1) < count:
        try:
            await manager.update_stream(info.config, num_replicas=count)
        except APIError:
            return False
    return True


def _is_clustered(info: StreamInfo) -> bool:
    return bool(info.cluster and info.cluster.name)


async def drop_before(manager: JetStreamManager, name: str, sequence: int) -> None:
    """Shorten a stream whose messages before a sequence are in a snapshot."""
    info = await manager.stream_info(name)
    if not info.config.deny_purge:
        await manager.purge_stream(name, seq=sequence)
        return
    # Release 0.2.0 made streams that can never be purged, but a brief limit on their length has
    # the same effect. It counts from the end, which moves, so it leaves many messages to spare.
    # Under the usual policy, replicas that learnt of it at different times would refuse different
    # messages. If a crash leaves the limit in place, the next snapshot lifts it.
    length = info.state.last_seq - sequence + 1 + _SPARE_MESSAGES
    try:
        if length < info.state.messages:
            await manager.update_stream(info.config, max_msgs=length, discard=DiscardPolicy.OLD)
    finally:
        if (config := (await manager.stream_info(name)).config).discard == DiscardPolicy.OLD:
            await manager.update_stream(config, max_msgs=-1, discard=DiscardPolicy.NEW)


async def _make(manager: JetStreamManager, config: StreamConfig) -> StreamInfo:
    """Each refusal that names a limit lowers what is asked for."""
    while True:
        try:
            return await manager.add_stream(config)
        except APIError as refusal:
            reserved = config.max_bytes or 0
            if refusal.err_code == _MAX_BYTES_REQUIRED and not reserved:
                config.max_bytes = await _share_of_storage(manager)
            elif refusal.err_code in _NO_SPACE and reserved > _LEAST_RESERVED_BYTES:
                config.max_bytes = reserved // 2
            else:
                raise


async def _share_of_storage(manager: JetStreamManager) -> int:
    """A stream reserves its `max_bytes`, so it takes a quarter and leaves room for others."""
    storage = (await manager.account_info()).limits.max_storage
    return min(storage // 4, _MOST_RESERVED_BYTES) if storage > 0 else _MOST_RESERVED_BYTES


def limits_to_know(info: StreamInfo, replicas: int | None) -> list[str]:
    """In what the stream offers less than its user may expect, having asked for `replicas`."""
    config, limits = info.config, []
    if _is_clustered(info) and replicas is None and (config.num_replicas or 1) < _DEFAULT_REPLICAS:
        limits.append(
            f"the stream has {config.num_replicas} replica(s), so it stops if a server does; "
            f"with three servers up, share it again with --replicas {_DEFAULT_REPLICAS}"
        )
    if (config.max_bytes or 0) > 0:
        limits.append(
            f"the stream refuses sends once it holds {config.max_bytes:,} bytes; "
            f"`nats stream edit {config.name} --max-bytes SIZE` raises that"
        )
    return limits


def _new_config(channel: str, replicas: int) -> StreamConfig:
    # Only a snapshot may take the place of messages, so the stream drops none by itself.
    return StreamConfig(
        name=stream_name(channel),
        description=_IDENTITY_PREFIX + os.urandom(8).hex(),
        subjects=[subject(channel)],
        storage=StorageType.FILE,
        retention=RetentionPolicy.LIMITS,
        discard=DiscardPolicy.NEW,
        deny_delete=True,
        num_replicas=replicas,
    )


def check_fit(config: StreamConfig) -> None:
    if not (config.description or "").startswith(_IDENTITY_PREFIX):
        raise Refused("nats", f"the stream {config.name} exists, and Hubbub did not make it")
