"""One-way latency, as half of a round trip between two agents.

One agent sends a message and waits for it to come back. The other sends back whatever it receives,
on a second channel. Only one message is ever in flight. The first tenth warms up and is not
counted.
"""

from collections.abc import Sequence
from time import perf_counter
from typing import NamedTuple

from bench.agents import Agent, Barrier, run_agents, unshare
from bench.figures import Figures, latency_figures
from bench.messages import Body, check_delivery
from bench.settings import Settings
from bench.systems.base import Deployment
from bench.workloads.base import create_channel

ROUND_TRIPS = 1500


class Latencies(NamedTuple):
    half_round_trips_s: list[float]
    outward_legs_s: list[float]


def measure_latency(
    deployment: Deployment,
    settings: Settings,
    *,
    round_trips: int = ROUND_TRIPS,
    message_bytes: int | None = None,
    acknowledged: bool = True,
    bystanders: Sequence[Agent] = (),
) -> Figures:
    settings = settings.with_size(message_bytes or settings.message_bytes)
    bodies = deployment.bodies(settings.message_count(round_trips), settings.message_bytes)
    latencies = play(
        deployment,
        create_channel(deployment),
        bodies,
        acknowledged=acknowledged,
        bystanders=bystanders,
    )
    return latency_figures(latencies.half_round_trips_s)


def play(
    deployment: Deployment,
    outward: str,
    bodies: Sequence[Body],
    *,
    acknowledged: bool = True,
    bystanders: Sequence[Agent] = (),
) -> Latencies:
    """Send each body out on the channel `outward`, and have it come back on a new one."""
    homeward = create_channel(deployment)

    async def ping(barrier: Barrier) -> tuple[list[float], list[float]]:
        sent_at, returned_at, received = [], [], []
        unshare(bodies)
        async with deployment.connect("ping") as client:
            reader = await client.subscribe(homeward)
            send = client.send if acknowledged else client.publish
            await barrier.meet()
            for body in bodies:
                sent_at.append(perf_counter())
                await send(outward, body)
                received += await reader.take(1)
                returned_at.append(perf_counter())
            await barrier.meet()
        check_delivery(bodies, received)
        return sent_at, returned_at

    async def pong(barrier: Barrier) -> list[float]:
        arrived_at = []
        async with deployment.connect("pong") as client:
            reader = await client.subscribe(outward)
            send = client.send if acknowledged else client.publish
            await barrier.meet()
            for _ in bodies:
                [body] = await reader.take(1)
                arrived_at.append(perf_counter())
                await send(homeward, body)
            await barrier.meet()
        return arrived_at

    (sent_at, returned_at), arrived_at, *_ = run_agents(ping, pong, *bystanders)
    counted = range(len(bodies) // 10, len(bodies))
    return Latencies(
        half_round_trips_s=[(returned_at[trip] - sent_at[trip]) / 2 for trip in counted],
        outward_legs_s=[arrived_at[trip] - sent_at[trip] for trip in counted],
    )
