"""Latency from senders to one reader, by the clock that all processes of a machine share.

At a fixed offered rate, a message is timed from when it was due, not from when it was sent. A stall
then counts against every message that it delays, and a system that cannot keep up shows a growing
queue. The sender sleeps between messages, so the kernel's delay in waking it is part of every
system's figure; the floor shows how much. With no rate, each sender sends as soon as its previous
message is acknowledged. The first tenth of each sender's messages warms up and is not counted.
"""

from collections.abc import Sequence
from functools import partial
from time import perf_counter, sleep

from bench.agents import Barrier, run_agents, unshare
from bench.figures import Figures, latency_figures
from bench.messages import Body, check_merged, sender_of
from bench.settings import Settings
from bench.systems.base import Client, Deployment
from bench.workloads.base import create_channel


def measure_one_way(
    deployment: Deployment,
    settings: Settings,
    *,
    messages_each: int,
    senders: int = 1,
    per_second: int | None = None,
) -> Figures:
    channel = create_channel(deployment)
    count = max(1, settings.message_count(messages_each * senders) // senders)
    bodies = [deployment.bodies(count, settings.message_bytes, sender) for sender in range(senders)]

    async def send(sender: int, barrier: Barrier) -> list[float]:
        unshare(bodies[sender])
        async with deployment.connect(f"sender{sender}") as client:
            await barrier.meet()
            due_at = await send_when_due(client, channel, bodies[sender], per_second)
            await barrier.meet()
        return due_at

    async def receive(barrier: Barrier) -> list[list[float]]:
        received, arrived_at = [], []
        async with deployment.connect("reader") as client:
            reader = await client.subscribe(channel)
            await barrier.meet()
            for _ in range(count * senders):
                received += await reader.take(1)
                arrived_at.append(perf_counter())
            await barrier.meet()
        check_merged(bodies, received)
        by_sender: list[list[float]] = [[] for _ in range(senders)]
        for body, moment in zip(received, arrived_at, strict=True):
            by_sender[sender_of(body)].append(moment)
        return by_sender

    arrived_at, *due_at = run_agents(receive, *(partial(send, sender) for sender in range(senders)))
    return latency_figures(
        [
            arrived_at[sender][number] - due_at[sender][number]
            for sender in range(senders)
            for number in range(count // 10, count)
        ]
    )


async def send_when_due(
    client: Client, channel: str, bodies: Sequence[Body], per_second: int | None
) -> list[float]:
    """Send the bodies, and return when each was due."""
    start = perf_counter()
    due_at = []
    for number, body in enumerate(bodies):
        now = perf_counter()
        due = start + number / per_second if per_second else now
        if due > now:
            sleep(due - now)  # The event loop's timers are only good to a millisecond.
        due_at.append(due)
        await client.send(channel, body)
    return due_at
