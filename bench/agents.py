"""Runs each agent of a trial in a process of its own.

Agents are forked, so they can be closures over the trial's messages; the harness starts no thread
that a fork could strand. Each runs on uvloop. All read the same clock, since the monotonic clock
is shared by the processes of a machine.
"""

import asyncio
import gc
import multiprocessing
import os
import signal
import time
import traceback
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection, wait
from typing import Any

import uvloop

from bench.errors import TrialFailed
from bench.interrupts import INTERRUPTED

STEP_TIMEOUT_S = 120.0
PREPARATION_TIMEOUT_S = 900.0


class Barrier:
    """Holds an agent until every agent of the trial has got as far.

    Agents meet once when they are connected and once when the timed part is over, so that
    nobody's setting up or tearing down takes a core from a measurement.
    """

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe

    async def meet(self) -> None:
        # The event loop keeps running meanwhile, so that asyncio clients stay connected.
        loop = asyncio.get_running_loop()
        released = asyncio.Event()
        self._pipe.send(("ok", None))
        loop.add_reader(self._pipe.fileno(), released.set)
        await released.wait()
        loop.remove_reader(self._pipe.fileno())
        # uvloop leaves a descriptor that it has watched non-blocking.
        os.set_blocking(self._pipe.fileno(), True)
        self._pipe.recv()


Agent = Callable[[Barrier], Coroutine[Any, Any, Any]]


def run_agents(*agents: Agent, timeout_s: float = STEP_TIMEOUT_S) -> list[Any]:
    """Run agents that meet twice, and return what each of them returns."""
    with ExitStack() as stack:
        pipes = [stack.enter_context(_forked(agent)) for agent in agents]
        for _meeting in ("connected", "finished"):
            _hear_from_all(pipes, timeout_s)
            for pipe in pipes:
                pipe.send(None)
        return _hear_from_all(pipes, timeout_s)


def run_alone(
    work: Callable[[], Coroutine[Any, Any, Any]], timeout_s: float = PREPARATION_TIMEOUT_S
) -> Any:
    """Run an agent that has nobody to meet, and return what it returns."""
    with _forked(lambda _barrier: work()) as pipe:
        return _hear_from_all([pipe], timeout_s)[0]


def unshare(objects: Sequence[object]) -> None:
    """Have the kernel copy inherited objects now, and not during the timed part."""
    list(objects)  # Raising an object's reference count writes to its page.


@contextmanager
def _forked(agent: Agent) -> Iterator[Connection]:
    our_end, their_end = multiprocessing.Pipe()
    context = multiprocessing.get_context("fork")
    process = context.Process(target=_agent_main, args=(agent, their_end, our_end))
    process.start()
    their_end.close()
    try:
        yield our_end
    finally:
        process.kill()
        assert process.pid is not None
        with suppress(ProcessLookupError, PermissionError):  # The group may be empty already.
            os.killpg(process.pid, signal.SIGKILL)
        process.join()
        our_end.close()


def _agent_main(agent: Agent, pipe: Connection, harness_end: Connection) -> None:
    harness_end.close()
    os.setpgid(0, 0)  # Lets the harness end the agent together with any command that it runs.
    gc.freeze()  # No client should pay for collections that walk the harness's own objects.
    try:
        pipe.send(("ok", uvloop.run(agent(Barrier(pipe)))))
    except TrialFailed as failure:
        pipe.send(("failed", str(failure)))
    except Exception:
        pipe.send(("failed", traceback.format_exc()))


def _hear_from_all(pipes: Sequence[Connection], timeout_s: float) -> list[Any]:
    deadline = time.monotonic() + timeout_s
    heard: dict[Connection, Any] = {}
    while silent := [pipe for pipe in pipes if pipe not in heard]:
        ready = wait([INTERRUPTED, *silent], max(0, deadline - time.monotonic()))
        if INTERRUPTED in ready:
            raise KeyboardInterrupt
        if not ready:
            raise TrialFailed(f"{len(silent)} agent(s) still waiting after {timeout_s:g} s")
        for pipe in (pipe for pipe in silent if pipe in ready):
            try:
                outcome, heard[pipe] = pipe.recv()
            except EOFError:
                raise TrialFailed("an agent died") from None
            if outcome == "failed":
                raise TrialFailed(heard[pipe])
    return [heard[pipe] for pipe in pipes]
