"""Acknowledged messages a second from one sender. The log is read back afterwards, untimed."""

from time import perf_counter

from bench.agents import Barrier, run_agents, unshare
from bench.figures import Figures, rate_figures
from bench.settings import Settings
from bench.systems.base import Deployment
from bench.workloads.base import check_stored, create_channel, send_all


def measure_throughput(
    deployment: Deployment, settings: Settings, *, messages: int, batch_size: int
) -> Figures:
    channel = create_channel(deployment)
    bodies = deployment.bodies(settings.message_count(messages), settings.message_bytes)

    async def send(barrier: Barrier) -> float:
        unshare(bodies)
        warm_up_channel = f"{channel}-warm-up"
        async with deployment.connect("sender") as client:
            await client.create(warm_up_channel)
            await send_all(client, warm_up_channel, bodies[:100], batch_size)
            await barrier.meet()
            start = perf_counter()
            await send_all(client, channel, bodies, batch_size)
            elapsed_s = perf_counter() - start
            await barrier.meet()
        return elapsed_s

    [elapsed_s] = run_agents(send)
    check_stored(deployment, channel, bodies)
    return rate_figures(len(bodies), elapsed_s)
