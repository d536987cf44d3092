"""Messages a second for a new reader that reads a whole log, timed from its first request.

The log is written once, and is in the page cache when it is read.
"""

from time import perf_counter

from bench.agents import Barrier, run_agents
from bench.figures import Figures, rate_figures
from bench.messages import check_delivery
from bench.settings import Settings
from bench.systems.base import Deployment
from bench.workloads.base import BATCH_MESSAGES, Trial, create_channel

LOG_MESSAGES = 100_000


def prepare_replay(deployment: Deployment, settings: Settings, *, batch_size: int) -> Trial:
    bodies = deployment.bodies(settings.message_count(LOG_MESSAGES), settings.message_bytes)
    # A system that stores messages singly ends up with the same log however they were sent.
    channel = create_channel(
        deployment, bodies, batch_size if deployment.stores_batches else BATCH_MESSAGES
    )

    async def read(barrier: Barrier) -> float:
        async with deployment.connect("reader") as client:
            await barrier.meet()
            start = perf_counter()
            received = await client.replay(channel, len(bodies))
            elapsed_s = perf_counter() - start
            await barrier.meet()
        check_delivery(bodies, received)
        return elapsed_s

    def trial() -> Figures:
        [elapsed_s] = run_agents(read)
        return rate_figures(len(bodies), elapsed_s)

    return trial
