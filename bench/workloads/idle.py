"""What Hubbub's idle clients cost: latency for everyone else, and the broker's processor time.

The idle clients each have a connection and an alias of their own, share one process, and are
blocked in a receive on a quiet channel. Afterwards one message must wake them all, which shows that
they were there throughout.
"""

import asyncio
from collections.abc import Coroutine, Sequence
from contextlib import AsyncExitStack
from functools import partial
from time import perf_counter
from typing import Any

import psutil

import hubbub
from bench.agents import STEP_TIMEOUT_S, Barrier, run_agents
from bench.figures import Figures
from bench.messages import Body, check_delivery
from bench.settings import Settings
from bench.systems.base import Deployment
from bench.systems.hubbub_local import connect_asyncio
from bench.workloads.base import create_channel
from bench.workloads.ping_pong import measure_latency

IDLE_SUBSCRIBERS = 1000
WAITERS = 100
# Waiters renew their presence this often, so a shorter look could miss all of the broker's work.
IDLE_SECONDS = 10
SETTLE_S = 0.2
WAKE_UP = "wake up"


def measure_latency_in_a_crowd(deployment: Deployment, settings: Settings) -> Figures:
    crowd = partial(
        _subscribers, deployment, create_channel(deployment), settings.scaled(IDLE_SUBSCRIBERS)
    )
    return measure_latency(deployment, settings, bystanders=[crowd])


def measure_idle_broker(deployment: Deployment, settings: Settings) -> Figures:
    async def watch(barrier: Barrier) -> float:
        broker = psutil.Process(deployment.server.pid)
        await barrier.meet()
        start, used_before_s = perf_counter(), _processor_seconds(broker)
        await asyncio.sleep(IDLE_SECONDS * settings.scale)
        share = (_processor_seconds(broker) - used_before_s) / (perf_counter() - start)
        await barrier.meet()
        return share

    waiters = partial(_waiters, deployment, create_channel(deployment), settings.scaled(WAITERS))
    share, _ = run_agents(watch, waiters)
    return {"cpu_percent": share * 100}


def _processor_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


async def _subscribers(deployment: Deployment, channel: str, count: int, barrier: Barrier) -> None:
    async with AsyncExitStack() as stack:
        readers = []
        for number in range(count):
            connecting = connect_asyncio(f"idle{number}", home=deployment.folder)
            client = await stack.enter_async_context(connecting)
            readers.append(await client.subscribe(channel))
        await _idle(deployment, channel, [reader.take(1) for reader in readers], barrier)


async def _waiters(deployment: Deployment, channel: str, count: int, barrier: Barrier) -> None:
    async def wait(hub: hubbub.aio.Client) -> list[Body]:
        page = await hub.wait(channel, timeout=STEP_TIMEOUT_S)
        return [message.text for message in page.messages]

    async with AsyncExitStack() as stack:
        hubs = [
            await stack.enter_async_context(
                hubbub.aio.connect(f"waiter{number}", home=deployment.folder, autostart=False)
            )
            for number in range(count)
        ]
        await _idle(deployment, channel, [wait(hub) for hub in hubs], barrier)


async def _idle(
    deployment: Deployment,
    channel: str,
    receives: Sequence[Coroutine[Any, Any, list[Body]]],
    barrier: Barrier,
) -> None:
    """Keep the receives blocked for the timed part of a trial, then check that each wakes."""
    blocked = [asyncio.create_task(receive) for receive in receives]
    await asyncio.sleep(SETTLE_S)
    await barrier.meet()
    await barrier.meet()
    async with connect_asyncio("waker", home=deployment.folder) as client:
        await client.send(channel, WAKE_UP)
    for received in await asyncio.gather(*blocked):
        check_delivery([WAKE_UP], received)
