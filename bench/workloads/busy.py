"""One-way latency beside as many busy processes as the machine has cores.

They compute at ordinary priority, from before the first message until after the last. The mean is
reported too, since a few messages that wait out a whole time slice do not move the median.
"""

import asyncio
import os
from statistics import fmean

from bench.agents import Barrier
from bench.figures import Figures, latency_figures
from bench.settings import Settings
from bench.systems.base import Deployment
from bench.workloads.base import create_channel
from bench.workloads.ping_pong import ROUND_TRIPS, play

# A few milliseconds of work between two looks at the barrier.
ADDITIONS = 200_000


def measure_latency_when_busy(deployment: Deployment, settings: Settings) -> Figures:
    bodies = deployment.bodies(settings.message_count(ROUND_TRIPS), settings.message_bytes)
    bystanders = [keep_a_core_busy] * (os.cpu_count() or 1)
    latencies = play(deployment, create_channel(deployment), bodies, bystanders=bystanders)
    latencies_s = latencies.half_round_trips_s
    return latency_figures(latencies_s) | {"mean_us": fmean(latencies_s) * 1e6}


async def keep_a_core_busy(barrier: Barrier) -> None:
    for _meeting in ("connected", "finished"):
        meeting = asyncio.create_task(barrier.meet())
        while not meeting.done():
            sum(range(ADDITIONS))
            await asyncio.sleep(0)  # Runs the event loop once, without giving up the core.
        await meeting
