"""Deliveries a second from one sender to 16 subscriber processes.

The clock runs from the first send until the slowest subscriber has the last message.
"""

from functools import partial
from time import perf_counter

from bench.agents import Barrier, run_agents, unshare
from bench.figures import Figures, rate_figures
from bench.messages import check_delivery
from bench.settings import Settings
from bench.systems.base import Deployment
from bench.workloads.base import create_channel, send_all

SUBSCRIBERS = 16


def measure_fan_out(
    deployment: Deployment, settings: Settings, *, messages: int, batch_size: int
) -> Figures:
    channel = create_channel(deployment)
    bodies = deployment.bodies(settings.message_count(messages), settings.message_bytes)

    async def send(barrier: Barrier) -> float:
        unshare(bodies)
        async with deployment.connect("sender") as client:
            await barrier.meet()
            started_at = perf_counter()
            await send_all(client, channel, bodies, batch_size)
            await barrier.meet()
        return started_at

    async def receive(alias: str, barrier: Barrier) -> float:
        async with deployment.connect(alias) as client:
            reader = await client.subscribe(channel)
            await barrier.meet()
            received = await reader.take(len(bodies))
            finished_at = perf_counter()
            await barrier.meet()
        check_delivery(bodies, received)
        return finished_at

    subscribers = [partial(receive, f"reader{number}") for number in range(SUBSCRIBERS)]
    *finished_at, started_at = run_agents(*subscribers, send)
    return rate_figures(len(bodies) * SUBSCRIBERS, max(finished_at) - started_at)
