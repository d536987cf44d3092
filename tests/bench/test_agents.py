import asyncio
import os

import psutil
import pytest

from bench.agents import run_agents
from bench.errors import TrialFailed


async def report_pid(barrier):
    await barrier.meet()
    await barrier.meet()
    return os.getpid()


async def stall(_barrier):
    await asyncio.sleep(60)


async def crash(_barrier):
    raise ValueError("planted")


async def vanish(_barrier):
    os._exit(1)


def test_each_agent_has_a_process_that_ends_with_the_trial():
    pids = run_agents(report_pid, report_pid)
    assert len({os.getpid(), *pids}) == 3
    assert not any(psutil.pid_exists(pid) for pid in pids)


@pytest.mark.parametrize(
    ("agent", "timeout_s", "complaint"),
    [(stall, 0.2, "still waiting"), (crash, 60, "ValueError: planted"), (vanish, 60, "died")],
)
def test_one_bad_agent_fails_the_trial_and_leaves_no_process(agent, timeout_s, complaint):
    before = set(psutil.Process().children())
    with pytest.raises(TrialFailed, match=complaint):
        run_agents(report_pid, agent, timeout_s=timeout_s)
    assert set(psutil.Process().children()) <= before
